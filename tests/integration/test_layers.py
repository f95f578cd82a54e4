"""The layering lint passes on the tree, and names each kind of include that crosses it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lint(root):
    return subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", root], capture_output=True, text=True)


def test_the_tree_keeps_its_layers():
    done = lint(ROOT)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "header", "reason"),
    [
        ("core/scan/new.cpp", '"cli/console.hpp"', "core/scan lies below core/cli"),
        ("core/model/new.hpp", '"../io/source.hpp"', "core/model lies below core/io"),
        ("core/unheard_of/new.cpp", '"model/tensor.hpp"', "core/unheard_of is no layer"),
        ("core/cli/new.cpp", '"lib/zip/zip.hpp"', "the host includes no plugin"),
        ("plugins/formats/numpy/new.cpp", "<formats/gguf/header.hpp>", "a plugin includes only itself"),
        ("plugins/formats/numpy/new.cpp", '"model/tensor.hpp"', "a plugin includes only itself"),
        ("plugins/lib/zip/new.cpp", '"formats/gguf/header.hpp"', "a plugin includes only itself"),
        ("sdk/include/lens/new.hpp", '"lib/zip/zip.hpp"', "the SDK includes only itself"),
    ],
)
def test_an_include_across_the_layers_fails(tmp_path, source, header, reason):
    for folder in ("core", "plugins/lib/zip", "plugins/formats/gguf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / source).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / source).write_text(f"// A comment.\n#include {header}\n")
    done = lint(tmp_path)
    assert done.returncode == 1 and done.stderr.startswith(f"{source}:2: ") and reason in done.stderr
    assert len(done.stderr.splitlines()) == 1
