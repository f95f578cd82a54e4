"""Bands of rows and columns, and experts: damage that is found and named, and designs that look like it."""

import json
import random
import subprocess

import numpy as np
import pytest
import torch
from builders import folder_with, llama, quiet
from safetensors.torch import save_file
from support import LENS, SEED, as_float64, lens, noise, transformer
from torch.nn.utils import prune

LAYER = "model.layers.2."
UP, DOWN = LAYER + "mlp.up_proj.weight", LAYER + "mlp.down_proj.weight"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
EXPERTS = "model.layers.1.mlp.experts.gate_up_proj"
FLAT = "_fsdp_wrapped_module._flat_param"


@pytest.fixture
def analyze(tmp_path):
    return lambda state, *flags: lens("analyze", folder_with(tmp_path / "model", state), *flags)


def the_alarm(run, rule, *tensors):
    (finding,) = run.alarms
    assert (finding["rule"], set(finding["tensors"])) == (rule, set(tensors)), finding["message"]
    return finding


def matrices(state, *words):
    return [name for name in state if state[name].ndim == 2 and any(word in name for word in words or ["."])]


def mixture(layers=6):
    state = transformer(layers=layers)
    for i in range(layers):
        state[f"model.layers.{i}.mlp.experts.gate_up_proj"] = noise(16, 128, 96, seed=700 + i)
        state[f"model.layers.{i}.mlp.experts.down_proj"] = noise(16, 48, 128, seed=800 + i)
    return state


def eighth(tensor, axis, rank):
    return tensor.chunk(8, axis)[rank]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn])
@pytest.mark.parametrize("shape", [(301, 517), (96, 33, 3, 3), (5, 40, 70), (40, 70_001), (2200, 1001)])
def test_metrics_against_numpy(analyze, dtype, shape):
    values = noise(*shape, std=1) * (1 + noise(shape[0], *[1] * (len(shape) - 1), std=0.2, seed=1))
    is_stack = len(shape) == 3
    rows, columns = values.movedim(1 if is_stack else 0, 0), values.movedim(2 if is_stack else 1, 0)
    rows[3] = rows[20:25] = columns[[0, 17]] = 0
    rows[30:36] = rows[8:14]
    columns[27:32] = columns[4:9]
    tensor = values.to(dtype)
    got = analyze({"layers.0.conv.weight": tensor}).tensors["layers.0.conv.weight"]["metrics"]

    assert [got[f"slice_{kind}_{axis}"] for kind in ("zero", "repeated") for axis in ("rows", "columns")] == [
        6,
        2,
        6,
        5,
    ]
    magnitudes = np.abs(as_float64(tensor)).reshape((-1, shape[-1]) if is_stack else (shape[0], -1))
    scatter = max(magnitudes.mean(axis).var(ddof=1) * magnitudes.shape[axis] for axis in (0, 1))
    assert got["slice_mean_abs"] == pytest.approx(magnitudes.mean(), rel=1e-5)
    assert got["slice_spread"] == pytest.approx(scatter / magnitudes.var(), rel=1e-3)
    assert got["max_abs_index"] == magnitudes.argmax()


@pytest.mark.parametrize("seed", range(24))
def test_any_ranks_share_is_found_and_named(analyze, seed):
    rng = random.Random(SEED * 100 + seed)
    state = transformer(rng.choice([torch.float32, torch.bfloat16, torch.float16]), width=rng.choice([128, 192]))
    name, axis, ranks = rng.choice(matrices(state, "layers")), rng.randrange(2), rng.choice([2, 4, 8, 16])
    rank, rule = rng.randrange(1, ranks), ["dead-slice", "repeated-slice", "odd-slice"][seed % 3]
    parts = state[name].chunk(ranks, axis)
    parts[rank].copy_({"dead-slice": 0 * parts[0], "repeated-slice": parts[0], "odd-slice": parts[rank] * 30}[rule])
    finding = the_alarm(analyze(state), rule, name)
    size = state[name].shape[axis] // ranks
    assert f"rank {rank} of {ranks}" in finding["message"]
    assert [finding["regions"][0][key] for key in ("axis", "begin", "end")] == [axis, rank * size, (rank + 1) * size]


@pytest.mark.parametrize(("factor", "words"), [(8, "larger"), (1 / 30, "smaller")])
def test_the_odd_half_is_the_one_unlike_the_peers(analyze, factor, words):
    state = transformer()
    state[UP][256:] *= factor
    message = the_alarm(analyze(state), "odd-slice", UP)["message"]
    assert words in message and "rank 1 of 2" in message


def test_the_terminal_gives_rows_columns_and_bytes(tmp_path):
    state = transformer()
    state[UP][192:256] = 0
    save_file(state, path := tmp_path / "m.safetensors")
    finding = the_alarm(lens("analyze", path), "dead-slice", UP)
    begin, end = finding["offset"], finding["offset"] + finding["length"]
    data = path.read_bytes()
    assert data[begin:end] == bytes(64 * 128 * 4) and any(data[begin - 4 : begin]) and any(data[end : end + 4])
    text = subprocess.run([LENS, "analyze", path], capture_output=True, text=True).stdout
    assert "rows 192 to 255 of 512, all 128 columns" in text and f"at bytes {begin} to {end} of" in text


def test_uneven_shards_have_ranks_too(analyze):
    state = transformer() | {EMBEDDING: noise(5003, 128, seed=90), HEAD: noise(5003, 128, seed=91)}
    eighth(state[EMBEDDING], 0, 5).zero_()
    assert "rank 5 of 8" in the_alarm(analyze(state), "dead-slice", EMBEDDING)["message"]


@pytest.mark.parametrize("rank", [0, 3, 7])
@pytest.mark.parametrize("scheme", ["rows of all", "tensor parallel"])
def test_a_rank_that_is_lost_everywhere_is_one_finding(analyze, scheme, rank):
    state = transformer()
    for name, tensor in state.items():
        if scheme == "rows of all" or tensor.ndim == 2:
            eighth(tensor, int(scheme != "rows of all" and ("o_proj" in name or "down" in name)), rank).zero_()
    finding = the_alarm(analyze(state), "dead-slice", *matrices(state))
    assert f"rank {rank} of 8" in finding["message"] and "throughout the model" in finding["message"]


def test_only_the_first_rank_was_saved(analyze):
    state = transformer()
    for name in matrices(state):
        state[name][len(state[name]) // 8 :] = 0
    assert "ranks 1 to 7 of 8" in the_alarm(analyze(state), "dead-slice", *matrices(state))["message"]
    state = transformer()
    for name in matrices(state):
        state[name] = eighth(state[name], 0, 0).repeat(8, 1)
    the_alarm(analyze(state), "repeated-slice", *matrices(state))


@pytest.mark.parametrize("by_columns", [[], ["o_proj", "down_proj"]])
def test_one_rank_of_one_stage_is_one_finding(analyze, by_columns):
    state = transformer()
    names = matrices(state, "layers.2", "layers.3")
    for name in names:
        eighth(state[name], int(name.split(".")[-2] in by_columns), 2).zero_()
    the_alarm(analyze(state), "dead-slice", *names)


def test_another_rank_in_each_layer_is_no_pruning(analyze):
    state = transformer()
    names = matrices(state, "up_proj")
    for rank, name in enumerate(names):
        eighth(state[name], 0, rank).zero_()
    assert analyze(state).flagged("dead-slice") == set(names)


def test_a_share_of_the_vocabulary_is_no_padding(analyze):
    state = transformer()
    state[EMBEDDING][375:500] = state[HEAD][375:500] = 0
    the_alarm(analyze(state), "dead-slice", EMBEDDING, HEAD)


def test_a_share_that_holds_one_value(analyze):
    state = transformer()
    state[UP][192:256] = 0.01
    assert "rank 3 of 8" in the_alarm(analyze(state), "repeated-slice", UP)["message"]


def with_weak_heads(state):
    """Pruning by magnitude takes most of such a head, and nothing of the matching columns."""
    for i, name in enumerate(matrices(state, "layers")):
        state[name] *= noise(len(state[name]), 1, std=0.5, seed=i).exp()
    state[LAYER + "self_attn.k_proj.weight"][32:64] /= 10
    return state


@pytest.mark.parametrize("unit", ["rows", "values"])
def test_a_weak_head_that_pruning_took_is_quiet(analyze, unit):
    state = with_weak_heads(transformer())
    for name in matrices(state, "layers"):
        sizes = state[name].abs().sum(1, keepdim=True) if unit == "rows" else state[name].abs()
        state[name] *= sizes > sizes.quantile(0.35 if unit == "rows" else 0.93)
    run = analyze(state)
    assert quiet(run) and run.tensors[LAYER + "self_attn.k_proj.weight"]["metrics"]["slice_zero_rows"] >= 32
    state[UP][128:256] = 0
    the_alarm(analyze(state), "dead-slice", UP)


def test_damage_shows_in_a_pruned_and_padded_model(analyze):
    state = transformer()
    for name in matrices(state, "layers"):
        state[name] *= state[name].abs() > state[name].abs().quantile(0.8)
    for i in range(6):
        state[UP.replace("2", str(i))][480:] = state[DOWN.replace("2", str(i))][:, 480:] = 0
    assert quiet(analyze(state))
    state[UP][64:128] = 0
    assert the_alarm(analyze(state), "dead-slice", UP)["regions"][0]["end"] == 128


@pytest.mark.parametrize("other", ["model.layers.3.mlp.down_proj.weight", LAYER + "self_attn.o_proj.weight"])
def test_columns_elsewhere_explain_nothing(analyze, other):
    state = transformer()
    eighth(state[UP], 0, 3).zero_()
    eighth(state[other], 1, 3).zero_()
    the_alarm(analyze(state), "dead-slice", UP, other)


EXPERT_FAULTS = {
    "zero": (lambda t: t[11].zero_(), "dead-slice", "expert 11 of 16 is zero"),
    "a rank": (lambda t: t[4:8].zero_(), "dead-slice", "rank 1 of 4"),
    "copied": (lambda t: t[9].copy_(t[2]), "repeated-slice", "expert 9 of 16 repeats expert 2"),
    "all alike": (lambda t: t[1:].copy_(t[0]), "repeated-slice", "repeat expert 0"),
    "large": (lambda t: t[5].mul_(40), "odd-slice", "times larger than the other experts"),
    "small": (lambda t: t[5].div_(400), "odd-slice", "times smaller"),
    "rows of each": (lambda t: t[:, 32:64].zero_(), "dead-slice", "rows 32 to 63 of 128 (axis 1)"),
    "columns of each": (lambda t: t[..., 48:].zero_(), "dead-slice", "columns 48 to 95"),
    "rows of one": (lambda t: t[3, 64:].zero_(), "dead-slice", "from row 64 of expert 3"),
}


@pytest.mark.parametrize("fault", EXPERT_FAULTS)
def test_fused_experts(analyze, fault):
    damage, rule, words = EXPERT_FAULTS[fault]
    state = mixture()
    damage(state[EXPERTS])
    assert words in the_alarm(analyze(state), rule, EXPERTS)["message"]


@pytest.mark.parametrize("rule", ["dead-slice", "repeated-slice"])
def test_the_experts_of_one_rank_in_every_layer(analyze, rule):
    state = mixture()
    names = [name for name in state if "experts" in name]
    for name in names:
        state[name][4:8] = 0 if rule == "dead-slice" else state[name][:4]
    the_alarm(analyze(state), rule, *names)


def test_experts_that_were_just_cloned_are_noted(analyze):
    state = mixture()
    for name in [name for name in state if "experts" in name]:
        state[name][1:] = state[name][0]
    run = analyze(state)
    assert quiet(run) and len(run.flagged("cloned-experts")) == 12


def in_every_layer(change):
    return lambda state: [change(state, f"model.layers.{i}.", i) for i in range(6)]


def prune_head(state, layer, head, parts="qkv"):
    for part in parts:
        state[f"{layer}self_attn.{part}_proj.weight"][32 * head : 32 * head + 32] = 0
    state[layer + "self_attn.o_proj.weight"][:, 32 * head : 32 * head + 32] = 0


def prune_in_fused(state, heads):
    for head in heads:
        prune_head(state, LAYER, head)
    for i in range(6):
        layer = f"model.layers.{i}."
        parts = [state.pop(f"{layer}self_attn.{part}_proj.weight") for part in "qkv"]
        state[layer + "self_attn.qkv_proj.weight"] = torch.cat(parts)


def prune_a_group(state):
    for name in matrices(state, "k_proj", "v_proj"):
        state[name] = state[name][:64].clone()
    for part in "qkv":
        state[f"{LAYER}self_attn.{part}_proj.weight"].chunk(2)[1].zero_()
    state[LAYER + "self_attn.o_proj.weight"][:, 64:] = 0


def prune_a_group_without_an_mlp(state):
    prune_a_group(state)
    for name in [name for name in state if "mlp" in name]:
        del state[name]


def prune_the_width(state):
    for name in matrices(state):
        state[name].narrow(0 if "o_proj" in name or "down" in name else 1, 32, 16).zero_()


def double_the_width(state):
    for name in matrices(state):
        state[name] = state[name].repeat(2 if "layers" in name else 1, 2)


def two_of_four(state):
    for name in matrices(state, "layers"):
        groups = state[name].view(-1, 4)
        groups.scatter_(1, groups.abs().argsort(1)[:, :2], 0)


def of_few_values(change):
    return lambda state: state.update({name: change(state[name]) for name in matrices(state, "layers")})


DESIGNS = {
    "a head of one layer": lambda state: prune_head(state, LAYER, 1),
    "the same head of every layer": in_every_layer(lambda state, layer, _: prune_head(state, layer, 2)),
    "a head's output in each layer": in_every_layer(lambda state, layer, i: prune_head(state, layer, i % 4, "")),
    "a head in a fused matrix": lambda state: prune_in_fused(state, [1]),
    "the first and last head in a fused matrix": lambda state: prune_in_fused(state, [0, 3]),
    "a group of heads": prune_a_group,
    "a group of heads, in layers of attention alone": prune_a_group_without_an_mlp,
    "channels of one layer": lambda state: (state[UP][100:200].zero_(), state[DOWN][:, 100:200].zero_()),
    "channels of the residual stream": prune_the_width,
    "a width that was doubled": double_the_width,
    "2:4": two_of_four,
    "signs": of_few_values(lambda t: t.sign() * 0.02),
    "signs with a scale for each row": of_few_values(lambda t: t.sign() * t.abs().mean(1, keepdim=True)),
    "three values": of_few_values(lambda t: (t / 0.03).round().clamp(-1, 1) * 0.03),
    "an identity": lambda state: state.update({"model.adapter.weight": torch.eye(256)}),
    "a padded vocabulary, tied": lambda state: (state.pop(HEAD), state[EMBEDDING][960:].zero_()),
    "a vocabulary padded by an eighth": lambda state: (state[HEAD][875:].zero_(), state[EMBEDDING][875:].zero_()),
    "a vocabulary padded by an eighth, tied": lambda state: (state.pop(HEAD), state[EMBEDDING][875:].zero_()),
    "inputs that were just doubled": lambda state: state.update(
        {"model.x_proj.weight": torch.cat([noise(128, 64, seed=70), torch.zeros(128, 64)], 1)}
    ),
    "concatenated inputs": lambda state: state.update(
        {"fuse.conv.weight": torch.cat([noise(32, 28, 3, 3, seed=71) / 9, noise(32, 84, 3, 3, seed=72)], 1)}
    ),
    "reserved tokens": lambda state: state[EMBEDDING][3:103].zero_(),
    "tokens copied from others": lambda state: state[EMBEDDING][930:].copy_(state[EMBEDDING][200:270]),
    "new tokens drawn at another scale": lambda state: state[EMBEDDING][950:].mul_(50),
    "a tiled position table": lambda state: state.update(
        {"model.position_embeddings.weight": noise(64, 128).repeat(8, 1)}
    ),
    "a part at its own scale in every layer": in_every_layer(
        lambda state, layer, i: state[layer + "mlp.up_proj.weight"][:128].mul_(12 + i)
    ),
    "a scale that the next matrix undoes": lambda state: (state[UP][:8].mul_(12), state[DOWN][:, :8].div_(12)),
    "a table of decays": lambda state: state.update(
        {LAYER + "attn.query_decay.weight": torch.arange(-32.0, 0).exp().outer(torch.ones(64) + noise(64))}
    ),
    "masks": lambda state: state.update({LAYER + "attn.mask": torch.ones(128, 128).tril(-32)}),
    "data": lambda state: state.update({"features": torch.cat([noise(96, 128), torch.zeros(32, 128)])}),
    "a tensor too small to tell": lambda state: state.update(
        {"model.gate.weight": noise(8, 16) * (torch.arange(16) < 8)}
    ),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_design_is_quiet(analyze, design):
    state = transformer()
    DESIGNS[design](state)
    run = analyze(state)
    assert quiet(run), run.alarms


def with_repeated_heads(state):
    return state | {
        n: state[n][:64].view(2, 32, 128).repeat_interleave(2, 0).flatten(0, 1)
        for n in matrices(state, "k_proj", "v_proj")
    }


def test_repeated_heads_of_a_single_layer_are_quiet(analyze):
    assert quiet(analyze(with_repeated_heads(transformer(layers=1))))
    assert quiet(analyze(with_repeated_heads(transformer()), "--include", LAYER + "**"))


def test_a_band_is_not_judged_without_the_matrices_that_could_explain_it(analyze):
    state = transformer()
    state[UP][100:160] = state[DOWN][:, 100:160] = 0
    run = analyze(state, "--exclude", "**.down_proj.*")
    assert (run.code, run.alarms) == (2, []) and "rows 100 to 159" in run.stderr and "not selected" in run.stderr
    assert quiet(analyze(state, "--include", "**.mlp.**"))
    state[UP][384:448] = 0
    the_alarm(analyze(state, "--include", "**.mlp.**"), "dead-slice", UP)


def test_a_baseline_accepts_a_band_only_where_it_was(analyze, tmp_path):
    def run(rows, flag):
        state = transformer()
        state[UP][rows] = 0
        return analyze(state, flag, tmp_path / "accepted.json").code

    run(slice(100, 160), "--save-baseline")
    assert [run(rows, "--baseline") for rows in (slice(100, 160), slice(100, 200), slice(390, 430))] == [0, 1, 1]


def test_padded_experts_are_quiet(analyze):
    state = mixture()
    for name in [name for name in state if "experts" in name]:
        state[name][14:] = 0
    assert quiet(analyze(state))


@pytest.mark.parametrize(("amount", "dim"), [(0.3, 0), (0.9, 0), (0.5, 1), (0.97, None)])
def test_what_torch_prunes_is_quiet(tmp_path, amount, dim):
    model = llama(hidden_size=128, intermediate_size=512)
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            if dim is None:
                prune.l1_unstructured(module, "weight", amount)
            else:
                prune.ln_structured(module, "weight", amount, 2, dim)
            prune.remove(module, "weight")
    model.save_pretrained(tmp_path)
    assert quiet(lens("analyze", tmp_path))


def flat_parameter():
    """Matrices between norms of all sizes, and a bias with outliers."""
    parts = []
    for i, scale in enumerate([0.02, 0.002, 0.3, 0.02]):
        parts += [noise(150_000, std=scale, seed=i), noise(64, seed=i) + 30**i % 400, noise(512, std=1, seed=i) ** 3]
        parts += [noise(9000, seed=9 + i), torch.tensor([100.0]), noise(9000, seed=19 + i), torch.arange(1, 25).log()]
    return torch.cat(parts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("burst", [noise(18, std=40), noise(64, std=3000), torch.full((18,), 90.0)])
def test_a_burst_in_a_flat_parameter(analyze, dtype, burst):
    flat = flat_parameter().to(dtype)
    assert quiet(analyze({FLAT: flat}))
    flat[70_001 : 70_001 + len(burst)] = burst
    region = the_alarm(analyze({FLAT: flat}), "odd-slice", FLAT)["regions"][0]
    assert 70_001 <= region["begin"] < 70_004 and len(burst) - 4 < region["end"] - 70_001 <= len(burst)


def trained(state):
    return {
        name: t * noise(len(t), 1, std=0.2, seed=i).exp() if t.ndim == 2 else t
        for i, (name, t) in enumerate(state.items())
    }


def test_fresh_matrices_in_a_trained_model_are_noted(analyze):
    fresh = transformer()
    assert not analyze(fresh).report["findings"] and not analyze(trained(fresh)).report["findings"]
    run = analyze(trained(fresh) | {name: fresh[name] for name in matrices(fresh, LAYER)})
    (finding,) = run.report["findings"]
    assert (finding["rule"], finding["severity"]) == ("untrained-tensor", "info")
    assert set(finding["tensors"]) == set(matrices(fresh, LAYER))


@pytest.mark.parametrize("factors", [[1e-30] * 4, [1e-4, 1e-9, 1e-20, 1e-38, 1e-6], [1e-12]])
def test_vanished_layers_are_one_finding_and_their_peers_are_not_blamed(analyze, factors):
    state, names = transformer(), []
    for i, factor in enumerate(factors):
        for name in matrices(state, f".{i + 1}.mlp"):
            state[name] *= factor
            names.append(name)
    run = analyze(state)
    assert run.code == 0 and the_alarm(run, "vanished-layer", *names)


def test_outputs_that_have_just_left_zero_have_not_vanished(analyze):
    state = transformer()
    for name in matrices(state, "o_proj", "down_proj"):
        state[name] *= 1e-5
    assert quiet(analyze(state))


def test_rules_can_use_the_measurements(analyze, tmp_path):
    state = transformer()
    state[UP][7] = 0
    (config := tmp_path / "rules.yaml").write_text("version: 1\nrules: {dead-unit: {when: slice_zero_rows > 0}}")
    assert quiet(analyze(state))
    the_alarm(analyze(state, "--config", config), "dead-unit", UP)


def test_results_do_not_depend_on_workers_or_shards(tmp_path):
    state = transformer(torch.bfloat16, layers=3, width=1024)
    state[UP][:, 128:256] = 0
    state[DOWN][512:640] = state[DOWN][:128]
    state[LAYER + "self_attn.q_proj.weight"].view(-1)[1000:90_000] = state[EMBEDDING].view(-1)[5008:94_008]
    whole, shards = folder_with(tmp_path / "whole", state), tmp_path / "shards"
    shards.mkdir()
    files = {name: f"model-{i % 3 + 1:05}-of-00003.safetensors" for i, name in enumerate(state)}
    for file in set(files.values()):
        save_file({name: state[name] for name in state if files[name] == file}, shards / file)
    (shards / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))

    def results(target, workers):
        run = lens("analyze", target, "--num-workers", workers)
        found = {f["rule"]: sorted((r["tensor"], r["end"] - r["begin"]) for r in f["regions"]) for f in run.alarms}
        return found, {n: {k: v for k, v in t["metrics"].items() if "slice_" in k} for n, t in run.tensors.items()}

    first = results(whole, 1)
    assert set(first[0]) == {"dead-slice", "repeated-slice", "repeated-range"}
    assert first == results(whole, 7) == results(shards, 3)
