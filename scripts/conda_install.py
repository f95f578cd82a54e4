"""Installs conda-forge packages into a folder, on a machine that has no conda, mamba or micromamba."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    # The installer removes whatever the solution omits, so what is there already is asked for too.
    records = await rattler.solve(
        sources=["conda-forge"],
        specs=specs + [record.name.normalized for record in installed],
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, installed_packages=installed, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+", metavar="spec")
    arguments = parser.parse_args()
    asyncio.run(install(arguments.prefix, arguments.specs))


if __name__ == "__main__":
    main()
