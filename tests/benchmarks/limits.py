"""Measures what each refusal of docs/limits.md costs, with no cap on memory or time.

Needs GNU time, 3 GB of scratch space and 6 GiB of memory, and deletes what it made. LENS names the binary.
"""

import argparse
import contextlib
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from limit_cases import GROUPS, Case
from servers import Sandbox, files_in
from timing import LENS, print_heading, print_row

MOST_MIB, MOST_SECONDS = 1024, 10


def resident_kib(group: int) -> int:
    """Of all the processes of a group together."""
    pages = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            pages += int(fields[21]) if int(fields[2]) == group else 0
    return pages * resource.getpagesize() // 1024


def run(case: Case, scratch: Path) -> tuple[float, float, str]:
    """Peak MiB, CPU seconds, and what is wrong with the refusal."""
    with tempfile.TemporaryDirectory(dir=scratch) as name, Sandbox(Path(name)) as box:
        folder, usage, output = Path(name, "input"), Path(name, "usage"), Path(name, "output")
        folder.mkdir()
        built = case.build(folder)
        arguments = built if isinstance(built, list) else [built]
        if case.is_remote:
            arguments = [box.serve(files_in(folder)).url + "/"]
        command = ["/usr/bin/time", "-q", "-f%M %U %S", "-o", usage, shutil.which(LENS), "analyze", *arguments]
        environment = {key: str(value) for key, value in box.env.items()}
        with output.open("w") as out:
            process = subprocess.Popen(
                [*map(str, command), "--num-workers=2"], stdout=out, stderr=out, env=environment, start_new_session=True
            )
        # GNU time gives the peak of the largest process. HDF5's child adds to its parent.
        sampled = 0
        while process.poll() is None:
            sampled = max(sampled, resident_kib(process.pid))
            time.sleep(0.02)
        kib, user, system = map(float, usage.read_text().split())
        printed = " ".join(output.read_text(errors="replace").split())
    is_right = process.returncode == case.code and case.words in printed
    return max(kib, sampled) / 1024, user + system, "" if is_right else f"exit {process.returncode}: {printed[:600]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose name matches")
    parser.add_argument("--scratch", type=Path, help="where to write (default: TMPDIR)")
    args = parser.parse_args()
    cases = [case for group in GROUPS for case in group() if re.search(args.pattern, case.name)]
    peaks, times, failures = [], [], 0
    print_heading("Refusal", "Peak memory", "CPU seconds", "Fault")
    for case in cases:
        mib, seconds, fault = run(case, args.scratch)
        fault = fault or ("too much memory" if mib > MOST_MIB else "too slow" if seconds > MOST_SECONDS else "")
        print_row(case.name, f"{mib:.0f} MiB", f"{seconds:.1f}", fault)
        peaks.append((mib, case.name))
        times.append((seconds, case.name))
        failures += bool(fault)
    (mib, largest), (seconds, slowest) = max(peaks), max(times)
    print(f"\n{failures} of {len(cases)} fail. The worst: {mib:.0f} MiB ({largest}) and {seconds:.1f} s ({slowest})")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
