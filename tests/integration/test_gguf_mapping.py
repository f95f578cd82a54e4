"""`lens quant` and `lens diff` on GGUF files, against another GGUF file and against Hugging Face's layout."""

import gguf
import numpy as np
import pytest
from gguf_files import Type, convert, entry_fields, write
from safetensors.numpy import save_file
from support import glob_matches, lens, noise, overwrite

WIDTH = 64
MAPPED = ("--config", "lens:gguf")
KEYS = "model.layers.1.self_attn.k_proj.weight"


def hugging_face(key_heads=4, mlp=("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"), more=None):
    """Four query heads of 16, with values that F16 holds exactly."""
    layer = {f"self_attn.{p}_proj.weight": (16 * (key_heads if p in "kv" else 4), WIDTH) for p in "qkvo"}
    layer |= {f"{name}.weight": (WIDTH, 96) if name.endswith(("down_proj", "w2")) else (96, WIDTH) for name in mlp}
    layer |= {"input_layernorm.weight": (WIDTH,), "post_attention_layernorm.weight": (WIDTH,)} | (more or {})
    shapes = {f"model.layers.{i}.{name}": shape for i in range(3) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens.weight": (100, WIDTH), "model.norm.weight": (WIDTH,), "lm_head.weight": (100, WIDTH)}
    return {
        name: (noise(*shape, seed=i) + ("norm" in name)).half().float().numpy()
        for i, (name, shape) in enumerate(shapes.items())
    }


def experts(stem, names):
    return {"mlp": [f"{stem}.experts.{i}.{name}" for i in range(3) for name in names]}


BIASES = {"self_attn.q_proj.bias": (64,), "self_attn.k_proj.bias": (32,), "self_attn.v_proj.bias": (32,)}
HEAD_NORMS = {"self_attn.q_norm.weight": (16,), "self_attn.k_norm.weight": (16,)}
FAMILIES = {
    "llama": ({}, {}),
    "grouped queries": ({"key_heads": 2, "more": BIASES}, {"key_heads": 2}),
    "one key head": ({"key_heads": 1}, {"key_heads": 1, "architecture": "granite"}),
    "qwen2": ({"key_heads": 2, "more": BIASES}, {"key_heads": 2, "architecture": "qwen2", "reorders": False}),
    "mixtral": (
        experts("block_sparse_moe", ["w1", "w2", "w3"]) | {"more": {"block_sparse_moe.gate.weight": (3, WIDTH)}},
        {},
    ),
    "qwen3moe": (
        experts("mlp", ["gate_proj", "up_proj", "down_proj"]) | {"more": HEAD_NORMS | {"mlp.gate.weight": (3, WIDTH)}},
        {"architecture": "qwen3moe", "reorders": False},
    ),
}


def entries(run):
    return {entry["name"]: entry for entry in run.report["quantization"]["tensors"]}


def sqnr(values, kind):
    error = values.astype(np.float64) - gguf.quants.dequantize(gguf.quants.quantize(values, Type[kind]), Type[kind])
    return 10 * np.log10(np.square(values, dtype=np.float64).sum() / np.square(error).sum())


@pytest.fixture
def files(tmp_path):
    return tmp_path / "base.safetensors", tmp_path / "m.gguf"


@pytest.mark.parametrize("family", FAMILIES)
def test_against_the_hugging_face_base(files, family):
    shapes, conversion = FAMILIES[family]
    state = hugging_face(**shapes)
    save_file(state, files[0])
    convert(files[1], state, "Q4_0", **conversion)
    run = lens("quant", *files, *MAPPED)
    assert (run.code, run.alarms, run.stderr) == (0, [], "")
    assert entries(run).keys() == state.keys()
    patterns = run.report["quantization"]["patterns"]["quantized"]
    for name, entry in entries(run).items():
        assert any(glob_matches(pattern, name) for pattern in patterns) == (state[name].ndim > 1)
        if state[name].ndim > 1:
            assert (entry["status"], entry["scheme"]) == ("quantized", "Q4_0")
            assert entry["sqnr_db"] == pytest.approx(sqnr(state[name], "Q4_0"), abs=1e-5)
        else:
            assert (entry["status"], entry["max_abs_diff"]) == ("kept", 0)
    assert run.report["quantization"]["quantized"]["bits_per_weight"] == 4.5

    convert(files[1], state, "F32", **conversion)
    for pair in (files, files[::-1]):
        run = lens("diff", *pair, *MAPPED)
        assert run.code == 0 and [t["status"] for t in run.report["comparison"]["tensors"]] == ["identical"] * len(
            state
        )


def test_phi3_keeps_its_fused_projections(files):
    names = ["self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"]
    state = {f"model.layers.0.{name}.weight": noise(96, 64, seed=i).numpy() for i, name in enumerate(names)}
    save_file(state, files[0])
    convert(files[1], state, "F32", "phi3")
    assert lens("diff", *files, *MAPPED).code == 0


@pytest.mark.parametrize("config", [(), MAPPED])
def test_against_the_f16_file(tmp_path, config):
    state = hugging_face(key_heads=2)
    convert(tmp_path / "f16.gguf", state, "F16", key_heads=2)
    shards = convert(tmp_path / "q.gguf", state, "Q5_1", key_heads=2, split_max_tensors=10)
    run = lens("quant", tmp_path / "f16.gguf", shards[1], *config)
    assert (run.code, run.alarms) == (0, [])
    entry = entries(run)["blk.1.attn_k.weight"]
    assert entry["scheme"] == "Q5_1" and entry["sqnr_db"] == pytest.approx(sqnr(state[KEYS], "Q5_1"), abs=1e-5)
    assert lens("analyze", shards[0]).alarms == []


def test_a_conversion_with_the_wrong_head_count_is_found(files):
    state = hugging_face(key_heads=2)
    save_file(state, files[0])
    convert(files[1], state, "Q8_0", key_heads=4)
    key = b"head_count_kv\4\0\0\0"
    files[1].write_bytes(files[1].read_bytes().replace(key + b"\4", key + b"\2"))
    run = lens("quant", *files, *MAPPED)
    assert run.code == 1 and run.flagged("weight-garbled") == {name for name in state if "k_proj" in name}


def test_a_conversion_that_forgot_to_reorder_is_explained(files):
    state = hugging_face()
    save_file(state, files[0])
    convert(files[1], state, "F32", reorders=False)
    run = lens("diff", *files, *MAPPED)
    assert run.code == 1 and run.flagged("rotary-order") == {n for n in state if "q_proj" in n or "k_proj" in n}


def test_what_the_conversion_adds_and_omits_is_no_alarm(files):
    state = hugging_face()
    del state["lm_head.weight"]
    save_file(state, files[0])
    convert(files[1], state | {"rope_freqs.weight": np.linspace(1, 8, 8, dtype=np.float32)}, "F16")
    assert lens("diff", *files, *MAPPED).code == 0
    save_file(state | {"lm_head.weight": state["model.embed_tokens.weight"].copy()}, files[0])
    run = lens("quant", *files, *MAPPED)
    assert (run.code, run.alarms) == (0, [])


def test_without_the_config_the_user_is_told_of_it(files):
    save_file(hugging_face(), files[0])
    convert(files[1], hugging_face(), "Q8_0")
    run = lens("quant", *files)
    assert run.code == 2 and "--config lens:gguf" in run.stderr


def test_an_unread_type_does_not_pass_through_a_view(files):
    save_file(hugging_face(), files[0])
    convert(files[1], hugging_face(), "Q4_0")
    overwrite(files[1], entry_fields(files[1], "blk.1.attn_k.weight")["type"], bytes([99]))
    for command in ("diff", "quant"):
        run = lens(command, *files, *MAPPED, "--include", KEYS)
        assert run.code == 2 and [(f["rule"], f["tensors"]) for f in run.alarms] == [
            ("unread-tensor", ["blk.1.attn_k.weight"])
        ]
    assert (entries(run)[KEYS]["scheme"], entries(run)[KEYS]["sqnr_db"]) == ("TYPE_99", None)


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (None, "has no '{general.architecture}.attention.head_count'"),
        (lambda writer: writer.add_head_count(0), "one positive number"),
        (lambda writer: writer.add_head_count([4, 2]), "one positive number"),
        (lambda writer: writer.add_head_count(5), "do not make 5 heads"),
    ],
)
def test_head_counts_that_do_not_fit(files, prepare, words):
    save_file(hugging_face(), files[0])
    write(files[1], {"blk.0.attn_q.weight": noise(64, 64).numpy()}, prepare=prepare)
    run = lens("quant", *files, *MAPPED)
    assert run.code == 2 and words in run.stderr


def test_a_config_of_ones_own_can_reorder_the_base(files, tmp_path):
    save_file({KEYS: hugging_face()[KEYS]}, files[0])
    convert(files[1], {KEYS: hugging_face()[KEYS]}, "Q8_0")
    (tmp_path / "own.yaml").write_text("""
quant:
  transforms: {side: base, from: k_proj, rotary: pairs, heads: 4}
  rename: {from: 'blk.1.attn_k', to: layers.1.self_attn.k_proj}
""")
    run = lens("quant", *files, "--config", tmp_path / "own.yaml")
    assert run.code == 0 and entries(run)[KEYS]["sqnr_db"] > 40
