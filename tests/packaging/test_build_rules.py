"""The CMake code in packaging/, on a small project whose libraries no real plugin has."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(lens VERSION 1.0 LANGUAGES C)
include(packaging/install.cmake)
add_library(needs_zstd MODULE zstd.c)
target_link_libraries(needs_zstd zstd)
lens_install_binary(needs_zstd lib/lens/plugins/on-demand)
add_library(needs_zlib MODULE zlib.c)
target_link_libraries(needs_zlib z)
lens_install_binary(needs_zlib lib/lens/plugins SYSTEM_LIBRARIES TRUE)
add_subdirectory(packaging)
"""


def run(*command, **options):
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, **options)


def test_system_libraries_are_neither_carried_nor_required(tmp_path):
    for name in ("packaging", "configs", "examples", "LICENSE"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "zstd.c").write_text("#include <zstd.h>\nunsigned use(void) { return ZSTD_versionNumber(); }")
    (tmp_path / "zlib.c").write_text("#include <zlib.h>\nconst char* use(void) { return zlibVersion(); }")
    run("cmake", "-G", "Ninja", "-B", "build", cwd=tmp_path)
    run("cmake", "--build", "build", "--target", "package", cwd=tmp_path)

    [deb], [tarball] = (tmp_path.glob(f"build/packages/*.{suffix}") for suffix in ("deb", "tar.gz"))
    assert run("dpkg-deb", "--field", deb, "Suggests").startswith("zlib1g")
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libzstd1" in depends and "zlib" not in depends
    with tarfile.open(tarball) as archive:
        assert [Path(name).name for name in archive.getnames() if "lib/lens/libraries/" in name] == ["libzstd.so.1"]

    (tmp_path / "cluster").mkdir()
    for name in ("libz.so.1", "libzstd.so.1"):
        (tmp_path / "cluster" / name).symlink_to(run("cc", f"-print-file-name={name}").strip())
    cluster = os.environ | {"LD_LIBRARY_PATH": str(tmp_path / "cluster")}
    run("cmake", "--install", "build", "--prefix", "prefix", cwd=tmp_path)
    run("cmake", "--install", "build", "--prefix", "prefix", "--component", "libraries", cwd=tmp_path)
    # Even a copy that another plugin brought does not displace the library that the user chose.
    shutil.copy(tmp_path / "cluster/libz.so.1", tmp_path / "prefix/lib/lens/libraries")
    found = run("ldd", *(tmp_path / "prefix/lib/lens/plugins").rglob("*.so"), env=cluster)
    assert "/cluster/libz.so.1" in found and "/libraries/libzstd.so.1" in found


def test_missing_packages_are_named(tmp_path):
    check = ("cmake", "-P", ROOT / "packaging/missing_packages.cmake")
    assert run(*check, cwd=tmp_path) == ""

    entries = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    kept = [entry for entry in entries if not entry.startswith(("Package: g++\n", "Package: libre2-dev\n"))]
    (tmp_path / "status").write_text("\n\n".join(kept))
    advice = run(*check, cwd=tmp_path, env=os.environ | {"DPKG_ADMINDIR": str(tmp_path)})
    assert "sudo apt-get install g++ libre2-dev\n" in advice
