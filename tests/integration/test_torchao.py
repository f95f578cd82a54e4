"""torchao's tensors: against its own decoders, as a whole model, and in layouts to refuse."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
from builders import folder_with, mentions, projections, quiet
from safetensors.torch import load_file, save_file
from support import lens, transformer

FIXTURES = Path(__file__).parents[1] / "fixtures" / "torchao"
STATE = transformer(layers=4)
UP = "model.layers.1.mlp.up_proj"


def flattened(path, kind="IntxUnpackedToInt8Tensor", edit=None, has_records=True):
    """The projections in four bits and groups of 32. `Int4Tensor` is packed as torchao has MSLK do it, on a GPU."""
    stored, records = dict(STATE), dict.fromkeys(STATE, json.dumps({"_type": "Tensor"}))
    for name in projections(STATE):
        groups = stored.pop(name).unflatten(1, (-1, 32))
        scale = (groups.amax(-1) - groups.amin(-1)) / 15
        zero = (-8 - groups.amin(-1) / scale).round()
        codes = (groups / scale[..., None] + zero[..., None]).round().clamp(-8, 7).flatten(1).to(torch.int8)
        parts = {"qdata": codes, "scale": scale, "zero_point": zero.to(torch.int8)}
        data = {"block_size": [1, 32], "target_dtype": {"_type": "torch.dtype", "_data": "int4"}}
        if kind == "Int4Tensor":
            parts = {
                "qdata": codes[:, ::2] & 15 | codes[:, 1::2] << 4,
                "scale": scale.T,
                "zero_point": -(zero * scale).T,
            }
            data = {"block_size": [1, 32], "shape": list(codes.shape)}
        stored |= {name.replace("weight", f"_weight_{leaf}"): part.contiguous() for leaf, part in parts.items()}
        records[name] = json.dumps({"_type": kind, "_data": data, "_tensor_data_names": list(parts)})
    if edit:
        edit(stored)
    path.parent.mkdir(exist_ok=True)
    save_file(stored, path, records | {"tensor_names": json.dumps(list(STATE))} if has_records else None)
    return path


@pytest.mark.parametrize(
    "name", ["subclasses.pt", "affine.pt", "flat.safetensors", "cpu-default.pt", "cpu-avx2.pt", "cpu-avx512.pt"]
)
def test_agrees_with_torchao(name):
    expected = FIXTURES / f"expected-{'cpu-avx2' if name.startswith('cpu') else Path(name).stem}.safetensors"
    # Its CPU kernel fuses a multiplication with an addition. One step of a code is over 1e-4.
    run = lens("diff", expected, FIXTURES / name, "--atol", 1e-8 if name.startswith("cpu") else 0, "--rtol", 0)
    found = {entry["name"]: entry.get("mismatch_count") for entry in run.report["comparison"]["tensors"]}
    assert (run.code, found) == (0, dict.fromkeys(load_file(expected), 0))
    run = lens("analyze", FIXTURES / name)
    assert quiet(run) and run.checkpoint["parameter_count"] == sum(map(torch.numel, load_file(expected).values()))


@pytest.mark.parametrize("kind", ["IntxUnpackedToInt8Tensor", "Int4Tensor"])
def test_a_model_costs_what_four_bits_do(tmp_path, kind):
    base, model = folder_with(tmp_path / "base", STATE), flattened(tmp_path / "m/model.safetensors", kind).parent
    run = lens("quant", base, model)
    assert quiet(run) and 21 < run.report["quantization"]["quantized"]["sqnr_db"] < 23
    assert quiet(lens("analyze", model))
    flattened(model / "model.safetensors", kind, lambda stored: stored[f"{UP}._weight_scale"].mul_(2))
    run = lens("quant", base, model)
    assert (run.code, [finding["tensors"] for finding in run.alarms]) == (1, [[f"{UP}.weight"]])


def test_tied_weights_count_once():
    run = lens("analyze", FIXTURES / "tied.pt")
    assert quiet(run) and run.checkpoint["parameter_count"] == 4 * 64


def test_a_component_of_a_pipeline(tmp_path):
    flattened(tmp_path / "text_encoder/model.safetensors")
    (tmp_path / "model_index.json").write_text(json.dumps({"text_encoder": ["transformers", "Model"]}))
    (tmp_path / "text_encoder/config.json").write_text("{}")
    run = lens("analyze", tmp_path)
    assert quiet(run) and run.checkpoint["parameter_count"] == sum(map(torch.numel, STATE.values()))


@pytest.mark.parametrize("leaf", ["qdata", "scale", "zero_point"])
def test_a_missing_part(tmp_path, leaf):
    run = lens("analyze", flattened(tmp_path / "m.safetensors", edit=lambda stored: stored.pop(f"{UP}._weight_{leaf}")))
    assert run.code == 1 and UP in run.findings("missing-tensor")[0]["message"]


def test_a_scale_of_nan(tmp_path):
    path = flattened(tmp_path / "m.safetensors", edit=lambda stored: stored[f"{UP}._weight_scale"][3].fill_(torch.nan))
    assert lens("analyze", path).flagged("non-finite") == {f"{UP}._weight_scale"}


def test_what_is_not_decoded_is_named_and_does_not_pass(tmp_path):
    cases = {
        FIXTURES / "unknown.pt": "UintxTensor",
        flattened(tmp_path / "tiled.safetensors", "Int4TilePackedTo4dTensor"): "Int4TilePackedTo4dTensor",
        flattened(tmp_path / "bare.safetensors", has_records=False): "metadata",
    }
    for path, name in cases.items():
        run = lens("analyze", path)
        assert run.code == 2 and {finding["rule"] for finding in run.alarms} == {"unread-tensor"}
        assert mentions(run, name)
    assert lens("analyze", tmp_path / "tiled.safetensors", "--exclude", "**_proj.*").code == 0
    run = lens("quant", folder_with(tmp_path / "base", STATE), tmp_path / "tiled.safetensors")
    assert run.code == 2 and {finding["rule"] for finding in run.alarms} == {"unread-tensor"}


def test_the_order_of_rows_on_the_cpu_is_not_guessed(tmp_path):
    with zipfile.ZipFile(FIXTURES / "cpu-avx2.pt") as whole, zipfile.ZipFile(tmp_path / "m.pt", "w") as copy:
        for member in whole.namelist():
            content = whole.read(member)
            copy.writestr(member, content[::-1] if member.endswith("data/0") else content)
    run = lens("analyze", tmp_path / "m.pt")
    assert run.code == 2 and "depends on the machine" in run.stdout + run.stderr
