"""Zeros that a model starts with are noted. Zeros that only look like them stay errors."""

import pytest
import torch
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
