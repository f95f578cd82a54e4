"""--html, opened in headless Chromium."""

import base64
import gzip
import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from playwright.sync_api import expect, sync_playwright
from safetensors.torch import load_file, save_file
from support import as_float64, lens, noise, transformer

ROOT = Path(__file__).parents[2]
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def report(browser, tmp_path):
    """Runs lens and opens its page, which must log nothing and request nothing."""

    @contextmanager
    def opened(*args, edit=None, **options):
        path = tmp_path / "report.html"
        run = lens(*args, "--html", path, cwd=tmp_path)
        assert path.exists(), run.stderr
        if edit:
            path.write_text(path.read_text().replace(*edit))
        events = []
        with browser.new_context(offline=True, **options) as context:
            page = context.new_page()
            for kind in ("console", "pageerror", "dialog"):
                page.on(kind, lambda event: events.append(str(event)))
            page.on("request", lambda request: events.append(request.url))
            page.goto(path.as_uri())
            yield run, page
        assert events == [path.as_uri()]

    return opened


def table(page, title):
    return page.get_by_role("grid", name=title, exact=True)


def names(grid):
    return grid.locator(".rows > div > :first-child").all_text_contents()


def supplement(path):
    return json.loads(re.search(r'<script id="supplement"[^>]*>(.*?)</script>', path.read_text(), re.DOTALL)[1])


def test_sorts_filters_and_opens_a_histogram_of_a_real_model(report):
    model = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    with report("analyze", model) as (run, page):
        expect(page.locator("h1 .badge")).to_have_text("pass")
        grid = table(page, "All tensors")
        by_std = sorted(run.tensors, key=lambda name: -run.tensors[name]["metrics"]["std"])
        grid.get_by_role("button", name="std", exact=True).click()
        assert names(grid)[:10] == by_std[:10]
        grid.get_by_role("button", name="std ↓").click()
        assert names(grid)[:10] == by_std[::-1][:10]

        page.get_by_label("Search All tensors").fill("QUERY weight")
        queries = [name for name in by_std[::-1] if name.endswith("query.weight")]
        assert names(grid) == queries and len(queries) == 6

        grid.get_by_text(queries[2]).click()
        expect(page.locator("dialog h3")).to_have_text(queries[2])
        bins = page.get_by_role("img", name="Histogram: Magnitudes").locator("title").all_text_contents()
        drawn = sum(int(text.split(": ")[1].replace(",", "")) for text in bins)
        assert drawn == load_file(model)[queries[2]].count_nonzero()
        page.keyboard.press("Escape")

        page.get_by_label("Rows").select_option("components")
        expect(page.locator(".heat b")).to_have_text(["attention", "mlp", "norm"])
        expect(page.locator(".heat button")).to_have_count(3 * 6)
        whole, largest = (page.locator(part).first.bounding_box() for part in (".treemap", ".treemap button"))
        share = largest["width"] * largest["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(30522 * 384 * 4 / run.checkpoint["coverage"]["bytes_read"], rel=0.01)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8], ids=str)
def test_histograms_count_what_numpy_counts(tmp_path, dtype):
    # Wider floats are counted as the nearest BF16, so these values are ones that it holds.
    spiked = noise(4000, std=2).index_fill(0, torch.tensor([7]), 120)
    state = {"normal": noise(300, 70, std=20), "spiked": spiked, "constant": torch.ones(9), "one": noise(1, std=9)}
    state = {name: tensor.bfloat16().to(dtype) for name, tensor in state.items()}
    save_file(state, tmp_path / "m.safetensors")
    run = lens("analyze", "m.safetensors", "--html", "m.html", cwd=tmp_path)
    for name, extra in zip(run.tensors, supplement(tmp_path / "m.html")["tensors"][0], strict=True):
        values = as_float64(state[name]).ravel()
        assert extra["histograms"], name
        for bins in extra["histograms"]:
            counted = np.log2(np.abs(values[values != 0])) if bins["log2"] else values
            edges = bins["first"] + bins["step"] * np.arange(len(bins["counts"]) + 1)
            expected = np.bincount(np.searchsorted(edges, counted, side="right"), minlength=len(edges) + 1)
            assert [bins["below"], *bins["counts"], bins["above"]] == expected.tolist(), name
        assert extra["histograms"][0]["above"] == (name == "spiked")


def test_the_bytes_depend_on_no_worker_count_and_the_json_on_no_page(tmp_path):
    save_file(transformer(width=32) | {"large": noise(3000, 3000)}, tmp_path / "m.safetensors")
    runs = [lens("analyze", "m.safetensors", "--html", n, "--num-workers", n, cwd=tmp_path) for n in ("1", "5")]
    assert (tmp_path / "1").read_bytes() == (tmp_path / "5").read_bytes()
    assert runs[0].stdout == runs[1].stdout == lens("analyze", "m.safetensors", cwd=tmp_path).stdout


def test_findings_and_what_was_not_read_come_first(report, tmp_path):
    state = transformer(width=32)
    save_file(state | {UP: state[UP] * torch.nan}, tmp_path / "m.safetensors")
    with report("analyze", "m.safetensors", "absent.pth", "--exclude", "lm_head.*") as (run, page):
        expect(page.locator("h1 .badge")).to_have_text("incomplete")
        expect(page.locator("h2")).to_have_text(["Findings", "Coverage", "Tensors"])
        (finding,) = run.alarms
        for text in (finding["message"], finding["advice"], *run.report["errors"]):
            expect(page.locator("#findings")).to_contain_text(text)
        expect(page.locator("#coverage")).to_contain_text("Not read: 1 tensor (not selected)")
        expect(page.locator(".heat .error")).to_have_attribute("title", re.compile(f"^{UP}: .*non-finite"))
        page.get_by_label("With findings").check()
        assert names(table(page, "All tensors")) == [UP]


def test_extreme_values_can_be_drawn(report, tmp_path):
    values = [[0.0, 0.0], [-1.7e308, 1.7e308], [5e-324, 1e-320], [torch.inf, torch.nan], [], [1e-300, 1e300]]
    state = {f"layers.{i}.w": torch.tensor(row, dtype=torch.float64) for i, row in enumerate(values)}
    save_file(state, tmp_path / "m.safetensors")
    with report("analyze", "m.safetensors") as (_, page):
        for name in state:
            table(page, "All tensors").get_by_text(name).click()
            expect(page.locator("dialog h3")).to_have_text(name)
            page.keyboard.press("Escape")


def test_names_stay_text(report, tmp_path):
    plain = ["</script><script>alert(1)</script>", "<!--<script>", "</pre><img src=x>", "=cmd()", "&lt;", "__proto__"]
    shown = {name: name for name in plain} | {"a\x1b[2J\n\0": r"a\x1b[2J\x0a\x00", "b\u202egnp": r"b\u202egnp"}
    state = {name: noise(8, 8) * torch.nan for name in [*shown, "invalid-XX"]}
    torch.save(state, tmp_path / "m.pth", _use_new_zipfile_serialization=False)
    (tmp_path / "<b>.pth").write_bytes((tmp_path / "m.pth").read_bytes().replace(b"invalid-XX", b"invalid-\xff\xfe"))
    with report("analyze", "<b>.pth") as (_, page):
        assert set(names(table(page, "All tensors"))) == {*shown.values(), "invalid-\ufffd\ufffd"}
        expect(page.locator("header code")).to_have_text("<b>.pth")
        expect(page.locator("script")).to_have_count(3)
        expect(page.locator("img, pre *")).to_have_count(0)
    (tmp_path / "report.html").read_bytes().decode()


def test_the_policy_forbids_requests_and_other_scripts(browser, tmp_path):
    lens("analyze", "absent.pth", "--html", "r.html", cwd=tmp_path)
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "r.html").as_uri())
        assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
        assert page.evaluate("window.ran") is None


def test_twenty_thousand_tensors_by_keyboard_in_the_dark(report, tmp_path):
    weights = noise(20_000, 16)
    state = {f"layers.{i // 200}.experts.{i % 200}.weight": row.clone() for i, row in enumerate(weights)}
    save_file(state, tmp_path / "m.safetensors")
    with report("analyze", "m.safetensors", color_scheme="dark") as (_, page):
        grid = table(page, "All tensors")
        assert page.locator("*").count() < 5000
        for key in ("End", "ArrowUp", "Enter"):
            grid.press(key)
        expect(page.locator("dialog h3")).to_have_text("layers.99.experts.198.weight")
        page.keyboard.press("Escape")
        expect(grid).to_be_focused()
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 23)")
        page.get_by_label("Theme").select_option("light")
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


@pytest.mark.parametrize("is_all_bad", [False, True])
def test_a_large_page_is_small_and_keeps_every_finding(report, tmp_path, is_all_bad):
    weights = noise(6000, 16, 16)
    weights[slice(None) if is_all_bad else slice(5000, 5003), 1, 2] = torch.nan
    state = {f"layers.{i // 200}.experts.{i % 200}.weight": matrix.clone() for i, matrix in enumerate(weights)}
    save_file(state, tmp_path / "m.safetensors")
    with report("analyze", "m.safetensors") as (run, page):
        grid = table(page, "All tensors")
        expect(grid).to_be_visible()
        text = (tmp_path / "report.html").read_text()
        assert len(text) < 2_500_000
        packed = re.search(r'id="packed-report"[^>]*>([^<]*)', text)[1]
        inner = json.loads(gzip.decompress(base64.b64decode(packed + "==")))
        assert inner["findings"] == run.report["findings"]
        assert [tensor["name"] for tensor in inner["checkpoints"][0]["tensors"]] == list(run.tensors)
        assert json.loads(page.locator("#report").text_content())["status"] == "fail"
        grid.press("Home")
        grid.press("Enter")
        expect(page.locator("dialog")).to_contain_text("non-finite")
        expect(page.locator("dialog")).to_contain_text("Logarithmic counts")
        page.keyboard.press("Escape")
        grid.press("End")
        grid.press("Enter")
        expect(page.locator("dialog")).to_contain_text("too large for every tensor's histograms")


def test_diff(report, tmp_path):
    state = transformer(width=32)
    save_file(state | {"step": torch.tensor([2**60])}, tmp_path / "a.safetensors")
    save_file(state | {UP: state[UP] * 2, "step": torch.tensor([2**60 + 1])}, tmp_path / "b.safetensors")
    with report("diff", "a.safetensors", "b.safetensors", "--atol", 0, "--rtol", 0) as (_, page):
        grid = table(page, "Compared tensors")
        page.get_by_label("Search Compared tensors").fill("scaled up_proj")
        assert names(grid) == [UP]
        grid.press("Enter")
        expect(page.locator("dialog")).to_contain_text("scale 2")
        page.keyboard.press("Escape")
        page.get_by_label("Search Compared tensors").fill("step")
        grid.press("Enter")
        expect(page.locator("dialog")).to_contain_text(f"base {2**60} · other {2**60 + 1}")


def test_drift(report, tmp_path):
    state = transformer(width=32)
    for step in range(4):
        state = {name: t + noise(*t.shape, std=1e-4, seed=99 * step + i) for i, (name, t) in enumerate(state.items())}
        save_file(state | ({UP: state[UP] * torch.nan} if step == 3 else {}), tmp_path / f"{step}.safetensors")
    with report("drift", *(f"{step}.safetensors" for step in range(4))) as (run, page):
        chart = page.get_by_role("img", name="Drift curves")
        points = chart.locator(".curve").last.locator("title").all_text_contents()
        expected = [step["rel_l2"] for step in run.report["drift"]["steps"] if step["rel_l2"] is not None]
        assert [float(point.split(": ")[1]) for point in points] == pytest.approx(expected, rel=1e-3)
        expect(chart.locator(".alarm")).to_have_count(1)
        page.get_by_label("Step", exact=True).select_option(index=0)
        table(page, "Movement of each tensor").press("Enter")
        expect(page.locator("dialog .curve")).to_have_count(2)
        expect(page.get_by_role("img", name="Histogram: Values")).to_have_count(2)


def test_quant_and_tree(report, tmp_path):
    state = transformer(width=32)
    scale = state[UP].abs().max() / 448
    save_file(state, tmp_path / "a.safetensors")
    save_file(
        state | {UP: (state[UP] / scale).to(torch.float8_e4m3fn), f"{UP}_scale": scale}, tmp_path / "b.safetensors"
    )
    with report("quant", "a.safetensors", "b.safetensors") as (run, page):
        page.get_by_label("Search Compared weights").fill("quantized")
        (entry,) = (entry for entry in run.report["quantization"]["tensors"] if entry["name"] == UP)
        assert names(table(page, "Compared weights")) == [UP]
        expect(table(page, "Compared weights")).to_contain_text(f"{entry['sqnr_db']:.4g}")
    with report("tree", "b.safetensors") as (_, page):
        expect(page.locator("h1")).to_contain_text("no weights were read")
        expect(page.locator(".tree")).to_contain_text("embed_tokens")


def test_logits(report, tmp_path):
    logits = noise(2, 8, 50, std=3)
    save_file({"logits": logits}, tmp_path / "a.safetensors")
    logits[1, 3] *= -1
    save_file({"logits": logits}, tmp_path / "b.safetensors")
    with report("logits", "a.safetensors", "b.safetensors") as (_, page):
        table(page, "Worst positions").press("Enter")
        expect(page.locator("dialog h3")).to_have_text("Position [1, 3]")
        expect(page.locator("dialog")).to_contain_text(f"token {logits[1, 3].argmax()}")


def test_a_command_without_a_view_is_shown_by_its_structure(report, tmp_path):
    save_file(transformer(width=32), tmp_path / "m.safetensors")
    renamed = ('"command": "diff"', '"command": "mine"')
    with report("diff", "m.safetensors", "m.safetensors", edit=renamed) as (run, page):
        expect(page.locator("#results .tally").last).to_have_text(f"{len(run.tensors)} of {len(run.tensors)}")


def build_plugin(folder, *arguments):
    subprocess.run(["clang-14", "-shared", "-fPIC", *arguments, "-o", folder / "mine.so"], check=True)
    return ["--plugin-dir", folder]


def test_a_plugins_command(report, tmp_path):
    abi = ROOT / "tests/abi"
    plugin = build_plugin(tmp_path, *abi.glob("*.c"), abi / "faults.cpp", "-lstdc++")
    with report("dot", "frozen://model", *plugin) as (run, page):
        expect(page.locator("h1")).to_contain_text("multiplied")
        expect(page.locator("#results p")).to_have_text(f"{run.report['dot']:g}")


def test_a_plugins_histogram(report, tmp_path):
    save_file({"w": noise(8)}, tmp_path / "m.safetensors")
    (tmp_path / "rules.yaml").write_text("analyzers: {plain: {}}")
    source = [ROOT / "tests/unit/cli/plugins/plain.c", "-I", ROOT / "sdk/include"]
    command = ["analyze", "m.safetensors", "--config", "rules.yaml"]
    with report(*command, *build_plugin(tmp_path, *source, "-DHISTOGRAM_STEP=2")) as (_, page):
        table(page, "All tensors").press("Enter")
        bins = page.get_by_role("img", name="Histogram: <Mine>").locator("title")
        assert bins.all_text_contents() == ["1 to 3: 3", "3 to 5: 4"]

    command += build_plugin(tmp_path, *source, "-DHISTOGRAM_STEP=0")
    refused = lens(*command, "--html", "r.html", cwd=tmp_path)
    assert refused.code == 3 and "mine.so" in refused.stderr and "a step above 0" in refused.stderr
    assert lens(*command, cwd=tmp_path).code == 0, "without --html, no histogram is asked for"


def test_a_damaged_tensor_is_drawn_with_its_damage(report, tmp_path):
    state, down = transformer(), UP.replace("up_", "down_")
    state[UP][192:256] = 0
    state[down][:, 128:256] = state[down][:, :128]
    save_file(state, tmp_path / "m.safetensors")
    with report("analyze", "m.safetensors") as (_, page):

        def mark(name, within):
            picture = within.get_by_role("img", name=f"Where {name} is damaged")
            whole, damage = (picture.locator(kind).bounding_box() for kind in (".whole", ".damage"))
            across, down = ((damage[at] - whole[at]) / whole[size] for at, size in (("x", "width"), ("y", "height")))
            return [across, down, damage["width"] / whole["width"], damage["height"] / whole["height"]]

        findings = page.locator("#findings")
        assert mark(UP, findings) == pytest.approx([0, 3 / 8, 1, 1 / 8], abs=0.03)
        assert mark(down, findings) == pytest.approx([1 / 4, 0, 1 / 4, 1], abs=0.03)
        findings.get_by_role("button", name=UP).click()
        expect(page.get_by_role("dialog")).to_contain_text("rows 192 to 255 of 512, all 128 columns")
