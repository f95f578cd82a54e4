"""A build names the system packages that it lacks."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


def run(*command, **options):
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, **options)


def test_missing_packages_are_named(tmp_path):
    check = ("cmake", "-P", ROOT / "packaging/missing_packages.cmake")
    assert run(*check, cwd=tmp_path) == ""

    entries = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    kept = [entry for entry in entries if not entry.startswith(("Package: g++\n", "Package: libre2-dev\n"))]
    (tmp_path / "status").write_text("\n\n".join(kept))
    advice = run(*check, cwd=tmp_path, env=os.environ | {"DPKG_ADMINDIR": str(tmp_path)})
    assert "sudo apt-get install g++ libre2-dev\n" in advice
