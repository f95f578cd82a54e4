"""`lens diff` gives an explanation only if it holds for every element."""

import pytest
import torch
from builders import folder_with
from support import lens, noise
from test_diff import diff, pairs, rules

DTYPES = [(torch.float32, torch.float32), (torch.float32, torch.bfloat16), (torch.float16, torch.float32)]


def to_halves(w, head_size, axis=0):
    return w.movedim(axis, 0).unflatten(0, (-1, head_size // 2, 2)).transpose(1, 2).flatten(0, 2).movedim(0, axis)


def to_pairs(w, head_size, axis=0):
    return w.movedim(axis, 0).unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2).movedim(0, axis)


def rotary(head_size, axis, direction):
    return "rotary-order", {"head_size": head_size, "axis": axis, "direction": direction}


# Shape, change, explanation and details.
CHANGES = {
    "square": ((96, 96), lambda w: w.T, "transposed", {"axes": [1, 0]}),
    "oblong": ((1500, 1700), lambda w: w.T, "transposed", {"axes": [1, 0]}),
    "stacked": ((3, 40, 40), lambda w: w.mT, "transposed", {"axes": [0, 2, 1]}),
    "conv": ((16, 16, 3, 3), lambda w: w.permute(2, 3, 1, 0), "transposed", {"axes": [2, 3, 1, 0]}),
    "conv-back": ((3, 3, 8, 16), lambda w: w.permute(3, 2, 0, 1), "transposed", {"axes": [3, 2, 0, 1]}),
    "deconv": ((16, 16, 3, 3), lambda w: w.transpose(0, 1), "transposed", {"axes": [1, 0, 2, 3]}),
    "halves": ((240, 50), lambda w: to_halves(w, 80), *rotary(80, 0, "pairs-to-halves")),
    "pairs": ((256, 64), lambda w: to_pairs(w, 64), *rotary(64, 0, "halves-to-pairs")),
    "columns": ((50, 192), lambda w: to_halves(w, 48, 1), *rotary(48, 1, "pairs-to-halves")),
    "bias": ((256,), lambda w: to_pairs(w, 32), *rotary(32, 0, "halves-to-pairs")),
    "plus": ((300,), lambda w: w + 1, "offset", {"offset": 1}),
    "minus": ((1500, 1700), lambda w: w - 0.3, "offset", {"offset": -0.3}),
    "times": ((1500, 1700), lambda w: w * 0.1, "scaled", {"scale": 0.1}),
    "negated": ((64, 64), lambda w: -w, "scaled", {"scale": -1}),
}


def changed_pair(base_dtype, other_dtype):
    masters = {name: noise(*change[0], seed=i) for i, (name, change) in enumerate(CHANGES.items())}
    base = {name: master.to(base_dtype) for name, master in masters.items()}
    return base, {name: CHANGES[name][1](master).to(other_dtype).contiguous() for name, master in masters.items()}


@pytest.mark.parametrize(("base_dtype", "other_dtype"), DTYPES)
def test_changes_are_explained_with_or_without_a_cast(tmp_path, base_dtype, other_dtype):
    base, other = changed_pair(base_dtype, other_dtype)
    run = diff(tmp_path, base, other)
    for name, (_, _, explanation, details) in CHANGES.items():
        entry = pairs(run)[name]
        status = "changed" if base[name].shape == other[name].shape else "reshaped"
        assert (entry["status"], entry["explanation"]) == (status, explanation), name
        assert entry["details"].items() >= (details | {"cast": base_dtype != other_dtype}).items(), name
    assert rules(run) == ["rotary-order", "tensor-offset", "tensor-scaled", "tensor-transposed"]
    assert diff(tmp_path, base, other, "--allow", "transposed,rotary-order", "--allow", "offset,scaled").code == 0


@pytest.mark.parametrize(("base_dtype", "other_dtype"), DTYPES)
def test_one_wrong_element_refutes_an_explanation(tmp_path, base_dtype, other_dtype):
    base, other = changed_pair(base_dtype, other_dtype)
    for tensor in other.values():
        tensor.view(-1)[-7] += 0.05
    run = diff(tmp_path, base, other, "--allow", "cast,transposed,rotary-order,offset,scaled")
    assert (run.code, {entry["explanation"] for entry in pairs(run).values()}) == (1, {None})


def test_what_any_constant_would_fit_is_not_explained(tmp_path):
    ones = torch.ones(64, dtype=torch.bfloat16)
    nudged = ones.clone()
    nudged[3] += 2 / 128
    cases = {
        "single": (torch.tensor([2.0]), torch.tensor([6.0])),
        "zeroed": (noise(64), torch.zeros(64)),
        "one-hot": (torch.eye(9)[0], 3 * torch.eye(9)[0]),
        "nudged": (ones, nudged),
        "noisy": (noise(64), noise(64) + 1 + noise(64, std=1e-4, seed=1)),
    }
    run = diff(tmp_path, *({name: case[side] for name, case in cases.items()} for side in (0, 1)), "--atol", 1e-3)
    assert {(e["status"], e["explanation"]) for e in pairs(run).values()} == {("changed", None)}


def test_a_cast_within_the_tolerance_passes(tmp_path):
    base = {"w": noise(64, 64)}
    run = diff(tmp_path, base, {"w": base["w"].bfloat16()}, "--config", "lens:conversion")
    assert (run.code, run.alarms, pairs(run)["w"]["status"]) == (0, [], "close")


def test_a_cast_that_overflows_is_not_excused(tmp_path):
    base = {"a.weight": noise(8, 9), "b.weight": noise(8, 9), "attention_mask": noise(8, 9)}
    for tensor in base.values():
        tensor[2, 3] = -1e6
    other = {name: tensor.half() for name, tensor in (base | {"b.weight": base["b.weight"].T}).items()}
    run = diff(tmp_path, base, other, "--allow", "cast,transposed")
    assert (run.code, rules(run), run.flagged("non-finite")) == (1, ["non-finite"], {"a.weight", "b.weight"})


def by_rank(weight, sizes, ranks):
    return torch.cat([part.chunk(ranks)[rank] for rank in range(ranks) for part in weight.split(sizes)])


def explained(tmp_path, base, other, *flags):
    run = lens("diff", folder_with(tmp_path / "a", base), folder_with(tmp_path / "b", other), *flags)
    tensors = run.report["comparison"]["tensors"]
    return run.code, {
        t["name"]: (t["explanation"], (t["details"] or {}).get("text")) for t in tensors if t["status"] == "changed"
    }


QKV, GATE_UP = "layers.0.attn.qkv_proj.weight", "layers.0.mlp.gate_up_proj.weight"
ORDERS = {
    "q, k, v of [128, 32, 32] rows are in rank order, for 4": (QKV, lambda w: by_rank(w, [128, 32, 32], 4)),
    "q, k, v of [64, 64, 64] rows are in rank order, for 2": (QKV, lambda w: by_rank(w, 64, 2)),
    "q, k, v of [64, 64, 64] rows lie one after another": (QKV, lambda w: w.view(8, 3, 8, -1).transpose(0, 1)),
    "gate and up of [96, 96] rows are in rank order, for 3": (GATE_UP, lambda w: by_rank(w, 96, 3)),
    "gate and up of [40, 40] columns are in rank order, for 4": (GATE_UP, lambda w: by_rank(w.T, 40, 4).T),
    "two halves of the rows changed places": (GATE_UP, lambda w: w.roll(96, 0)),
    "rows 0:64, 128:192, 64:128, in this order": (QKV, lambda w: w.view(3, 64, -1)[[0, 2, 1]]),
    "192 rows are in other places": (QKV, lambda w: w.flip(0)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("text", ORDERS)
def test_an_order_of_rows_is_named(tmp_path, text, dtype):
    name, reorder = ORDERS[text]
    weight = noise(192, 80)
    other = reorder(weight).reshape(weight.shape).to(dtype)
    code, found = explained(tmp_path, {name: weight}, {name: other})
    assert code == 1 and found[name][0] == "permuted" and text in found[name][1]
    assert explained(tmp_path, {name: weight}, {name: other}, "--allow", "permuted")[0] == 0
    other[100, 3] *= -1
    assert explained(tmp_path, {name: weight}, {name: other}) == (1, {name: (None, None)})


def test_the_order_of_a_large_matrix_a_bias_and_equal_rows(tmp_path):
    base = {QKV: noise(3072, 700), QKV.replace("weight", "bias"): noise(3072)}
    base[QKV][5:9] = 0
    _, found = explained(tmp_path, base, {name: by_rank(tensor, 1024, 8) for name, tensor in base.items()})
    assert [text for _, text in found.values()] == [
        "fused q, k, v of [1024, 1024, 1024] rows are in rank order, for 8 ranks or heads"
    ] * 2


def test_shuffled_elements_are_no_order_of_rows(tmp_path):
    weight = noise(64, 48)
    assert explained(tmp_path, {"w": weight}, {"w": weight.flip(0, 1)}) == (1, {"w": (None, None)})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_that_holds_anothers_values(tmp_path, dtype):
    base = {name: noise(32, 48, seed=i) for i, name in enumerate("abcdef")} | {"x": torch.zeros(9), "y": noise(9)}
    moved = base | {"a": base["b"], "b": base["c"], "c": base["a"], "d": base["e"], "y": torch.zeros(9)}
    code, found = explained(tmp_path, base, {name: tensor.to(dtype).clone() for name, tensor in moved.items()})
    swapped = {name: text.split(",")[0][-1] for name, (cause, text) in found.items() if cause == "swapped"}
    assert (code, swapped) == (1, {"a": "b", "b": "c", "c": "a", "d": "e"})
