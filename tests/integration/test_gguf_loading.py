"""A GGUF's header against its tensors. The shapes are those that llama.cpp's loader asks for."""

import gguf
import numpy as np
import pytest
from gguf_files import Type, write
from support import lens, noise

KEYS = {
    "block_count": 4,
    "embedding_length": 64,
    "feed_forward_length": 96,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
}
ATTENTION = {"attn_q": (64, 64), "attn_k": (32, 64), "attn_v": (32, 64), "attn_output": (64, 64), "attn_norm": (64,)}
EXPERTS = {
    "ffn_gate_inp": (8, 64),
    "ffn_gate_exps": (8, 24, 64),
    "ffn_up_exps": (8, 24, 64),
    "ffn_down_exps": (8, 64, 24),
}
MIXTURE = {"expert_count": 8, "expert_feed_forward_length": 24}


def mlp(width):
    return {"ffn_gate": (width, 64), "ffn_up": (width, 64), "ffn_down": (64, width), "ffn_norm": (64,)}


BLOCK = ATTENTION | mlp(96)


def shapes_of(blocks=(BLOCK,) * 4, first=0):
    shapes = {"token_embd.weight": (100, 64), "output.weight": (100, 64), "output_norm.weight": (64,)}
    for i, block in enumerate(blocks, first):
        shapes |= {f"blk.{i}.{name}.weight": shape for name, shape in block.items()}
    return shapes


def without(part, shapes=None):
    return {name: shape for name, shape in (shapes or shapes_of()).items() if part not in name}


def save(folder, keys=None, shapes=None, architecture="llama", tokens=100, stored=None, **options):
    def prepare(writer):
        for key, value in (KEYS | (keys or {})).items():
            if value is not None:
                name = key if key.startswith("general.") else f"{architecture}.{key}"
                writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
        if tokens:
            writer.add_token_list([f"t{i}" for i in range(tokens)])

    shapes = shapes_of() if shapes is None else shapes
    tensors = {
        name: noise(*shape, seed=i).numpy() + (len(shape) == 1) for i, (name, shape) in enumerate(shapes.items())
    }
    return write(folder / "m.gguf", tensors | (stored or {}), architecture, prepare, **options)


def check(folder, *flags, **model):
    return lens("analyze", save(folder, **model)[0], "--headers-only", *flags)


def assert_fails(run, rule, *words):
    assert run.code == 1 and [f["rule"] for f in run.alarms] == [rule], run.alarms
    assert all(word in run.alarms[0]["message"] for word in words), run.alarms[0]["message"]


WIDTHS = [96, 128, 160, 32]
WIDENING = shapes_of([ATTENTION | mlp(width) for width in WIDTHS])
LATENT = {"attn_q": (96, 64), "attn_kv_a_mqa": (40, 64), "attn_k_b": (4, 32, 16), "attn_output": (64, 80)} | mlp(96)
RECURRENT = {"attn_norm": (64,), "ssm_in": (256, 64), "ssm_out": (64, 128)}
PREDICTING = {"block_count": 5, "nextn_predict_layers": 1}

HEALTHY = {
    "plain": {},
    "tied head": {"shapes": {name: shape for name, shape in shapes_of().items() if name != "output.weight"}},
    "no keys": {"keys": dict.fromkeys(KEYS), "tokens": 0},
    "no count of key-value heads": {"keys": {"attention.head_count_kv": None}},
    "a vocab_size that is not read": {"keys": {"vocab_size": 90}},
    "only a vocabulary": {"shapes": {}},
    "widths by layer": {"keys": {"feed_forward_length": WIDTHS}, "shapes": WIDENING},
    "experts": {"keys": MIXTURE, "shapes": shapes_of([BLOCK] + [ATTENTION | EXPERTS] * 3)},
    "wide heads": {
        "keys": {"attention.key_length": 32, "attention.value_length": 32},
        "shapes": shapes_of(
            [BLOCK | {"attn_q": (128, 64), "attn_k": (64, 64), "attn_v": (64, 64), "attn_output": (64, 128)}] * 4
        ),
    },
    "fused": {
        "architecture": "phi3",
        "shapes": shapes_of(
            [{"attn_qkv": (128, 64), "attn_output": (64, 64), "ffn_up": (192, 64), "ffn_down": (64, 96)}] * 4
        ),
    },
    "latent attention": {
        "architecture": "deepseek2",
        "keys": {
            "attention.head_count_kv": 1,
            "attention.key_length": 40,
            "attention.value_length": 32,
            "attention.key_length_mla": 24,
            "attention.value_length_mla": 20,
        },
        "shapes": shapes_of([LATENT] * 4),
    },
    "recurrent": {
        "architecture": "mamba",
        "keys": {"feed_forward_length": 0, "attention.head_count": 0, "attention.head_count_kv": None},
        "shapes": shapes_of([RECURRENT] * 4),
    },
    "hybrid": {
        "architecture": "jamba",
        "keys": {"attention.head_count_kv": [0, 0, 2, 0]},
        "shapes": shapes_of([BLOCK if i == 2 else RECURRENT | mlp(96) for i in range(4)]),
    },
    "a last block without weights": {"architecture": "deci", "keys": {"block_count": 5}},
    "with its predicting block": {"keys": PREDICTING, "shapes": shapes_of([BLOCK] * 5)},
    "without its predicting block": {"keys": PREDICTING},
    "only its predicting block": {"keys": PREDICTING, "shapes": shapes_of([BLOCK], first=4)},
    "a tower beside the blocks": {"shapes": shapes_of() | {f"v.blk.{i}.attn_q.weight": (48, 48) for i in range(6)}},
    "projector": {"architecture": "clip", "shapes": {f"v.blk.{i}.attn_q.weight": (48, 48) for i in range(2)}},
    "adapter": {
        "keys": {"general.type": "adapter"},
        "shapes": {"blk.1.attn_q.weight.lora_a": (4, 64), "blk.1.attn_q.weight.lora_b": (64, 4)},
    },
    "importance matrix": {"keys": {"general.type": "imatrix"}, "shapes": {"blk.0.attn_q.weight.in_sum2": (1, 64)}},
    "diffusion": {"architecture": "flux", "shapes": {f"double_blocks.{i}.attn.qkv.weight": (96, 32) for i in range(2)}},
    "keys of other types": {"keys": {"block_count": "8", "embedding_length": -3, "feed_forward_length": 1.5}},
}


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy(tmp_path, case):
    run = check(tmp_path, **HEALTHY[case])
    assert run.code == 0 and not run.alarms, run.alarms


MIXED = shapes_of([ATTENTION | EXPERTS] * 4)


@pytest.mark.parametrize("architecture", ["llama", "unheard-of"])
@pytest.mark.parametrize(
    ("key", "value", "model", "tensor"),
    [
        ("block_count", 3, {}, "blk."),
        ("embedding_length", 128, {}, ".weight"),
        ("feed_forward_length", 128, {}, "ffn_"),
        ("attention.head_count", 8, {}, "attn_k"),
        ("attention.head_count_kv", 4, {}, "attn_k"),
        ("attention.key_length", 64, {}, "attn_"),
        ("attention.value_length", 32, {}, "attn_v"),
        ("vocab_size", 128, {"tokens": 0}, "[100, 64]"),
        ("expert_count", 4, {"shapes": MIXED}, "_exps"),
        ("expert_feed_forward_length", 48, {"shapes": MIXED}, "_exps"),
    ],
)
def test_a_wrong_key(tmp_path, architecture, key, value, model, tensor):
    run = check(tmp_path, keys={key: value}, architecture=architecture, **model)
    assert_fails(run, "config-mismatch", f"{architecture}.{key} = {value}", tensor)


@pytest.mark.parametrize("tokens", [99, 101])
def test_the_tokens_must_match_the_rows_exactly(tmp_path, tokens):
    assert_fails(check(tmp_path, tokens=tokens), "config-mismatch", f"tokenizer.ggml.tokens = {tokens}", "[100, 64]")


def test_each_layer_has_its_own_entry_of_a_long_list(tmp_path):
    widths = [32 + i for i in range(70)]
    shapes = shapes_of([mlp(width) for width in widths])
    assert not check(tmp_path, keys={"block_count": 70, "feed_forward_length": widths}, shapes=shapes).alarms
    run = check(tmp_path, keys={"block_count": 70, "feed_forward_length": [33, *widths[1:]]}, shapes=shapes)
    assert_fails(run, "config-mismatch", "feed_forward_length[0] = 33", "blk.0.ffn_")


@pytest.mark.parametrize(
    ("model", "word"),
    [
        ({"keys": {"block_count": 6}}, "llama.block_count = 6"),
        ({"keys": PREDICTING | {"block_count": 6}}, "llama.block_count = 6"),
        ({"shapes": without("blk.2.")}, "layer 2"),
        ({"shapes": without("token_embd")}, "token_embd"),
        ({"shapes": without("blk.1.ffn_gate")}, "ffn_gate"),
        ({"shapes": without("blk.3.attn_k")}, "blk.3"),
        ({"shapes": without("ffn_down")}, "mlp output"),
    ],
)
def test_an_absent_tensor(tmp_path, model, word):
    assert_fails(check(tmp_path, **model), "missing-tensor", word)


def test_a_type_with_a_codebook_has_a_shape_too(tmp_path):
    blocks = np.zeros((100, gguf.GGML_QUANT_SIZES[Type.IQ2_XXS][1]), np.uint8)
    run = check(tmp_path, stored={"output.weight": (blocks, "IQ2_XXS")})
    assert run.flagged("config-mismatch") == {"output.weight"}


def test_shards_are_one_model_and_a_lost_one_is_one_finding(tmp_path):
    paths = save(tmp_path, keys={"block_count": 5}, split_max_tensors=15)
    assert_fails(lens("analyze", paths[1], "--headers-only"), "missing-tensor", "block_count = 5")
    paths = save(tmp_path, split_max_tensors=15)
    assert not lens("analyze", paths[1], "--headers-only").alarms
    paths[2].unlink()
    assert_fails(lens("analyze", paths[1], "--headers-only"), "missing-shard")


def test_a_cut_file_is_one_finding(tmp_path):
    (path,) = save(tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_fails(lens("analyze", path, "--headers-only"), "truncated")


def test_in_a_folder_the_header_counts_and_not_the_config(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama", "num_hidden_layers": 9}')
    save(tmp_path)
    assert not lens("analyze", tmp_path, "--headers-only").alarms
    save(tmp_path, keys={"feed_forward_length": 128})
    assert_fails(lens("analyze", tmp_path, "--headers-only"), "config-mismatch", "feed_forward_length")


def test_a_config_adds_an_exception(tmp_path):
    config = tmp_path / "lens.yaml"
    row = "{size: mlp, from: feed_forward_length / 4, when: general.architecture = mine}"
    config.write_text(f"version: 1\narchitectures: {{gguf: {{sizes: [{row}]}}}}\n")
    model = {"architecture": "mine", "keys": {"feed_forward_length": 384}}
    assert check(tmp_path, **model).code == 1
    assert check(tmp_path, "--config", config, **model).code == 0
