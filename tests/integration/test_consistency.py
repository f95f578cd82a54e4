"""The content hash, `duplicate-tensor` and `irregular-structure`, on files from the real writers."""

import ctypes
import ctypes.util
import json
import struct
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import lens, noise, save_sharded, transformer

UP = "model.layers.2.mlp.up_proj.weight"


def check(target, *args):
    return lens("analyze", target, "--config", "lens:consistency", *args)


@pytest.fixture
def analyze(tmp_path):
    def run(state, *args, config=None):
        save_file({name: tensor.clone() for name, tensor in state.items()}, tmp_path / "model.safetensors")
        if config:
            (tmp_path / "config.json").write_text(json.dumps(config))
        return check(tmp_path if config else tmp_path / "model.safetensors", *args)

    return run


class Xxh128(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


XXH3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
XXH3.restype, XXH3.argtypes = Xxh128, [ctypes.c_char_p, ctypes.c_size_t]


def xxh3(data):
    result = XXH3(data, len(data))
    return struct.pack(">QQ", result.high, result.low)


def cut(begin, end, row, most):
    while begin < end:
        length = most // row * row if row <= most else min(most, row - begin % row)
        yield begin, min(begin + length, end)
        begin += length


def reference_hash(tensor, dtype):
    """The method as plugins/analyzers/content/hash.hpp words it."""
    data = tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    row, width, total = tensor.shape[-1] if tensor.ndim else 1, tensor.element_size(), 0
    for slab in cut(0, tensor.numel(), row, 2_097_152):
        for begin, end in cut(*slab, row, 65_536):
            total += int.from_bytes(xxh3(xxh3(data[begin * width : end * width]) + struct.pack("<Q", begin)), "big")
    shape = struct.pack(f"<{tensor.ndim + 1}Q", tensor.ndim, *tensor.shape)
    return "xxh3-128-blocks:" + xxh3((total % 2**128).to_bytes(16, "big") + shape + dtype.encode()).hex()


def hashes(run):
    return {name: tensor["hash"] for name, tensor in run.tensors.items()}


def test_hash_follows_its_definition_in_any_format(tmp_path):
    shapes = [(), (0, 3), (7,), (300, 1000), (2200, 1001), (3, 70_001), (2, 2_100_000), (4, 5, 3, 3)]
    state = {f"t{i}": noise(*shape, seed=i).bfloat16() for i, shape in enumerate(shapes)}
    for dtype in (torch.float32, torch.float64, torch.int8, torch.int64, torch.bool, torch.float8_e4m3fn):
        state[str(dtype)] = noise(300, 301, std=9).to(dtype)
    save_file(state, tmp_path / "m.safetensors")
    torch.save({name: t.mT.contiguous().mT if t.ndim > 1 else t for name, t in state.items()}, tmp_path / "m.pth")
    for file, workers in [("m.safetensors", 1), ("m.safetensors", 3), ("m.pth", 2)]:
        run = check(tmp_path / file, "--num-workers", workers)
        assert hashes(run) == {name: reference_hash(t, run.tensors[name]["dtype"]) for name, t in state.items()}


def test_hash_sees_a_bit_a_swap_a_dtype_and_a_shape(analyze):
    base = noise(4, 65_536).bfloat16()
    flipped = base.clone()
    flipped.view(torch.int16)[3, -1] ^= 1
    variants = [base, flipped, base[[1, 0, 2, 3]], base.view(torch.float16), base.view(2, 2, 65_536)]
    assert len(set(hashes(analyze({f"t{i}": t.clone() for i, t in enumerate(variants)})).values())) == len(variants)


def test_copied_weight(analyze):
    state, twin = transformer(), UP.replace(".2.", ".3.")
    state[twin] = state[UP].clone()
    (finding,) = analyze(state).alarms
    assert (finding["rule"], finding["severity"], finding["tensors"]) == ("duplicate-tensor", "warning", [UP, twin])
    assert f"{twin} equals {UP}" in finding["message"]
    state[twin].view(torch.int32)[5, 5] ^= 1
    assert analyze(state).alarms == []


def moe(layers=3, experts=4):
    names = [f"model.layers.{i}.self_attn.{p}_proj.weight" for i in range(layers) for p in "qkvo"]
    for i in range(layers):
        names += [f"model.layers.{i}.mlp.experts.{e}.w{w}.weight" for e in range(experts) for w in (1, 2, 3)]
    return {name: noise(16, 16, seed=i) for i, name in enumerate(names)}


def copied(state, source, target):
    return state | {name.replace(source, target): tensor for name, tensor in state.items() if source in name}


def without(state, *parts):
    return {name: tensor for name, tensor in state.items() if not any(part in name for part in parts)}


def test_copied_layers_are_one_finding(analyze):
    state = copied(copied(transformer(), ".0.", ".3."), ".1.", ".4.")
    (finding,) = analyze(state).alarms
    assert set(finding["tensors"]) == {name for name in state if any(f".{i}." in name for i in (0, 1, 3, 4))}
    assert "model.layers.4 equals model.layers.1 in 8 tensors" in finding["message"]


def test_experts_that_were_just_cloned_are_noted(analyze):
    state = moe()
    for expert in range(4):
        state = copied(state, "experts.0.", f"experts.{expert}.")
    run = analyze(state)
    assert run.alarms == [] and run.flagged("cloned-experts") == {name for name in state if "experts" in name}
    assert analyze(copied(state, "layers.0.mlp", "layers.1.mlp")).findings("duplicate-tensor")
    state = moe() | {name: tensor for name, tensor in state.items() if "layers.1." in name}
    assert [finding["rule"] for finding in analyze(state).alarms] == ["duplicate-tensor"]


@pytest.mark.parametrize("sources", [(0, 0, 2, 2), (0, 1, 0, 1)])
def test_experts_of_one_rank_are_one_finding(analyze, sources):
    state = moe()
    for expert, source in enumerate(sources):
        state = copied(state, f"experts.{source}.", f"experts.{expert}.")
    (finding,) = analyze(state).alarms
    assert set(finding["tensors"]) == {name for name in state if "experts" in name}


def test_causes_are_told_apart(analyze):
    state = copied(copied(transformer(), "q_proj", "k_proj"), "1.mlp.down", "5.mlp.down")
    assert sorted(len(finding["tensors"]) for finding in analyze(state).alarms) == [2, 12]


MATRIX, VECTOR = noise(64, 32), noise(64)
NEARLY_ONES = torch.ones(64).index_fill(0, torch.tensor([7]), 0.996)


@pytest.mark.parametrize(
    ("names", "tensor", "fires"),
    [
        ("a.weight b.weight", MATRIX, True),
        ("layers.{}.fc.weight", MATRIX, True),
        ("layers.{}.fc.weight", MATRIX.sign(), True),
        ("layers.{}.fc.weight", torch.zeros(64, 32), False),
        ("layers.{}.fc.weight", torch.full((64, 32), 0.5), False),
        ("layers.{}.fc.weight", torch.eye(64), False),
        ("layers.{}.fc.weight", noise(2, 2), False),
        ("layers.{}.norm.weight", VECTOR, True),
        ("layers.{}.norm.weight", NEARLY_ONES, False),
        ("layer2.0.bn2.bias layer2.0.downsample.1.bias", VECTOR, False),
        ("layers.{}.mixer.A_log", MATRIX, False),
        ("layers.{}.rotary_emb.inv_freq", VECTOR, False),
        ("layers.{}.fc.weight.quant_map", VECTOR, False),
        ("layers.{}.fc.g_idx", torch.arange(1024, dtype=torch.int32) // 8, False),
        ("optimizer.state.{}.exp_avg", MATRIX, False),
        ("model.embed_tokens.weight lm_head.weight", MATRIX, False),
        ("shared.weight encoder.embed_tokens.weight decoder.embed_tokens.weight output.weight", MATRIX, False),
        ("student.layers.0.fc.weight teacher.module.layers.0.fc.weight", MATRIX, False),
        ("student.layers.0.fc.weight teacher.module.layers.1.fc.weight", MATRIX, True),
        ("model.layers.0.fc.weight model_ema.layers0fcweight", MATRIX, False),
    ],
)
def test_what_counts_as_a_duplicate(analyze, names, tensor, fires):
    state = {name.format(i): tensor for name in names.split() for i in range(2)}
    assert analyze(state).flagged("duplicate-tensor") == (set(state) if fires else set())


def test_tied_weights_are_no_duplicates(tmp_path):
    torch.save({"layers.0.fc.weight": MATRIX, "layers.1.fc.weight": MATRIX}, tmp_path / "m.pth")
    assert check(tmp_path / "m.pth").alarms == []


def stack(pattern, numbers, **shapes):
    return {
        f"{pattern.format(i)}.{name.replace('__', '.')}": torch.zeros(shape)
        for i in numbers
        for name, shape in shapes.items()
    }


def blocks(numbers, pattern="model.layers.{}", width=8):
    return stack(pattern, numbers, fc1__weight=(4 * width, width), fc2__weight=(width, 4 * width), norm__weight=width)


LLAMA, MOE = transformer(width=8), moe()
NORM = "model.layers.4.input_layernorm.weight"
CROSS = {"cross_attn__q__weight": (8, 8)}
T5 = blocks(range(4), "encoder.block.{}") | blocks(range(2), "decoder.block.{}")
TOWERS = blocks(range(4), "language_model.layers.{}") | blocks(range(3), "vision_tower.layers.{}")

IRREGULAR = {
    "gap": (without(LLAMA, ".3."), None, "model.layers.* lacks layer 3"),
    "wide gap": (without(LLAMA, ".2.", ".3."), None, "layers 2 to 3"),
    "gap in flax names": (blocks([0, 1, 3], "layers_{}"), None, "lacks layer 2"),
    "gap and tail": (without(LLAMA, ".1.", ".5."), {"num_hidden_layers": 6}, "layers 1 and 5"),
    "first layer": (without(LLAMA, ".0."), {"num_hidden_layers": 6}, "lacks layer 0"),
    "excess": (LLAMA, {"num_hidden_layers": 4}, "also has layers 4 to 5"),
    "absurd count": (LLAMA, {"num_hidden_layers": 2**63 - 1}, "lacks layers 6 to"),
    "decoder count": (T5, {"num_layers": 4, "num_decoder_layers": 4}, "decoder.block.* lacks layers 2 to 3"),
    "tower count": (TOWERS, {"text_config": {"num_hidden_layers": 5}}, "text_config.num_hidden_layers = 5"),
    "last expert": (without(MOE, "1.mlp.experts.3."), None, "lacks expert 3"),
    "expert in all layers": (without(MOE, "experts.1."), None, "lacks expert 1"),
    "experts of one rank": (MOE, {"num_local_experts": 8}, "experts 4 to 7"),
    "tensor": (without(LLAMA, UP), None, "model.layers.2 lacks mlp.up_proj.weight"),
    "tensor of the last layer": (without(LLAMA, "5.mlp"), None, "model.layers.5 lacks"),
    "tensor of an expert": (without(MOE, "1.mlp.experts.0.w2"), None, "experts.0 lacks w2.weight"),
    "all experts of a layer": (without(MOE, "1.mlp.experts"), None, "model.layers.1 lacks"),
    "half a norm": (LLAMA | {NORM: torch.ones(4)}, None, "[4], against [8]"),
    "half a matrix": (LLAMA | {UP: torch.ones(16, 8)}, None, "[16, 8], against [32, 8]"),
}

MISSTATED = {
    "half a norm": (LLAMA | {NORM: torch.ones(4)}, {"hidden_size": 8}, "shape [8], but has [4]"),
    "half the last norm": (LLAMA | {"model.norm.weight": torch.ones(4)}, {"hidden_size": 8}, "hidden_size = 8"),
    "stated width": (LLAMA, {"intermediate_size": 64}, "intermediate_size = 64"),
    "vocabulary": (LLAMA, {"vocab_size": 1001}, "vocab_size = 1001"),
}

REGULAR = {
    "config": (LLAMA, {"num_hidden_layers": 6, "hidden_size": 8, "intermediate_size": 32, "vocab_size": 996}),
    "sequential": (stack("layers.{}", [0, 2, 3, 6], weight=(8, 8), bias=8), None),
    "blocks between dropouts": (blocks([0, 2, 4]), None),
    "pool between convolutions": (stack("features.{}", [0, 1, 3], conv__weight=(8, 8, 3, 3), bn__weight=8), None),
    "stages that widen": (blocks([0, 1, 2]) | blocks([4], width=16), None),
    "first layer has more": (blocks(range(4)) | stack("model.layers.{}", [0], **CROSS), None),
    "first layer has no norm": (without(LLAMA, "0.input_layernorm"), None),
    "dense first layer": (without(MOE, "0.mlp") | stack("model.layers.{}", [0], mlp__up__weight=(8, 8)), None),
    "prediction layer": (LLAMA, {"num_hidden_layers": 5, "num_nextn_predict_layers": 1}),
    "every third layer": (blocks(range(6)) | stack("model.layers.{}", [0, 1, 3, 4], **CROSS), None),
    "last layers share keys": (without(LLAMA, "4.self_attn.k", "5.self_attn.k"), None),
    "pruned layer": (blocks(range(5)) | stack("model.layers.{}", [2], fc1__weight=(9, 8), fc2__weight=(8, 9)), None),
    "adapters": (stack("layers.{}.q", [0, 1, 5], lora_A__weight=(2, 8), lora_B__weight=(8, 2)), None),
    "one wrapped layer": ({n.replace("2.mlp.up_proj", "2.mlp.up_proj.base_layer"): t for n, t in LLAMA.items()}, None),
    "optimizer": (stack("optimizer.state.{}", [0, 1, 2, 5], exp_avg=(8, 8), exp_avg_sq=(8, 8)), None),
    "encoder and decoder": (T5, {"num_layers": 4, "num_decoder_layers": 2}),
    "towers": (TOWERS, {"text_config": {"num_hidden_layers": 4}, "vision_config": {"num_hidden_layers": 3}}),
    "experts": (MOE, {"num_local_experts": 4}),
}


@pytest.mark.parametrize("case", IRREGULAR)
def test_irregular_structure(analyze, case):
    state, config, words = IRREGULAR[case]
    (finding,) = analyze(state, "--headers-only", config=config).alarms
    assert (finding["rule"], finding["severity"]) == ("irregular-structure", "warning")
    assert words in finding["message"] and finding["tensors"] and finding["advice"]


@pytest.mark.parametrize("case", MISSTATED)
def test_a_stated_width_is_binding_without_a_model_type(analyze, case):
    state, config, words = MISSTATED[case]
    (finding,) = analyze(state, "--headers-only", config=config).alarms
    assert (finding["rule"], finding["severity"]) == ("config-mismatch", "error") and words in finding["message"]


@pytest.mark.parametrize("case", REGULAR)
def test_regular_structure(analyze, case):
    state, config = REGULAR[case]
    run = analyze(state, config=config)
    assert (run.code, run.alarms) == (0, [])


def test_a_layer_left_unquantized_lacks_nothing(analyze):
    state = transformer(width=128)
    for name in [name for name in state if name.endswith("proj.weight") and ".2." not in name]:
        state[name] = (state[name] * 1000).to(torch.float8_e4m3fn)
        state[name + "_scale"] = torch.tensor(1e-3)
    assert analyze(state).alarms == []
    assert analyze(without(state, "3.mlp.up_proj.weight")).flagged("irregular-structure") == {UP.replace(".2.", ".3.")}


def test_a_lost_shard_is_reported_once(tmp_path):
    weight_map = save_sharded(LLAMA, tmp_path, save_file)
    (tmp_path / "config.json").write_text('{"num_hidden_layers": 6}')
    shard = tmp_path / "model-00002-of-00003.safetensors"
    assert check(shard).alarms == check(tmp_path / "model-00001-of-00003.safetensors").alarms == []
    shard.unlink()
    assert [finding["rule"] for finding in check(tmp_path).alarms] == ["missing-shard"]
    rebuilt = {name: file for name, file in weight_map.items() if file != shard.name}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": rebuilt}))
    (tmp_path / "config.json").unlink()
    (finding,) = check(tmp_path).alarms
    assert finding["rule"] == "irregular-structure" and "lacks layers 2 to 3; " in finding["message"]
    assert "model.layers.2.input_layernorm.weight" in finding["tensors"] and not set(finding["tensors"]) & set(rebuilt)


def test_the_trainers_checkpoints_are_consistent():
    fixtures = Path(__file__).parents[1] / "fixtures"
    files = [path for path in (fixtures / "trainers").rglob("*") if path.suffix in (".pt", ".ckpt", ".safetensors")]
    runs = [check(path) for path in [*files, *(fixtures / "dcp").glob("*/")]]
    assert len(runs) > 8 and not any(
        run.findings("duplicate-tensor") or run.findings("irregular-structure") for run in runs
    )
