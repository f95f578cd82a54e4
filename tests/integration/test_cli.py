"""The command line: flags, exit codes, outputs, and what happens around a run."""

import csv
import io
import json
import os
import pty
import select
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import LENS, lens, noise, save_sharded, transformer

ROOT = Path(__file__).parents[2]
UP = "model.layers.1.mlp.up_proj.weight"


def run(*args, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([LENS, *map(str, args)], text=True, timeout=60, **(streams | options))


def saved(folder, state, name="m.safetensors"):
    save_file(state, folder / name)
    return folder / name


def read_terminal(controller, until=None):
    """What the terminal shows until that text appears, or until its last writer is gone."""
    seen = b""
    while until is None or until not in seen:
        assert select.select([controller], [], [], 60)[0], seen
        try:
            seen += os.read(controller, 4096)
        except OSError:
            break
    return seen


@pytest.fixture
def state():
    return transformer(width=32)


@pytest.fixture
def healthy(tmp_path, state):
    return saved(tmp_path, state, "healthy.safetensors")


@pytest.fixture
def broken(tmp_path, state):
    return saved(tmp_path, state | {UP: state[UP] * torch.nan}, "broken.safetensors")


@pytest.fixture(scope="module")
def pausing(tmp_path_factory):
    """The flags for a scan that prints "paused" before its first read, and goes on when standard input closes."""
    folder = tmp_path_factory.mktemp("pause")
    source = ROOT / "tests/unit/cli/plugins/plain.c"
    build = ["cc", "-shared", "-fPIC", "-DPAUSE", "-I", ROOT / "sdk/include", source, "-o", folder / "pause.so"]
    subprocess.run(build, check=True)
    (folder / "rules.yaml").write_text("analyzers: {plain: {}}")
    return ["--plugin-dir", folder, "--config", folder / "rules.yaml", "--num-workers", "1"]


def run_with_pause(args, meanwhile):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([LENS, "analyze", *args], text=True, **pipes) as process:
        assert process.stderr.readline() == "paused\n"
        meanwhile(process)
        stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr


@pytest.mark.parametrize(("level", "codes"), [("error", [0, 0, 1]), ("warning", [0, 1, 1]), ("never", [0, 0, 0])])
def test_fail_on(tmp_path, state, healthy, broken, level, codes):
    suspect = saved(tmp_path, state | {UP: state[UP] * 30})
    assert [lens("analyze", path, "--fail-on", level).code for path in (healthy, suspect, broken)] == codes
    assert lens("analyze", tmp_path / "absent", "--fail-on", level).code == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--fail-on warn", "warning"),
        ("--num-workers 0", "--num-workers"),
        ("--num-workers 1.5", "--num-workers"),
        ("--format safetensor", "'safetensors'?"),
        ("--header-only", "'--headers-only'?"),
        ("--spike-threshold nan", "--spike-threshold"),
        ("--sparsity-threshold 99", "from 0 to 1"),
        ("--include-optimizer --skip-optimizer", "contradict"),
        ("--json - --csv -", "two outputs"),
        ("--json out --csv ./out", "two outputs"),
        ("--json --tensors", "needs a value"),
        ("--json absent/out.json", "cannot write"),
        ("--json ''", "is empty"),
        ("--config absent.yaml", "absent.yaml"),
        ("--config a --config b", "more than once"),
    ],
)
def test_usage_errors(tmp_path, healthy, flags, words):
    done = run("analyze", healthy, *shlex.split(flags), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_several_targets_are_all_checked_and_the_unchecked_one_decides(tmp_path, healthy, broken):
    assert lens("analyze", broken, healthy).code == 1
    result = lens("analyze", broken, tmp_path / "absent", healthy)
    assert (result.code, result.report["status"]) == (2, "incomplete")
    assert [checkpoint["status"] for checkpoint in result.report["checkpoints"]] == ["fail", "pass"]
    assert [finding["checkpoint"] for finding in result.alarms] == [str(broken)]


def test_selection(broken):
    result = lens("analyze", broken, "--include", "**.up_proj.weight", "--include", "lm_head.*", "--exclude", "**.1.**")
    expected = {f"model.layers.{i}.mlp.up_proj.weight" for i in (0, 2, 3, 4, 5)} | {"lm_head.weight"}
    assert {name for name, tensor in result.tensors.items() if tensor["metrics"]} == expected
    assert (result.code, result.checkpoint["coverage"]["tensors_read"]) == (0, 6)
    assert lens("analyze", broken, "--include", "*.up_proj.weight").code == 2
    headers = lens("analyze", broken, "--headers-only")
    assert (headers.code, headers.checkpoint["coverage"]["tensors_read"]) == (0, 0)


def test_optimizer_flags(tmp_path):
    path, moment = tmp_path / "m.pth", "optimizer.state.0.exp_avg"
    optimizer = {"state": {0: {"exp_avg": noise(8, 8) + 1}}, "param_groups": []}
    torch.save({"model": {"fc.weight": noise(8, 8)}, "optimizer": optimizer}, path)
    default, counted, skipped = (lens("analyze", path, *f) for f in ([], ["--include-optimizer"], ["--skip-optimizer"]))
    assert [bool(r.tensors[moment]["metrics"]) for r in (default, counted, skipped)] == [True, True, False]
    assert [r.checkpoint["global"]["mean"] for r in (default, counted)] == pytest.approx([0, 0.5], abs=0.05)


@pytest.mark.parametrize(
    ("flag", "rule"),
    [
        ("--variance-threshold", "exploding-variance"),
        ("--spike-threshold", "extreme-spike"),
        ("--norm-threshold", "abnormal-norm"),
        ("--sparsity-threshold", "dead-layer"),
    ],
)
def test_threshold_flags(healthy, flag, rule):
    base = ["analyze", healthy, "--config", "lens:weightlens"]
    assert lens(*base, flag, "0").flagged(rule) > lens(*base).flagged(rule)


def test_reading_flags_leave_the_report_as_it_is(tmp_path):
    path = saved(tmp_path, transformer() | {"big.weight": noise(2200, 1001)})
    expected = lens("analyze", path).stdout
    for flags in ("--num-workers 1", "--num-workers 7", "--num-workers auto", "--anon", "--format safetensors"):
        assert lens("analyze", path, *flags.split()).stdout == expected, flags
    assert lens("analyze", f"file://{path}").tensors == lens("analyze", path).tensors
    assert lens("analyze", path, "--format", "pytorch").code in (1, 2)


def test_csv_and_json_files_agree_and_the_table_is_on_request(tmp_path, broken):
    done = run("analyze", broken, "--csv", tmp_path / "t.csv", "--json", tmp_path / "r.json")
    assert done.stdout.startswith("FAIL") and "lm_head.weight" not in done.stdout
    assert "lm_head.weight" in run("analyze", broken, "--tensors").stdout
    rows = csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text()))
    tensors = json.loads((tmp_path / "r.json").read_text())["checkpoints"][0]["tensors"]
    for row, tensor in zip(rows, tensors, strict=True):
        assert (row["name"], json.loads(row["shape"])) == (tensor["name"], tensor["shape"])
        assert {key: float(row[key]) if row[key] else None for key in tensor["metrics"]} == tensor["metrics"]
        assert row["findings"] == ("non-finite" if row["name"] == UP else "")


def test_hostile_names_in_every_output(tmp_path):
    names = ["\x1b[2Jclear", "two\nlines", "nul\0", "=1+1", 'a,"b"', "\u202eflip", "\x9b31m", "{}%s%n", "long" * 100]
    path = saved(tmp_path, {name: noise(4, 4) * torch.nan for name in names}, "\x1b[1m.safetensors")
    assert lens("analyze", path).flagged("non-finite") == set(names)
    text, table = run("analyze", path, "--tensors", "--verbose"), run("analyze", path, "--csv", "-")
    refusal = run("analyze", path, "--include", "absent")
    for output in (text.stdout, table.stdout, refusal.stderr):
        assert output and output.replace("\n", "").isprintable()
    assert all(name in text.stdout for name in ("two\\x0alines", "nul\\x00", "{}%s%n", "long" * 100))
    listed = [row["name"] for row in csv.DictReader(io.StringIO(table.stdout))]
    assert len(listed) == len(names) and {"'=1+1", 'a,"b"'} <= set(listed)


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_only_on_a_terminal(broken, variables, coloured):
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    assert "\x1b" not in run("analyze", broken, env=env).stdout
    controller, terminal = pty.openpty()
    with subprocess.Popen([LENS, "analyze", broken], stdout=terminal, env=env):
        os.close(terminal)
        shown = read_terminal(controller)
    os.close(controller)
    assert b"non-finite" in shown and (b"\x1b[" in shown) == coloured


def test_long_work_shows_progress_and_erases_it(healthy, pausing):
    controller, terminal = pty.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen([LENS, "analyze", healthy, *pausing], env=os.environ | {"TERM": "xterm"}, **streams) as child:
        os.close(terminal)
        assert b"0%" in read_terminal(controller, until=b"B/s")
        child.stdin.close()
        assert read_terminal(controller).endswith(b"\r\x1b[K")
    os.close(controller)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_output(tmp_path, healthy, pausing, stop):
    run("analyze", healthy, "--json", tmp_path / "old.json")
    earlier = (tmp_path / "old.json").read_text()
    outputs = ["--json", tmp_path / "old.json", "--csv", tmp_path / "new.csv"]
    code, stdout, stderr = run_with_pause([healthy, *pausing, *outputs], lambda process: process.send_signal(stop))
    assert (code, stdout) == (-stop, "") and "interrupted" in stderr
    assert {path.name for path in tmp_path.iterdir()} == {healthy.name, "old.json"}
    assert (tmp_path / "old.json").read_text() == earlier


@pytest.mark.parametrize("change", [-100_000, 100])
def test_a_file_that_changes_during_the_scan_is_incomplete_and_not_damaged(healthy, pausing, change):
    size = healthy.stat().st_size + change
    code, stdout, stderr = run_with_pause([healthy, *pausing, "--json", "-"], lambda _: os.truncate(healthy, size))
    report = json.loads(stdout)
    assert (code, report["status"], report["findings"]) == (2, "incomplete", [])
    assert "while it was being read" in stderr


@pytest.mark.parametrize(
    "command",
    [
        "analyze healthy.safetensors --json healthy.safetensors",
        "analyze healthy.safetensors --csv link",
        "analyze --json healthy.safetensors model",
        "analyze model --json model/model.safetensors.index.json",
        "analyze model --config top.yaml --json top.yaml",
        "analyze model --config top.yaml --json base.yaml",
        "rules --config top.yaml --json top.yaml",
        "plugins --json healthy.safetensors",
    ],
)
def test_an_output_never_replaces_an_input(tmp_path, state, healthy, command):
    save_sharded(state, tmp_path / "model", save_file)
    (tmp_path / "link").symlink_to(healthy)
    (tmp_path / "top.yaml").write_text("extends: base.yaml")
    (tmp_path / "base.yaml").write_text("version: 1")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    done = run(*command.split(), cwd=tmp_path)
    assert done.returncode == 2 and "would replace" in done.stderr
    assert all(path.read_bytes() == content for path, content in before.items())
