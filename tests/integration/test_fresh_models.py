"""Zeros that a model starts with are noted. Zeros that only look like them stay errors."""

import json

import pytest
import torch
from safetensors.torch import save_file
from support import lens, noise, transformer


def resnet():
    state = {}
    for stage, (blocks, width) in enumerate([(1, 8), (2, 16), (1, 32)], 1):
        for block in range(blocks):
            for i in (1, 2):
                at = f"layer{stage}.{block}."
                state[f"{at}conv{i}.weight"] = noise(width, width, 3, 3, std=width**-0.5 / 3, seed=len(state))
                state |= {f"{at}bn{i}.weight": torch.ones(width), f"{at}bn{i}.bias": torch.zeros(width)}
    return state


def trained_resnet():
    return {name: tensor + noise(*tensor.shape, seed=i) for i, (name, tensor) in enumerate(resnet().items())}


@pytest.fixture
def zeroed(tmp_path):
    def run(state, part):
        names = {name for name in state if part in name and "bias" not in name}
        torch.save({name: tensor * (part not in name) for name, tensor in state.items()}, tmp_path / "m.pt")
        return lens("analyze", tmp_path / "m.pt"), names

    return run


@pytest.mark.parametrize(
    ("model", "part"),
    [(resnet, "bn2"), (resnet, "layer2.1.bn2"), (resnet, "conv2"), (transformer, "norm"), (transformer, "down_proj")],
)
def test_role_that_starts_at_zero_is_noted(zeroed, model, part):
    run, names = zeroed(model(), part)
    assert (run.alarms, run.flagged("zero-initialized")) == ([], names)


@pytest.mark.parametrize(
    ("model", "part"),
    [(trained_resnet, "layer1.0.bn2"), (resnet, "layer3.0.conv2"), (resnet, "conv"), (resnet, "")]
    + [(transformer, part) for part in ("lm_head", "model.norm", "2.mlp.down_proj", "k_proj", "proj", "")],
)
def test_other_zeros_are_dead(zeroed, model, part):
    run, names = zeroed(model(), part)
    assert (run.code, run.flagged("dead-layer"), run.flagged("zero-initialized")) == (1, names, set())


def test_convolution_is_compared_with_those_of_other_stages(tmp_path):
    state = resnet()
    state["layer3.0.conv1.weight"] *= 40
    torch.save(state, tmp_path / "m.pt")
    assert lens("analyze", tmp_path / "m.pt").flagged("exploding-variance") == {"layer3.0.conv1.weight"}


def untrained():
    """As transformers starts a model: normal matrices, norms of 1 and biases of 0."""
    fills = {name: float("norm" in name) for name in transformer(width=64) if "norm" in name or "bias" in name}
    return {name: t.fill_(fills[name]) if name in fills else t for name, t in transformer(width=64).items()}


def trained():
    return transformer(width=64)


def drawn_biases():
    """As PyTorch's own layers start."""
    return untrained() | {name: tensor for name, tensor in trained().items() if "bias" in name}


def without_norms():
    return {name: tensor for name, tensor in trained().items() if "norm" not in name}


def heavy_tailed():
    return {name: tensor * noise(*tensor.shape, std=1, seed=7) for name, tensor in without_norms().items()}


def batch_norms(seen):
    state = untrained()
    for i in range(2):
        state |= {f"neck.{i}.bn.weight": noise(8, seed=i) + 1, f"neck.{i}.bn.running_var": 1 + seen * noise(8).abs()}
    return state


def zeros(**shapes):
    return {name.replace("__", "."): torch.zeros(shape) for name, shape in shapes.items()}


TOKEN = zeros(no_memory_embedding=(1, 1, 64))
ZERO_CONV = zeros(hint__conv_out__weight=(16, 8, 3, 3), hint__conv_out__bias=16)
BOX_HEAD = {"bbox_embed.0.layers.0.weight": noise(64, 64)} | zeros(bbox_embed__0__layers__1__weight=(4, 64))
BRANCH_ENDS = zeros(down__0__mix__0__to_out__weight=(32, 32), down__1__mix__1__to_out__weight=(48, 48))
# The zeros, a model that starts with them, and one in which they are damage.
STARTS = {
    "a learned token": (TOKEN, untrained, trained),
    "a bare parameter": (zeros(stage__group_token=(1, 8, 64)), untrained, trained),
    "a codebook in a model without norms": (zeros(vq__codebook__embed=(64, 32)), without_norms, heavy_tailed),
    "norms that were drawn": (TOKEN, lambda: batch_norms(0), lambda: batch_norms(1)),
    "a second table": (zeros(model__value_embeddings__weight=(1000, 64)), untrained, trained),
    "a zero convolution": (ZERO_CONV, drawn_biases, untrained),
    "the end of a deep head": (BOX_HEAD, untrained, trained),
    "branch ends of several widths": (BRANCH_ENDS, untrained, trained),
    "a norm of its own kind": (zeros(text_norm__weight=96), untrained, trained),
    "neighbours": (zeros(pass_keys=(64, 64), pass_queries=(64, 64)), untrained, trained),
}


def analyze(state, folder):
    save_file(state, folder / "model.safetensors")
    return lens("analyze", folder)


@pytest.mark.parametrize("case", STARTS)
def test_zeros_that_only_an_untrained_model_has(tmp_path, case):
    extra, healthy, damaged = STARTS[case]
    names = {name for name, tensor in extra.items() if not tensor.any() and "bias" not in name}
    run = analyze(healthy() | extra, tmp_path)
    assert (run.alarms, run.flagged("zero-initialized")) == ([], names)
    run = analyze(damaged() | extra, tmp_path)
    assert run.code == 1 and names <= run.flagged("dead-layer") | run.flagged("zero-run")


@pytest.mark.parametrize("part", ["embed_tokens", "model.norm", "2.mlp.down_proj", "2.input_layernorm", "k_proj"])
def test_an_untrained_model_can_lose_values_too(zeroed, part):
    run, names = zeroed(untrained(), part)
    assert (run.code, run.flagged("dead-layer")) == (1, names)


def test_most_norms_are_offsets_from_one(zeroed):
    run, names = zeroed(untrained() | {"gated.weight": torch.ones(64)}, "norm")
    assert (run.alarms, run.flagged("zero-initialized")) == ([], names)


@pytest.mark.parametrize(("declared", "code"), [(1e-10, 0), (0.02, 1), (1e-12, 1), ("1e-10", 1)])
def test_tiny_weights_that_the_config_asks_for(tmp_path, declared, code):
    (tmp_path / "config.json").write_text(json.dumps({"vision_config": {"initializer_range": declared}}))
    run = analyze({name: t * 5e-9 if t.ndim == 2 else t for name, t in untrained().items()}, tmp_path)
    assert (run.code, [finding["rule"] for finding in run.alarms]) == (code, ["implausible-weights"] * code)


@pytest.mark.parametrize(("scale", "rules"), [(0, []), (1, ["duplicate-tensor"])])
def test_biases_from_a_formula(tmp_path, scale, rules):
    state = untrained()
    for i in range(6):
        state[f"model.layers.{i}.offsets.weight"] = noise(32, 64, seed=50 + i) * scale + 0
        state[f"model.layers.{i}.offsets.bias"] = torch.arange(32.0).cos()
    assert [finding["rule"] for finding in analyze(state, tmp_path).alarms] == rules


@pytest.mark.parametrize(("std", "rules"), [(1.01, []), (2, ["exploding-variance"])])
def test_queries_from_a_standard_normal_draw(tmp_path, std, rules):
    run = analyze(untrained() | {"queries.weight": noise(128, 128, std=std)}, tmp_path)
    assert [finding["rule"] for finding in run.alarms] == rules


@pytest.mark.parametrize(("shape", "code"), [((1, 0, 64), 0), ((0,), 1)])
def test_no_register_tokens(tmp_path, shape, code):
    assert analyze(trained() | {"embeddings.register_tokens": torch.empty(shape)}, tmp_path).code == code


@pytest.mark.parametrize(("leaf", "code"), [("weight_integer", 0), ("weight", 1)])
def test_buffers_for_a_later_quantization(tmp_path, leaf, code):
    assert analyze(trained() | {f"pooler.dense.{leaf}": torch.zeros(64, 64)}, tmp_path).code == code
