"""What `lens quant` measures and flags. The decoders have tests of their own."""

import json
import random
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from support import LENS, SEED, glob_matches, lens, noise, transformer

UP = "model.layers.2.mlp.up_proj.weight"
NORM = "model.layers.1.input_layernorm.weight"


def to_fp8(state):
    stored = dict(state)
    for name, weight in state.items():
        if name.endswith("proj.weight"):
            scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-9) / 448
            stored |= {name: (weight / scale).clamp(-448, 448).to(torch.float8_e4m3fn), f"{name}_scale": scale}
    return stored


def decoded(stored, name):
    return stored[name].float() * stored[f"{name}_scale"]


def sqnr(base, other):
    return float(10 * torch.log10(base.double().square().sum() / (base.double() - other).square().sum()))


def entries(run):
    return {entry["name"]: entry for entry in run.report["quantization"]["tensors"]}


def alarms(run):
    return [(finding["rule"], finding["tensors"]) for finding in run.alarms]


@pytest.fixture
def base():
    return transformer(width=32)


@pytest.fixture
def quant(tmp_path):
    def run(base, stored, *options, config=None):
        (tmp_path / "q").mkdir(exist_ok=True)
        for state, path in ((base, "base.safetensors"), (stored, "q/model.safetensors")):
            save_file({name: tensor.contiguous().clone() for name, tensor in state.items()}, tmp_path / path)
        (tmp_path / "q/config.json").write_text(json.dumps(config or {}))
        return lens("quant", tmp_path / "base.safetensors", tmp_path / "q", *options)

    return run


def test_figures_of_a_healthy_model(base, quant, tmp_path):
    stored = to_fp8(base)
    run = quant(base, stored)
    assert (run.code, run.report["findings"]) == (0, [])
    ours, theirs = base[UP].double().flatten(), decoded(stored, UP).double().flatten()
    expected = (sqnr(ours, theirs), float((ours - theirs).abs().max()), float(torch.cosine_similarity(ours, theirs, 0)))
    assert tuple(entries(run)[UP][key] for key in ("sqnr_db", "max_abs_diff", "cosine")) == pytest.approx(expected)
    report, size = run.report["quantization"], sum(t.nbytes for t in stored.values())
    assert report["total"]["compression_ratio"] == pytest.approx(sum(t.nbytes for t in base.values()) / size)
    assert report["total"]["bits_per_weight"] == pytest.approx(8 * size / sum(t.numel() for t in base.values()))
    assert sum(component["bytes"] for component in report["components"].values()) == size
    assert quant(base, stored, "--num-workers", 1).stdout == run.stdout
    command = [LENS, "quant", tmp_path / "base.safetensors", tmp_path / "q"]
    text = subprocess.run(command, capture_output=True, text=True).stdout
    assert text.startswith("PASS") and "F32 to fp8" in text and len(text.splitlines()) <= 40


def test_headers_only_reads_no_values(base, quant):
    stored = to_fp8(base)
    stored[f"{UP}_scale"][0] = float("nan")
    run = quant(base, stored, "--headers-only")
    assert (run.code, entries(run)[UP]["status"], entries(run)[UP]["sqnr_db"]) == (0, "quantized", None)
    assert alarms(quant(base, stored)) == [("non-finite", [UP])]


@pytest.mark.parametrize(
    ("factor", "rule"),
    [
        (1.1, "excess-error"),
        (0.5, "excess-error"),
        (3, "weight-garbled"),
        (0, "weight-garbled"),
        (-1, "weight-garbled"),
    ],
)
def test_a_wrong_scale(base, quant, factor, rule):
    stored = to_fp8(base)
    stored[f"{UP}_scale"] *= factor
    run = quant(base, stored)
    assert alarms(run) == [(rule, [UP])]
    assert run.report["quantization"]["layers"][0]["name"] == "model.layers.2"


def test_a_role_that_is_wrong_in_every_layer(base, quant):
    stored = {name: t * 0.5 if name.endswith("v_proj.weight_scale") else t for name, t in to_fp8(base).items()}
    assert quant(base, stored).flagged("excess-error") == {name for name in base if "v_proj" in name}


def test_a_weight_that_lost_more_than_its_peers(base, quant):
    run = quant(base, to_fp8(base | {UP: base[UP] + noise(128, 32, std=1.5e-3, seed=77)}))
    assert (run.code, alarms(run)) == (0, [("low-sqnr", [UP])])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_one_changed_value_of_an_unquantized_tensor(base, quant, dtype):
    stored = to_fp8(base) | {NORM: base[NORM].to(dtype, copy=True)}
    assert alarms(quant(base, stored)) == []
    stored[NORM][3] += 0.1
    assert alarms(quant(base, stored)) == [("kept-changed", [NORM])]


def test_a_cast_that_overflows(base, quant):
    base[NORM][0] = 1e6
    run = quant(base, to_fp8(base) | {NORM: base[NORM].half()})
    assert (run.code, run.flagged("non-finite")) == (1, {NORM})


def test_rescaling_explains_low_figures_but_not_everything(base, quant):
    moved = dict(base)
    for layer in range(6):
        factors, prefix = noise(32, std=0.7, seed=layer).exp(), f"model.layers.{layer}."
        moved[f"{prefix}input_layernorm.weight"] = base[f"{prefix}input_layernorm.weight"] / factors
        for name in (f"{prefix}self_attn.{kind}_proj.weight" for kind in "qkv"):
            moved[name] = base[name] * factors
    run = quant(base, to_fp8(moved))
    assert alarms(run) == [] and run.findings("rescaled-weights")
    assert alarms(quant(base, to_fp8(moved | {UP: -base[UP]}))) == [("weight-garbled", [UP])]
    norms_alone = {name: moved[name] for name in base if "layernorm" in name}
    assert quant(base, to_fp8(base | norms_alone)).flagged("kept-changed") == set(norms_alone)


def test_removed_and_added(base, quant):
    stored = to_fp8(base) | {"extra": torch.ones(2)}
    del stored["lm_head.weight"]
    run = quant(base | {"model.rotary_emb.inv_freq": torch.ones(4)}, stored)
    assert (run.code, alarms(run)) == (1, [("weight-removed", ["lm_head.weight"])])
    assert [entries(run)[name]["status"] for name in ("lm_head.weight", "extra")] == ["removed", "added"]
    base["lm_head.weight"] = base["model.embed_tokens.weight"]
    assert alarms(quant(base, stored)) == []
    assert alarms(quant(base, stored, "--headers-only", config={"tie_word_embeddings": True})) == []
    assert alarms(quant(base, stored | {"extra": torch.tensor([float("nan")])})) == [("non-finite", ["extra"])]


def test_transposed_weights_include_the_square_ones(base, quant):
    stored = to_fp8({name: t.T if name.endswith("proj.weight") else t for name, t in base.items()})
    run = quant(base, stored)
    assert alarms(run) == []
    for name in (UP, "model.layers.0.self_attn.q_proj.weight"):
        assert entries(run)[name]["sqnr_db"] == pytest.approx(sqnr(base[name], decoded(stored, name).T))


def test_padding_is_allowed_for_and_a_cut_is_not(base, quant):
    stored = to_fp8(base | {UP: torch.nn.functional.pad(base[UP], (0, 16, 0, 3))})
    run = quant(base, stored)
    assert alarms(run) == []
    assert entries(run)[UP]["sqnr_db"] == pytest.approx(sqnr(base[UP], decoded(stored, UP)[:-3, :-16]))
    assert alarms(quant(base, to_fp8(base | {UP: base[UP][:-1]}))) == [("weight-reshaped", [UP])]


@pytest.mark.parametrize("layout", ["marlin", "bare"])
def test_what_cannot_be_decoded_never_passes(base, quant, layout):
    stored, config = base | {UP: (base[UP] * 1000).to(torch.int8)}, None
    if layout == "marlin":
        del stored[UP]
        stored[UP.replace("weight", "qweight")] = torch.ones(2, 256, dtype=torch.int32)
        stored[UP.replace("weight", "scales")] = torch.ones(1, 128).half()
        config = {"quantization_config": {"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}}
    run = quant(base, stored, config=config)
    assert (run.code, entries(run)[UP]["status"], entries(run)[UP]["sqnr_db"]) == (2, "quantized", None)
    assert quant(base, stored, "--exclude", UP, config=config).code == 0


@pytest.mark.parametrize("seed", range(5))
def test_patterns_are_exact_for_any_classes(quant, seed):
    rng = random.Random(SEED * 100 + seed)
    words = ["a", "ab", "q_proj", "k_proj", "q_norm", "norm", "0", "1", "10", "12", "fc1", "block_2"]
    base = {".".join(rng.choices(words, k=rng.randint(1, 5))): torch.ones(1) for _ in range(200)}
    dtypes = {"kept": torch.float32, "downcast": torch.float16, "upcast": torch.float64}
    statuses = {name: "kept" if "norm" in name else rng.choice(list(dtypes)) for name in base}
    run = quant(base, {name: base[name].to(dtypes[status]) for name, status in statuses.items()}, "--exclude", "ab.**")
    for status in dtypes:
        patterns = run.report["quantization"]["patterns"][status]
        expected = {name for name in base if statuses[name] == status and name.split(".")[0] != "ab"}
        assert {name for name in base if any(glob_matches(pattern, name) for pattern in patterns)} == expected
        assert len(patterns) < len(expected)


def test_patterns_of_many_experts_stay_few(quant):
    base = {f"h.{i}.experts.{e}.{kind}": torch.ones(1) for i in range(4) for e in range(300) for kind in ("up", "down")}
    cast = {name for name in base if name.endswith("up") and not name.startswith("h.0.")}
    patterns = quant(base, base | {name: base[name].half() for name in cast}).report["quantization"]["patterns"]
    assert sorted(patterns["downcast"]) == [f"h.{i}.experts.*.up" for i in (1, 2, 3)]
