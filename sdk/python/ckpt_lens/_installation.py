"""Finds the program."""

import os
import sys
from pathlib import Path

from ._errors import CouldNotCheck


def executable() -> Path:
    """The `lens` that LENS_EXECUTABLE names, or else the one that was installed with this package.

    PATH is not searched, since unrelated programs have the same name.
    """
    named = os.environ.get("LENS_EXECUTABLE")
    if named:
        if not (os.path.isfile(named) and os.access(named, os.X_OK)):
            raise CouldNotCheck(f"LENS_EXECUTABLE is {named}, which is not a program. Give the path of bin/lens.")
        return Path(named).absolute()

    packages = Path(__file__).absolute().parent.parent
    if (packages / "bin/lens").is_file():
        raise CouldNotCheck(f"pip install --target left the plugins out of {packages}. Use --prefix instead.")
    is_installed = packages.name in ("site-packages", "dist-packages")
    # PREFIX/lib/pythonX.Y/site-packages, or else the checkout of an editable installation.
    prefix = packages.parent.parent.parent if is_installed else Path(sys.prefix)
    if (prefix / "bin/lens").is_file() and (prefix / "lib/lens/plugins").is_dir():
        return prefix / "bin/lens"
    raise CouldNotCheck(
        f"the program lens is not installed with the package in {packages}. "
        "Install the package with pip, or set LENS_EXECUTABLE to the path of bin/lens."
    )
