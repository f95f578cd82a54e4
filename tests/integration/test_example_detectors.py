"""The detectors that lens ships, against float64 NumPy. Each rule fires once, and stays quiet on a look-alike."""

from pathlib import Path

import numpy as np
import pytest
import torch
from builders import folder_with, llama, quiet
from detecting import detect, measured
from support import as_float64, noise, transformer

EXAMPLES = Path(__file__).parents[2] / "examples/detectors"
Q, K = (f"model.layers.1.self_attn.{letter}_proj.weight" for letter in "qk")
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def analyze(tmp_path):
    def run(name, state):
        folder = folder_with(tmp_path / "m", state, {"num_attention_heads": 4})
        return detect(folder, EXAMPLES / f"{name}.py", "--config", EXAMPLES / f"{name}.yaml")

    return run


def test_weak_heads(analyze):
    state = transformer(torch.float16)
    state[Q][:32] *= 0.4
    run = analyze("weak_heads", state)
    norms = np.linalg.norm(as_float64(state[Q]).reshape(4, -1), axis=1)
    assert quiet(run) and measured(run, "weakest_head")[Q] == pytest.approx(norms[0] / np.median(norms), rel=1e-12)
    state[Q][:32] *= 0.2
    [finding] = analyze("weak_heads", state).findings("weak-heads")
    assert finding["tensors"] == [Q] and finding["message"].startswith("1 of its 4 heads")
    state[Q][:96] = 0
    assert measured(analyze("weak_heads", state), "weak_heads")[Q] == 3


def test_attention_gain_with_grouped_queries(analyze):
    state = llama().state_dict()
    state[Q][48:] *= 2
    run = analyze("attention_gain", state)
    queries, keys = as_float64(state[Q]).reshape(4, 16, 64), as_float64(state[K]).reshape(2, 16, 64).repeat(2, axis=0)
    gain = max(np.linalg.norm(q.T @ k) for q, k in zip(queries, keys, strict=True)) / np.sqrt(16)
    assert not run.findings("attention-gain") and measured(run, "logit_gain")[Q] == pytest.approx(gain, rel=1e-12)
    # Neither matrix is far from its peers, but their product is.
    state[Q][48:] *= 2
    state[K][16:] *= 4
    assert analyze("attention_gain", state).flagged("attention-gain") == {Q}


def test_the_spectrum_is_that_of_an_svd(analyze):
    state = transformer(torch.bfloat16, layers=3) | {"tall.mlp.fc.weight": noise(9000, 130)}
    state[Q] = (noise(128, 16, seed=1) @ noise(16, 128, std=0.25, seed=2)).bfloat16()  # low rank, but not collapsed
    run = analyze("spectrum", state)
    matrices = [name for name, entry in run.tensors.items() if entry["bucket"] == "kernel"]
    assert quiet(run) and {Q, UP, "tall.mlp.fc.weight"} <= set(matrices) == set(measured(run, "stable_rank"))
    for name in matrices:
        singular = np.linalg.svd(as_float64(state[name]), compute_uv=False)
        shares = singular**2 / np.sum(singular**2)
        expected = [singular[0], np.sum(singular**2) / singular[0] ** 2, np.exp(-np.sum(shares * np.log(shares)))]
        got = [run.tensors[name]["metrics"][key] for key in ("spectral_norm", "stable_rank", "effective_rank")]
        assert got == pytest.approx(expected, rel=1e-9), name

    state[UP] = (noise(512, 1, seed=3) @ noise(1, 128, std=1, seed=4) + noise(512, 128, std=1e-3)).bfloat16()
    assert analyze("spectrum", state).flagged("rank-collapse") == {UP}


@pytest.mark.parametrize("name", ["weak_heads", "attention_gain", "spectrum"])
def test_a_nan_is_left_to_its_own_rule(analyze, name):
    state = transformer()
    state[Q][3, 4] = float("nan")
    run = analyze(name, state)
    assert (run.code, [finding["rule"] for finding in run.alarms]) == (1, ["non-finite"])
