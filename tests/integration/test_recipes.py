"""Runs the README and the recipes as they are written.

A shell line must exit with 0, or as its comment says: `# exit 1`. A YAML or bash block is saved under the name that the
sentence before it gives. A console block's output must be what lens prints, up to its `...`. A text block is not run.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import LENS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "docs/weightlens.md", *sorted((ROOT / "docs/recipes").glob("*.md"))]
BUILDS = ("scripts/", "pip install")  # CI runs these around the tests


def script_of(block):
    lines = [line for line in block.splitlines() if not line.startswith(BUILDS)]
    codes = [(re.findall(r"# exit (\d)", line) or [0])[0] for line in lines]
    return "".join(f"{line}\n[ $? = {code} ] || exit 1\n" for line, code in zip(lines, codes, strict=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_as_written(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = os.environ | {
        "PATH": f"{Path(shutil.which(LENS)).absolute().parent}:{os.environ['PATH']}",
        "LENS_EXECUTABLE": str(Path(shutil.which(LENS)).absolute()),
        "PYTHONPATH": str(ROOT / "sdk/python"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)

    blocks = re.findall(r"([^\n]*)\n\n```(\w*)\n(.*?)```", page.read_text(), flags=re.S)
    assert 0 < len(blocks) == page.read_text().count("```") / 2
    (tmp_path / "variables").touch()
    for sentence, language, block in blocks:
        if language in ("yaml", "bash"):
            (tmp_path / re.search(r"`(\S+\.(yaml|sbatch))`", sentence)[1]).write_text(block)
        elif language == "console":
            command, shown = block.removeprefix("$ ").removesuffix("...\n").split("\n", 1)
            assert run("bash", "-c", command).stdout.startswith(shown)
        elif language != "text":
            # A shell variable lasts from block to block, as in one terminal.
            shell = ["bash", "-c", f"source ./variables; set -a\n{script_of(block)}export -p > variables"]
            done = run(*{"python": [sys.executable, "-c", block], "sh": shell}[language])
            assert done.returncode == 0, block + done.stdout[-2000:] + done.stderr
            assert all(word in done.stdout for word in re.findall(r"# exit 1: ([a-z-]+)(?:,|$)", block, flags=re.M))
