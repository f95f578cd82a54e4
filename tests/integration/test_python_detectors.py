"""Python detectors: what they are given, and how rules and reports take their metrics."""

import csv
import json
import os
import shutil
import subprocess
import sys
import zlib

import ckpt_lens
import pytest
import torch
from builders import GPTQ, as_fp8, as_gptq, cut, folder_with, moved, projections, quiet
from detecting import PYTHON, detect, detector_file, measured, rule_file
from safetensors.torch import save_file
from servers import files_in
from support import LENS, flip_lowest_bit, lens, noise, transformer
from test_every_format import ARRAYS, LARGE
from test_mpi import ENV, MPIRUN
from writers import WRITERS

Q, K = (f"model.layers.1.self_attn.{letter}_proj.weight" for letter in "qk")
CRC = "return {'x': __import__('zlib').crc32(tensor.values.tobytes())}"
SIBLING = "return {'x': checkpoint[tensor.name.replace('q_proj', 'k_proj')].values.astype(float).sum()}"


@pytest.fixture
def model(tmp_path):
    return folder_with(tmp_path / "model", transformer(layers=2), {"num_attention_heads": 4})


def sums_of_keys(state):
    sums = {name.replace("k_proj", "q_proj"): state[name].double().sum().item() for name in state if "k_proj" in name}
    return pytest.approx(sums, rel=1e-9)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_bytes_that_were_saved(tmp_path, name):
    arrays = ARRAYS | LARGE
    WRITERS[name](arrays, tmp_path / name)
    # Each also reads the first tensor, which takes a stream backwards.
    body = f"assert checkpoint['embed.weight'].values.shape == (70, 48)\n{CRC}"
    run = detect(tmp_path / name, detector_file(tmp_path, body))
    assert run.code == 0 and measured(run) == {name: zlib.crc32(array.tobytes()) for name, array in arrays.items()}


@pytest.mark.parametrize("name", ["m.safetensors", "m.pth"])
def test_a_remote_checkpoint_costs_what_is_asked_for(tmp_path, box, name):
    state = transformer(layers=4, width=512)
    (save_file if name == "m.safetensors" else torch.save)(state, tmp_path / name)
    server = box.serve(files_in(tmp_path))
    detector = detector_file(tmp_path, "tensor.values\n" + SIBLING, "**.q_proj.weight")
    run = box.analyze(f"{server.url}/{name}", "--detector", detector, **PYTHON)
    assert measured(run) == sums_of_keys(state)
    assert server.sent < (tmp_path / name).stat().st_size + 1.5 * 8 * state[Q].nbytes


@pytest.mark.parametrize(("store", "config", "codes"), [(as_fp8, None, "weight"), (as_gptq, GPTQ, "qweight")])
def test_a_quantized_weight_is_judged_once_and_shown_on_its_codes(tmp_path, store, config, codes):
    state = transformer(layers=2)
    state[Q] *= 1.5
    folder = folder_with(tmp_path / "m", store(state), config)
    detector = detector_file(tmp_path, "return {'x': np.linalg.norm(tensor.values)}", "**.*_proj.*")
    rules = rule_file(tmp_path, "x > 0.025 * sqrt(rows * cols) && role_count(x) == 1")
    run = detect(folder, detector, "--config", rules)
    norms = {name: state[name].norm().item() for name in projections(state)}
    assert measured(run, of="quantized_weights") == pytest.approx(norms, rel=0.02)
    shown = {name: value for name, value in measured(run).items() if not name.endswith("bias")}
    assert shown == pytest.approx({name.replace("weight", codes): norm for name, norm in norms.items()}, rel=0.02)
    assert [finding["tensors"] for finding in run.findings("mine")] == [[Q]]


def test_leaving_out_a_part_does_not_hide_its_weight(tmp_path):
    folder = folder_with(tmp_path / "m", as_gptq(transformer(layers=2)), GPTQ)
    options = [detector_file(tmp_path, "return {'x': tensor.layer + 0 * tensor.values.sum()}", "**.q_proj.weight")]
    options += ["--config", rule_file(tmp_path, "x == 1"), "--exclude"]
    assert detect(folder, *options, "**.layers.1.**.g_idx").flagged("mine") == {Q}
    assert quiet(detect(folder, *options, "**.layers.1.**"))


def test_siblings_in_a_remote_stream_do_not_fetch_it_again_and_again(tmp_path, box):
    state = transformer(layers=24, width=128)
    WRITERS["m.tar.gz"]({name: tensor.numpy() for name, tensor in state.items()}, tmp_path / "m.tar.gz")
    server = box.serve(files_in(tmp_path))
    detector = detector_file(tmp_path, "tensor.values\n" + SIBLING, "**.q_proj.weight")
    assert measured(box.analyze(f"{server.url}/m.tar.gz", "--detector", detector, **PYTHON)) == sums_of_keys(state)
    assert server.sent < 5 * (tmp_path / "m.tar.gz").stat().st_size


def test_a_detector_does_not_see_what_another_did_to_the_config(tmp_path, model):
    detector = detector_file(tmp_path, "return {'x': checkpoint.config.pop('num_attention_heads')}", "**.q_proj.weight")
    assert list(measured(detect(model, detector)).values()) == [4, 4]


def test_a_part_is_measured_if_only_it_matches(tmp_path):
    stored = as_fp8(transformer(layers=1))
    run = detect(
        folder_with(tmp_path / "m", stored), detector_file(tmp_path, "return {'x': tensor.values.max()}", "**_scale")
    )
    assert measured(run) == {name: tensor.max().item() for name, tensor in stored.items() if name.endswith("_scale")}


def test_a_weight_that_cannot_be_decoded_does_not_pass(tmp_path):
    stored = as_gptq(transformer(layers=2))
    folder = folder_with(tmp_path / "m", stored, {"quantization_config": {"quant_method": "awq", "version": "marlin"}})
    with ckpt_lens.open(folder) as checkpoint, pytest.raises(ckpt_lens.CouldNotCheck):
        checkpoint[Q].values  # noqa: B018
    run = detect(folder, detector_file(tmp_path, CRC, "**.q_proj.weight"))
    assert run.code == 2 and "cannot read model.layers.0.self_attn.q_proj.weight" in run.stderr


def test_tied_tensors_are_measured_under_each_name(tmp_path):
    state = transformer(layers=1)
    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    torch.save(state, tmp_path / "m.pth")
    body = "return {'x': len(tensor.name) + tensor.values[0, 0]}"
    first = state["lm_head.weight"][0, 0].item()
    for match in ["lm_head.weight"], ["lm_head.weight", "model.embed_tokens.weight"]:
        run = detect(tmp_path / "m.pth", detector_file(tmp_path, body, match))
        assert measured(run) == pytest.approx({name: len(name) + first for name in match})


def test_each_part_of_a_folder_has_its_own_config(tmp_path):
    folder_with(tmp_path / "m", {"fc.weight": noise(32, 32)}, {"n": 1})
    folder_with(tmp_path / "m/2_Dense", {"fc.weight": noise(32, 32, seed=1)}, {"n": 2})
    run = detect(tmp_path / "m", detector_file(tmp_path, "return {'x': checkpoint.config['n']}"))
    assert measured(run) == {"fc.weight": 1, "2_Dense.fc.weight": 2}


def test_arrays_that_a_detector_keeps_do_not_change(tmp_path):
    state = {f"w{i:03}": noise(512, 512, seed=i) for i in range(80)}
    body = """
        kept.append((tensor.values[1:].T, tensor.values[1:].T.copy()))
        return {'x': sum(not np.array_equal(view, copy) for view, copy in kept)}
    """
    run = detect(folder_with(tmp_path / "m", state), detector_file(tmp_path, body, before="kept = []"))
    assert measured(run) == dict.fromkeys(state, 0)


def test_memory_does_not_grow_with_the_number_of_tensors(tmp_path):
    state = {f"w{i:03}": noise(300 + 100 * (i % 9), 1024, seed=i) for i in range(60)}
    body = """
        tensor.values.sum(), checkpoint['w001'].values.sum()
        spans = [line.split()[0].split('-') for line in open('/proc/self/maps') if 'lens-tensor' in line]
        return {'x': sum(int(end, 16) - int(begin, 16) for begin, end in spans)}
    """
    run = detect(folder_with(tmp_path / "m", state), detector_file(tmp_path, body))
    assert 0 < max(measured(run).values()) <= 3 * max(tensor.nbytes for tensor in state.values())


def test_the_budget_counts_what_is_held(tmp_path):
    folder = folder_with(tmp_path / "m", {f"w{i}": noise(512, 512, seed=i).bfloat16() for i in range(6)})

    def within(mebibytes, body):
        return detect(folder, detector_file(tmp_path, body, "w0"), "--tensor-memory", mebibytes / 1024)

    one_by_one = "return {'x': sum(other.values.sum() for other in checkpoint.values())}"
    assert within(2.5, one_by_one).code == 0
    run = within(2.5, "return {'x': len([other.values for other in checkpoint.values()])}")
    assert run.code == 2 and "beside 2.0 MiB that are still held" in run.stderr and "--tensor-memory" in run.stderr
    # Catching the refusal does not make it a pass.
    run = within(0.9, "try:\n    tensor.values\nexcept Exception:\n    return {'x': 0}")
    assert run.code == 2 and "it takes 1.0 MiB as F32" in run.stderr and "Traceback" not in run.stderr


@pytest.mark.parametrize(
    ("value", "fires"),
    [("np.inf", True), ("10**400", True), ("np.float16(2)", True), ("np.array([[3]])", True), ("np.True_", True),
     ("-np.inf", False), ("0", False), ("False", False)],
)  # fmt: skip
def test_numbers_of_any_type_are_judged(tmp_path, model, value, fires):
    run = detect(
        model, detector_file(tmp_path, f"return {{'x': {value}}}", Q), "--config", rule_file(tmp_path, "x > 0.5")
    )
    assert (run.code, run.flagged("mine")) == ((1, {Q}) if fires else (0, set()))
    assert run.checkpoint["coverage"]["rules"]["mine"] == {"evaluated": 1, "not_evaluated": 0}


@pytest.mark.parametrize("when", ["x > 0", "fallback(x, 0) > 0", "x > 0 && ndim == 2"])
def test_a_glob_that_matches_nothing_is_no_pass(tmp_path, model, when):
    run = detect(model, detector_file(tmp_path, CRC, "*.q_proj.weight"), "--config", rule_file(tmp_path, when))
    assert run.code == 2 and "the detector 'team.py:probe' matches no tensor" in run.stderr


def test_a_gate_that_measured_nothing_is_no_pass(tmp_path, model):
    rules = ["--config", rule_file(tmp_path, "x > 0")]
    for body in "pass", "return {'x': np.nan}", "return {}", "return {'x': np.ma.masked_all(3).min()}":
        assert detect(model, detector_file(tmp_path, body, Q), *rules).code == 2
    assert detect(model, detector_file(tmp_path, "return {'x': 0}", Q), *rules, "--headers-only").code == 2
    forgotten = lens("analyze", model, *rules)
    assert forgotten.code == 2 and "add --detector" in forgotten.stderr
    without_rules = detect(model, tmp_path / "team.py")
    assert without_rules.code == 0 and "decides nothing" in without_rules.stderr
    assert detect(model, tmp_path / "team.py", *rules).stderr == ""


def test_damage_is_a_finding_and_not_the_detectors_fault(tmp_path):
    save_file(
        {"a.q_proj.weight": noise(64, 64).double(), "a.k_proj.weight": noise(640, 64)}, tmp_path / "m.safetensors"
    )
    cut(tmp_path / "m.safetensors")
    run = detect(tmp_path / "m.safetensors", detector_file(tmp_path, SIBLING, "**.q_proj.weight"))
    assert run.code == 1 and run.findings("truncated") and "Traceback" not in run.stderr
    assert run.checkpoint["coverage"]["detectors"] == {"team.py:probe": {"matched": 1, "measured": 0}}


def test_a_sibling_outside_the_selection_is_verified(tmp_path):
    state = transformer(layers=2)
    torch.save(state, tmp_path / "m.pth")
    options = [detector_file(tmp_path, SIBLING, "**.q_proj.weight"), "--include", "**.q_proj.weight"]
    assert measured(detect(tmp_path / "m.pth", *options)) == sums_of_keys(state)
    assert flip_lowest_bit(tmp_path / "m.pth", state[K])
    run = detect(tmp_path / "m.pth", *options)
    assert run.code == 2 and f"cannot read {K}" in run.stderr and "checksum" in run.stderr


def test_metrics_are_in_every_report(tmp_path, model):
    detector = detector_file(tmp_path, "print('chatter')\nos.write(1, b'more')\nreturn {'x': 4321}", Q)
    outputs = [word for kind in ("csv", "html", "junit") for word in (f"--{kind}", tmp_path / f"out.{kind}")]
    options = ["--detector", detector, "--config", rule_file(tmp_path, "x > 1")]
    done = subprocess.run(
        [LENS, "analyze", model, *options, *outputs, "--tensors"],
        capture_output=True,
        text=True,
        env=os.environ | PYTHON,
    )
    assert done.stdout.startswith("FAIL") and "chatter" not in done.stdout and "chatter\nmore" in done.stderr
    assert "team.py:probe measured 1 of 1 matching tensor: x 4321" in done.stdout
    assert [line for line in done.stdout.splitlines() if line.split()[:1] == [Q] and line.endswith("4321")]
    with open(tmp_path / "out.csv") as table:
        assert {row["name"]: row["x"] for row in csv.DictReader(table) if row["x"]} == {Q: "4321"}
    assert '"x": 4321' in (tmp_path / "out.html").read_text() and "x = 4321" in (tmp_path / "out.junit").read_text()
    assert measured(lens("analyze", model, *options, env=PYTHON)) == {Q: 4321}
    assert "mine" in [rule["id"] for rule in lens("rules", *options, env=PYTHON).report["rules"]]


def test_the_commands_of_a_run_give_each_save_its_turn(tmp_path):
    state = transformer(layers=2)
    for step in 1, 2, 3:
        folder_with(tmp_path / f"run/step_{step}", moved(state, step), {"n": step})
    detector = detector_file(tmp_path, "tensor.values\nreturn {'x': checkpoint.config['n']}", Q)
    options = [tmp_path / "run", detector, "--config", rule_file(tmp_path, "x == 3")]
    drift = detect(*options, command="drift")
    assert drift.code == 1 and drift.report["drift"]["last_healthy"].endswith("step_2")
    detect(*options, "--idle", 0.3, "--interval", 0.05, "--events", tmp_path / "events", command="watch")
    assert [json.loads(line)["status"] for line in (tmp_path / "events").open()] == ["pass", "pass", "fail"]
    briefly = ["--idle", 0.3, "--interval", 0.05]
    assert detect(*options, *briefly, "--headers-only", command="watch").code == 2
    assert "decides nothing" in detect(*options[:2], *briefly, command="watch").stderr
    compared = detect(tmp_path / "run/step_1", *options[1:], tmp_path / "run/step_1", command="diff")
    assert compared.code == 0 and "--detector had no effect" in compared.stderr
    every = detect(*options, "--recursive")
    assert [entry["status"] for entry in every.report["checkpoints"]] == ["pass", "pass", "fail"]


def test_resume_passes_over_a_save_that_a_detector_rejects_but_not_one_that_it_fails_on(tmp_path):
    network = torch.nn.Linear(64, 64)
    optimizer = torch.optim.Adam(network.parameters())
    (tmp_path / "run").mkdir()
    for step in 1, 2, 3:
        network(noise(8, 64, seed=step)).square().sum().backward()
        optimizer.step()
        save = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(save, tmp_path / f"run/step_{step}.pt")

    def resume(value, *options):
        detector = detector_file(tmp_path, f"step = checkpoint.metadata['step']\nreturn {{'x': {value}}}", "**.weight")
        return detect(tmp_path / "run", detector, "--config", rule_file(tmp_path, "x == 3"), *options, command="resume")

    assert resume("step").report["resume"]["checkpoint"].endswith("step_2.pt")
    assert resume("step", "--headers-only").code == 2
    failed = resume("1 / (step - 3)")
    assert (failed.code, failed.report["resume"]["checkpoint"]) == (3, None)


def test_ranks_share_the_tensors(tmp_path, model):
    body = "open(f'{tensor.name}.{os.getpid()}.seen', 'w')\n" + CRC
    command = [
        shutil.which(LENS),
        "analyze",
        model,
        "--detector",
        detector_file(tmp_path, body),
        "--mpi",
        "--json",
        "-",
    ]
    done = subprocess.run(
        [*MPIRUN, "-n", "3", *command], capture_output=True, env=ENV | PYTHON, cwd=tmp_path, timeout=120
    )
    seen = [path.stem.rsplit(".", 1) for path in tmp_path.glob("*.seen")]
    alone = detect(model, tmp_path / "team.py", cwd=tmp_path)
    assert json.loads(done.stdout) == alone.report
    assert sorted(name for name, _ in seen) == sorted(alone.tensors) and len({process for _, process in seen}) == 3


def test_several_files_and_their_imports(tmp_path, model):
    (tmp_path / "helpers.py").write_text("ANSWER = 42")
    first = detector_file(tmp_path, "return {'a': 1}", Q, ["a"], name="first.py")
    second = detector_file(
        tmp_path, "return {'sum': ANSWER}", Q, ["sum"], "import first\nfrom helpers import ANSWER", "2 é.py"
    )
    rules = rule_file(tmp_path, "sum + a == 43")
    for files in [first, second], [second, first, second]:
        report = ckpt_lens.analyze(model, detector=files, config=rules)
        assert [finding.tensors for finding in report.findings] == [[Q]]
    assert not list(tmp_path.rglob("__pycache__"))


def test_only_the_command_line_names_code(tmp_path, model):
    for name in "numpy.py", "json.py", "ckpt_lens.py", "sitecustomize.py", "__main__.py":
        (model / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    detector = detector_file(model, CRC, Q)
    assert quiet(detect(".", "team.py", cwd=model)) and not (tmp_path / "ran").exists()
    detector.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for text, code in (f"detector: {detector}", 2), (f"analyzers: {{{detector}: {{}}}}", 3):
        (tmp_path / "rules.yaml").write_text(f"version: 1\n{text}\n")
        assert lens("analyze", model, "--config", tmp_path / "rules.yaml", env=PYTHON).code == code
    assert not (tmp_path / "ran").exists()


def test_the_python_that_runs_them(tmp_path, model):
    """LENS_PYTHON, else the one that lens was installed into, else python3."""
    prefix, version = tmp_path / "prefix", "python3.99"
    subprocess.run(
        ["cmake", "--install", os.path.dirname(os.path.realpath(shutil.which(LENS))) + "/..", "--prefix", prefix],
        check=True,
        capture_output=True,
    )
    detector = detector_file(tmp_path, "return {'x': int(os.environ['WHICH'])}", Q)

    def wrapper(path, which):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\nWHICH={which} exec {sys.executable} "$@"\n')
        path.chmod(0o755)
        return str(path)

    def which(**env):
        command = [prefix / "bin/lens", "analyze", model, "--detector", detector, "--json", "-"]
        report = json.loads(subprocess.run(command, capture_output=True, env={"PATH": tmp_path / "path"} | env).stdout)
        return [entry["metrics"]["x"] for entry in report["checkpoints"][0]["tensors"] if entry["name"] == Q]

    wrapper(tmp_path / "path/python3", 1), wrapper(tmp_path / "path" / version, 2)
    assert which() == [1]
    (prefix / "lib" / version / "site-packages/ckpt_lens").mkdir(parents=True)
    assert which() == [2]
    wrapper(prefix / "bin" / version, 3)
    assert which() == [3]
    assert which(LENS_PYTHON=wrapper(tmp_path / "other/python", 4)) == [4]
