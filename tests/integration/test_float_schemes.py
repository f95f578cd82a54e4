"""FP8, NVFP4 and MXFP4: decoding against each library's own, look-alikes, and the checks on scales."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import lens, noise, transformer
from test_quant import fp8, fp8_block, nvfp4, quantize

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantized_float"
WRITERS = ["modelopt", "compressed_tensors", "transformers", "comfyui"]
UP = "model.layers.1.mlp.up_proj."


def stored_by(writer, layer=None):
    shards = sorted((FIXTURES / writer).glob("*.safetensors"))
    tensors = {name: tensor for shard in shards for name, tensor in load_file(shard).items()}
    return {name: tensor for name, tensor in tensors.items() if layer in (None, name.split(".")[0])}


def decoded_by(writer, layer=None):
    with np.load(FIXTURES / "expected.npz") as arrays:
        start = f"{writer}/{layer}." if layer else f"{writer}/"
        return {name.split("/")[1]: torch.from_numpy(arrays[name]) for name in arrays if name.startswith(start)}


def without(tensors, *endings):
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(endings)}


def record(**fields):
    return torch.tensor(list(json.dumps(fields).encode()), dtype=torch.uint8)


@pytest.fixture
def model(tmp_path):
    def write(tensors, config=None, metadata=None):
        folder = tmp_path / "model"
        folder.mkdir(exist_ok=True)
        save_file(tensors, folder / "model.safetensors", metadata)
        if config:
            (folder / "config.json").write_text(json.dumps({"limit": float("inf"), "quantization_config": config}))
        return folder

    return write


@pytest.fixture
def assert_decodes(tmp_path):
    def check(target, expected):
        save_file(expected, tmp_path / "expected.safetensors")
        run = lens("diff", tmp_path / "expected.safetensors", target, "--atol", 0, "--rtol", 0)
        mismatches = {entry["name"]: entry["mismatch_count"] for entry in run.report["comparison"]["tensors"]}
        assert (mismatches, run.code) == (dict.fromkeys(expected, 0), 0)

    return check


def assert_refused(target, reason):
    run = lens("diff", target, target)
    assert run.code == 2 and any(reason in finding["message"] for finding in run.findings("unread-tensor"))


@pytest.mark.parametrize("writer", WRITERS)
def test_every_element_is_what_the_library_decodes(writer, assert_decodes):
    assert_decodes(FIXTURES / writer, decoded_by(writer))


@pytest.mark.parametrize("writer", WRITERS)
def test_what_the_libraries_write_is_named_and_healthy(writer):
    run = lens("analyze", FIXTURES / writer)
    assert (run.code, run.alarms) == (0, [])
    for name, tensor in without(run.tensors, "scaled_fp8").items():
        scheme = "fp8-block" if "fp8_block" in name else name[:5] if "fp4" in name else "fp8"
        assert (name, tensor["scheme"]) == (name, scheme)


def test_comfyui_may_declare_its_layers_in_the_metadata(model, assert_decodes):
    def wrapped(tensors):
        return {f"model.diffusion_model.{name}": tensor for name, tensor in tensors.items()}

    layers = {name: {"format": "nvfp4"} for name in ["nvfp4_unpadded", *(f"token_mixer.{i}" for i in range(99))]}
    stored = without(stored_by("comfyui", "nvfp4_unpadded"), "comfy_quant")
    folder = model(wrapped(stored), metadata={"_quantization_metadata": json.dumps({"layers": layers})})
    assert_decodes(folder, wrapped(decoded_by("comfyui", "nvfp4_unpadded")))


def test_fused_experts_each_have_a_global_scale(model, assert_decodes):
    experts, decoded = zip(*(nvfp4(noise(5, 32, std=3.0**-i, seed=i)) for i in range(3)), strict=True)
    names = {"weight": "up", "weight_scale": "up_weight_scale", "weight_scale_2": "up_weight_scale_2"}
    stored = {f"experts.{name}": torch.stack([expert[leaf] for expert in experts]) for leaf, name in names.items()}
    stored["experts.up_input_scale"] = torch.ones(3)
    assert_decodes(model(stored), {"experts.up": torch.stack(decoded)})


def test_the_f4_dtype_holds_the_same_codes(model, assert_decodes):
    stored = stored_by("modelopt", "nvfp4")
    stored["nvfp4.weight"] = stored["nvfp4.weight"].view(torch.float4_e2m1fn_x2)
    assert_decodes(model(stored), decoded_by("modelopt", "nvfp4"))


def test_comfyui_is_not_taken_for_modelopt(model):
    assert_refused(model(without(stored_by("comfyui", "nvfp4"), "comfy_quant")), "ComfyUI's NVFP4 or ModelOpt's")
    stored = stored_by("comfyui", "nvfp4_unpadded")
    stored["nvfp4_unpadded.comfy_quant"].zero_()
    assert_refused(model(stored), "names no format")


def test_a_block_size_is_not_worked_out_from_the_shapes(model):
    assert_refused(model(stored_by("transformers", "fp8_block")), "weight_block_size")


@pytest.mark.parametrize(("writer", "layer"), [("modelopt", "nvfp4"), ("compressed_tensors", "nvfp4")])
def test_scales_of_another_shape_are_refused(model, writer, layer):
    stored = stored_by(writer, layer)
    stored[f"{layer}.weight_scale"] = stored[f"{layer}.weight_scale"].T.contiguous()
    assert_refused(model(stored), "weight_scale has the shape")


def test_unknown_schemes_are_named(model):
    codes = torch.arange(64 * 32).reshape(64, 32).to(torch.uint8)
    assert_refused(model({"a.W_q": codes, "a.scale": noise(64, 1).abs()}), "no plugin knows the layout")
    assert_refused(model({"a.weight": codes, "a.comfy_quant": record(format="codebook4")}), "ComfyUI's 'codebook4'")
    assert_refused(model({"a.weight": codes}, {"quant_method": "newquant"}), "'newquant'")


def test_a_plain_cast_has_no_scheme(model):
    run = lens("analyze", model({"a.weight": noise(64, 64, std=1).to(torch.float8_e4m3fn)}))
    assert (run.code, run.alarms, run.tensors["a.weight"]["scheme"]) == (0, [], None)


@pytest.mark.parametrize("encode", [fp8, fp8_block, nvfp4])
def test_an_outlier_in_one_layer_is_healthy(model, encode):
    base = transformer(layers=5)
    base[UP + "weight"][3, 5] = 6
    run = lens("analyze", model(quantize(base, encode)[0]))
    assert (run.code, run.alarms) == (0, [])


@pytest.mark.parametrize(
    ("writer", "name", "bits"),
    [
        ("comfyui", "nvfp4.weight_scale", 0x7F),
        ("comfyui", "fp8_e5m2.weight", 0x7F),
        ("compressed_tensors", "mxfp4.weight_scale", 0xFF),
        ("transformers", "mxfp4.down_proj_scales", 0xFF),
    ],
)
def test_nan_is_seen_in_bytes(model, writer, name, bits):
    stored = stored_by(writer, name.split(".")[0])
    stored[name].view(-1)[5] = bits
    assert lens("analyze", model(stored)).flagged("non-finite") == {name}


def alarms(target):
    return [(finding["rule"], finding["tensors"]) for finding in lens("analyze", target).alarms]


def test_a_zero_scale_is_an_error_only_over_values(model):
    stored = quantize(transformer(layers=2, width=132), fp8_block)[0]
    stored[UP + "weight_scale_inv"][-1, -1] = 0
    assert alarms(model(stored)) == [("zero-scale", [UP + "weight_scale_inv"])]
    assert lens("analyze", model(stored)).tensors[UP + "weight_scale_inv"]["metrics"]["dead_scales"] == 1
    stored[UP + "weight"].view(torch.uint8)[512:, 128:] = 0
    assert alarms(model(stored)) == []


@pytest.mark.parametrize(
    ("writer", "name", "rule"),
    [
        ("modelopt", "nvfp4.weight_scale_2", "dead-layer"),
        ("modelopt", "nvfp4.weight_scale", "dead-layer"),
        ("modelopt", "nvfp4.input_scale", "dead-layer"),
        ("modelopt", "fp8_channel.weight_scale", "dead-layer"),
        ("compressed_tensors", "mxfp4.weight_scale", "zero-scale"),
    ],
)
def test_scales_of_zero_bytes_are_one_error(model, writer, name, rule):
    stored = stored_by(writer, name.split(".")[0])
    stored[name].zero_()
    assert alarms(model(stored)) == [(rule, [name])]


@pytest.mark.parametrize(("writer", "layer"), [("modelopt", "nvfp4"), ("comfyui", "nvfp4")])
def test_a_negative_scale_is_suspect(model, writer, layer):
    stored = stored_by(writer, layer)
    stored[f"{layer}.weight_scale"].view(torch.uint8)[0, 0] |= 0x80
    assert alarms(model(stored)) == [("negative-scale", [f"{layer}.weight_scale"])]


@pytest.mark.parametrize(
    ("encode", "lost"),
    [
        (fp8, ["weight_scale"]),
        (fp8_block, ["weight_scale_inv"]),
        (nvfp4, ["weight_scale"]),
        (nvfp4, ["weight_scale_2"]),
        (nvfp4, ["weight_scale", "weight_scale_2"]),
    ],
)
def test_missing_scales_are_one_finding(model, encode, lost):
    stored = {
        f"experts.{i}.w1.{leaf}": part
        for i in range(12)
        for leaf, part in encode(noise(32, 64, seed=i))[0].items()
        if i not in (2, 11) or leaf not in lost
    }
    findings = lens("analyze", model(stored)).findings("missing-tensor")
    assert [set(finding["tensors"]) for finding in findings] == [{"experts.2.w1.weight", "experts.11.w1.weight"}]
