"""The package ckpt_lens, against the real program."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import ckpt_lens
import numpy as np
import pytest
import torch
from ckpt_lens import _options
from safetensors.torch import save_file
from servers import SECRET, Reply, files_in
from support import LENS, lens, noise

ROOT = Path(__file__).parent.parent.parent
CLEAN, SPIKE = (ROOT / "examples" / "demo" / name for name in ("clean.pth", "corrupted_spike.pth"))
SPIKED = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture(autouse=True)
def isolated(box, monkeypatch, tmp_path):
    environment = {name: str(value) for name, value in box.env.items()} | {"LENS_EXECUTABLE": shutil.which(LENS)}
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def fake_program(script):
    Path("fake").write_text(f"#!/bin/sh\n{script}\n")
    Path("fake").chmod(0o755)
    os.environ["LENS_EXECUTABLE"] = "fake"


def raised(kind, function, *args, **options):
    with pytest.raises(kind) as caught:
        function(*args, **options)
    error = caught.value
    assert type(error) is kind and error.__context__ is None
    assert SECRET not in "".join(traceback.format_exception_only(error)) and SECRET.encode() not in pickle.dumps(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.exit_code) == (kind, str(error), error.exit_code)
    return error


def test_a_healthy_save():
    weight = noise(64, 64)
    save_file({"fc.weight": weight}, "step.safetensors")
    report = ckpt_lens.analyze(Path("step.safetensors")).raise_for_status()
    assert (report.passed, report.status, report.exit_code, report.findings) == (True, "pass", 0, [])
    assert report.data == lens("analyze", "step.safetensors").report
    [checkpoint] = report.checkpoints
    assert checkpoint.passed and (checkpoint.format, checkpoint.parameter_count) == ("safetensors", 4096)
    assert checkpoint.tensors["fc.weight"].metrics["std"] == pytest.approx(weight.double().numpy().std())


def test_damage_is_a_report_until_asked():
    report = ckpt_lens.analyze(CLEAN, SPIKE)
    assert (report.passed, report.status, report.exit_code) == (False, "fail", 1)
    assert [checkpoint.passed for checkpoint in report.checkpoints] == [True, False]
    [finding] = [finding for finding in report.findings if finding.severity == "error"]
    assert (finding.rule, finding.tensors, finding.index) == ("extreme-spike", [SPIKED], [7, 19])
    error = raised(ckpt_lens.CheckFailed, report.raise_for_status)
    assert SPIKED in str(error) and error.report is report


def test_fail_on_never_is_no_pass():
    report = ckpt_lens.analyze(SPIKE, fail_on="never")
    assert (report.exit_code, report.passed) == (0, False)
    raised(ckpt_lens.CheckFailed, report.raise_for_status)


def test_a_report_is_neither_true_nor_false():
    report = ckpt_lens.analyze(SPIKE)
    for verdict in (report, report.checkpoints[0]):
        with pytest.raises(TypeError, match="passed"):
            bool(verdict)


@pytest.mark.parametrize(
    ("command", "targets", "options", "flags"),
    [
        ("tree", [CLEAN], {"depth": np.int64(1), "unfold": True}, ["--depth", 1, "--unfold"]),
        ("diff", [CLEAN, SPIKE], {"atol": np.float32(2e6), "rtol": 0}, ["--atol", 2e6, "--rtol", 0]),
        ("diff", [CLEAN, SPIKE], {"allow": ["cast", "renamed"], "atol": None}, ["--allow", "cast,renamed"]),
        ("drift", [CLEAN, CLEAN, SPIKE], {"headers_only": False}, []),
        ("quant", [CLEAN, SPIKE], {"include": ("**.mlp.**", SPIKED)}, ["--include", "**.mlp.**", "--include", SPIKED]),
        ("logits", [CLEAN, SPIKE], {"tensor": SPIKED, "max_kl": 0.5}, ["--tensor", SPIKED, "--max-kl", 0.5]),
    ],
)
def test_commands_give_the_programs_report(command, targets, options, flags):
    report, expected = getattr(ckpt_lens, command)(*targets, **options), lens(command, *targets, *flags)
    assert (report.data, report.exit_code, report.command) == (expected.report, expected.code, command)
    assert [checkpoint.target for checkpoint in report.checkpoints] == [c["target"] for c in report.data["checkpoints"]]
    assert len(report.findings) == len(report.data["findings"]) and report.status in str(report)


@pytest.mark.parametrize("command", ["analyze", "tree", "diff", "drift", "watch", "quant", "logits"])
def test_every_flag_is_a_typed_option(command):
    text = subprocess.check_output([os.environ["LENS_EXECUTABLE"], command, "--help"], text=True)
    flags = {name.replace("-", "_") for name in re.findall(r"^  (?:-\w \[ )?--([\w-]+)", text, re.M)}
    typed = getattr(_options, f"{command.title()}Options", _options.Options).__annotations__
    only_for_the_terminal = {"help", "tensors", "verbose", "quiet", "mpi"}
    assert "config" in flags and flags - only_for_the_terminal - set(typed) == set()


def test_awkward_names():
    for name in ("--help", "a b;$(c).pth", os.fsdecode(b"\xff.pth")):
        shutil.copy(SPIKE, name)
        assert ckpt_lens.analyze(name, csv="--table.csv").status == "fail"
    assert SPIKED in Path("--table.csv").read_text()

    torch.save({"a\x1b[2J\nb": torch.full((4, 4), torch.nan)}, "names.pth")
    assert "a\\x1b[2J\\nb" in str(ckpt_lens.analyze("names.pth"))


def test_a_stored_report_is_never_taken_for_a_new_one():
    assert ckpt_lens.analyze(CLEAN, json="report.json").data == json.loads(Path("report.json").read_text())
    assert raised(ckpt_lens.CouldNotCheck, ckpt_lens.analyze, CLEAN, json="report.json", format="none").report is None


def test_an_incomplete_run_raises():
    error = raised(ckpt_lens.CouldNotCheck, ckpt_lens.analyze, CLEAN, "absent.pth", fail_on="never")
    assert error.exit_code == 2 and "absent.pth" in str(error)
    assert (error.report.status, error.report.passed) == ("incomplete", False)
    raised(ckpt_lens.CouldNotCheck, error.report.raise_for_status)


def test_usage_mistakes_are_named():
    assert "--fail-on" in str(raised(ckpt_lens.CouldNotCheck, ckpt_lens.analyze, CLEAN, fail_om="never"))
    assert "nothing to analyze" in str(raised(ckpt_lens.CouldNotCheck, ckpt_lens.analyze))
    assert "no verdict" in str(raised(ckpt_lens.CouldNotCheck, ckpt_lens.analyze, CLEAN, help=True))
    assert raised(ckpt_lens.PluginError, ckpt_lens.analyze, CLEAN, plugin_dir=[Path("absent")]).exit_code == 3
    with pytest.raises(TypeError, match="config takes"):
        ckpt_lens.analyze(CLEAN, config={"version": 1})
    os.environ["LENS_EXECUTABLE"] = "absent"
    assert "LENS_EXECUTABLE" in str(raised(ckpt_lens.CouldNotCheck, ckpt_lens.analyze, CLEAN))


def test_credentials(box):
    def answer(request):
        return files_in(CLEAN.parent)(request) if request.headers["Authorization"] else Reply(401)

    url = box.serve(answer).url
    assert raised(ckpt_lens.CredentialsError, ckpt_lens.analyze, f"{url}/clean.pth?key={SECRET}").exit_code == 4
    hub = box.serve(lambda request: Reply(401))
    env = {"HF_ENDPOINT": hub.url, "HF_TOKEN": SECRET}
    raised(ckpt_lens.CredentialsError, ckpt_lens.analyze, "hf://owner/name/model.pth", env=env)
    assert hub.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def test_a_timeout_stops_the_program(box):
    url = box.serve(lambda request: Reply(200, {"Content-Length": 100}, stall=True)).url
    fake_program(f'echo $$ > pid; exec "{os.environ["LENS_EXECUTABLE"]}" "$@"')
    raised(ckpt_lens.TimedOut, ckpt_lens.analyze, f"{url}/model.pth?key={SECRET}", timeout=1)
    assert not Path("/proc", Path("pid").read_text().strip()).exists()


def test_ctrl_c_stops_a_program_that_ignores_it():
    fake_program("echo $$ > pid; trap '' TERM; exec /bin/sleep 60")
    threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ckpt_lens.analyze(CLEAN)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not Path("/proc", Path("pid").read_text().strip()).exists()


@pytest.mark.parametrize(
    ("ending", "kind", "code"),
    [("kill -KILL $$", ckpt_lens.Killed, -9), ("exit 2", ckpt_lens.CouldNotCheck, 2)],
)
def test_a_pass_followed_by_a_failure_is_no_pass(ending, kind, code):
    fake_program(f'"{os.environ["LENS_EXECUTABLE"]}" "$@"; {ending}')
    error = raised(kind, ckpt_lens.analyze, CLEAN)
    assert error.exit_code == code and (error.report is None or error.report.status == "incomplete")


def test_python_m_is_the_command():
    command = [sys.executable, "-m", "ckpt_lens", "analyze", SPIKE]
    done = subprocess.run(command, cwd=ROOT / "sdk" / "python", capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("FAIL")


def test_the_manuals_training_loop():
    [code] = re.findall(r"```python\n(import ckpt_lens.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)
    model, names = torch.nn.Linear(16, 16), {}
    exec(code, names)
    names["save"](model, 1)
    model.weight.data[3, 4] = torch.nan
    assert "non-finite" in str(raised(ckpt_lens.CheckFailed, names["save"], model, 2))
