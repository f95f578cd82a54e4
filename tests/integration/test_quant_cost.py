"""`lens quant` holds each weight's error against what its bit width costs, also where all layers are alike."""

import numpy as np
import pytest
import torch
from builders import GPTQ, as_fp8, as_gptq, folder_with, pack, projections, quiet
from gguf_files import convert
from support import SEED, lens, noise, transformer
from test_quant import nvfp4

AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}}


def heavy_tailed(state):
    """Student's t, with a few columns far above the rest."""
    random, out = np.random.default_rng(SEED), dict(state)
    for name in projections(state):
        values = 0.02 * random.standard_t(3, state[name].shape)
        values[:, ::100] *= 8
        out[name] = torch.from_numpy(values).float()
    return out


def folded(state, spread=0.7):
    out = dict(state)
    for layer in range(3):
        factors, prefix = noise(128, std=spread, seed=layer).exp(), f"model.layers.{layer}."
        out[f"{prefix}input_layernorm.weight"] = state[f"{prefix}input_layernorm.weight"] / factors
        out |= {name: state[name] * factors for name in (f"{prefix}self_attn.{kind}_proj.weight" for kind in "qkv")}
    return out


def as_awq(state):
    out = dict(state)
    for name in projections(state):
        weight, stem = out.pop(name).T, name.removesuffix("weight")
        groups = weight.reshape(-1, 128, weight.shape[1])
        step = ((groups.amax(1, True) - groups.amin(1, True)) / 15).half().float()
        zeros = (-groups.amin(1, True) / step).round().clamp(0, 15)
        codes = ((groups / step).round() + zeros).clamp(0, 15).reshape(weight.shape)
        for leaf, values in (("qweight", codes), ("qzeros", zeros.squeeze(1))):
            out[stem + leaf] = pack(values.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 1)
        out[stem + "scales"] = step.squeeze(1).half()
    return out


def as_int8(state, axes=(1,)):
    out = dict(state)
    for name in projections(state):
        scale = state[name].abs().amax(axes, keepdim=True) / 127
        out |= {name: (state[name] / scale).round().to(torch.int8), f"{name}_scale": scale}
    return out


def as_nvfp4(state):
    out = dict(state)
    for name in projections(state):
        out |= {name.removesuffix("weight") + leaf: part for leaf, part in nvfp4(state[name])[0].items()}
    return out


def with_scales(stored, change):
    return {name: change(t) if name.endswith(("_scale", ".scales")) else t for name, t in stored.items()}


def as_plain_fp8(state):
    return state | {name: state[name].to(torch.float8_e4m3fn) for name in projections(state)}


@pytest.fixture(scope="module", params=["normal", "heavy-tailed"])
def base(request):
    state = transformer(layers=3)
    return state if request.param == "normal" else heavy_tailed(state)


@pytest.fixture
def quant(tmp_path, base):
    def run(stored, config=None, *flags):
        return lens("quant", folder_with(tmp_path / "base", base), folder_with(tmp_path / "q", stored, config), *flags)

    return run


HEALTHY = {
    "fp8": (as_fp8, None),
    "plain fp8": (as_plain_fp8, None),
    "gptq": (as_gptq, GPTQ),
    "awq": (lambda state: as_awq(folded(state)), AWQ),
    "awq without factors": (as_awq, AWQ),
    "undeclared awq": (lambda state: as_gptq(folded(state, 0.1)), GPTQ),
    "int8": (as_int8, None),
    "nvfp4": (as_nvfp4, None),
    "bf16": (lambda state: {name: t.bfloat16() for name, t in state.items()}, None),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_schemes_are_quiet(base, quant, case):
    make, config = HEALTHY[case]
    assert quiet(quant(make(base), config))


@pytest.mark.parametrize("make", [as_int8, lambda state: as_int8(state, (0, 1))])
def test_the_expected_sqnr_is_that_of_plain_rounding(base, quant, make):
    run = quant(make(base))
    entries = [entry for entry in run.report["quantization"]["tensors"] if entry["status"] == "quantized"]
    assert run.code == 0 and len(entries) == 18
    assert [entry["expected_sqnr_db"] for entry in entries] == pytest.approx([e["sqnr_db"] for e in entries], abs=1)


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q8_0", "MXFP4"])
def test_healthy_gguf_types_are_quiet(tmp_path, base, kind):
    state = {name: base[name].numpy() for name in projections(base)}
    convert(tmp_path / "f32.gguf", state, "F32")
    convert(tmp_path / "q.gguf", state, kind)
    assert quiet(lens("quant", tmp_path / "f32.gguf", tmp_path / "q.gguf"))


@pytest.mark.parametrize("base", ["normal"], indirect=True)
@pytest.mark.parametrize(("factor", "code"), [(1, 0), (0.5, 1), (0.7, 1)])
def test_wrong_scales_do_not_hide_in_the_cost_of_two_bits(base, quant, factor, code):
    """With the best even step for normal values, two bits lose far less than plain rounding does."""
    stored = dict(base)
    for name in projections(base):
        step = torch.full((len(base[name]), 1), 0.02)
        stored |= {name: (base[name] / step).round().clamp(-2, 1).to(torch.int8), f"{name}_scale": step * factor}
    groups = {"group_0": {"weights": {"num_bits": 2, "type": "int", "symmetric": True, "strategy": "channel"}}}
    config = {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}
    assert quant(stored, config).code == code


def sibling(state):
    return {name: t + noise(*t.shape, std=0.004, seed=300 + i) for i, (name, t) in enumerate(state.items())}


def with_nudged_norms(stored):
    return {name: t * 1.001 if "norm" in name else t for name, t in stored.items()}


FAULTY = {
    "fp8 scales a little large": (lambda state: as_fp8(state, 1.1), None),
    "fp8 scales large": (lambda state: as_fp8(state, 1.8), None),
    "fp8 scales large beside changed norms": (lambda state: with_nudged_norms(as_fp8(state, 1.8)), None),
    "fp8 scales of other rows": (lambda state: with_scales(as_fp8(state), lambda t: t.flip(0)), None),
    "fp8 scales lost": (lambda state: {n: t for n, t in as_fp8(state).items() if "_scale" not in n}, None),
    "int8 scales of other rows": (lambda state: with_scales(as_int8(state), lambda t: t.flip(0)), None),
    "gptq scales halved": (lambda state: with_scales(as_gptq(state), lambda t: t / 2), GPTQ),
    "gptq zero points of version 2": (lambda state: as_gptq(state, stored_zero=8), GPTQ),
    "awq scales large": (lambda state: with_scales(as_awq(state), lambda t: t * 1.8), AWQ),
    "awq scales lost": (lambda state: with_scales(as_awq(folded(state)), torch.ones_like), AWQ),
    "another model": (lambda state: transformer(torch.float16, layers=3, seed=9), None),
    "another model in awq": (lambda state: as_awq(transformer(layers=3, seed=9)), AWQ),
    "a fine-tune": (sibling, None),
    "a fine-tune in gptq": (lambda state: as_gptq(sibling(state)), GPTQ),
    "norms of zeros": (lambda state: {n: t * ("norm" not in n) for n, t in state.items()}, None),
}


@pytest.mark.parametrize("case", FAULTY)
def test_a_fault_in_every_layer_fails(base, quant, case):
    make, config = FAULTY[case]
    run = quant(make(base), config)
    assert run.code == 1 and run.findings("excess-error") + run.findings("weight-garbled")


@pytest.mark.parametrize("base", ["normal"], indirect=True)
def test_the_message_names_the_cause(base, quant):
    assert "scale is off" in quant(as_fp8(base, 1.5)).findings("excess-error")[0]["message"]
    assert "zero point" in quant(as_gptq(base, stored_zero=8), GPTQ).findings("excess-error")[0]["message"]


def test_norms_show_a_rescaling_even_if_they_are_not_selected(base, quant):
    flags = ("--include", "**.q_proj.*")
    assert quiet(quant(as_gptq(folded(base)), GPTQ, *flags))
    assert quant(as_gptq(folded(base) | {n: t for n, t in base.items() if "norm" in n}), GPTQ, *flags).code == 1


def test_error_compensation_may_cost_one_weight_much_but_not_all(base, quant):
    def noisy(names):
        return as_fp8(base | {n: base[n] * (1 + noise(*base[n].shape, std=0.1, seed=77)) for n in names})

    assert [quant(noisy(names)).code for names in (projections(base)[:1], projections(base))] == [0, 1]


def test_a_baseline_accepts_no_larger_error(base, quant, tmp_path):
    quant(as_fp8(base, 1.2), None, "--save-baseline", tmp_path / "known.json")
    assert [quant(as_fp8(base, f), None, "--baseline", tmp_path / "known.json").code for f in (1.2, 1.5)] == [0, 1]


def test_judging_nothing_is_no_pass(base, quant):
    run = quant(base | {"extra": torch.ones(3)}, None, "--include", "extra")
    assert run.code == 2 and "nothing was compared" in run.stderr
    rotations = {"quant_method": "compressed-tensors", "transform_config": {"config_groups": {"R1": {}}}}
    run = quant(as_int8(base), {"quantization_config": rotations})
    assert run.code == 2 and run.findings("rotated-weights")
