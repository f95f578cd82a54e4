"""`lens diff`: statuses, numbers, alignment and the terminal's view."""

import csv
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import LENS, as_float64, lens, noise, transformer

Q = "model.layers.1.self_attn.q_proj.weight"
HEAD, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"


def pairs(run):
    assert run.report, run.stderr
    return {entry["name"]: entry for entry in run.report["comparison"]["tensors"]}


def unusual(run):
    return {name: (e["status"], e["explanation"]) for name, e in pairs(run).items() if e["status"] != "identical"}


def rules(run):
    return sorted(finding["rule"] for finding in run.alarms)


def save_both(folder, base, other):
    torch.save(base, folder / "base.pth")
    torch.save(other, folder / "other.pth")
    return folder / "base.pth", folder / "other.pth"


def diff(folder, base, other, *args, config=None):
    if config:
        (folder / "rules.yaml").write_text(f"version: 1\n{config}\n")
        args = (*args, "--config", folder / "rules.yaml")
    return lens("diff", *save_both(folder, base, other), *args)


def text(*args):
    return subprocess.run([LENS, "diff", *map(str, args)], capture_output=True, text=True, check=False).stdout


def tuned(state, size=0.02):
    return {name: t + noise(*t.shape, std=0.02 * size, seed=500 + i) for i, (name, t) in enumerate(state.items())}


def test_first_and_worst_mismatch(tmp_path):
    base = {"w": torch.zeros(3000, 1000)}
    other = {"w": base["w"].clone()}
    other["w"][5, 7], other["w"][2900, 3] = 0.25, -2
    run = diff(tmp_path, base, other)
    entry = pairs(run)["w"]
    assert entry["first_mismatch"] == {"index": [5, 7], "base": 0, "other": 0.25}
    assert entry["worst_mismatch"] == {"index": [2900, 3], "base": 0, "other": -2}
    assert run.findings("tensor-changed")[0]["index"] == [5, 7]


def test_integers_compare_exactly(tmp_path):
    run = diff(tmp_path, {"ids": torch.tensor([2**60, 2**61])}, {"ids": torch.tensor([2**60 + 1, 2**61])})
    assert unusual(run) == {"ids": ("changed", None)}
    assert pairs(run)["ids"]["worst_mismatch"] == {"index": [0], "base": 2**60, "other": 2**60 + 1}


def test_totals_agree_with_numpy_and_a_fine_tune_is_read_once(tmp_path):
    base = transformer(layers=3)
    other = tuned(base)
    run = diff(tmp_path, base, other)
    comparison = run.report["comparison"]
    for total, word in [
        (comparison["total"], ""),
        (comparison["layers"]["2"], "layers.2."),
        (comparison["components"]["attention"], "self_attn"),
        (comparison["buckets"]["bias"], "bias"),
    ]:
        a, b = (np.concatenate([as_float64(s[n]).ravel() for n in base if word in n]) for s in (base, other))
        assert total["rel_l2"] == pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a), rel=1e-6)
        assert total["mismatch_count"] == (~np.isclose(a, b)).sum()
    assert (rules(run), run.flagged("tensor-changed"), comparison["reread_count"]) == (["tensor-changed"], set(base), 0)
    assert diff(tmp_path, base, transformer(layers=3, seed=1)).report["comparison"]["reread_count"] == 0
    assert diff(tmp_path, base, other, "--num-workers", 1).stdout == run.stdout


@pytest.mark.parametrize(
    "wrap",
    [
        lambda n: "app.model." + n,
        lambda n: "model_state_dict." + n.replace(".mlp", "._checkpoint_wrapped_module._fsdp_wrapped_module.mlp"),
        lambda n: "base_model.model." + n,
        lambda n: n.replace("model.", "transformer."),
    ],
)
def test_wrappers_are_aligned_silently(tmp_path, wrap):
    state = transformer(layers=2)
    wrapped = {wrap(name): tensor for name, tensor in state.items()}
    for base, other in [(state, wrapped), (wrapped, state)]:
        run = diff(tmp_path, base, other)
        assert (run.code, run.alarms, len(pairs(run))) == (0, [], len(state))


@pytest.mark.parametrize("omitted", [HEAD, EMBEDDING])
def test_an_omitted_tie_is_no_difference(tmp_path, omitted):
    tied = transformer(layers=1)
    short = {name: tensor for name, tensor in (tied | {HEAD: tied[EMBEDDING]}).items() if name != omitted}
    assert diff(tmp_path, tied, short).code == 1
    tied[HEAD] = tied[EMBEDDING]
    for base, other in [(tied, short), (short, tied)]:
        run = diff(tmp_path, base, other)
        assert (run.code, unusual(run), run.alarms) == (0, {}, [])


def test_equal_content_is_a_rename_and_only_a_warning(tmp_path):
    base = {"a": noise(9, 9), "b": noise(9, 9, seed=1)}
    other = {"y": base["b"], "z": base["a"]}
    run = diff(tmp_path, base, other)
    found = {n: (e["other_name"], e["status"], e["explanation"]) for n, e in pairs(run).items()}
    assert found == {"a": ("z", "identical", "renamed"), "b": ("y", "identical", "renamed")}
    assert (run.code, rules(run)) == (0, ["tensor-renamed"])
    assert diff(tmp_path, base, other, "--fail-on", "warning").code == 1
    assert diff(tmp_path, base, other, "--fail-on", "warning", "--allow", "renamed").code == 0


@pytest.mark.parametrize(
    "change", [lambda w: {"w": w}, lambda w: {"v": w}, lambda w: {"w": w.T}, lambda w: {"w": w.half()}]
)
def test_nothing_excuses_nan(tmp_path, change):
    weight = noise(20, 30)
    weight[3, 4] = float("nan")
    run = diff(tmp_path, {"w": weight}, change(weight), "--allow", "cast,transposed,renamed")
    assert (run.code, rules(run), run.flagged("non-finite")) == (1, ["non-finite"], {"w"})


def test_nan_is_found_in_an_added_tensor(tmp_path):
    run = diff(tmp_path, {"w": noise(4)}, {"w": noise(4), "new": torch.tensor([1, float("nan")])})
    assert (rules(run), run.flagged("non-finite")) == (["non-finite", "tensor-added"], {"new"})


def test_selection(tmp_path):
    base = transformer(layers=2)
    other = {"module." + name: tensor for name, tensor in (base | {Q: noise(128, 128, seed=9)}).items()}
    assert diff(tmp_path, base, other, "--exclude", Q).code == 0
    assert list(pairs(diff(tmp_path, base, other, "--include", "module." + Q))) == [Q]
    run = diff(tmp_path, base, other, "--include", "nothing")
    assert run.code == 2 and "no tensor is selected" in run.stderr


def test_what_was_not_read_is_not_called_equal(tmp_path):
    whole, cut = tmp_path / "whole.safetensors", tmp_path / "cut.safetensors"
    save_file({"a": noise(50, 50), "b": noise(50, 50)}, whole)
    cut.write_bytes(whole.read_bytes()[:-100])
    run = lens("diff", whole, cut)
    assert (run.code, rules(run), unusual(run)) == (1, ["truncated"], {"b": (None, None)})
    cut.write_bytes(b"")
    run = lens("diff", whole, cut)
    assert (run.code, rules(run), set(unusual(run).values())) == (1, ["empty-file"], {(None, None)})


def test_headers_only(tmp_path):
    base = {"a": noise(4, 5), "b": noise(4, 5)}
    run = diff(tmp_path, base, {"a": base["a"] + 1, "b": base["b"].half()}, "--headers-only")
    assert (run.code, rules(run), set(unusual(run).values())) == (0, ["dtype-changed"], {(None, None)})
    assert "no values were read" in text(tmp_path / "base.pth", tmp_path / "other.pth", "--headers-only")
    run = diff(tmp_path, base, base | {"a": base["a"].T}, "--headers-only")
    assert (run.code, unusual(run)["a"]) == (1, ("reshaped", None))


def test_usage_errors(tmp_path):
    base, other = save_both(tmp_path, {"w": noise(2)}, {"w": noise(2)})
    for args, words in [((base,), "BASE OTHER"), ((base, other, "--allow", "cast,rotary"), "rotary-order")]:
        run = lens("diff", *args)
        assert run.code == 2 and words in run.stderr


def test_csv(tmp_path):
    diff(tmp_path, {"w": torch.tensor([1.0, 2])}, {"w": torch.tensor([1.0, 5])}, "--csv", tmp_path / "t.csv")
    (row,) = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert (row["name"], row["status"], float(row["max_abs_diff"])) == ("w", "changed", 3)


def test_ten_thousand_tensors_fit_a_screen(tmp_path):
    random = np.random.default_rng(0)
    names = [f"layers.{i}.mlp.experts.{e}.w{k}.weight" for i in range(100) for e in range(50) for k in (1, 2)]
    base = {name: torch.from_numpy(random.normal(size=(4, 6))) for name in names}
    other = {
        n: t.T.contiguous() if "w1" in n else t + torch.from_numpy(random.normal(size=(4, 6))) for n, t in base.items()
    }
    paths = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file(base, paths[0])
    save_file(other, paths[1])
    page = text(*paths)
    assert len(page.splitlines()) < 60
    assert "layers.[0-99].mlp.experts.[0-49].w1.weight" in page and "by layer and component" in page
    assert set(names) <= set(text(*paths, "--verbose").split())
