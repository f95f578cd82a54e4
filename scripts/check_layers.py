"""Fails on an include that crosses the layers of docs/architecture.md: python scripts/check_layers.py [ROOT]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may include those before it.
CORE_LAYERS = [
    "support",
    "model",
    "plugins",
    "io",
    "config",
    "catalog",
    "scan",
    "rules",
    "verify",
    "report",
    "engine",
    "cli",
]
SOURCE_SUFFIXES = {".c", ".cpp", ".h", ".hpp", ".in"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def layer_of(path: Path) -> str:
    """The folder of core/ that holds the file. The programs in core/ itself belong to the command line."""
    return path.parts[1] if len(path.parts) > 2 else "cli"


def objection(source: Path, header: Path) -> str | None:
    """Both paths count from the root."""
    if header.parts[0] == "sdk":
        return None
    if source.parts[0] == "sdk":
        return "the SDK includes only itself"
    if source.parts[0] == "plugins":
        if header.parts[:2] == ("plugins", "lib") or header.parts[:3] == source.parts[:3]:
            return None
        return "a plugin includes only itself, the SDK and plugins/lib. Move what is shared to plugins/lib"
    if header.parts[0] != "core":
        return "the host includes no plugin. Put the contract in the SDK"
    for layer in map(layer_of, (source, header)):
        if layer not in CORE_LAYERS:
            return f"core/{layer} is no layer. Add it to CORE_LAYERS in scripts/check_layers.py"
    if CORE_LAYERS.index(layer_of(header)) > CORE_LAYERS.index(layer_of(source)):
        return f"core/{layer_of(source)} lies below core/{layer_of(header)}. Move what both need down"
    return None


def violations(root: Path) -> Iterator[str]:
    sources = [path for top in ("sdk", "core", "plugins") for path in sorted((root / top).rglob("*"))]
    for source in (path for path in sources if path.suffix in SOURCE_SUFFIXES):
        for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
            if not (include := INCLUDE.match(line)):
                continue
            places = (folder / include[1] for folder in (source.parent, root / "core", root / "plugins"))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if header and (reason := objection(source.relative_to(root), header.relative_to(root))):
                yield f"{source.relative_to(root)}:{number}: includes {include[1]}, but {reason}."


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve()))
    sys.exit("\n".join(found) or None)
