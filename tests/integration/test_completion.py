"""The completions, typed into real shells, and the man page, rendered by groff."""

import os
import pty
import re
import select
import subprocess
from contextlib import contextmanager

import pytest
from support import LENS

COMMANDS = ["analyze", "diff", "drift", "logits", "quant", "tree", "rules", "plugins"]
SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source ../_lens"),
    "zsh": (["zsh", "-f", "-i"], "fpath=(${PWD:h} $fpath); autoload -U compinit; compinit -uD"),
    "zsh-sourced": (["zsh", "-f", "-i"], "autoload -U compinit; compinit -uD; source ../_lens"),
}


def output_of(*args):
    return subprocess.check_output([LENS, *args], text=True)


@contextmanager
def terminal(command, folder):
    """Gives a function that types a line, and returns what the line printed between angle brackets."""
    controller, device = pty.openpty()
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "TERM": "xterm"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], device)
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams) as shell:

        def enter(line):
            os.write(controller, line.encode() + b"\n")
            seen = b""
            while not (printed := re.search(rb"<<([^$]*)>>", seen)):
                assert select.select([controller], [], [], 60)[0], seen
                seen += os.read(controller, 4096)
            return printed[1].decode()

        try:
            yield enter
        finally:
            shell.kill()
            os.close(controller)
            os.close(device)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(tmp_path, shell):
    command, setup = SHELLS[shell]
    (tmp_path / "_lens").write_text(output_of("--generate", command[0]))
    (tmp_path / "work/plugins").mkdir(parents=True)
    for name in ("my model.pth", "rules.yaml", "plain.txt", "lenient.yaml"):
        (tmp_path / "work" / name).touch()
    expected = {
        "ana": "analyze",
        "--generate z": "--generate zsh",
        "analyze --headers": "analyze --headers-only",
        "analyze my": "analyze my model.pth",
        "analyze --verbose my": "analyze --verbose my model.pth",
        "analyze --fail-on w": "analyze --fail-on warning",
        "analyze --fail-on=n": "analyze --fail-on=never",
        "analyze --format saf": "analyze --format safetensors",
        "analyze --config lens:we": "analyze --config lens:weightlens",
        "analyze --config leni": "analyze --config lenient.yaml",
        "analyze -c ru": "analyze -c rules.yaml",
        "analyze --plugin-dir pl": "analyze --plugin-dir plugins",
        "analyze --include ru": "analyze --include ru",
        "analyze --ato": "analyze --ato",
        "diff rules.yaml --ato": "diff rules.yaml --atol",
        "rules extreme-s": "rules extreme-spike",
        "plugins corrup": "plugins corruption",
    }
    with terminal(command, tmp_path / "work") as enter:
        assert enter(setup + '; lens() { echo "<<$*>>"; }; lens ready') == "ready"
        assert {typed: enter(f"lens {typed}\t").rstrip("/") for typed in expected} == expected


def test_the_man_page_has_every_command_and_option():
    render = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n"]
    done = subprocess.run(render, input=output_of("--generate", "man"), capture_output=True, text=True, check=True)
    assert done.stderr == ""
    for command in COMMANDS:
        flags = set(re.findall(r"--[a-z][a-z0-9-]+", output_of(command, "--help")))
        assert f"lens {command} [OPTION...]" in done.stdout and flags <= set(re.findall(r"--[\w-]+", done.stdout))
    assert "--include '**.mlp.**'" in done.stdout


def test_an_unknown_kind_is_refused():
    done = subprocess.run([LENS, "--generate", "powershell"], capture_output=True, text=True)
    assert done.returncode == 2 and "bash, zsh, man" in done.stderr and not done.stdout
