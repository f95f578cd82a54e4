"""scripts/test-packages puts the packages in the folder LENS_PACKAGES, and installs each in a folder of its kind."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Installation:
    prefix: Path
    home: Path

    def demo(self, name):
        return self.prefix / "share/lens/demo" / name

    def run(self, *command, code=0, **env):
        """With nothing of this machine's environment, and only the installation on PATH."""
        env = {"PATH": str(self.prefix / "bin"), "HOME": self.home} | env
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.home, env=env, timeout=60)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def report(self, *arguments, program="lens", **options):
        return json.loads(self.run(program, *arguments, "--json", "-", **options).stdout)


@pytest.fixture(scope="session")
def packages():
    assert "LENS_PACKAGES" in os.environ, "run these tests with scripts/test-packages"
    return Path(os.environ["LENS_PACKAGES"])


@pytest.fixture(params=["deb", "tarball", "wheel", "git"])
def installed(request, packages, tmp_path):
    return Installation((packages / request.param).resolve(), tmp_path)
