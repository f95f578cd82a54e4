"""Collects the licences of the packages whose code a wheel holds."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

INTRODUCTION = """\
The libraries in lib/lens/libraries are other people's work, linked dynamically, and may be replaced. Only their names,
paths and lists of symbol versions were changed. Each line gives a library, the folder here with its licence, and the
package, of conda-forge unless it says otherwise, that names its source. Those marked "headers" are compiled into lens.

"""
HEADERS_ONLY = ("libboost-headers", "nlohmann_json")
# What scripts/portable-environment takes from the system: each package, and how the name of its library starts.
FROM_DEBIAN = {"libprotozero-dev": None, "rapidjson-dev": None, "libxxhash0": "libxxhash-"}

Package = dict[str, Any]


def copy_licences(root: Path, package: Package, folder: Path) -> None:
    if "GCC-exception" in package["license"]:
        # GCC's packages hold only the exception, and not the licence that it amends.
        shutil.copytree(root / "share/licenses/libstdc++", folder, dirs_exist_ok=True)
        shutil.copy("/usr/share/common-licenses/GPL-3", folder)
    else:
        shutil.copytree(Path(package["extracted_package_dir"], "info/licenses"), folder, dirs_exist_ok=True)
    if package["name"] == "pugixml":
        # Its package only names the licence, whose text ends the header.
        shutil.copy(root / "include/pugixml.hpp", folder)


def write_notices(root: Path, libraries: list[Path], folder: Path) -> None:
    packages: list[Package] = [json.loads(path.read_text()) for path in root.glob("conda-meta/*.json")]
    owners = {file: package for package in packages for file in package["files"]}
    index, names = INTRODUCTION, [path.name for path in libraries]
    for debian, start in FROM_DEBIAN.items():
        name = next(name for name in names if name.startswith(start)) if start else "headers"
        names = [other for other in names if other != name]
        (folder / debian).mkdir(parents=True)
        shutil.copy(f"/usr/share/doc/{debian}/copyright", folder / debian)
        index += f"{name}  {debian}/  {debian} of Debian\n"

    # auditwheel has put a hash into most names.
    used = [(name, owners["lib/" + re.sub(r"-[0-9a-f]{8}\.", ".", name)]) for name in names]
    used += sorted((("headers", p) for p in packages if p["name"] in HEADERS_ONLY), key=lambda use: use[1]["name"])
    for name, package in used:
        copy_licences(root, package, folder / package["name"])
        index += "{}  {name}/  {name}={version}={build}\n".format(name, **package)
    (folder / "README.txt").write_text(index)
