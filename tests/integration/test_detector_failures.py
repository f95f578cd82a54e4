"""A detector that cannot be loaded, raises, crashes or hangs: lens says which, where and why, and leaves no process."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from builders import folder_with
from detecting import PYTHON, detect, detector_file, measured, rule_file
from support import LENS, noise, transformer

Q = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def model(tmp_path):
    return folder_with(tmp_path / "model", transformer(layers=2), {"num_attention_heads": 4})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise ValueError('oops')", ["Traceback", "raise ValueError('oops')", "ValueError: oops (team.py, line 5)"]),
        ("np.linalg.inv(np.zeros((2, 2)))", ["LinAlgError: Singular matrix (team.py, line 5)"]),
        ("sys.exit(0)", ["SystemExit"]),
        ("os._exit(0)", ["Python exited with 0"]),
        ("os.abort()", ["signal 6", 'team.py", line 5 in probe']),
        ("__import__('ctypes').string_at(0)", ["signal 11", 'team.py", line 5 in probe']),
        ("os.abort() if os.fork() else __import__('time').sleep(300)", ["signal 6"]),
        ("input()", ["EOFError"]),
        ("tensor.values[0] = 0", ["read-only"]),
        ("checkpoint['model.layers.1.self_attn.k_proj']", ["Did you mean 'model.layers.1.self_attn.k_proj.weight'?"]),
        ("checkpoint.config['n_head']", ["the config has no 'n_head'. It has 'num_attention_heads'."]),
        ("return 1.5", ['it returned float. Return a dict such as {"x": 0.5}']),
        ("return {'y': 1}", ["the metric 'y', which it does not declare"]),
        ("return {'x': tensor.values[0]}", ["ndarray [128] for the metric 'x'"]),
        ("return {'x': '3'}", ["str for the metric 'x'"]),
        ("return {'x': np.complex64(1)}", ["complex for the metric 'x'"]),
    ],
)
def test_a_failure_names_the_detector_the_tensor_and_the_cause(tmp_path, model, body, words):
    run = detect(model, detector_file(tmp_path, body, Q), "--config", rule_file(tmp_path, "x > 0"))
    assert (run.code, run.report["status"]) == (3, "incomplete")
    [error] = run.report["errors"]
    assert error.startswith(f"the detector 'team.py:probe' failed on {Q} of {model}: ")
    assert [word for word in words if word not in run.stderr] == [], run.stderr
    assert "_runner.py" not in run.stderr or "signal" in error


def test_the_rest_is_still_checked_after_a_crash(tmp_path, model):
    state = transformer(layers=2)
    state[Q][3, 4] = float("nan")
    broken = folder_with(tmp_path / "broken", state)
    crashing = detector_file(tmp_path, "np.isnan(tensor.values).any() and os.abort()\nreturn {'x': 1}")
    other = detector_file(tmp_path, "return {'y': tensor.values.size}", metrics=["y"], name="other.py")
    run = detect(broken, crashing, "--detector", other, model)
    assert run.code == 3 and run.flagged("non-finite") == {Q} and len(run.report["errors"]) == 1
    assert measured(run, "y") == {name: tensor.numel() for name, tensor in state.items()}
    second = run.report["checkpoints"][1]
    assert second["status"] == "pass" and second["coverage"]["detectors"]["team.py:probe"]["measured"] == len(state)


def test_a_name_from_a_file_stays_text(tmp_path):
    folder = folder_with(tmp_path / "m", {'a"\\\x1b[2J\rPASS é': noise(8, 8)})
    run = detect(folder, detector_file(tmp_path, "assert tensor.name.endswith('é')\nraise ValueError(tensor.name)"))
    assert run.code == 3 and "ValueError" in run.stderr and "\x1b" not in run.stderr and "\nPASS" not in run.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def broken(:\n", "SyntaxError"),
        ("import absent_library\n", "LENS_PYTHON names another"),
        ("import ckpt_lens\n", "it declares no detector"),
        ("import os; os.abort()\n", "was ended by signal 6"),
        ("import ckpt_lens\nckpt_lens.detector(metrics=['Weak Heads'])", "[a-z][a-z0-9_]*"),
        ("import ckpt_lens\nckpt_lens.detector(match=[], metrics=['x'])", "`match` takes a glob"),
    ],
)
def test_a_file_that_cannot_be_loaded(tmp_path, model, text, words):
    (tmp_path / "team.py").write_text(text)
    run = detect(model, tmp_path / "team.py")
    assert run.code == 3 and words in run.stderr and "team.py" in run.stderr.splitlines()[-1]


def test_a_file_or_a_python_that_is_not_there(tmp_path, model):
    for run, words in [
        (detect(model, tmp_path / "absent.py"), "there is no such file"),
        (detect(model, tmp_path / "plugin.so"), "--plugin-dir"),
        (detect(model, detector_file(tmp_path, "pass"), env={"LENS_PYTHON": "/absent/python"}), "Set LENS_PYTHON"),
        (detect(model, tmp_path / "team.py", env={"LENS_PYTHON": "/bin/true"}), "Python 3.9 or newer with NumPy"),
    ]:
        assert run.code == 3 and words in run.stderr


def test_a_file_as_windows_saves_it(tmp_path, model):
    path = detector_file(tmp_path, "return {'x': len('é')}", Q)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert measured(detect(model, path)) == {Q: 1}


@pytest.mark.parametrize("name", ["std", "rows", "layer", "role_median", "rel_l2"])
def test_a_name_that_rules_read_as_something_else(tmp_path, model, name):
    run = detect(model, detector_file(tmp_path, "pass", metrics=[name]))
    assert run.code == 3 and f"the metric '{name}'" in run.stderr and "Rename it" in run.stderr


def test_no_output_replaces_a_detector(tmp_path, model):
    path = detector_file(tmp_path, "pass")
    before = path.read_text()
    assert detect(model, path, "--csv", path).code == 2 and path.read_text() == before


def is_running(process):
    stat = Path(f"/proc/{process}/stat")
    return stat.exists() and stat.read_text().rsplit(") ", 1)[1][0] != "Z"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_detector_that_hangs_ends_with_lens(tmp_path, model, number):
    detector = detector_file(
        tmp_path,
        "child = Popen(['sleep', '300'])\nprint(child.pid)\nchild.wait()",
        before="from subprocess import Popen",
    )
    command = [LENS, "analyze", model, "--detector", detector]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | PYTHON) as process:
        child = int(process.stderr.readline())
        process.send_signal(number)
        output, notes = process.communicate(timeout=60)
    assert (process.returncode, output) == (-number, b"") and b"Traceback" not in notes
    deadline = time.monotonic() + 30
    while is_running(child):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_detector_closes_its_own_files(tmp_path, model):
    before = f"log = open({str(tmp_path / 'log')!r}, 'w')"
    assert detect(model, detector_file(tmp_path, "log.write(tensor.name)", Q, before=before)).code == 0
    assert (tmp_path / "log").read_text() == Q
