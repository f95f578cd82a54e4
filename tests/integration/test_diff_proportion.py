"""`lens diff` holds a difference against the tensor's own scale, and a new name against the other new names."""

import pytest
import torch
from support import noise, transformer
from test_diff import diff, pairs, rules, text, tuned, unusual

CONVERSION = ("--config", "lens:conversion")


def truncated(tensor):
    return (tensor.view(torch.int32) & -65536).view(torch.float32)


@pytest.fixture(scope="module")
def model():
    return transformer(layers=3, width=32)


@pytest.mark.parametrize(
    "rounding",
    [
        lambda t: t.bfloat16(),
        lambda t: t.bfloat16().float(),
        lambda t: t.half().float(),
        lambda t: t.half().bfloat16(),
        truncated,
        lambda t: t * 3 / 3,
    ],
)
def test_a_conversion_may_round(tmp_path, model, rounding):
    base = model | {"layer_scale": 1e-6 + noise(64, std=1e-7), "zeros": torch.zeros(9), "one": torch.tensor(1.003)}
    rounded = {name: rounding(tensor) for name, tensor in base.items()}
    assert [diff(tmp_path, *pair, *CONVERSION).code for pair in ((base, rounded), (rounded, base))] == [0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [0.002, 0.05])
def test_a_fine_tune_is_no_conversion(tmp_path, model, dtype, size):
    other = {name: tensor.to(dtype) for name, tensor in tuned(model, size).items()}
    run = diff(tmp_path, model, other, *CONVERSION)
    assert (run.code, run.report["comparison"]["total"]["mismatch_count"]) == (1, 0)
    assert run.flagged("tensor-changed") >= {name for name in model if "proj" in name}
    assert run.report["comparison"]["reread_count"] == 0
    assert "lm_head.weight" in text(tmp_path / "base.pth", tmp_path / "other.pth", *CONVERSION, "--verbose")


def test_an_allowed_explanation_hides_no_fine_tune(tmp_path):
    base = {"w": noise(64, 64, std=1e-3)}
    flags = (*CONVERSION, "--allow", "transposed")
    assert unusual(diff(tmp_path, base, {"w": base["w"].T}, *CONVERSION)) == {"w": ("changed", "transposed")}
    assert diff(tmp_path, base, {"w": base["w"].T.bfloat16().float()}, *flags).code == 0
    assert diff(tmp_path, base, {"w": base["w"].T + noise(64, 64, std=2e-5, seed=1)}, *flags).code == 1


@pytest.mark.parametrize("config", [(), CONVERSION])
@pytest.mark.parametrize("damage", [torch.zeros_like, lambda t: t.flip(0), lambda t: t * 1.05, lambda t: t.half()])
def test_tiny_values_are_not_all_equal(tmp_path, config, damage):
    name, moments = "optimizer.state.0.exp_avg_sq", noise(500, std=1e-5).square()
    for base, other in ((moments, damage(moments)), (damage(moments), moments)):
        run = diff(tmp_path, {name: base}, {name: other}, *config)
        assert (run.code, pairs(run)[name]["status"]) == (1, "changed")
    assert diff(tmp_path, {name: moments}, {name: moments * (1 + 1e-6)}, *config).code == 0


def test_a_negligible_weight_may_underflow_in_a_cast(tmp_path):
    base = {"key.bias": noise(64, std=1e-9)}
    assert diff(tmp_path, base, {"key.bias": base["key.bias"].half()}, *CONVERSION).code == 0


@pytest.mark.parametrize(
    ("section", "flags", "code"),
    [
        ("{}", ("--atol", 0.1), 0),
        ("{}", ("--rtol", 0.1), 0),
        ("{atol: 0.005}", (), 1),
        ("{max_rel_l2: 0.1}", (), 0),
        ("{atol: 0.1, max_rel_l2: 0.01}", (), 1),
        ("{tolerances: {match: w, max_rel_l2: 0.1}}", (), 0),
        ("{max_rel_l2: roughly}", (), 2),
    ],
)
def test_the_limit_can_be_chosen(tmp_path, section, flags, code):
    base = {"w": noise(64, 64)}
    config = f"extends: [lens:conversion]\ndiff: {section}"
    assert diff(tmp_path, base, tuned(base, 0.05), *flags, config=config).code == code


@pytest.mark.parametrize(
    ("integers", "floats"),
    [
        (torch.tensor([5, 1_000_001]), torch.tensor([5.0, 1_000_000])),
        (torch.tensor([2**60 + 1]), torch.tensor([2.0**60], dtype=torch.float64)),
        (torch.tensor([3, 4], dtype=torch.int8), torch.tensor([3.001, 4])),
    ],
)
def test_one_integer_side_takes_away_the_tolerance(tmp_path, integers, floats):
    for base, other in ((integers, floats), (floats, integers)):
        assert diff(tmp_path, {"ids": base}, {"ids": other}, "--atol", 1).code == 1
    assert diff(tmp_path, {"ids": floats.long()}, {"ids": floats.long().double()}).code == 0


def renamed(state, *replacements):
    names = list(state)
    for old, new in (("model.layers.", "blocks_"), *replacements):
        names = [name.replace(old, new) for name in names]
    return dict(zip(names, state.values(), strict=True))


def swapped(state, first, second):
    def partner(name):
        return name.replace(first, second) if first in name else name.replace(second, first)

    return {name: state[partner(name)] for name in state}


@pytest.mark.parametrize(
    ("first", "second", "replacements"),
    [
        ("layers.0.", "layers.2.", []),
        ("layers.1.mlp.up", "layers.2.mlp.up", [("up_proj", "fc1"), ("_2.", "_3."), ("_1.", "_2."), ("_0.", "_1.")]),
        ("1.self_attn.q_proj", "1.self_attn.k_proj", [("q_proj", "wq"), ("k_proj", "wk")]),
        ("k_proj", "v_proj", []),
        ("k_proj", "v_proj", [("k_proj", "wk"), ("v_proj", "wv")]),
        ("q_proj", "k_proj", [("q_proj", "query"), ("k_proj", "key")]),
    ],
)
def test_renamed_tensors_that_changed_places(tmp_path, model, first, second, replacements):
    assert rules(diff(tmp_path, model, renamed(model, *replacements))) == ["tensor-renamed"]
    run = diff(tmp_path, model, renamed(swapped(model, first, second), *replacements), "--allow", "renamed")
    expected = {name: ("changed", "swapped") for name in model if first in name or second in name}
    assert (run.code, unusual(run), run.flagged("tensor-swapped")) == (1, expected, set(expected))
    assert "its values are in blocks_" in text(tmp_path / "base.pth", tmp_path / "other.pth")


def test_a_number_inside_a_word_keeps_its_order(tmp_path):
    first, second = noise(16, 16), noise(16, 16, seed=1)
    base = {"fc1.weight": first, "fc2.weight": second}
    assert rules(diff(tmp_path, base, {"dense0.weight": first, "dense1.weight": second})) == ["tensor-renamed"]
    assert rules(diff(tmp_path, base, {"dense0.weight": second, "dense1.weight": first})) == ["tensor-swapped"]


def test_equal_tensors_and_shared_words_are_no_swap(tmp_path):
    names = {"attention_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "w3": "up", "w2": "down"}
    for fresh in (0, 1):
        values = {(i, old): 1 + noise(8, seed=9 * i + j) * fresh for i in range(12) for j, old in enumerate(names)}
        base = {f"layers.{i}.{old}": tensor for (i, old), tensor in values.items()}
        other = {f"h.{i}.{names[old]}": tensor for (i, old), tensor in values.items()}
        assert rules(diff(tmp_path, base, other)) == ["tensor-renamed"]


@pytest.mark.parametrize(
    ("section", "code", "words"),
    [
        ("tolerances: {match: '*.q_proj.weight', atol: 0}", 2, "*.q_proj.weight"),
        ("tolerances: {match: [lm_head.weight, typo], atol: 1}", 0, "typo"),
        ("rename: {from: typo, to: x}", 0, "changes no name"),
    ],
)
def test_what_matches_nothing_is_reported(tmp_path, model, section, code, words):
    run = diff(tmp_path, model, model, config=f"diff:\n  {section}")
    assert run.code == code and words in run.stderr and "rules.yaml:3" in run.stderr


def test_a_live_tolerance_is_not_reported(tmp_path, model):
    config = "diff: {tolerances: {match: '**.q_proj.weight', atol: 0}}"
    run = diff(tmp_path, model, model, "--include", "lm_head.*", config=config)
    assert (run.code, run.stderr) == (0, "")


def test_a_baseline_accepts_no_larger_change(tmp_path):
    base = {"a": noise(50), "b": noise(50, seed=1), "c": noise(50, seed=2)}
    known = tuned(base) | {"b": noise(50, seed=3)}
    known["c"][0] = torch.nan
    diff(tmp_path, base, known, "--save-baseline", tmp_path / "known.json")
    worse = [
        {"a": noise(50, seed=4)},
        {"a": known["a"].index_fill(0, torch.tensor(3), torch.inf)},
        {"c": base["c"] * torch.nan},
    ]
    codes = [diff(tmp_path, base, known | w, "--baseline", tmp_path / "known.json").code for w in ({}, *worse)]
    assert codes == [0, 1, 1, 1]
