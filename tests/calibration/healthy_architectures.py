"""Scores `lens analyze` on a small, freshly built copy of every architecture of transformers, diffusers and timm.

Arguments are libraries or single architectures, such as `timm` or `transformers/llama`. The default is all of them.
The program is $LENS, else `lens`. Exits 1 if a healthy model does not pass.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

LIBRARIES = ["transformers", "diffusers", "timm"]
OUTCOMES = ["not buildable small", "pass", "with warnings", "uninitialised", "fail"]


def build(library: str, name: str, folder: Path) -> dict[str, Any]:
    """Saves the model, unless an earlier run did. Returns why it cannot be built, or its uninitialised tensors."""
    record = folder.with_name(folder.name + ".json")
    if not record.exists():
        try:
            result = {"uninitialised": importlib.import_module("small_models").save(library, name, folder)}
        except Exception as error:  # The libraries refuse sizes with errors of every type.
            result = {"unbuildable": f"{type(error).__name__}: {error}".strip().splitlines()[0][:200]}
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(result))
    return dict(json.loads(record.read_text()))


def names(library: str, root: Path) -> list[str]:
    """Kept with the models, so that a later run need not import the library."""
    listing = root / f"{library}.json"
    if not listing.exists():
        listing.write_text(json.dumps(importlib.import_module("small_models").names(library)))
    return list(json.loads(listing.read_text()))


def judge(folder: Path, uninitialised: list[str]) -> tuple[str, list[str]]:
    """Returns the outcome, and a line for each false alarm."""
    command = [os.environ.get("LENS", "lens"), "analyze", str(folder), "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        return "fail", [f"exit {done.returncode}: {done.stderr.strip()}"]
    alarms = [f for f in json.loads(done.stdout)["findings"] if f["severity"] != "info"]
    false = [f for f in alarms if f["rule"] != "non-finite" or not set(f["tensors"]) <= set(uninitialised)]
    lines = [f"{f['severity']} {f['rule']} {f['tensors'][:2]}: {f['message']}" for f in false]
    if any(f["severity"] == "error" for f in false):
        return "fail", lines
    if done.returncode:
        return "uninitialised", [*lines, f"the library leaves {uninitialised[:2]} uninitialised"]
    return "with warnings" if false else "pass", lines


def score(targets: list[str], root: Path, build_only: bool) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {}
    for target in targets:
        library, _, single = target.partition("/")
        for name in [single] if single else names(library, root):
            folder = root / library / name
            built = build(library, name, folder)
            if "unbuildable" in built:
                outcome, lines = "not buildable small", [f"not built: {built['unbuildable']}"]
            elif build_only:
                continue
            else:
                outcome, lines = judge(folder, built["uninitialised"])
            counts.setdefault(library, Counter())[outcome] += 1
            for line in lines:
                print(f"{library}/{name}: {line}", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=LIBRARIES)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models here, and reuse those that are")
    parser.add_argument("--build-only", action="store_true", help="do not run lens")
    args = parser.parse_args()
    if unknown := {target.partition("/")[0] for target in args.targets} - set(LIBRARIES):
        parser.error(f"unknown library {min(unknown)}; choose from {', '.join(LIBRARIES)}")
    os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        root = args.keep or Path(scratch)
        root.mkdir(parents=True, exist_ok=True)
        counts = score(args.targets, root, args.build_only)
    if args.build_only:
        return
    for library, count in counts.items():
        built = count.total() - count["not buildable small"]
        print(f"{library}: {built} built, " + ", ".join(f"{count[outcome]} {outcome}" for outcome in OUTCOMES))
    sys.exit(any(count["fail"] for count in counts.values()))


if __name__ == "__main__":
    main()
