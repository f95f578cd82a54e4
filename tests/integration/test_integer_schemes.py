"""Integer and bitsandbytes schemes: against each library's decoder, over several slabs, and on layouts to refuse."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import SEED, lens, transformer

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantized_integer"
SCHEMES = {
    "gptq": "int4 int4 int8 int2 int3",
    "gptq_v2": "int4 int4 int8",
    "awq": "int4 int4",
    "compressed_packed": "int4 int4 int8 int3 int6 int4",
    "compressed_g_idx": "int4",
    "compressed_int8": "int8 int8 int8 int8",
    "modelopt": "int4 int4",
    "comfy": "int8 int8 int4",
    "comfy_convrot": "int8 int8 int4",
    "bitsandbytes_4bit": "nf4 fp4 nf4 nf4",
    "bitsandbytes_8bit": "int8",
}
# These libraries round in another order. One step of a code is over 1e-4.
ROUNDING = {"comfy_convrot": 3e-8, "bitsandbytes_8bit": 1e-8}


def decode_against(folder, expected, atol=0):
    return lens("diff", folder, expected, "--atol", atol, "--rtol", 0)


def assert_decodes_to(folder, expected, atol=0):
    run = decode_against(folder, expected, atol)
    assert run.code == 0, run.stdout + run.stderr
    mismatches = {entry["name"]: entry["mismatch_count"] for entry in run.report["comparison"]["tensors"]}
    assert mismatches == dict.fromkeys(load_file(expected), 0)


def save(folder, stored, config=None):
    folder.mkdir(exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in stored.items()}, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder


def text(record):
    return torch.tensor(list(json.dumps(record).encode()), dtype=torch.uint8)


@pytest.mark.parametrize("case", SCHEMES)
def test_agrees_with_its_library(case):
    index = FIXTURES / case / "model.safetensors.index.json"
    assert_decodes_to(index, FIXTURES / case / "expected.safetensors", ROUNDING.get(case, 0))
    run = lens("analyze", index)
    assert (run.code, run.alarms) == (0, [])
    schemes = {name[0]: tensor["scheme"] for name, tensor in sorted(run.tensors.items())}
    assert " ".join(schemes.values()) == SCHEMES[case]


def words(codes, order=range(8)):
    """Packs nibbles along the last axis."""
    octets = codes.numpy().astype(np.uint32).reshape(len(codes), -1, 8)[..., list(order)]
    return torch.from_numpy(np.bitwise_or.reduce(octets << np.arange(0, 32, 4, dtype=np.uint32), -1).view(np.int32))


def encode(layout, rows, columns, group=32, symmetric=False):
    """Random tensors of one layer, and the weight that they stand for."""
    groups = math.ceil(columns / group)
    codes = torch.randint(16, (rows, columns), dtype=torch.int16)
    zeros = torch.full((rows, groups), 8) if symmetric or layout == "modelopt" else torch.randint(1, 16, (rows, groups))
    scales = (0.002 + 0.002 * torch.rand(rows, groups)).half()
    g_idx = (torch.randperm(columns) if layout == "gptq-reordered" else torch.arange(columns)) // group
    weight = (codes - zeros.short()[:, g_idx]) * scales.float()[:, g_idx]
    if layout == "awq":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        return {"qweight": words(codes.T, order), "qzeros": words(zeros.T, order), "scales": scales.T}, weight
    if layout == "packed":
        stored = {"weight_packed": words(codes), "weight_scale": scales, "weight_shape": torch.tensor(weight.shape)}
        return stored | {"weight_zero_point": words((zeros * (not symmetric)).T).T}, weight
    if layout == "modelopt":
        return {"weight": ((codes[0::2] ^ 8) | (codes[1::2] ^ 8) << 4).byte(), "weight_scale": scales}, weight
    qzeros = words(zeros.T if layout == "gptq_v2" else zeros.T - 1)
    return {"qweight": words(codes).T, "qzeros": qzeros, "scales": scales.T, "g_idx": g_idx.int()}, weight


def encode_nf4(rows, columns):
    table, blocks = torch.linspace(-1, 1, 16), math.ceil(rows * columns / 64)
    codes, absmax = torch.randint(16, (rows * columns,)), 0.03 + 0.01 * torch.rand(blocks)
    state = text({"quant_type": "nf4", "blocksize": 64, "shape": [rows, columns]})
    stored = {"weight": (codes[0::2] << 4 | codes[1::2]).byte().view(torch.bfloat16)[:, None], "weight.absmax": absmax}
    stored |= {"weight.quant_map": table, "weight.quant_state.bitsandbytes__nf4": state}
    return stored, (table[codes] * absmax.repeat_interleave(64)[: len(codes)]).reshape(rows, columns)


CONFIGS = {
    "gptq": {"quant_method": "gptq", "bits": 4},
    "gptq-reordered": {"quant_method": "gptq", "bits": 4, "desc_act": True},
    "awq": {"quant_method": "awq", "version": "GEMM", "group_size": 32},
    "packed": {"config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": 32}}}},
    "modelopt": {"quant_algo": "W4A16_AWQ"},
    "nf4": None,
}


def layer(layout, rows, columns, prefix="proj.", **options):
    stored, weight = encode_nf4(rows, columns) if layout == "nf4" else encode(layout, rows, columns, **options)
    return {prefix + leaf: tensor for leaf, tensor in stored.items()}, weight


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(SEED)


@pytest.mark.parametrize("layout", CONFIGS)
def test_slabs_that_start_within_a_word(tmp_path, layout):
    wide, wide_weight = layer(layout, 40, 70_016, "wide.")
    tall, tall_weight = layer(layout, 10_008, 224, "tall.")
    save_file({"wide.weight": wide_weight, "tall.weight": tall_weight}, tmp_path / "expected.safetensors")
    assert_decodes_to(save(tmp_path / "q", wide | tall, CONFIGS[layout]), tmp_path / "expected.safetensors")


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2"])
def test_symmetric_zero_points_tell_the_gptq_version(tmp_path, layout):
    stored, weight = layer(layout, 16, 64, symmetric=True)
    save_file({"proj.weight": weight}, tmp_path / "expected.safetensors")
    assert_decodes_to(save(tmp_path / "q", stored), tmp_path / "expected.safetensors")


def test_a_quant_state_of_any_shape_is_read(tmp_path):
    stored, weight = layer("nf4", 16, 64)
    stored[f"proj.{NF4_STATE}"] = stored[f"proj.{NF4_STATE}"][None]
    save_file({"proj.weight": weight}, tmp_path / "expected.safetensors")
    assert_decodes_to(save(tmp_path / "q", stored), tmp_path / "expected.safetensors")


def model(layout, **options):
    stored = {}
    for name, tensor in transformer(torch.bfloat16, layers=4, width=64).items():
        is_quantized = name.endswith("proj.weight")
        stored |= layer(layout, *tensor.shape, name[:-6], **options)[0] if is_quantized else {name: tensor}
    return stored


@pytest.mark.parametrize("layout", CONFIGS)
def test_healthy_is_quiet_and_bad_scales_are_found(tmp_path, layout):
    # With one group g_idx is all zeros, as are the zero points of "packed".
    stored = model(layout, group=256, symmetric=True)
    config = CONFIGS[layout] and CONFIGS[layout] | {"group_size": 256}
    run = lens("analyze", save(tmp_path, stored, config))
    assert (run.code, run.alarms) == (0, [])

    scales = [name for name in stored if name.endswith(("scales", "_scale", "absmax"))]
    stored[scales[0]] = stored[scales[0]].index_fill(0, torch.tensor(0), math.nan)
    stored[scales[7]] = torch.zeros_like(stored[scales[7]])
    del stored[scales[14]]
    run = lens("analyze", save(tmp_path, stored, config))
    assert (run.code, run.flagged("non-finite"), run.flagged("dead-layer")) == (1, {scales[0]}, {scales[7]})
    (missing,) = run.findings("missing-tensor")
    assert all(name.startswith(scales[14].split("proj.")[0]) for name in missing["tensors"])


def integers(*shape, dtype=torch.int32):
    return torch.ones(shape, dtype=dtype)


NF4_STATE = "weight.quant_state.bitsandbytes__nf4"
# A fixture, the changes to its first layer, those to its config (None removes it), and what the refusal must say.
REFUSALS = [
    ("gptq", {}, None, "GPTQ v1 and v2"),
    ("gptq", {}, {"checkpoint_format": "marlin"}, "marlin"),
    ("gptq", {}, {"checkpoint_format": "gptq_p"}, "gptq_p"),
    ("gptq", {}, {"quant_method": "paroquant"}, "paroquant"),
    ("gptq", {"qweight": integers(2, 80), "qzeros": None}, None, "marlin"),
    ("gptq", {"qweight": integers(10, 40, dtype=torch.int16)}, {}, "I16"),
    ("gptq", {"qzeros": integers(2, 5)}, {}, "I32 [3, 5] is expected"),
    ("gptq", {"g_idx": integers(64)}, {}, "I32 [40] is expected"),
    ("gptq", {"g_idx": None}, {"desc_act": True}, "desc_act"),
    ("gptq", {"g_idx": None}, {"group_size": 32}, "no group size"),
    ("gptq", {"scales": torch.ones(0, 40)}, {}, "scales is F32 [0, 40]"),
    ("awq", {}, {"version": "gemv_fast"}, "gemv_fast"),
    ("awq", {"qweight": integers(64, 32), "scales": torch.ones(64, 8), "qzeros": integers(64, 1)}, None, "gemv"),
    ("compressed_packed", {"weight_shape": None}, {}, "weight_shape"),
    ("compressed_packed", {"weight_shape": torch.tensor([37, -1])}, {}, "does not fit"),
    ("compressed_packed", {"weight_scale": torch.ones(36, 3)}, {}, "does not fit"),
    ("compressed_packed", {"weight_zero_point": integers(37, 1)}, {}, "I32 [5, 3] is expected"),
    ("compressed_g_idx", {"weight_g_idx": None}, {}, "actorder"),
    ("compressed_g_idx", {"weight_zero_point": None}, {}, "asymmetric"),
    ("comfy_convrot", {"comfy_quant": integers(9, dtype=torch.uint8)}, None, "convrot"),
    ("comfy", {"comfy_quant": text({"format": "int8_tensorwise", "convrot": True})}, None, "convrot_groupsize"),
    ("bitsandbytes_4bit", {NF4_STATE: None}, None, "quant_state"),
    ("bitsandbytes_4bit", {NF4_STATE: text({"blocksize": 0, "shape": [7, 45]})}, None, "blocksize"),
    ("bitsandbytes_4bit", {NF4_STATE: text({"blocksize": 64, "shape": [2**40, 2**40]})}, None, "shape"),
    ("bitsandbytes_4bit", {"weight.absmax": torch.ones(4)}, None, "F32 [5] is expected"),
    ("bitsandbytes_8bit", {"weight_format": torch.tensor(2, dtype=torch.uint8)}, None, "col_turing"),
]


def altered(folder, case, changes, settings):
    stored = load_file(FIXTURES / case / "codes.safetensors") | load_file(FIXTURES / case / "scales.safetensors")
    stored |= {f"a_proj.{leaf}": tensor for leaf, tensor in changes.items()}
    stored = {name: tensor for name, tensor in stored.items() if name.startswith("a_") and tensor is not None}
    if settings is not None:
        settings = json.loads((FIXTURES / case / "config.json").read_text())["quantization_config"] | settings
    return save(folder, stored, settings)


@pytest.mark.parametrize(("case", "changes", "settings", "reason"), REFUSALS)
def test_refuses_by_name(tmp_path, case, changes, settings, reason):
    folder = altered(tmp_path / "q", case, changes, settings)
    run = lens("diff", folder, folder)
    assert run.code == 2 and any(reason in finding["message"] for finding in run.findings("unread-tensor")), run.stdout


@pytest.mark.parametrize("group", [-1, 3])
def test_group_index_out_of_range(tmp_path, group):
    folder = altered(tmp_path / "q", "gptq", {"g_idx": integers(40).index_fill(0, torch.tensor(7), group)}, {})
    run = lens("diff", folder, FIXTURES / "gptq" / "expected.safetensors", "--include", "a_proj.*")
    assert run.code == 1 and any(f"column 7 in group {group}" in finding["message"] for finding in run.alarms)
