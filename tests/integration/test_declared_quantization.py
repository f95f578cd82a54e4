"""Quantized weights against their declaration and their siblings, from headers alone."""

import itertools
import json

import pytest
import torch
import transformers as hf
from builders import edit_json, folder_with, llama, projections, quiet
from safetensors.torch import save_file
from support import lens, save_sharded
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

MODEL = llama(intermediate_size=128)
PLAIN = {name: tensor.half() for name, tensor in MODEL.state_dict().items()}
CONFIG = MODEL.config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
UP = "model.layers.1.mlp.up_proj"
F8, I32, U8 = torch.float8_e4m3fn, torch.int32, torch.uint8


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def gptq(n, k, bits=4, group=32):
    words = {"qweight": (k * bits // 32, n), "qzeros": (k // group, n * bits // 32), "g_idx": (k,)}
    return {leaf: ones(*shape, dtype=I32) for leaf, shape in words.items()} | {"scales": ones(k // group, n)}


def awq(n, k):
    return {
        "qweight": ones(k, n // 8, dtype=I32),
        "qzeros": ones(k // 32, n // 8, dtype=I32),
        "scales": ones(k // 32, n),
    }


def fp8(n, k):
    return {"weight": ones(n, k, dtype=F8), "weight_scale_inv": ones(n // 32, k // 32)}


def fp8_rows(n, k):
    return {"weight": ones(n, k, dtype=F8), "weight_scale": ones(n, 1)}


def packed(n, k, bits=4):
    codes = ones(n, k * bits // 32, dtype=I32)
    return {"weight_packed": codes, "weight_scale": ones(n, k // 32), "weight_shape": torch.tensor([n, k])}


def nvfp4(n, k):
    return {"weight": ones(n, k // 2, dtype=U8), "weight_scale": ones(n, k // 16, dtype=F8), "weight_scale_2": ones()}


def nf4(n, k):
    state = torch.tensor(list(json.dumps({"blocksize": 64, "shape": [n, k]}).encode()), dtype=U8)
    parts = {"absmax": ones(n * k // 64), "quant_map": ones(16), "quant_state.bitsandbytes__nf4": state}
    return {"weight": ones(n * k // 2, 1, dtype=U8)} | {f"weight.{leaf}": part for leaf, part in parts.items()}


def int8(n, k):
    return {"weight": ones(n, k, dtype=torch.int8), "SCB": ones(n)}


def group(targets=("Linear",), **weights):
    usual = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}
    return {"targets": list(targets), "weights": usual | weights}


def compressed(*groups, **rest):
    numbered = {f"group_{i}": one for i, one in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": numbered, "ignore": ["lm_head"]} | rest


FLOAT_ROWS = {"type": "float", "num_bits": 8, "strategy": "channel", "group_size": None}
# A declaration, and how its skip list leaves out `UP`.
METHODS = {
    gptq: ({"quant_method": "gptq", "bits": 4, "group_size": 32}, {"dynamic": {r"-:.*\.1\.mlp\.up": {}}}),
    awq: ({"quant_method": "awq", "bits": 4, "group_size": 32}, {"modules_to_not_convert": [UP]}),
    fp8: ({"quant_method": "fp8", "weight_block_size": [32, 32]}, {"ignored_layers": ["lm_head", "1.mlp.up_proj"]}),
    fp8_rows: (compressed(group(**FLOAT_ROWS)), {"ignore": ["lm_head", UP]}),
    packed: (compressed(group(), format="pack-quantized"), {"ignore": ["lm_head", r"re:.*\.1\..*up_proj$"]}),
    nvfp4: ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, {"ignore": ["lm_head", "model.layers.1.mlp.up*"]}),
    nf4: ({"quant_method": "bitsandbytes", "load_in_4bit": True}, {"llm_int8_skip_modules": ["lm_head", UP]}),
    int8: ({"quant_method": "bitsandbytes", "load_in_8bit": True}, {"llm_int8_skip_modules": ["lm_head", UP]}),
}
every_method = pytest.mark.parametrize("encode", METHODS)


def declared(encode, **changes):
    return METHODS[encode][0] | changes


def quantized(encode, where=lambda name: True, state=PLAIN):
    stored = dict(state)
    for name in filter(where, projections(state)):
        parts = encode(*stored.pop(name).shape)
        stored |= {name.removesuffix("weight") + leaf: part for leaf, part in parts.items()}
    return stored


def without(stored, *endings):
    return {name: tensor for name, tensor in stored.items() if not name.endswith(endings)}


@pytest.fixture
def check(tmp_path):
    def run(stored, quantization=None, *flags, config=CONFIG):
        settings = config and config | ({"quantization_config": quantization} if quantization else {})
        return lens("analyze", folder_with(tmp_path, stored, settings), "--headers-only", *flags)

    return run


def only_error(run, rule, *words):
    assert run.code == 1 and [finding["rule"] for finding in run.alarms] == [rule], run.alarms
    assert all(word in run.alarms[0]["message"] for word in words) and run.alarms[0]["file"], run.alarms
    return run.alarms[0]


@every_method
def test_the_skip_list_says_which_modules_are_plain(check, encode):
    whole, partial = quantized(encode), quantized(encode, lambda name: UP not in name)
    usual, skipping = declared(encode), declared(encode, **METHODS[encode][1])
    assert quiet(check(whole, usual)) and quiet(check(partial, skipping))
    assert only_error(check(partial, usual), "config-mismatch", UP, "F16")["tensors"] == [f"{UP}.weight"]
    only_error(check(whole, skipping), "config-mismatch", UP, *METHODS[encode][1])
    assert quiet(check(partial, usual, config=without(CONFIG, "model_type")))
    assert quiet(check(partial, usual, "--exclude", f"{UP}.*"))


@every_method
def test_a_declaration_that_is_lost_or_left_over(check, encode):
    only_error(check(quantized(encode)), "config-mismatch", "no quantization_config")
    only_error(check(PLAIN, declared(encode)), "config-mismatch", "no weight is quantized")
    only_error(check(quantized(encode, lambda name: "mlp" in name), declared(encode)), "config-mismatch", "self_attn")


@pytest.mark.parametrize(
    ("encode", "quantization", "words"),
    [
        (gptq, declared(gptq, bits=8), ["bits 8", "4 bits"]),
        (gptq, declared(gptq, group_size=64), ["group_size 64", "every 32"]),
        (gptq, declared(gptq, group_size=-1), ["group_size -1"]),
        (gptq, declared(gptq, dynamic={r"+:.*up_proj": {"bits": 8}}), ["bits 8", "up_proj"]),
        (gptq, declared(gptq, modules_in_block_to_quantize=[["self_attn.q_proj"]]), ["modules_in_block"]),
        (gptq, declared(awq), ["'awq'", "GPTQ"]),
        (awq, declared(gptq), ["'gptq'", "AWQ"]),
        (awq, declared(awq, bits=8), ["bits 8", "4 bits"]),
        (awq, declared(awq, group_size=16), ["group_size 16", "every 32"]),
        (awq, declared(fp8), ["'fp8'", "AWQ"]),
        (fp8, declared(fp8, weight_block_size=[64, 32]), ["weight_block_size [64, 32]"]),
        (fp8, declared(fp8, weight_block_size=[128, 128]), ["weight_block_size [128, 128]"]),
        (fp8, declared(nf4), ["load_in_4bit", "fp8"]),
        (fp8_rows, compressed(group(**FLOAT_ROWS | {"strategy": "tensor"})), ["strategy 'tensor'"]),
        (packed, compressed(group(num_bits=8)), ["num_bits 8"]),
        (packed, compressed(group(group_size=16)), ["group_size 16"]),
        (packed, compressed(group(), format="int-quantized"), ["int-quantized", "packed-int"]),
        (nvfp4, declared(nvfp4, group_size=32), ["group_size 32", "every 16"]),
        (nvfp4, declared(nvfp4, quant_algo="FP8"), ["quant_algo 'FP8'", "nvfp4"]),
        (nf4, declared(int8), ["load_in_8bit", "4bit"]),
    ],
)
def test_a_setting_contradicts_the_weights(check, encode, quantization, words):
    assert only_error(check(quantized(encode), quantization), "config-mismatch", *words)["file"].endswith("config.json")


def mixed(encode, **options):
    return quantized(encode, state=quantized(lambda n, k: encode(n, k, **options), lambda name: "mlp" in name))


MLP_ONLY = quantized(gptq, lambda name: "mlp" in name)
TOWER = {f"visual.blocks.{i}.attn.q_proj.weight": ones(48, 48) for i in range(2)}
HEALTHY = {
    "overrides": (mixed(gptq, bits=8, group=64), declared(gptq, dynamic={".*mlp.*": {"bits": 8, "group_size": 64}})),
    "groups": (mixed(packed, bits=8), compressed(group(["re:.*mlp.*"], num_bits=8), group(["re:.*attn.*"]))),
    "narrow targets": (quantized(packed, lambda name: "mlp" in name), compressed(group(["re:.*mlp.*"]))),
    "listed modules": (
        MLP_ONLY,
        declared(gptq, modules_in_block_to_quantize=[["up_proj", "gate_proj"], ["down_proj"]]),
    ),
    "lookahead": (MLP_ONLY, declared(gptq, dynamic={"-:(?!.*mlp)": {}})),
    "a kernel's layout": (without(quantized(awq), "qzeros"), declared(awq, version="marlin")),
    "an unlisted tower": (quantized(awq) | TOWER, declared(awq)),
    "a loader's names": (
        quantized(nf4, lambda name: "1.mlp" not in name),
        declared(nf4, llm_int8_skip_modules=["model.language_model.layers.1.mlp"]),
    ),
    "fused names": (
        quantized(fp8, lambda name: UP not in name),
        declared(fp8, ignored_layers=["model.layers.1.mlp.gate_up_proj"]),
    ),
    "a router's name starts another": (quantized(fp8), declared(fp8, ignored_layers=["model.layers.1.mlp.gate"])),
    "only the cache": (PLAIN, compressed(kv_cache_scheme={"num_bits": 8})),
    "not compressed": (PLAIN, compressed(group(), quantization_status="frozen", format="dense")),
    "dequantized": (PLAIN, declared(fp8, dequantize=True)),
    "a plain cast": (without(quantized(fp8), "scale_inv"), None),
    "another method": (quantized(gptq), {"quant_method": "auto-round", "bits": 2}),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_look_alikes(check, case):
    assert quiet(check(*HEALTHY[case]))


@pytest.mark.parametrize(
    ("encode", "file", "good", "bad"),
    [
        (gptq, "quantize_config", {"bits": 4, "group_size": 32}, {"bits": 2}),
        (awq, "quant_config", {"w_bit": 4, "q_group_size": 32}, {"q_group_size": 64}),
        (nvfp4, "hf_quant_config", {"quantization": {"quant_algo": "NVFP4"}}, {"quantization": {"quant_algo": "FP8"}}),
    ],
)
def test_a_declaration_in_a_file_of_its_own(check, tmp_path, encode, file, good, bad):
    (tmp_path / f"{file}.json").write_text(json.dumps(good))
    assert quiet(check(quantized(encode)))
    edit_json(tmp_path / f"{file}.json", **bad)
    assert only_error(check(quantized(encode)), "config-mismatch")["file"].endswith(f"{file}.json")


def test_a_nested_declaration_in_a_component(tmp_path):
    index = {"_class_name": "FluxPipeline", "text_encoder": ["transformers", "Any"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))

    def check(**changes):
        config = {"model_type": "any", "text_config": {"quantization_config": declared(awq, **changes)}}
        folder_with(tmp_path / "text_encoder", quantized(awq), config)
        return lens("analyze", tmp_path, "--headers-only")

    assert quiet(check())
    only_error(check(modules_to_not_convert=[UP]), "config-mismatch", f"text_encoder.{UP}")


def test_layers_of_a_class_that_the_loader_passes_over(check):
    falcon = hf.FalconForCausalLM(hf.FalconConfig(vocab_size=64, hidden_size=64, num_attention_heads=4))
    state = without(falcon.state_dict(), "lm_head.weight")
    assert quiet(check(state, declared(nf4), config=falcon.config.to_dict()))


def test_a_list_in_a_model_whose_modules_the_loader_renames(check):
    config = {"model_type": "any", "vision_config": {"model_type": "other"}}
    assert quiet(check(quantized(nf4), declared(nf4, llm_int8_skip_modules=["model.layers.1"]), config=config))
    only_error(
        check(quantized(fp8), declared(fp8, ignored_layers=["model.layers.1"]), config=config), "config-mismatch"
    )


def test_experts_in_mxfp4(check):
    def stored(*plain):
        state = {
            name.replace("up_proj", "router"): t
            for name, t in without(PLAIN, "gate_proj.weight", "down_proj.weight").items()
        }
        for i, leaf in itertools.product(range(4), ["gate_up_proj", "down_proj"]):
            name = f"model.layers.{i}.mlp.experts.{leaf}"
            blocks = {f"{name}_blocks": ones(4, 64, 2, 16, dtype=U8), f"{name}_scales": ones(4, 64, 2, dtype=U8)}
            state |= {f"{name}_bias": ones(4, 64)} | ({name: ones(4, 64, 64)} if i in plain else blocks)
        return state

    def run(state):
        return check(state, {"quant_method": "mxfp4"}, config={"model_type": "any"})

    assert quiet(run(stored()))
    only_error(run(stored(1)), "config-mismatch", "layers.1.mlp.experts")
    only_error(run(stored(0, 1, 2, 3)), "config-mismatch", "no weight is quantized")
    only_error(run(without(stored(), "_scales")), "missing-tensor", "scales")
    only_error(run(without(stored(), "1.mlp.experts.down_proj_blocks")), "missing-tensor", "codes")


@pytest.mark.parametrize(("encode", "leaf"), [(encode, leaf) for encode in METHODS for leaf in encode(64, 64)])
def test_a_weight_lacks_what_its_siblings_have(check, encode, leaf):
    stored = without(quantized(encode), f"{UP}.{leaf}")
    for run in check(stored, config=None), check(stored, declared(encode)):
        assert len(only_error(run, "missing-tensor", f"{UP}.weight")["tensors"]) == 1


@pytest.mark.parametrize(
    ("encode", "lost", "quantization"),
    [
        (gptq, ["scales", "qzeros", "g_idx"], None),
        (gptq, ["qzeros"], None),
        (gptq, ["g_idx"], declared(gptq, desc_act=True)),
        (gptq, ["q_proj.qweight"], declared(gptq)),
        (awq, ["qzeros"], declared(awq)),
        (fp8, ["scale_inv"], declared(fp8)),
        (fp8, [], declared(fp8, activation_scheme="static")),
        (packed, [], compressed(group(symmetric=False))),
        (fp8_rows, [], compressed(group(**FLOAT_ROWS) | {"input_activations": {"dynamic": "local"}})),
        (nvfp4, ["scale_2"], None),
        (nvfp4, ["scale", "scale_2"], declared(nvfp4)),
        (nf4, ["absmax"], None),
        (int8, ["SCB"], declared(int8)),
    ],
)
def test_a_part_is_gone_from_every_weight(check, encode, lost, quantization):
    only_error(check(without(quantized(encode), *lost), quantization, config=quantization and CONFIG), "missing-tensor")


@pytest.mark.parametrize(
    ("encode", "leaf"),
    [(gptq, "qzeros"), (gptq, "scales"), (awq, "qweight"), (fp8_rows, "weight_scale"), (int8, "SCB")],
)
def test_parts_that_do_not_fit_each_other(check, encode, leaf):
    stored = quantized(encode)
    stored[f"{UP}.{leaf}"] = stored[f"{UP}.{leaf}"].repeat_interleave(3, 0)
    only_error(check(stored, declared(encode)), "config-mismatch", UP)


def test_a_lost_shard_is_one_finding(tmp_path):
    stored = dict(sorted(quantized(gptq).items(), key=lambda item: item[0].rpartition(".")[2]))
    save_sharded(stored, tmp_path, save_file)
    first, second, _ = sorted(tmp_path.glob("*.safetensors"))
    assert not lens("analyze", first, "--headers-only").findings("missing-tensor")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"quantization_config": declared(gptq)}))
    second.unlink()
    only_error(lens("analyze", tmp_path, "--headers-only"), "missing-shard")


@pytest.mark.parametrize(
    "junk", [None, -1, 2**63 - 1, 1e300, "(", "/home/secret", [[], 0, "re:("], {"+:[": {"bits": 0}}]
)
def test_settings_of_any_type(check, junk):
    keys = "bits group_size dynamic modules_in_block_to_quantize weight_block_size ignore version quantized_layers"
    for encode in gptq, fp8, packed, nvfp4:
        groups = compressed(group(num_bits=junk), group(group_size=junk) | {"targets": junk})["config_groups"]
        run = check(quantized(encode), declared(encode, config_groups=groups, **dict.fromkeys(keys.split(), junk)))
        assert run.code in (0, 1) and "secret" not in json.dumps(run.report["findings"])


@pytest.mark.parametrize(
    ("stored", "changes"),
    [
        (quantized(fp8), {}),
        (quantized(fp8), {"weight_block_size": [16, 16]}),
        (quantized(fp8), {"activation_scheme": "static"}),
        (quantized(fp8), {"modules_to_not_convert": ["lm_head", "model.layers.1"]}),
        (quantized(fp8), {"modules_to_not_convert": ["lm_head", "model.layers.1.mlp.gate"]}),
        (quantized(fp8, lambda name: UP not in name), {}),
        (
            quantized(fp8, lambda name: "mlp" in name),
            {"modules_to_not_convert": ["lm_head", "model.layers.*.self_attn"]},
        ),
        (without(quantized(fp8), f"{UP}.weight_scale_inv"), {}),
        (PLAIN, {}),
    ],
)
def test_transformers_agrees_on_fp8(check, tmp_path, monkeypatch, stored, changes):
    run = check(stored, declared(fp8, **changes))
    # Without a GPU, this step would make it dequantize, and take whatever is stored.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *args, **options: None)
    try:
        model, info = hf.AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
        scales = {name: t.shape for name, t in model.named_parameters() if "scale_inv" in name}
        rows, columns = declared(fp8, **changes)["weight_block_size"]
        fit = all(PLAIN[name[:-10]].shape == (rows * n, columns * k) for name, (n, k) in scales.items())
        loads = fit and not info["missing_keys"] and not info["unexpected_keys"]
    except RuntimeError:
        loads = False
    assert run.code == (0 if loads else 1)
