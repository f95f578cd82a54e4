"""Runs clang-tidy in parallel, and skips a file if the same input was found clean before, in any checkout."""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

ROOT = Path(__file__).resolve().parent.parent
CLANG = "clang-14"
CLANG_TIDY = "clang-tidy-14"

Outcome = Literal["clean", "cached", "failed"]


@dataclass
class Unit:
    """A file, with the flags that compile it."""

    file: Path
    flags: list[str]

    @cached_property
    def inputs(self) -> list[Path]:
        """The file and all that it includes; empty if it cannot be preprocessed."""
        scan = subprocess.run([CLANG, *self.flags, "-w", "-M", self.file], capture_output=True, text=True)
        if scan.returncode != 0:
            return []
        _target, *paths = re.findall(r"(?:\\ |[^\s\\])+", scan.stdout)
        return [Path(path.replace("\\ ", " ")).resolve() for path in paths]


def read_flags(build: Path) -> dict[Path, list[str]]:
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        # CMake writes: COMPILER FLAGS... -o OBJECT -c SOURCE
        flags.setdefault(Path(entry["file"]).resolve(), words[1 : words.index("-o")])
    return flags


def default_flags(file: Path) -> list[str]:
    """For what the build does not compile by itself: headers and out-of-tree examples."""
    language = ["-xc", "-std=c11"] if file.suffix == ".c" else ["-xc++", "-std=c++20"]
    return language + [f"-I{ROOT / folder}" for folder in ("sdk/include", "plugins", "core", "tests", ".")]


def content_hash(path: Path) -> str:
    """The files of a unity build name their sources by absolute paths, which differ between checkouts."""
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


class Checker:
    def __init__(self, cache: Path) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.cache = cache
        version = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
        self.version = re.sub(r"Host CPU:.*", "", version)

    def stamp(self, unit: Unit) -> Path:
        """The file whose presence says that exactly this input is clean."""
        configs = [config for folder in unit.file.parents if (config := folder / ".clang-tidy").is_file()]
        contents = [f"{path} {content_hash(path)}" for path in configs + unit.inputs]
        description = "\n".join([self.version, *unit.flags, *contents]).replace(str(ROOT), "")
        return self.cache / hashlib.sha256(description.encode()).hexdigest()

    def check(self, unit: Unit) -> Outcome:
        stamp = self.stamp(unit)
        if stamp.exists():
            return "cached"
        command = [CLANG_TIDY, "--quiet", str(unit.file), "--", *unit.flags, "-Wno-unknown-warning-option"]
        tidy = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if tidy.returncode != 0:
            print(f"{unit.file.relative_to(ROOT)}:\n{tidy.stdout}", flush=True)
            return "failed"
        # A file that was saved during the check may not be the one that was checked.
        if unit.inputs and stamp == self.stamp(unit):
            stamp.touch()
        return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="the folder that remembers clean results")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    wanted = {file.resolve() for file in arguments.files}
    # A source that only building generates is not there yet.
    built = [Unit(file, flags) for file, flags in read_flags(arguments.build).items() if file.exists()]
    checker = Checker(arguments.cache)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        # A file is checked along with whatever the build compiles it in, or else with a source that includes it.
        inputs = list(pool.map(lambda unit: {unit.file, *unit.inputs}, built))
        units = [unit for unit, files in zip(built, inputs, strict=True) if files & wanted or not unit.inputs]
        for suffixes in (".c", ".cc", ".cpp"), (".h", ".hpp"):
            left = sorted(file for file in wanted.difference(*inputs) if file.suffix in suffixes)
            alone = [Unit(file, default_flags(file)) for file in left]
            inputs += pool.map(lambda unit: {unit.file, *unit.inputs}, alone)
            units += alone
        outcomes = Counter(pool.map(checker.check, units))
    print(f"{outcomes['clean']} clean, {outcomes['cached']} known to be clean, {outcomes['failed']} failed")
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
