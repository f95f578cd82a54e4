"""Times lens beside a plain read, weightlens from PyPI and a torch script, for the tables of docs/performance.md.

With no cases named it takes up to 30 minutes and 25 GB. Only --data keeps the files.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from inputs import COMMON, OTHER_FORMATS, TUNED, made
from timing import LENS, evict, measure, plain_read, plain_read_on_busy_cores, print_heading, print_row

PAIRS = 5
COLD_PAIRS = 11
COLD_CASES = [
    "f32.safetensors",
    "bf16.safetensors",
    "bf16.pth",
    "bf16.dcp",
    "fp8.safetensors",
    "giant.safetensors",
    "transposed.pth",
    "sharded.dcp",
    "gpt2.safetensors",
    "many.safetensors",
]


@dataclass
class Own:
    seconds: float
    reads: float
    mib: float
    tensors: int
    values: int


def install_weightlens(folder: Path) -> Path:
    """Beside this Python's torch, but apart from it: its command is called lens too."""
    if not (folder / "bin/lens").exists():
        subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "weightlens"], check=True)
    version = measure(folder / "bin/python", "-c", "import importlib.metadata as m; print(m.version('weightlens'))")
    print(f"weightlens {version.stdout.strip()}")
    return folder / "bin/lens"


def time_lens(*targets: Path) -> Own:
    command = [LENS, "diff" if len(targets) > 1 else "analyze", *targets]
    report = json.loads(measure(*command, "--json", "-").stdout)
    tensors = report["checkpoints"][0]["tensors"]
    if report["status"] == "incomplete" or not all(tensor["metrics"] or len(targets) > 1 for tensor in tensors):
        sys.exit(f"lens did not read all of {targets[0]}")
    plain_read(*targets)
    pairs = [(measure(*command), plain_read(*targets)) for _ in range(PAIRS)]
    return Own(
        statistics.median(own.seconds for own, _ in pairs),
        statistics.median(own.seconds / read for own, read in pairs),
        max(own.mib for own, _ in pairs),
        len(tensors),
        report["checkpoints"][0]["parameter_count"],
    )


def cold_cells(target: Path) -> list[str]:
    """A virtual disk's rate wanders, and depends on the run before. So this shuffles, and compares both ways."""
    runs = {
        "plain": lambda: plain_read(target),
        "lens": lambda: measure(LENS, "analyze", target).seconds,
        "busy": lambda: plain_read_on_busy_cores(target),
    }
    seconds = {name: [] for name in runs}
    shuffler = random.Random(0)
    for _ in range(COLD_PAIRS):
        for name in shuffler.sample(list(runs), len(runs)):
            evict(target)
            seconds[name].append(runs[name]())
    plain, own, busy = seconds.values()
    spreads = [f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})" for times in (plain, own)]
    shares = [of(plain) / of(times) for of, times in [(statistics.median, own), (sum, own), (statistics.median, busy)]]
    return [*spreads, *(f"{share:.0%}" for share in shares)]


def time_weightlens(program: Path, target: Path, own: Own) -> str:
    # Some releases skip BF16 in a safetensors file that is given by its plain path.
    for address in (target, target.as_uri()):
        run = measure(program, "analyze", address, "--num-workers", "auto")
        counts = re.search(r"Coverage: ([\d,]+) of", run.stdout) or re.search(r"tensor_count: +([\d,]+)", run.stdout)
        if run.code == 0 and counts and int(counts[1].replace(",", "")) == own.tensors:
            return f"{run.seconds / own.seconds:.0f}×, {run.mib:,.0f} MiB"
    return "does not read it"


def time_torch(own: Own, *targets: Path) -> str:
    run = measure(sys.executable, Path(__file__).with_name("torch_peer.py"), *targets)
    counts = re.search(r"values: (\d+)", run.stdout)
    if not counts or int(counts[1]) < own.values:
        sys.exit(f"the torch script did not read all of {targets[0]}")
    return f"{run.seconds / own.seconds:.0f}×, {run.mib:,.0f} MiB"


def own_cells(own: Own) -> list[str]:
    return [f"{own.seconds:.2f}", f"{own.reads:.1f}", f"{own.mib:.0f} MiB"]


def run_cases(cases: list[str], folder: Path) -> None:
    weightlens = install_weightlens(folder / "weightlens") if set(cases) & set(COMMON) else None
    if set(cases) & {*COMMON, "diff"}:
        print_heading("Input", "Seconds", "Plain reads", "Memory", "weightlens", "torch")
    for name in filter(COMMON.__contains__, cases):
        title, write = COMMON[name]
        own = time_lens(target := made(folder, name, write))
        peers = time_weightlens(weightlens, target, own), time_torch(own, target)
        print_row(title, *own_cells(own), *peers)
    if "diff" in cases:
        sides = (
            made(folder, "bf16.safetensors", COMMON["bf16.safetensors"][1]),
            made(folder, "tuned.safetensors", TUNED),
        )
        own = time_lens(*sides)
        print_row("`diff` of two BF16 safetensors", *own_cells(own), "", time_torch(own, *sides))
    if "cold" in cases:
        shares = "Share of the rate, by medians", "By totals", "Plain read on busy cores"
        print_heading("Input", "Plain read, seconds", "lens, seconds", *shares)
        for name in COLD_CASES:
            title, write = COMMON[name]
            print_row(title, *cold_cells(made(folder, name, write)))
    if set(cases) & set(OTHER_FORMATS):
        print_heading("Format", "Seconds", "Plain reads", "Memory")
    for name in filter(OTHER_FORMATS.__contains__, cases):
        title, write = OTHER_FORMATS[name]
        print_row(title, *own_cells(time_lens(made(folder, name, write))))


def main() -> None:
    every_case = [*COMMON, "diff", "cold", *OTHER_FORMATS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(every_case))
    parser.add_argument("--data", type=Path, help="a folder for the inputs, which later runs reuse")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(every_case):
        parser.error(f"there is no case {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.data or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        run_cases(args.cases or every_case, folder)


if __name__ == "__main__":
    main()
