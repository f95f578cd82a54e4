"""Whatever stops a run as it writes, each output file is whole: the older one or the new one."""

import os
import resource
import signal
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from support import LENS, transformer

WRITERS = ["--json", "--html", "--csv", "--junit", "--save-baseline", "--save-manifest"]

# Sends the process a signal when half of its first write to a file is done.
KILLER = """
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void* data, size_t size) {
  static int has_fired;
  struct stat status;
  if (has_fired || fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return syscall(SYS_write, file, data, size);
  has_fired = 1;
  const ssize_t count = syscall(SYS_write, file, data, size / 2);
  raise(atoi(getenv("KILL_WITH")));
  return count;
}
"""


def run(*args, stdout=subprocess.PIPE, **options):
    command = [LENS, "analyze", *args]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=60, **options)


def replacing(path, flag):
    """The arguments of a run that may replace an earlier output. Only one that passes replaces a manifest."""
    return [path, "--exclude", "extra.*", flag] if flag == "--save-manifest" else [path, flag]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """It has a finding for a baseline to hold, and is whole enough for a first manifest."""
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    save_file(transformer(width=32) | {"extra.weight": torch.full((4, 4), torch.nan)}, path)
    return path


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=KILLER, text=True, check=True)
    return library


@pytest.fixture(params=[False, True], ids=["new", "replacing"])
def before(request, tmp_path, broken, flag):
    if request.param:
        assert run(broken, flag, tmp_path / "out", "--include", "lm_head.*").returncode == 0
    return files_in(tmp_path)


@pytest.mark.parametrize("flag", WRITERS)
def test_a_disk_that_fills_up_changes_no_file(tmp_path, broken, before, flag):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    done = run(*replacing(broken, flag), tmp_path / "out", preexec_fn=fill_up)
    assert done.returncode == 2 and f"cannot write {tmp_path / 'out'}: File too large" in done.stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("flag", WRITERS)
def test_a_kill_changes_no_file(tmp_path, broken, killer, before, flag):
    env = os.environ | {"LD_PRELOAD": str(killer), "KILL_WITH": str(signal.SIGKILL.value)}
    assert run(*replacing(broken, flag), tmp_path / "out", env=env).returncode == -signal.SIGKILL
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("flag", WRITERS)
def test_sigterm_drops_a_file_or_finishes_it(tmp_path, broken, killer, before, flag):
    env = os.environ | {"LD_PRELOAD": str(killer), "KILL_WITH": str(signal.SIGTERM.value)}
    code = run(*replacing(broken, flag), tmp_path / "out", env=env).returncode
    left = files_in(tmp_path)
    verdict = run(*replacing(broken, flag), tmp_path / "out").returncode
    whole = files_in(tmp_path)
    assert (code, left) in [(-signal.SIGTERM, before), (-signal.SIGTERM, whole), (verdict, whole)]


@pytest.mark.parametrize("flag", WRITERS)
def test_a_full_device_is_exit_2(broken, flag):
    with open("/dev/full", "w") as full:
        runs = [run(broken, stdout=full), run(broken, flag, "-", stdout=full), run(broken, flag, "/dev/full")]
    assert [(done.returncode, "No space left" in done.stderr) for done in runs] == [(2, True)] * 3


@pytest.mark.parametrize("flag", WRITERS)
def test_a_closed_pipe_keeps_the_verdict_and_the_files(tmp_path, broken, flag):
    verdict = run(broken, flag, tmp_path / "whole").returncode
    reader, writer = os.pipe()
    os.close(reader)
    runs = [run(broken, flag, place, stdout=writer) for place in ("-", tmp_path / "out")]
    passing = run(broken, flag, "-", "--exclude", "extra.*", stdout=writer)
    os.close(writer)
    assert [(done.returncode, done.stderr) for done in [*runs, passing]] == [(verdict, ""), (verdict, ""), (0, "")]
    assert (tmp_path / "out").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("closed", [[1], [0, 1], [0, 1, 2]])
def test_a_report_to_a_closed_stream_is_not_taken_for_written(broken, closed):
    done = run(broken, "--json", "-", "--exclude", "extra.*", preexec_fn=lambda: [os.close(n) for n in closed])
    assert done.returncode == 2
    assert ("cannot write to standard output" in done.stderr) == (2 not in closed)
