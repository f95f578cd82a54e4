"""Runs a command and measures it, for the benchmarks beside this file. Needs GNU time. LENS names the binary."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

LENS = os.environ.get("LENS", "lens")


@dataclass
class Usage:
    seconds: float
    mib: float
    code: int
    stdout: str


def measure(*command: object) -> Usage:
    """GNU time starts the child, so this process's memory is not counted."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        timed = ["/usr/bin/time", "-q", "-f%M", "-o", peak.name, *map(str, command)]
        done = subprocess.run(timed, capture_output=True, text=True)
        return Usage(time.perf_counter() - start, int(peak.read()) / 1024, done.returncode, done.stdout)


def files_of(*targets: Path) -> list[Path]:
    found = [path for target in targets for path in (sorted(target.rglob("*")) if target.is_dir() else [target])]
    return [path for path in found if path.is_file()]


def plain_read(*targets: Path) -> float:
    """Seconds for `dd` to read the files, one after another. A folder's small files would only time its start."""
    files = files_of(*targets)
    large = [file for file in files if file.stat().st_size > 1 << 20] or files
    return sum(measure("dd", f"if={file}", "of=/dev/null", "bs=256K").seconds for file in large)


def plain_read_on_busy_cores(target: Path) -> float:
    """Where the cores also serve a virtual disk, computing slows it, even in loops that give way to any process."""
    loop = ["chrt", "--idle", "0", "sh", "-c", "while :; do :; done"]
    loops = [subprocess.Popen(loop) for _ in os.sched_getaffinity(0)]
    try:
        return plain_read(target)
    finally:
        for process in loops:
            process.kill()
            process.wait()


def evict(*targets: Path) -> None:
    """Takes the files out of the page cache."""
    for file in files_of(*targets):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
