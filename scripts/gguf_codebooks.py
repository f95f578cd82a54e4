"""Prints the codebooks of GGUF's IQ types as C++ initializers, and writes their licence. CMake runs this.

They are ggml's data, and come from the wheel of its Python package, of which nothing is installed or run.
pip fetches the wheel once, into the cache. This script needs only the standard library of Python 3.9.
"""

import argparse
import ast
import contextlib
import hashlib
import io
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

VERSION = "0.19.0"
SHA256 = "70bcd10edfe697fb2dad6e40af2234b9d8ece9a41a99761405121ebda1c3c1cd"
WHEEL = f"gguf-{VERSION}-py3-none-any.whl"
TYPES = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")


def run(*command: object) -> str:
    """Returns the last line of its complaint, or nothing if it succeeds."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    return "" if result.returncode == 0 else f"it failed\n{result.stdout}{result.stderr}".strip().splitlines()[-1]


def download(cached: Path) -> bytes:
    remedy = f"Run `pip download --no-deps gguf=={VERSION}` where that works, and copy the file to {cached}"
    with tempfile.TemporaryDirectory() as folder:
        # -E, because a build by pip hides pip itself through PYTHONPATH.
        python = sys.executable
        if run(python, "-E", "-m", "pip", "--version"):
            if error := run(python, "-E", "-m", "venv", folder):
                sys.exit(f"{python} has neither pip nor venv ({error}). Install python3-venv. {remedy}")
            python = f"{folder}/bin/python"
        requirements = Path(folder, "requirements.txt")
        requirements.write_text(f"gguf=={VERSION} --hash=sha256:{SHA256}\n")
        options = ("--no-deps", "--only-binary", ":all:", "--retries", 2, "--disable-pip-version-check", "--no-input")
        if error := run(python, "-E", "-m", "pip", "download", *options, "--dest", folder, "-r", requirements):
            sys.exit(f"pip could not fetch {WHEEL} ({error}). {remedy}")
        return Path(folder, WHEEL).read_bytes()


def wheel() -> zipfile.ZipFile:
    cached = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lens-tools", WHEEL)
    with contextlib.suppress(OSError):
        content = cached.read_bytes()
        if hashlib.sha256(content).hexdigest() == SHA256:
            return zipfile.ZipFile(io.BytesIO(content))
    content = download(cached)
    with contextlib.suppress(OSError):  # A build may have no home to write to.
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_bytes(content)
    return zipfile.ZipFile(io.BytesIO(content))


def entries(definition: ast.ClassDef) -> list[int]:
    """A class keeps its table as indexes into `grid_map`, of two or four bits, the lowest first."""
    fields = {ast.unparse(line.targets[0]): line.value for line in definition.body if isinstance(line, ast.Assign)}
    (rows, width), levels, digits = (ast.literal_eval(fields[f"grid_{key}"]) for key in ("shape", "map", "hex"))
    packed = bytes.fromhex(digits.decode())
    bits = 8 * len(packed) // (rows * width)
    return [levels[byte >> shift & (1 << bits) - 1] for byte in packed for shift in range(0, 8, bits)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("licence", type=Path, help="where to write the licence. The tables go to standard output")
    licence = parser.parse_args().licence
    with wheel() as package:
        module = ast.parse(package.read("gguf/quants.py"))
        terms = package.read(f"gguf-{VERSION}.dist-info/licenses/LICENSE").decode()
    classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
    for name in TYPES:
        print(f".{name.lower()} = {{{','.join(map(str, entries(classes[name])))}}},")
    licence.write_text(
        f"The codebooks of GGUF's IQ types in lens are ggml's, from its package gguf {VERSION}.\n\n{terms}"
    )


if __name__ == "__main__":
    main()
