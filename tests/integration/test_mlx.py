"""MLX's quantization: against its own decoder, as a whole model, and against its config."""

import json
from pathlib import Path

import pytest
import torch
from builders import folder_with, mentions, pack, projections, quiet
from safetensors.torch import load_file, save_file
from support import lens, transformer

FIXTURES = Path(__file__).parents[1] / "fixtures" / "mlx"
STORED, EXPECTED = load_file(FIXTURES / "model/model.safetensors"), load_file(FIXTURES / "expected.safetensors")
CONFIG = json.loads((FIXTURES / "model/config.json").read_text())
STATE = transformer(torch.bfloat16, layers=4)
USUAL = {"group_size": 64, "bits": 4}
UP = "model.layers.1.mlp.up_proj"


def mismatches(model, expected):
    run = lens("diff", expected, model, "--atol", 0, "--rtol", 0)
    return {entry["name"]: entry.get("mismatch_count") for entry in run.report["comparison"]["tensors"]}


def quantized():
    """Every other group counts down from its largest value, as about half do in MLX."""
    stored = dict(STATE)
    for name in [*projections(STATE), "model.embed_tokens.weight"]:
        groups = STATE[name].float().unflatten(1, (-1, 64))
        start, end = groups.amin(-1, True), groups.amax(-1, True)
        start, end = torch.where(end > -start, end, start), torch.where(end > -start, start, end)
        stored[name] = pack(((groups - start) / (end - start) * 15).round().flatten(1), 1).view(torch.uint32)
        stored[name.replace("weight", "scales")] = ((end - start) / 15).squeeze(-1).bfloat16()
        stored[name.replace("weight", "biases")] = start.squeeze(-1).bfloat16()
    return stored


def test_every_mode_agrees_with_mlx():
    assert mismatches(FIXTURES / "model", FIXTURES / "expected.safetensors") == dict.fromkeys(EXPECTED, 0)
    run = lens("analyze", FIXTURES / "model")
    assert quiet(run) and run.checkpoint["parameter_count"] == sum(map(torch.numel, EXPECTED.values()))


@pytest.mark.parametrize("module", ["three", "nvfp4", "mxfp8"])
def test_several_slabs(tmp_path, module):
    copies = 2_200_000 // EXPECTED[f"{module}.weight"].numel()

    def repeated(state):
        return {name: torch.cat([tensor] * copies) for name, tensor in state.items() if name.startswith(module)}

    save_file(repeated(EXPECTED), tmp_path / "expected.safetensors")
    model = folder_with(tmp_path / "m", repeated(STORED), CONFIG)
    assert mismatches(model, tmp_path / "expected.safetensors") == {f"{module}.weight": 0}


def test_without_a_config_only_what_the_shapes_decide_is_decoded(tmp_path):
    model = folder_with(tmp_path, STORED)
    undecided = {f"{module}.weight" for module in ("embed_tokens", "switch_mlp.up_proj", "three", "six", "eight")}
    run = lens("diff", FIXTURES / "expected.safetensors", model)
    assert (run.code, run.flagged("unread-tensor")) == (2, undecided) and mentions(run, "no config.json")
    found = mismatches(model, FIXTURES / "expected.safetensors")
    assert all(found[name] == 0 for name in EXPECTED.keys() - undecided)


def test_a_model_with_negative_scales_is_healthy_and_a_wrong_scale_is_not(tmp_path):
    stored, base = quantized(), folder_with(tmp_path / "base", STATE)
    model = folder_with(tmp_path / "m", stored, {"quantization": USUAL | {UP: True, "lm_head": False}})
    assert quiet(lens("analyze", model)) and quiet(lens("quant", base, model))
    stored[f"{UP}.scales"] = stored[f"{UP}.scales"].abs()
    run = lens("quant", base, folder_with(model, stored))
    assert (run.code, run.flagged("weight-garbled")) == (1, {f"{UP}.weight"})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"quantization": USUAL | {"bits": 8}}, "bits 8"),
        ({"quantization": USUAL | {"group_size": 32}}, "group_size 32"),
        ({"quantization": {"mode": "mxfp8", "bits": 8, "group_size": 32}}, "mxfp8"),
        ({"quantization": USUAL | {UP: {"bits": 6}}}, UP),
        ({"quantization": USUAL | {UP: False}}, "false"),
        ({"quantization": USUAL | {"lm_head": USUAL}}, "plain"),
        ({"model_type": "llama"}, "no key quantization"),
        ({"model_type": "llama", "hidden_size": 128, "quantization": {"bits": 8, "group_size": 32}}, "hidden_size"),
    ],
)
def test_a_config_that_contradicts_the_tensors(tmp_path, config, words):
    run = lens("analyze", folder_with(tmp_path, quantized(), config))
    assert run.code == 1 and any(words in finding["message"] for finding in run.findings("config-mismatch"))


def test_an_unknown_mode_is_no_alarm(tmp_path):
    model = folder_with(tmp_path / "m", quantized(), {"quantization": USUAL | {"mode": "future"}})
    assert not lens("analyze", model).alarms
    run = lens("quant", folder_with(tmp_path / "base", STATE), model)
    assert run.code == 2 and mentions(run, "future")


@pytest.mark.parametrize("leaf", ["scales", "biases"])
def test_a_part_that_no_layer_has(tmp_path, leaf):
    stored = {name: tensor for name, tensor in quantized().items() if not name.endswith(leaf)}
    run = lens("analyze", folder_with(tmp_path, stored, {"quantization": USUAL}))
    assert run.code == 1 and f"{UP}.weight" in run.flagged("missing-tensor")


@pytest.mark.parametrize(("block", "own_name"), [("mlp", "up_proj"), ("block_sparse_moe", "w3")])
def test_stacked_experts_against_their_base(tmp_path, block, own_name):
    stem = f"model.layers.0.{block}."
    experts = enumerate(EXPECTED["switch_mlp.up_proj.weight"])
    base = folder_with(tmp_path / "base", {f"{stem}experts.{i}.{own_name}.weight": w.clone() for i, w in experts})
    stored = {stem + name: tensor for name, tensor in STORED.items() if name.startswith("switch_mlp.up_proj")}
    model = folder_with(tmp_path / "m", stored, {"model_type": "moe", "quantization": USUAL})
    run = lens("quant", base, model)
    assert run.code == 2 and "lens:mlx" in run.stderr
    run = lens("quant", base, model, "--config", "lens:mlx")
    assert quiet(run) and [entry["status"] for entry in run.report["quantization"]["tensors"]] == ["quantized"] * 3
