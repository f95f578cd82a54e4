"""Each package works where it was installed, with nothing from the build."""

import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
from installation import ROOT, only, rules, serving, tls_context

VERSION = re.search(r"project\(lens VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
GENERATED = {
    "man": "share/man/man1/lens.1",
    "bash": "share/bash-completion/completions/lens",
    "zsh": "share/zsh/vendor-completions/_lens",
}


def test_the_demo(installed):
    assert not (ROOT / "build").exists()
    assert installed.run("lens", "--version").stdout == f"lens {VERSION}\n"
    assert installed.run("lens", "analyze", installed.demo("clean.pth")).stdout.startswith("PASS")
    assert installed.report("analyze", "--config", installed.demo("rules.yaml"))["status"] == "pass"
    assert rules(installed.report("analyze", installed.demo("corrupted_spike.pth"), code=1)) == ["extreme-spike"]
    assert rules(installed.report("analyze", installed.demo("corrupted_zero.pth"), code=1))


def test_every_command(installed):
    clean, spike = installed.demo("clean.pth"), installed.demo("corrupted_spike.pth")
    changed = "model.layers.1.self_attn.q_proj.weight"
    assert installed.report("tree", clean)["tree"]["children"]
    compared = installed.report("diff", clean, spike, code=1)["comparison"]["tensors"]
    assert [tensor["name"] for tensor in compared if tensor["status"] != "identical"] == [changed]
    assert installed.report("drift", clean, spike, code=1)["drift"]["last_healthy"] == str(clean)
    assert {t["status"] for t in installed.report("quant", clean, clean)["quantization"]["tensors"]} == {"kept"}
    assert installed.report("logits", clean, clean, "--tensor", changed)["logits"]["max_kl_div"] == 0
    assert installed.report("rules")["rules"]


def test_plugins_are_its_own(installed):
    paths = {Path(plugin["path"]) for plugin in installed.report("plugins")["plugins"]}
    assert paths and paths <= set((installed.prefix / "lib/lens/plugins").rglob("*.so"))


def test_configs_schemas_and_sdk_are_whole(installed):
    for source, copy in [
        ("configs", "share/lens/configs"),
        ("share/schemas", "share/lens/schemas"),
        ("sdk/include/lens", "include/lens"),
    ]:
        files = [path.relative_to(ROOT / source) for path in (ROOT / source).rglob("*.*")]
        assert files and [name for name in files if not (installed.prefix / copy / name).is_file()] == []
    assert (installed.prefix / "lib/cmake/lens/lensConfig.cmake").is_file()
    assert (installed.prefix / "share/doc/ckpt-lens/copyright").read_text() == (ROOT / "LICENSE").read_text()
    assert "MIT License" in (installed.prefix / "share/doc/ckpt-lens/copyright.ggml").read_text()


@only("tarball", "wheel", "git")
def test_man_page_and_completion(installed):
    for kind, path in GENERATED.items():
        assert (installed.prefix / path).read_text() == installed.run("lens", "--generate", kind).stdout


def test_http_and_https(installed, tmp_path):
    with serving(installed.demo("")) as url:
        assert rules(installed.report("analyze", f"{url}/corrupted_spike.pth", code=1)) == ["extreme-spike"]

    with serving(installed.demo(""), tls_context(tmp_path)) as url:
        assert installed.report("analyze", f"{url}/clean.pth", SSL_CERT_FILE="certificate.pem")["status"] == "pass"
        assert installed.report("analyze", f"{url}/clean%2epth", SSL_CERT_FILE="certificate.pem")["status"] == "pass"
        assert "certificate" in installed.run("lens", "analyze", f"{url}/clean.pth", code=2).stderr


def test_a_link_to_the_program(installed, tmp_path):
    (tmp_path / "link").symlink_to(installed.prefix / "bin/lens")
    assert installed.report("tree", installed.demo("clean.pth"), program="./link")["status"] == "pass"


@only("tarball")
def test_moved_to_an_awkward_place(installed, tmp_path):
    moved = shutil.copytree(installed.prefix, tmp_path / "my tools" / "lens é")
    plugins = installed.report("plugins", program=moved / "bin/lens")["plugins"]
    assert plugins and all(Path(plugin["path"]).is_relative_to(moved) for plugin in plugins)


def test_hdf5(installed, tmp_path):
    # A fuzzer's input has the file after a line with its name.
    seed = ROOT / "tests/fuzz/corpus/hdf5/valid-m.h5"
    (tmp_path / "model.h5").write_bytes(seed.read_bytes().split(b" <==\n", 1)[1])
    [checkpoint] = installed.report("analyze", "model.h5", "--fail-on", "never")["checkpoints"]
    assert checkpoint["format"] == "hdf5" and checkpoint["coverage"]["tensors_read"] > 0


def test_ranks_of_the_machines_mpi(installed):
    # The ranks talk through shared memory, and mpirun through loopback.
    mpirun = "/usr/bin/mpirun --allow-run-as-root --oversubscribe -n 2 --mca pml ob1 --mca btl self,vader"
    mpirun += " --mca oob_tcp_if_include lo"
    command = [installed.prefix / "bin/lens", "analyze", installed.demo("clean.pth"), "--json", "-"]
    assert installed.run(*mpirun.split(), *command, "--mpi", PATH="/usr/bin").stdout == installed.run(*command).stdout


@only("wheel")
def test_a_plugin_from_the_systems_compiler(installed, tmp_path):
    example = ROOT / "examples/plugins/dead-neurons"
    tools = {"PATH": os.environ["PATH"]}
    installed.run("cmake", "-G", "Ninja", "-S", example, "-B", ".", f"-DCMAKE_PREFIX_PATH={installed.prefix}", **tools)
    installed.run("ninja", "dead-neurons", **tools)
    command = ("analyze", "--plugin-dir", ".", "--config")
    (tmp_path / "rules.yaml").write_text((example / "rules.yaml").read_text().replace("1e-8", "10"))
    assert "dead-neurons" in rules(installed.report(*command, "rules.yaml", installed.demo("clean.pth"), code=1))
    assert installed.report(*command, example / "rules.yaml", installed.demo("clean.pth"))["status"] == "pass"


@only("deb")
def test_no_library_comes_from_the_working_folder(installed, tmp_path):
    for name in ("libc.so.6", "libcurl.so.4"):
        (tmp_path / name).write_text("came with a checkpoint")
    assert installed.report("plugins")["plugins"]


@only("wheel", "git")
def test_python(installed):
    spike = installed.demo("corrupted_spike.pth")
    assert (installed.prefix / "bin/lens").read_bytes().startswith(b"\x7fELF")
    python = partial(installed.run, installed.prefix / "bin/python", PATH="")
    assert python("-m", "ckpt_lens", "analyze", spike, code=1).stdout.startswith("FAIL")
    assert python("-m", "ckpt_lens", "--cmake-dir").stdout == f"{installed.prefix}/lib/cmake/lens\n"
    assert python("-m", "ckpt_lens", "--prefix").stdout == f"{installed.prefix}\n"
    script = "import ckpt_lens, sys; print(ckpt_lens.analyze(sys.argv[1]).findings[0].rule)"
    assert python("-c", script, spike).stdout == "extreme-spike\n"
    assert list(installed.prefix.glob("lib/*/site-packages/ckpt_lens/py.typed"))
    script = "import ckpt_lens, sys; print(max(t.values.max() for t in ckpt_lens.open(sys.argv[1]).values()))"
    assert float(python("-c", script, spike).stdout) == 1e6


def test_a_python_detector(installed, packages):
    """pip's installations find their own Python. The others bring the module to one that has only NumPy."""
    detector = installed.prefix / "share/lens/detectors/spectrum"
    env = {"PATH": ""}
    if installed.prefix.name not in ("wheel", "git"):
        (installed.home / "numpy").mkdir()
        for folder in packages.glob("wheel/lib/*/site-packages/numpy*"):
            (installed.home / "numpy" / folder.name).symlink_to(folder)
        env |= {"LENS_PYTHON": (packages / "wheel/bin/python").resolve(), "PYTHONPATH": installed.home / "numpy"}
    options = ["--detector", detector.with_suffix(".py"), "--config", detector.with_suffix(".yaml")]
    report = installed.report(
        "analyze", installed.demo("corrupted_spike.pth"), *options, program=installed.prefix / "bin/lens", code=1, **env
    )
    norms = [tensor["metrics"]["spectral_norm"] or 0 for tensor in report["checkpoints"][0]["tensors"]]
    assert max(norms) == pytest.approx(1e6) and report["errors"] == []


@only("git")
def test_wheel_in_a_folder_of_its_own(installed, packages, tmp_path):
    """It never runs the other lens, that of the environment."""
    [wheel] = packages.glob(f"ckpt_lens-{VERSION}-py3-none-manylinux_*.whl")
    install = partial(
        installed.run, "pip", "install", "--no-index", "--no-deps", "--no-compile", "--ignore-installed", wheel
    )
    locate = partial(installed.run, "python", "-m", "ckpt_lens", "--prefix")
    install("--prefix", "prefix")
    [module] = (tmp_path / "prefix").glob("**/*-packages/ckpt_lens")
    assert locate(PYTHONPATH=module.parent).stdout == f"{tmp_path}/prefix\n"
    install("--target", "target")
    assert "Use --prefix" in locate(PYTHONPATH="target", code=2).stderr


def test_deb_depends_on_its_libraries(packages):
    [deb] = packages.glob(f"ckpt-lens_{VERSION}_*.deb")
    depends = subprocess.check_output(["dpkg-deb", "--field", deb, "Depends"], text=True)
    assert all(name in depends for name in ("libc6 (>=", "libcurl4", "libyaml-cpp")) and "mpi" not in depends


def test_what_the_deb_holds(packages):
    """Slim images have dpkg leave out man pages, so this looks at the archive."""
    [deb] = packages.glob("*.deb")
    contents = subprocess.check_output(["dpkg-deb", "--contents", deb], text=True)
    assert all(f"./usr/{path}\n" in contents for path in GENERATED.values())
    assert "lib/lens/libraries" not in contents
