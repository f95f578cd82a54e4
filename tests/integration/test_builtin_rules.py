"""The bundled rules: each fault gives one finding, and what only looks like it gives none."""

import random

import pytest
import torch
from safetensors.torch import save_file
from support import lens, noise, overwrite, safetensors_layout, transformer

UP = "model.layers.2.mlp.up_proj.weight"
BIAS = "model.layers.2.mlp.up_proj.bias"
NORM = "model.layers.2.input_layernorm.weight"
EMBEDDING = "model.embed_tokens.weight"
MOMENT = "optimizer.state.0.exp_avg"
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def alarms(tmp_path):
    def run(state, *args):
        save_file(state, tmp_path / "m.safetensors")
        return [(f["rule"], *f["tensors"]) for f in lens("analyze", tmp_path / "m.safetensors", *args).alarms]

    return run


@pytest.fixture
def findings(tmp_path):
    def run(state):
        save_file(state, tmp_path / "m.safetensors")
        return lens("analyze", tmp_path / "m.safetensors").report["findings"]

    return run


def put(*values):
    def change(tensor):
        tensor.view(-1)[40 : 40 + len(values)] = torch.tensor(values)

    return change


def scale(factor):
    return lambda tensor: tensor.mul_(factor)


def flip(tensor, value, bit):
    tensor.view(-1)[40] = value
    tensor.view(-1).view(torch.uint8)[40 * tensor.element_size() + bit // 8] ^= 1 << bit % 8


def up_projection(layer):
    return UP.replace(".2.", f".{layer}.")


def with_trend(step, layers=8):
    state = transformer(layers=layers)
    for layer in range(layers):
        state[up_projection(layer)] *= step ** (layer - layers // 2)
    return state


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
    "a value that stands a little apart": (UP, put(20, 1), "possible-spike"),
    "a very long tail": (UP, put(*torch.logspace(-1, 3.5, 18).tolist()), "possible-spike"),
    "scaled up": (UP, scale(40), "exploding-variance"),
    "scaled down": (UP, scale(1 / 40), "abnormal-norm"),
    "scaled norm": (NORM, scale(40), "abnormal-norm"),
}
NEAR_MISSES = {
    "natural outliers": (UP, put(8, -5, 3, 1, 0.5)),
    "a tail without a gap": (UP, put(0.5, 2, 8, 17)),
    "a large channel in a norm": (NORM, put(100)),
    "a large channel in a bias": (BIAS, put(300)),
    "large channels among dead ones": (BIAS, lambda tensor: put(2000, 3, 90)(tensor.mul_(1e-30))),
    "norm scales near 300": ("model.norm.weight", scale(300)),
    "an embedding in the thousands": (EMBEDDING, lambda tensor: put(6000, -2500, 900)(tensor.mul_(2000))),
    "a wide last layer": (up_projection(3), scale(5)),
    "a narrow first layer": (up_projection(0), scale(1 / 8)),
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


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("name", "value"), [(UP, 2**-7), (BIAS, -(2**-8)), (NORM, 0.9375), (MOMENT, 2**-11)])
def test_flipped_top_exponent_bit_is_named(findings, dtype, name, value):
    state = transformer(dtype, layers=3) | {MOMENT: noise(64, 64, std=1e-3).to(dtype)}
    bit = 8 * dtype.itemsize - 2
    flip(state[name], value, bit)
    (finding,) = findings(state)
    assert (finding["rule"], finding["severity"], finding["tensors"]) == ("extreme-spike", "error", [name])
    assert finding["message"].endswith(f"without bit {bit} it is {value:.4g}")


def test_flipped_lower_exponent_bit_is_named(findings):
    state = {NORM: noise(128) + 3}
    flip(state[NORM], 3, 28)
    assert findings(state)[0]["message"].endswith("without bit 28 it is 3")


@pytest.mark.parametrize(("name", "outlier"), [(UP, 6), (BIAS, 0.4)])
def test_flip_beside_a_natural_outlier_is_a_warning_in_f16(alarms, name, outlier):
    state = transformer(torch.float16)
    state[name].view(-1)[:3] = torch.tensor([0.1, 0.3, 1]) * outlier
    assert alarms(state) == []
    flip(state[name], 2**-10, 14)
    assert alarms(state) == [("possible-spike", name)]


def test_one_norm_scale_near_300_is_no_flip_in_f16(alarms):
    state = transformer(torch.float16)
    put(300)(state[NORM])
    assert alarms(state) == []


@pytest.mark.parametrize(("name", "dtype", "value"), [(UP, torch.float32, 5e4), (NORM, torch.float16, 2000)])
def test_spike_that_no_bit_explains_names_none(findings, name, dtype, value):
    state = transformer(dtype)
    put(value)(state[name])
    (finding,) = findings(state)
    assert finding["rule"] == "extreme-spike"
    assert ";" not in finding["message"]


def test_burst_is_counted_and_measured(findings):
    state = transformer()
    put(4e4, -3e4, 0, 0, 5e4, 0, 9e3)(state[UP])
    assert findings(state)[0]["message"].endswith("a burst of 4 large values within 7 elements")


def test_scattered_spikes_are_no_burst(findings):
    state = transformer()
    state[UP][::200, 5] = 5e4
    (finding,) = findings(state)
    assert finding["message"].split("; ")[1:] == ["3 values in all stand apart from the rest"]


@pytest.mark.parametrize("name", ["bn1.running_var", "optimizer.state.0.exp_avg_sq"])
def test_first_negative_variance_is_located(findings, name):
    state = {name: noise(8, 8).square()}
    state[name][0, 1] = -0.0
    assert findings(state) == []
    state[name][2, 3], state[name][5, 1] = -1e-12, -1e-3
    assert [(f["rule"], f["severity"], f["index"]) for f in findings(state)] == [("negative-variance", "error", [2, 3])]


def test_state_that_is_no_variance_may_be_negative(findings):
    slots = ["exp_avg", "exp_avg_sq_error", "log_exp_avg_sq", "exp_avg_sq.qmap"]
    state = {f"optimizer.state.0.{slot}": noise(64, seed=i) for i, slot in enumerate(slots)}
    state["optimizer.state.1.exp_avg_sq"] = torch.arange(-9, 9, dtype=torch.int8)
    assert findings(state | {"bn1.running_mean": noise(64), "log_var": noise(64)}) == []


@pytest.mark.parametrize("value", [65504.0, 65519.0, 65520.0, 7e4])
def test_fp16_overflow_agrees_with_the_cast(findings, value):
    variance = torch.tensor([3e4, value])
    expected = [("fp16-overflow", "info", [1])] if variance.half().isinf().any() else []
    assert [(f["rule"], f["severity"], f["index"]) for f in findings({"bn.running_var": variance})] == expected


def test_large_values_that_are_never_cast_are_quiet(findings):
    state = {
        "attn.masked_bias": torch.tensor(-1e9),
        "best_score": torch.tensor(1e30),
        "scaler.scale": torch.tensor(65536.0),
        "decoder.embed_positions._float_tensor": torch.tensor([3e35]),
        "optimizer.state.0.exp_avg_sq": noise(64).square() + 1e6,
        "position_ids": torch.arange(0, 100_000, 100),
    }
    assert findings(state) == []


def test_fp8_codes_are_not_compared_without_their_scales(alarms):
    state = {}
    for layer in range(4):
        weight = noise(128, 128, seed=layer)
        weight[0, 0] = 0.1 if layer == 2 else 3
        step = weight.abs().max() / 448
        state[up_projection(layer)] = (weight / step).to(torch.float8_e4m3fn)
        state[up_projection(layer) + "_scale"] = step
    assert alarms(state) == []


@pytest.mark.parametrize("step", [6, 1 / 12])
def test_a_trend_with_depth_is_quiet(alarms, step):
    assert alarms(with_trend(step, layers=6)) == []


@pytest.mark.parametrize(("layer", "factor", "rule"), [(2, 40, "exploding-variance"), (5, 1 / 100, "abnormal-norm")])
def test_a_break_in_a_trend_is_found_within_the_range_of_the_peers(alarms, layer, factor, rule):
    state = with_trend(2)
    state[up_projection(layer)] *= factor
    assert alarms(state) == [(rule, up_projection(layer))]


@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.layers.0.self_attn.q_proj.weight"])
def test_only_the_shrunken_tensor_is_blamed_among_few_peers(alarms, layers, name):
    state = transformer(layers=layers)
    state[name] /= 100
    assert alarms(state) == [("abnormal-norm", name)]


def test_matrix_without_peers_is_compared_with_all_matrices(alarms):
    state = transformer() | {"projector.weight": noise(128, 128, std=0.3), "time.weight": noise(128, 2, std=2)}
    assert alarms(state) == []
    state["projector.weight"] = noise(128, 128, std=2)
    assert alarms(state) == [("exploding-variance", "projector.weight")]


@pytest.fixture
def overwritten(tmp_path):
    def run(dtype, data):
        path = tmp_path / "m.safetensors"
        save_file(transformer(dtype), path)
        overwrite(path, (safetensors_layout(path)[UP]["begin"] // 4096 + 2) * 4096, data)
        return lens("analyze", path).report["findings"]

    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [64, 512, 8192])
def test_foreign_bytes_are_one_finding(overwritten, dtype, size):
    (finding,) = overwritten(dtype, random.Random(size).randbytes(size))
    assert (finding["severity"], finding["tensors"]) == ("error", [UP])
    assert "burst" in finding["message"] or "foreign bytes" in finding["message"]


@pytest.mark.parametrize(
    ("byte", "size", "rule"),
    [(0, 900_000, "zero-run"), (0xFF, 8192, "non-finite"), (0xCD, 1024, "extreme-spike"), (0x40, 8192, "constant-run")],
)
def test_a_filled_stretch_is_one_finding(overwritten, byte, size, rule):
    assert [finding["rule"] for finding in overwritten(torch.float32, bytes([byte]) * size)] == [rule]


def test_damage_that_a_checksum_proves_raises_no_warning_too(tmp_path):
    state, path = transformer(), tmp_path / "m.pt"
    torch.save(state, path)
    path.write_bytes(path.read_bytes().replace(state[UP].numpy().tobytes(), (state[UP] * 40).numpy().tobytes()))
    assert [finding["rule"] for finding in lens("analyze", path).alarms] == ["checksum-mismatch"]


@pytest.mark.parametrize("layers", [2, 3])
def test_only_the_scaled_tensor_is_blamed_among_few_peers(alarms, layers):
    state, name = transformer(layers=layers), "model.layers.1.mlp.up_proj.weight"
    state[name] *= 40
    assert alarms(state) == [("exploding-variance", name)]


@pytest.mark.parametrize(("factor", "rule"), [(40, "exploding-variance"), (1 / 40, "abnormal-norm")])
@pytest.mark.parametrize("second", [3, 4])
def test_two_scaled_tensors_do_not_hide_each_other(alarms, factor, rule, second):
    state, other = transformer(layers=8), up_projection(second)
    state[UP] *= factor
    state[other] *= factor
    assert sorted(alarms(state)) == [(rule, UP), (rule, other)]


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


@pytest.mark.parametrize(
    ("pattern", "down", "up"),
    [
        ("base_model.model.layers.{}.q_proj.{}.weight", "lora_A", "lora_B"),
        ("base_model.model.layers.{}.q_proj.{}.default.weight", "lora_A", "lora_B"),
        ("base_model.model.layers.{}.embed.{}", "lora_embedding_B", "lora_embedding_A"),
        ("lora_unet_down_blocks_{}_attentions_0_proj_in.{}.weight", "lora_down", "lora_up"),
        ("unet.blocks.{}.attn1.to_q.lora.{}.weight", "down", "up"),
    ],
)
def test_zero_lora_up_matrices_are_one_untrained_adapter(alarms, pattern, down, up):
    names = [pattern.format(i, up) for i in range(3)]
    state = {pattern.format(i, down): noise(8, 512, seed=i) for i in range(3)}
    assert alarms(state | {name: torch.zeros(512, 8) for name in names}) == [("untrained-adapter", *names)]
    assert alarms(state | {name: noise(512, 8, std=1e-4, seed=9 + i) for i, name in enumerate(names)}) == []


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


def test_rules_that_run_side_by_side_give_the_same_report(tmp_path):
    weights = noise(3000, 8, 8)
    weights[::500] *= 1000
    weights[7::700, 2, 3] = float("nan")
    save_file(
        {f"layers.{i}.mlp.weight": weight for i, weight in enumerate(weights.clone())}, tmp_path / "m.safetensors"
    )
    one, many = (lens("analyze", tmp_path / "m.safetensors", "--num-workers", count) for count in (1, 3))
    assert len({finding["rule"] for finding in one.alarms}) > 1 and one.stdout == many.stdout


@pytest.mark.parametrize(("factor", "rule"), [(100, "exploding-variance"), (1e8, "extreme-spike")])
def test_one_matrix_at_an_absurd_scale_is_an_error(tmp_path, factor, rule):
    state, name = transformer(), "model.layers.1.mlp.up_proj.weight"
    save_file(state | {name: state[name] * factor}, tmp_path / "m.safetensors")
    run = lens("analyze", tmp_path / "m.safetensors")
    assert (run.code, [finding["rule"] for finding in run.alarms]) == (int(factor > 100), [rule])


@pytest.fixture
def with_rules(tmp_path):
    """Checks a model that has a spike and a layer that exploded, with changes to the bundled rules."""
    state = transformer()
    put(1e5)(state[EMBEDDING])
    state[UP] *= 30
    save_file(state, tmp_path / "m.safetensors")

    def run(rules):
        (tmp_path / "rules.yaml").write_text(f"rules:\n  {rules}")
        return lens("analyze", tmp_path / "m.safetensors", "--config", tmp_path / "rules.yaml")

    return run


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("let: {bar: 5}", "does not use 'bar'"),
        ("let: {peers: 0}", "does not use 'peers'"),
        ("when: variance > bar", "unknown metric 'bar'"),
        ("message: '{typical}'", "define it under 'let'"),
    ],
)
def test_a_let_that_a_bundled_rule_lacks_is_an_error(with_rules, change, words):
    run = with_rules(f"exploding-variance: {{{change}}}")
    assert (run.code, run.report) == (2, None)
    assert "rules.yaml:2:" in run.stderr and words in run.stderr and "lens rules exploding-variance" in run.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("let: {half: 0.5, bulk: half * 3}", "a magnitude of 100000, where the bulk of the values stay within 1.5"),
        ("let: {half: 0.5}, message: '{half}'", "0.5"),
        ("let: {spare: 1}, when: is_spike, message: found", "found"),
    ],
)
def test_a_let_may_stand_in_for_a_metric_or_serve_the_users_own_text(with_rules, change, message):
    (finding,) = with_rules(f"extreme-spike: {{{change}}}").findings("extreme-spike")
    assert finding["message"].split(";")[0] == message
