"""The SDK as an outsider meets it: the examples and the guide are built against an installation, and nothing else."""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import servers
import support
import torch
from builders import as_fp8, folder_with
from detecting import detect, measured
from safetensors.torch import save_file
from support import assert_reads, lens, noise, transformer
from test_recipes import script_of

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved, to a path with a space."""
    folder = tmp_path_factory.mktemp("sdk")
    run("cmake", "--install", Path(shutil.which(support.LENS)).resolve().parents[1], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(autouse=True)
def outsider(prefix, monkeypatch):
    for module in support, servers:
        monkeypatch.setattr(module, "LENS", str(prefix / "bin/lens"))
    monkeypatch.setenv("PATH", f"{prefix / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")
    for name in "CFLAGS", "CXXFLAGS":
        monkeypatch.setenv(name, "-O0 -Wall -Wextra -Wpedantic -Werror")


def build_example(name, folder, *definitions):
    """Gives the options that make lens use it."""
    source = shutil.copytree(ROOT / "examples/plugins" / name, folder / name)
    run("cmake", "-B", "build", *definitions, cwd=source)
    run("cmake", "--build", "build", cwd=source)
    return ["--plugin-dir", source / "build", "--config", source / "rules.yaml"]


def analyze(state, folder, options):
    save_file(state, folder / "model.safetensors")
    return lens("analyze", folder / "model.safetensors", *options)


def test_the_detector(tmp_path):
    options = build_example("dead-neurons", tmp_path)
    run("ctest", "--no-tests=error", "--output-on-failure", cwd=tmp_path / "dead-neurons/build")
    state = transformer(layers=2) | {"wide.weight": noise(24, 100_003)}  # rows that span blocks and slabs
    assert analyze(state, tmp_path, options).code == 0

    name = "model.layers.1.mlp.up_proj.weight"
    state[name][::3] *= 1e-12
    state["wide.weight"][[0, 20]] *= 1e-12
    result = analyze(state, tmp_path, options)
    assert result.code == 1 and result.flagged("dead-neurons") == {name}
    assert "171 of its 512 output units" in result.findings("dead-neurons")[0]["message"]
    assert result.tensors["wide.weight"]["metrics"]["dead_neurons"] == 2


def test_the_detector_of_whole_tensors_agrees_with_its_python_twin(tmp_path, prefix):
    options = build_example("weak-heads", tmp_path)
    run("ctest", "--no-tests=error", "--output-on-failure", cwd=tmp_path / "weak-heads/build")
    twin = prefix / "share/lens/detectors/weak_heads"
    state, name = transformer(layers=2), "model.layers.1.self_attn.q_proj.weight"
    for factor, flagged in (0.3, set()), (0.1, {name}):
        state[name][32:64] *= factor
        for store in dict, as_fp8:
            folder = folder_with(tmp_path / "m", store(state), {"num_attention_heads": 4})
            native = lens("analyze", folder, *options)
            python = detect(folder, twin.with_suffix(".py"), "--config", twin.with_suffix(".yaml"))
            assert native.flagged("weak-heads") == python.flagged("weak-heads") == flagged
            assert len(measured(native, "weakest_head")) == 2
            assert measured(native, "weakest_head") == pytest.approx(measured(python, "weakest_head"), rel=1e-12)

    refused = lens("analyze", folder, *options, "--tensor-memory", 1e-5)
    assert refused.code == 2 and "64.0 KiB as F32" in refused.stderr
    # Each tensor gives its share of the budget back.
    assert lens("analyze", folder, *options, "--tensor-memory", 1e-4).code == 1
    failed = lens("analyze", folder / "model.safetensors", *options)
    assert failed.code == 3 and "'weak-heads' failed on model.layers.0.self_attn.q_proj.weight" in failed.stderr


def test_the_plugin_in_c(tmp_path):
    options = build_example("lost-precision", tmp_path)
    state = transformer(layers=2)
    assert analyze(state, tmp_path, options).code == 0

    bits = {"lm_head.weight": 7, "model.embed_tokens.weight": 10}
    for name, dtype in zip(bits, (torch.bfloat16, torch.float16), strict=True):
        state[name] = state[name].to(dtype).float()
    result = analyze(state, tmp_path, options)
    assert result.code == 1 and result.flagged("lost-precision") == set(bits)
    assert {name: result.tensors[name]["metrics"]["mantissa_bits"] for name in bits} == bits


def llama2c_model(dim=64, hidden=96, layers=2, heads=4, kv_heads=2, vocabulary=100):
    """A state dict, and its bytes in the layout of llama2.c's `export.py --version 1`."""

    def each_layer(shapes):
        return {f"layers.{i}.{name}": shape for name, shape in shapes.items() for i in range(layers)}

    kv = (dim // heads * kv_heads, dim)
    shapes = each_layer({"attention_norm": (dim,), "ffn_norm": (dim,)})
    shapes |= {"norm": (dim,), "tok_embeddings": (vocabulary, dim)}
    shapes |= each_layer({f"attention.w{part}": kv if part in "kv" else (dim, dim) for part in "qkvo"})
    shapes |= each_layer({f"feed_forward.w{i}": (dim, hidden) if i == 2 else (hidden, dim) for i in (1, 2, 3)})
    state = {f"{name}.weight": noise(*shapes[name], seed=i) + ("norm" in name) for i, name in enumerate(shapes)}
    header = struct.pack("<I8iB", 0x616B3432, 1, dim, hidden, layers, heads, kv_heads, vocabulary, 256, 1)
    data = header.ljust(256, b"\0") + b"".join(tensor.numpy().tobytes() for tensor in state.values())
    return state | {"output.weight": state["tok_embeddings.weight"]}, data


def test_the_format_built_with_clang(tmp_path, box):
    options = build_example("llama2c", tmp_path, "-DCMAKE_CXX_COMPILER=clang++-14")
    state, data = llama2c_model()
    path = tmp_path / "model.bin"
    path.write_bytes(data)
    assert lens("analyze", path).code != 0

    url = f"{box.serve(servers.files_in(tmp_path)).url}/model.bin"
    for result in lens("analyze", path, *options), box.analyze(url, *options):
        assert (result.code, result.checkpoint["format"]) == (0, "llama2c"), result.stdout
        assert_reads(result, state)
        assert result.tensors["output.weight"]["alias_of"] == "tok_embeddings.weight"
        assert result.flagged("odd-width") == {f"layers.{i}.feed_forward.w2.weight" for i in range(2)}

    torch.save(state, tmp_path / "model.pt")
    assert lens("diff", tmp_path / "model.pt", path, *options).code == 0
    path.write_bytes(data[:-4] + struct.pack("<f", 0.07))
    compared = lens("diff", tmp_path / "model.pt", path, *options).report["comparison"]["tensors"]
    assert [row["name"] for row in compared if row["status"] != "identical"] == ["layers.1.feed_forward.w3.weight"]

    for rule, damaged in {"truncated": data[:-100], "malformed": data[:20] + bytes(4) + data[24:]}.items():
        path.write_bytes(damaged)
        result = lens("analyze", path, *options)
        assert result.code == 1 and result.findings(rule), result.stdout + result.stderr
    path.write_bytes(data[:4] + struct.pack("<i", 2) + data[8:])
    servers.assert_stopped(lens("analyze", path, *options), 2, "--version 1")


def test_an_outside_format_is_found_in_folders(tmp_path):
    options = build_example("llama2c", tmp_path)
    state, data = llama2c_model()
    model = tmp_path / "model"
    (model / "draft").mkdir(parents=True)
    (model / "config.json").write_text('{"hidden_size": 64}')
    (model / "stories.llama2c").write_bytes(data)
    assert lens("analyze", model).code == 2
    result = lens("analyze", model, *options)
    assert (result.code, result.checkpoint["format"]) == (0, "llama2c"), result.stdout + result.stderr
    assert_reads(result, state)

    save_file(transformer(layers=2, width=64), model / "model.safetensors")
    for name in "model.llama2c", "draft/small.llama2c":
        (model / name).write_bytes(data)
    result = lens("analyze", model, *options)
    assert {"lm_head.weight", "stories.norm.weight", "draft.norm.weight"} <= set(result.tensors)
    kinds = {entry["file"]: entry["kind"] for entry in result.checkpoint["coverage"]["files"]}
    assert (kinds["model.llama2c"], kinds["draft/small.llama2c"]) == ("alternative", "part")

    failed_download = b"<html><title>Sign in</title></html>"
    for rule, damaged in {"not-a-checkpoint": failed_download, "malformed": bytes(4) + data[4:]}.items():
        (model / "draft/small.llama2c").write_bytes(damaged)
        result = lens("analyze", model, *options)
        assert result.code == 1 and result.findings(rule), result.stdout + result.stderr

    refused = lens("analyze", model, *options, "--junit", tmp_path / "new.llama2c")
    assert refused.code == 2 and "a loader would take" in refused.stderr and not (tmp_path / "new.llama2c").exists()

    saves = [tmp_path / f"run/step_{step}.llama2c" for step in (5, 10, 100)]
    saves[0].parent.mkdir()
    for save in saves:
        save.write_bytes(data)
    assert lens("drift", tmp_path / "run").code == 2
    steps = lens("drift", tmp_path / "run", *options).report["drift"]["steps"]
    assert [step["to"] for step in steps] == [str(save) for save in saves[1:]]


def test_an_outside_format_of_folders_is_found_by_its_marker(tmp_path, prefix, box):
    source = ROOT / "tests/integration/folder_format.cpp"
    run("g++", "-std=c++20", "-shared", "-fPIC", "-I", prefix / "include", source, "-o", tmp_path / "slabs.so")
    model, weight = tmp_path / "model", noise(256)
    (model / "head").mkdir(parents=True)
    save_file(transformer(layers=2), model / "model.safetensors")
    (model / "head/w.slab").write_bytes(weight.numpy().tobytes())
    assert "head.w" not in lens("analyze", model, "--plugin-dir", tmp_path).tensors

    (model / "head/HEAD").write_text("1")
    assert "head.w" in lens("analyze", model, "--plugin-dir", tmp_path).tensors
    assert_reads(
        box.analyze(f"{box.serve(servers.files_in(model)).url}/head/", "--plugin-dir", tmp_path), {"w": weight}
    )


def test_the_guide_runs_as_written(tmp_path, prefix, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(prefix / "lib/lens/python"))
    monkeypatch.setenv("LENS_EXECUTABLE", str(prefix / "bin/lens"))
    page = (ROOT / "docs/plugins.md").read_text()
    blocks = re.findall(r"([^\n]*)\n\n```(\w*)\n(.*?)```", page, flags=re.S)
    assert len(blocks) == page.count("```") / 2 and blocks[0][1] == "python"
    for sentence, language, block in blocks:
        if language == "python" and not sentence.endswith(".py`:"):
            run(sys.executable, "-c", block, cwd=tmp_path)
        elif language == "sh":
            output = run("bash", "-c", script_of(block), cwd=tmp_path)
            assert all(rule in output for rule in re.findall(r"# exit 1: (\S+)", block))
        else:
            (tmp_path / re.search(r"`(\S+)`:$", sentence)[1]).write_text(block)
    assert "weights are at the clipping bound" in (tmp_path / "lens.xml").read_text()
