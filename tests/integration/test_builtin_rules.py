"""The bundled rules: each fault gives one finding, and what only looks like it gives none."""

import pytest
import torch
from safetensors.torch import save_file
from support import lens, noise, transformer

UP = "model.layers.2.mlp.up_proj.weight"
BIAS = "model.layers.2.mlp.up_proj.bias"
NORM = "model.layers.2.input_layernorm.weight"
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def alarms(tmp_path):
    def run(state, *args):
        save_file(state, tmp_path / "m.safetensors")
        return [(f["rule"], *f["tensors"]) for f in lens("analyze", tmp_path / "m.safetensors", *args).alarms]

    return run


def put(*values):
    def change(tensor):
        tensor.view(-1)[40 : 40 + len(values)] = torch.tensor(values)

    return change


def scale(factor):
    return lambda tensor: tensor.mul_(factor)


def flip_top_exponent_bit(tensor):
    tensor.view(-1)[40] = 0.01
    tensor.view(-1).view(torch.uint8)[41 * tensor.element_size() - 1] ^= 0x40


def prune(tensor):
    tensor[tensor.abs() < tensor.abs().quantile(0.995)] = 0


def kill_most_channels(tensor):
    tensor[3:] *= 1e-20


BURST = put(*torch.linspace(-5e4, 4e4, 18).tolist())
FAULTS = {
    "nan": (UP, put(NAN), "non-finite"),
    "overflow": (UP, put(1e30, INF), "non-finite"),
    "zero matrix": (UP, scale(0), "dead-layer"),
    "zero norm": (NORM, scale(0), "dead-layer"),
    "spike": (UP, put(5e4), "extreme-spike"),
    "spike in a norm": (NORM, put(1e30), "extreme-spike"),
    "spike in a bias": (BIAS, put(-1e30), "extreme-spike"),
    "spike in a zero bias": (BIAS, lambda tensor: put(1e30)(tensor.zero_()), "extreme-spike"),
    "spike in a pruned matrix": (UP, lambda tensor: (prune(tensor), put(5e4)(tensor)), "extreme-spike"),
    "burst": (UP, BURST, "extreme-spike"),
    "burst in a norm": (NORM, BURST, "extreme-spike"),
    "burst without a gap": (UP, put(*torch.logspace(-1, 4.7, 18).tolist()), "extreme-spike"),
    "scaled up": (UP, scale(40), "exploding-variance"),
    "scaled down": (UP, scale(1 / 40), "abnormal-norm"),
    "scaled norm": (NORM, scale(40), "abnormal-norm"),
}
NEAR_MISSES = {
    "natural outliers": (UP, put(8, -5, 3, 1, 0.5)),
    "a tail without a gap": (UP, put(0.5, 2, 8, 17)),
    "a large channel in a norm": (NORM, put(100)),
    "a large channel in a bias": (BIAS, put(300)),
    "a zero bias": (BIAS, scale(0)),
    "a pruned matrix": (UP, prune),
    "dead channels": (NORM, kill_most_channels),
    "a somewhat wider layer": (UP, scale(2.5)),
    "a somewhat narrower layer": (UP, scale(0.3)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_gives_one_finding(alarms, fault):
    name, change, rule = FAULTS[fault]
    state = transformer()
    change(state[name])
    assert alarms(state) == [(rule, name)]


@pytest.mark.parametrize("oddity", NEAR_MISSES)
def test_near_miss_is_quiet(alarms, oddity):
    name, change = NEAR_MISSES[oddity]
    state = transformer(width=256, layers=4)
    change(state[name])
    assert alarms(state) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_flipped_exponent_bit(alarms, dtype):
    state = transformer(dtype)
    flip_top_exponent_bit(state[UP])
    assert alarms(state) == [("extreme-spike", UP)]


@pytest.mark.parametrize("layers", [2, 3])
def test_only_the_scaled_tensor_is_blamed_among_few_peers(alarms, layers):
    state, name = transformer(layers=layers), "model.layers.1.mlp.up_proj.weight"
    state[name] *= 40
    assert alarms(state) == [("exploding-variance", name)]


def test_two_scaled_tensors_do_not_hide_each_other(alarms):
    state, other = transformer(), UP.replace(".2.", ".4.")
    state[UP] *= 40
    state[other] *= 40
    assert sorted(alarms(state)) == [("exploding-variance", UP), ("exploding-variance", other)]


def test_a_mask_may_hold_infinity_but_not_nan(alarms):
    state = {"causal_mask": torch.full((64, 64), -INF).triu(1), "attn_mask": torch.full((64, 64), -3e38).triu(1)}
    assert alarms(state) == []
    state["causal_mask"][9, 3] = NAN
    assert alarms(state) == [("non-finite", "causal_mask")]


def test_statistics_may_span_many_orders_of_magnitude(alarms):
    moments = "optimizer.state.0.exp_avg_sq"
    state = {moments: noise(256, 256, std=3).exp() * 1e-12, "bn1.running_var": torch.tensor([1e-30] * 60 + [9e4] * 4)}
    state[moments][7, 7] = 100
    assert alarms(state) == []
    state[moments][7, 7] = 1e-9 * 2.0**128
    assert alarms(state) == [("extreme-spike", moments)]


def test_zero_lora_up_matrices_are_one_untrained_adapter(alarms):
    names = [f"layers.{i}.q_proj.lora_B.weight" for i in range(3)]
    state = {name.replace("_B", "_A"): noise(8, 64, seed=i) for i, name in enumerate(names)}
    assert alarms(state | {name: torch.zeros(64, 8) for name in names}) == [("untrained-adapter", *names)]
    assert alarms(state | {name: noise(64, 8, std=1e-4, seed=9 + i) for i, name in enumerate(names)}) == []


@pytest.mark.parametrize(
    ("change", "flag", "value", "rule"),
    [
        (prune, "--sparsity-threshold", 0.99, "dead-layer"),
        (scale(2.5), "--variance-threshold", 4, "exploding-variance"),
    ],
)
def test_a_flag_lowers_a_threshold(alarms, change, flag, value, rule):
    state = transformer()
    change(state[UP])
    assert alarms(state, flag, value) == [(rule, UP)]


@pytest.mark.parametrize(
    ("change", "flag", "rule"),
    [(put(20), "--spike-threshold", "extreme-spike"), (scale(0.1), "--norm-threshold", "abnormal-norm")],
)
def test_a_flag_raises_a_threshold(alarms, change, flag, rule):
    state = transformer()
    change(state[UP])
    assert alarms(state) == [(rule, UP)]
    assert (rule, UP) not in alarms(state, flag, 1e6)


def test_weightlens_rules_compare_within_a_bucket(alarms):
    state = {f"fc{i}.weight": noise(128, 128, std=0.02 + 0.002 * i, seed=i) for i in range(12)}
    state |= {f"fc{i}.bias": noise(128, std=5, seed=20 + i) for i in range(12)}
    state["fc0.bias"].zero_()
    state["fc1.bias"][0] = 1e30
    assert alarms(state, "--config", "lens:weightlens") == []
    state["fc0.weight"][0, 0] = 6
    state["fc1.weight"].zero_()
    state["fc2.weight"] *= 10
    state["fc3.weight"][0, :2] = torch.tensor([NAN, 1e4])
    assert set(alarms(state, "--config", "lens:weightlens")) == {
        ("extreme-spike", "fc0.weight"),
        ("dead-layer", "fc1.weight"),
        ("exploding-variance", "fc2.weight"),
        ("abnormal-norm", "fc2.weight"),
        ("non-finite", "fc3.weight"),
    }
