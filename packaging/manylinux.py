"""Makes a manylinux wheel of one that was linked with the libraries of portable.txt."""

import argparse
import json
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import lief
from notices import write_notices

TAG = f"manylinux_2_28_{platform.machine()}"
LIBRARIES = "lib/lens/libraries"
# auditwheel leaves these to the system, whose copies may be too old for C++20. They keep their names, so that a user's
# plugin shares them with the host: two C++ runtimes in one process would mix their locales and exceptions.
RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")


def run(*command: str | Path) -> str:
    done = subprocess.run(command, text=True, capture_output=True)
    if done.returncode != 0:
        raise SystemExit(f"{done.stderr}error: {command[0]} failed")
    return done.stdout


def only_entry(folder: Path) -> Path:
    [entry] = folder.iterdir()
    return entry


def detach(binary: Path, root: Path) -> None:
    """Ends what ties a binary to the machine that built it."""
    elf = lief.ELF.parse(binary)
    assert elf is not None
    # auditwheel would take these for demands on the system. The runtime beside the binary meets them.
    if any([elf.remove_version_requirement(name) for name in RUNTIME]):
        elf.write(binary)
    # conda writes its folder into libraries, which would look there for their configs, modules and certificates.
    folder = bytes(root)
    binary.write_bytes(binary.read_bytes().replace(folder, b"/nonexistent".ljust(len(folder), b"/")))


def make_portable(root: Path, wheel: Path, work: Path) -> Path:
    version = wheel.name.split("-")[1]
    # The suffix follows the package's name, and so leads into the folder that is installed as the prefix.
    suffix = f"-{version}.data/data/{LIBRARIES}"
    run(
        "auditwheel", "repair", wheel, f"--lib-sdir={suffix}", "--strip", "--no-update-tags", "-z0", "-w", work / "full"
    )
    run("wheel", "unpack", only_entry(work / "full"), "--dest", work / "unpacked")
    unpacked = only_entry(work / "unpacked")
    [prefix] = unpacked.glob("*.data/data")

    for name in RUNTIME:
        run("strip", root / "lib" / name, "-o", prefix / LIBRARIES / name)
    for path in prefix.rglob("*"):
        if path.is_file() and lief.is_elf(path):
            detach(path, root)
    write_notices(root, sorted((prefix / LIBRARIES).iterdir()), prefix / "share/doc/ckpt-lens/libraries")

    (work / "packed").mkdir()
    run("wheel", "pack", unpacked, "--dest-dir", work / "packed")
    run("wheel", "tags", "--remove", "--platform-tag", TAG, only_entry(work / "packed"))
    return only_entry(work / "packed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder of scripts/portable-environment")
    parser.add_argument("wheel", type=Path)
    parser.add_argument("destination", type=Path, help="a folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        wheel = make_portable(arguments.root, arguments.wheel, Path(work))
        audit = run("auditwheel", "show", "--json", wheel)
        if json.loads(audit)["overall_tag"] != TAG:
            raise SystemExit(f"error: auditwheel does not find the wheel to be {TAG}:\n{audit}")
        shutil.move(wheel, arguments.destination)


if __name__ == "__main__":
    main()
