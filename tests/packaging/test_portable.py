"""The wheel and the tarball need nothing of the machine that built them."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from installation import ROOT, only, rules, serving, tls_context

TOOLCHAIN = Path(os.environ["LENS_ROOT"])
PLATFORM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|z))\.so")
portable = only("tarball", "wheel")


@pytest.fixture
def wheel(packages):
    [path] = packages.glob("*.whl")
    return path


def test_auditwheel_agrees_with_the_tag(wheel):
    audit = json.loads(subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", wheel]))
    assert audit["overall_tag"] == f"manylinux_2_28_{platform.machine()}"
    assert wheel.name.endswith(f"-py3-none-{audit['overall_tag']}.whl")
    assert wheel.stat().st_size < 50e6


def test_no_folder_of_the_builder_is_named(wheel):
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            assert bytes(TOOLCHAIN) not in content and bytes(ROOT) + b"/" not in content, name


@pytest.fixture
def old_system(installed, tmp_path):
    """Runs lens in the folder "root", which has only glibc 2.28, zlib and the installation."""
    root = tmp_path / "root"
    [glibc] = TOOLCHAIN.glob("*/sysroot/lib64")
    for folder in ("lib64", "proc", "dev", "tmp"):
        (root / folder).mkdir(parents=True)
    (root / "lib").symlink_to("lib64")
    for library in [*glibc.glob("*.so.*"), TOOLCHAIN / "lib/libz.so.1"]:
        if PLATFORM.match(library.name):
            shutil.copy(library, root / "lib64")
    for folder in ("bin", "lib/lens", "share/lens"):
        shutil.copytree(installed.prefix / folder, root / "opt" / folder, symlinks=True)
    enter = 'mount --rbind /proc root/proc && mount --rbind /dev root/dev && exec chroot root "$@"'

    def run(*arguments, program="/opt/bin/lens", **options):
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", enter, "sh", program, *arguments]
        return installed.run(*command, PATH="/usr/sbin:/usr/bin:/sbin:/bin", **options)

    assert "version 2.28" in run(program="/lib64/libc.so.6").stdout
    return run


@portable
def test_on_glibc_2_28(old_system, tmp_path):
    plugins = json.loads(old_system("plugins", "--json", "-", LD_BIND_NOW="1").stdout)["plugins"]
    loaded = {tmp_path / "root" / plugin["path"].lstrip("/") for plugin in plugins}
    assert loaded == set((tmp_path / "root/opt/lib/lens/plugins").rglob("*.so"))
    assert old_system("analyze", "/opt/share/lens/demo/clean.pth").stdout.startswith("PASS")
    spike = old_system("analyze", "/opt/share/lens/demo/corrupted_spike.pth", "--json", "-", code=1)
    assert rules(json.loads(spike.stdout)) == ["extreme-spike"]
    assert "needs Open MPI" in old_system("analyze", "--mpi", "/opt/share/lens/demo/clean.pth", code=3).stderr


@only("wheel")
@pytest.mark.parametrize(
    "bundle", ["etc/ssl/certs/ca-certificates.crt", "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"]
)
def test_https_trusts_the_machines_authorities(installed, old_system, tmp_path, bundle):
    with serving(installed.demo(""), tls_context(tmp_path)) as url:
        assert "SSL_CERT_FILE" in old_system("analyze", f"{url}/clean.pth", code=2).stderr
        (tmp_path / "root" / bundle).parent.mkdir(parents=True)
        shutil.copy(tmp_path / "certificate.pem", tmp_path / "root" / bundle)
        assert old_system("analyze", f"{url}/clean.pth").stdout.startswith("PASS")


@portable
def test_no_library_is_the_systems(installed, tmp_path):
    bundled = set((installed.prefix / "lib/lens/libraries").iterdir())
    for path in bundled:
        (tmp_path / path.name).write_text("a conda environment's copy")
    trace = installed.run("lens", "plugins", LD_DEBUG="libs", LD_LIBRARY_PATH=tmp_path).stderr
    loaded = [Path(path) for path in re.findall(r"calling init: (.+)", trace)]
    libraries = {path.parent.resolve() / path.name for path in loaded if not PLATFORM.match(path.name)}
    assert any(path.name.startswith("libcurl") for path in libraries)
    assert libraries - set((installed.prefix / "lib/lens/plugins").rglob("*.so")) == bundled


@portable
def test_every_library_has_its_notice(installed):
    notices = installed.prefix / "share/doc/ckpt-lens/libraries"
    listed = re.findall(r"^(\S+)  (\S+)/  ", (notices / "README.txt").read_text(), re.M)
    assert {name for name, _ in listed} == {"headers", *os.listdir(installed.prefix / "lib/lens/libraries")}
    for _, folder in listed:
        texts = [path.read_text().lower() for path in (notices / folder).rglob("*") if path.is_file()]
        assert any("copyright" in text for text in texts), folder


@portable
def test_reports_are_those_of_the_debian_build(installed, packages):
    for name in ("clean.pth", "corrupted_spike.pth", "corrupted_zero.pth"):
        arguments = ("analyze", installed.demo(name), "--fail-on", "never")
        debian = installed.run(packages / "deb/bin/lens", *arguments, "--json", "-").stdout
        # Another version of Highway adds the lanes of a vector in another order.
        expected = json.loads(debian, parse_float=lambda text: pytest.approx(float(text), rel=1e-5, abs=1e-8))
        assert installed.report(*arguments) == expected
