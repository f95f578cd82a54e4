"""Builds the libraries in preload/, which stand between lens and the libraries that it calls."""

import subprocess
from pathlib import Path


def preloading(name, folder, *packages):
    """The environment that loads one. `packages` are pkg-config's names for what it links."""
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", *packages], text=True) if packages else ""
    source, library = Path(__file__).parent / "preload" / f"{name}.c", folder / f"{name}.so"
    command = ["clang-14", "-shared", "-fPIC", "-O1", "-Wall", "-Werror", source, *flags.split(), "-o", library]
    subprocess.run(command, check=True)
    return {"LD_PRELOAD": str(library)}
