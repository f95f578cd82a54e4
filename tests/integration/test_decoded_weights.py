"""`analyze` judges a quantized weight by its decoded values."""

import gguf
import numpy as np
import pytest
import torch
from builders import GPTQ, as_fp8, as_gptq, folder_with, pack, projections, quiet, write_gguf
from support import as_float64, lens, noise, transformer

UP = "model.layers.2.mlp.up_proj.weight"
STEM = UP.removesuffix("weight")
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def as_awq(state):
    out = dict(state)
    for name in projections(state):
        weight, stem = out.pop(name).T, name.removesuffix("weight")
        groups = weight.reshape(-1, 128, weight.shape[1])
        step = (groups.abs().amax(1, True) / 7).clamp(min=1e-5).half().float()
        codes = ((groups / step).round() + 8).reshape(len(weight), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        out[stem + "qweight"] = pack(codes.flatten(1), 1)
        out[stem + "qzeros"] = pack(torch.full((len(groups), weight.shape[1]), 8), 1)
        out[stem + "scales"] = step.squeeze(1).half()
    return out


def as_nvfp4(state):
    out = dict(state)
    for name in projections(state):
        blocks, overall = state[name].view(len(state[name]), -1, 16), state[name].abs().max() / 6 / 448
        scales = (blocks.abs().amax(2, True) / 6 / overall).to(torch.float8_e4m3fn)
        units = (blocks / (scales.float() * overall)).nan_to_num().flatten(1)
        codes = ((units.abs()[..., None] - E2M1).abs().argmin(2) + 8 * (units < 0)).to(torch.uint8)
        out |= {
            name: codes[:, ::2] | codes[:, 1::2] << 4,
            name + "_scale": scales.squeeze(2),
            name + "_scale_2": overall,
        }
    return out


AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}}
# How to quantize, the config, the codes, and the scale that multiplies the most.
SCHEMES = {
    "gptq": (as_gptq, GPTQ, "qweight", "scales"),
    "awq": (as_awq, AWQ, "qweight", "scales"),
    "fp8": (as_fp8, None, "weight", "weight_scale"),
    "nvfp4": (as_nvfp4, None, "weight", "weight_scale_2"),
}


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return SCHEMES[request.param]


@pytest.fixture
def analyze(tmp_path, scheme):
    return lambda state, *flags: lens("analyze", folder_with(tmp_path / "model", state, scheme[1]), *flags)


def the_alarm(run):
    (finding,) = run.alarms
    return finding["rule"], finding["tensors"]


def test_the_metrics_are_those_of_the_values(analyze, scheme):
    state = transformer()
    run = analyze(scheme[0](state))
    weights = {weight["name"]: weight for weight in run.checkpoint["quantized_weights"]}
    assert quiet(run) and set(weights) == set(projections(state))
    assert weights[UP]["shape"] == [512, 128]
    assert weights[UP]["metrics"]["std"] == pytest.approx(as_float64(state[UP]).std(), rel=0.03)


@pytest.mark.parametrize(("factor", "rule"), [(40, "exploding-variance"), (1 / 64, "abnormal-norm")])
def test_a_wrong_scale_is_a_wrong_weight(analyze, scheme, factor, rule):
    state = scheme[0](transformer())
    state[STEM + scheme[3]] = state[STEM + scheme[3]] * factor
    assert the_alarm(analyze(state)) == (rule, [UP])


def test_scales_that_are_wrong_everywhere_are_one_finding(analyze, scheme):
    state = scheme[0](transformer())
    run = analyze({name: t * 3000 if name.endswith(scheme[3]) else t for name, t in state.items()})
    assert the_alarm(run)[0] == "implausible-weights"


@pytest.mark.parametrize("value", [0, float("nan")])
def test_a_fault_in_a_part_is_reported_once(analyze, scheme, value):
    state = scheme[0](transformer())
    state[STEM + scheme[3]].fill_(value)
    assert the_alarm(analyze(state))[1] == [STEM + scheme[3]]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_share_of_the_codes_is_zero(analyze, scheme, axis):
    state = scheme[0](transformer())
    state[STEM + scheme[2]].view(torch.uint8).chunk(4, axis)[1].zero_()
    run = analyze(state)
    assert run.code == 1 and the_alarm(run)[1][0].startswith(STEM)


def test_zero_points_that_one_layer_has_lost(tmp_path):
    def analyze(which):
        state = {name: t * 0 if name.endswith(which) else t for name, t in as_awq(transformer()).items()}
        return lens("analyze", folder_with(tmp_path, state, AWQ))

    assert the_alarm(analyze(STEM + "qzeros")) == ("dead-zero-points", [STEM + "qzeros"])
    assert not analyze("qzeros").findings("dead-zero-points")


def test_a_slice_that_was_repeated_before_quantizing(analyze, scheme):
    state = transformer()
    state[UP][192:256] = state[UP][:64]
    run = analyze(scheme[0](state))
    assert the_alarm(run) == ("repeated-slice", [UP]) and "rank 3 of 8" in run.alarms[0]["message"]


def test_repeated_heads_are_quiet(analyze, scheme):
    state = transformer(width=512, layers=3)
    for name in [name for name in state if "k_proj" in name or "v_proj" in name]:
        state[name] = state[name][:256].view(2, 128, 512).repeat_interleave(2, 0).flatten(0, 1)
    assert quiet(analyze(scheme[0](state)))


def test_rules_can_choose_decoded_weights_or_stored_tensors(analyze, scheme, tmp_path):
    (config := tmp_path / "rules.yaml").write_text(
        "version: 1\nrules:\n"
        f"  decoded: {{match: {{name: {UP}, tag: decoded}}, when: std < 0.03}}\n"
        f"  stored: {{match: {{name: '{STEM}*', bucket: kernel, dtype: [I32, U8, F8_E4M3]}}, when: std < 0.03}}\n"
    )
    assert the_alarm(analyze(scheme[0](transformer()), "--config", config)) == ("decoded", [UP])


def test_a_weight_whose_part_is_excluded_is_not_decoded(analyze, scheme):
    state = scheme[0](transformer())
    state[STEM + scheme[3]] = state[STEM + scheme[3]] * 40
    assert quiet(analyze(state, "--exclude", STEM + scheme[3]))


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0"])
def test_slices_of_a_gguf(tmp_path, kind):
    kind = gguf.GGMLQuantizationType[kind]
    stacks = {f"blk.{i}.ffn_up_exps.weight": noise(8, 64, 256, seed=50 + i).numpy() for i in range(4)}

    def analyze():
        extra = {name: (gguf.quants.quantize(values, kind), kind) for name, values in stacks.items()}
        return lens("analyze", write_gguf(tmp_path / "m.gguf", kind=kind, extra=extra))

    assert quiet(analyze())
    stacks["blk.1.ffn_up_exps.weight"][5] = np.float32(0)
    run = analyze()
    assert the_alarm(run) == ("dead-slice", ["blk.1.ffn_up_exps.weight"]) and "expert 5" in run.alarms[0]["message"]
