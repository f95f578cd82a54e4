"""config.json against the tensors. The loader of transformers says what is right."""

import json
import random
import shutil

import pytest
import torch
import transformers as hf
from builders import SIZES, edit_json, llama, quiet
from safetensors.torch import load_file, save_file
from support import lens

MISMATCH, MISSING, NAMES = "config-mismatch", "missing-tensor", "unloadable-names"
TOWER = dict(
    hidden_size=32, intermediate_size=48, num_hidden_layers=3, num_attention_heads=2, image_size=8, patch_size=4
)
T5 = dict(vocab_size=512, d_model=64, d_kv=8, d_ff=96, num_layers=3, num_decoder_layers=4, num_heads=4)
MOE = dict(num_key_value_heads=2, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=24)
LATENT = dict(q_lora_rank=16, kv_lora_rank=8, first_k_dense_replace=1, n_routed_experts=8, n_group=2, topk_group=1)
MODELS = {
    "llama": llama,
    "tied": lambda: llama(tie_word_embeddings=True),
    "biased": lambda: llama(attention_bias=True),
    "moe": lambda: hf.Qwen3MoeForCausalLM(hf.Qwen3MoeConfig(**SIZES, **MOE)),
    "latent": lambda: hf.DeepseekV3ForCausalLM(hf.DeepseekV3Config(**SIZES, **LATENT, moe_intermediate_size=24)),
    "ungated": lambda: hf.ArceeForCausalLM(hf.ArceeConfig(**SIZES)),
    "one norm in a layer": lambda: hf.CohereForCausalLM(hf.CohereConfig(**SIZES)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=512, n_embd=64, n_layer=4, n_head=4, n_positions=32)),
    "bert": lambda: hf.BertForSequenceClassification(hf.BertConfig(**SIZES, num_labels=3)),
    "t5": lambda: hf.T5ForConditionalGeneration(hf.T5Config(**T5)),
    "llava": lambda: hf.LlavaForConditionalGeneration(
        hf.LlavaConfig(text_config=llama().config, vision_config=hf.CLIPVisionConfig(**TOWER), image_token_id=5)
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, build in MODELS.items():
        build().save_pretrained(root / name)
    return root


@pytest.fixture
def copy(saved, tmp_path):
    return lambda name: shutil.copytree(saved / name, tmp_path / name)


def setting(key, value):
    def change(folder):
        config = section = json.loads((folder / "config.json").read_text())
        *path, last = key.split(".")
        for step in path:
            section = section[step]
        section[last] = value
        (folder / "config.json").write_text(json.dumps(config))

    return change


def tensors(change):
    return lambda folder: save_file(
        change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"}
    )


def lose(word):
    return tensors(lambda state: {name: tensor for name, tensor in state.items() if word not in name})


def rename(old, new):
    return tensors(lambda state: {name.replace(old, new, 1): tensor for name, tensor in state.items()})


def halve(name):
    return tensors(lambda state: state | {name: state[name][: len(state[name]) // 2].clone()})


with_value_head = tensors(
    lambda state: {f"pretrained_model.{name}": t for name, t in state.items()} | {"v_head.weight": torch.randn(1, 64)}
)


def loads_whole(folder):
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    try:
        _, info = getattr(hf, name).from_pretrained(folder, output_loading_info=True)
    except (RuntimeError, ValueError):
        return False
    return not info["missing_keys"]


# The model, the damage, the rule that finds it, and words of its message.
BROKEN = {
    "heads": (
        "llama",
        setting("num_attention_heads", 8),
        MISMATCH,
        "num_attention_heads = 8, so model.layers.0.self_attn.",
    ),
    "shared heads": (
        "llama",
        setting("num_key_value_heads", 1),
        MISMATCH,
        "shape [16, 64], but has [32, 64] (and 7 more)",
    ),
    "a resized embedding": ("llama", setting("vocab_size", 511), MISMATCH, "vocab_size = 511"),
    "width": ("llama", setting("hidden_size", 32), MISMATCH, "has hidden_size = 32, so"),
    "half a matrix": ("llama", halve("model.layers.0.mlp.up_proj.weight"), MISMATCH, "intermediate_size = 176"),
    "untied": ("tied", setting("tie_word_embeddings", False), MISSING, "tie_word_embeddings = false"),
    "no embedding": ("tied", lose("embed_tokens"), MISSING, "no embedding"),
    "no last norm": ("llama", lose("model.norm"), MISSING, "no final norm"),
    "no first norm": ("llama", lose("0.input_layernorm"), MISSING, "model.layers.0 lacks input_layernorm.weight"),
    "no attention": ("llama", lose("self_attn"), MISSING, "no query in any layer"),
    "no values": ("llama", lose("v_proj"), MISSING, "no weight for the value"),
    "mlp biases": ("llama", setting("mlp_bias", True), MISSING, "mlp_bias = true"),
    "one bias": ("biased", lose("3.self_attn.k_proj.bias"), MISSING, "lacks self_attn.k_proj.bias"),
    "experts": ("moe", setting("num_local_experts", 6), MISMATCH, "num_local_experts = 6"),
    "width of experts": ("moe", setting("moe_intermediate_size", 12), MISMATCH, "moe_intermediate_size = 12"),
    "one expert": ("moe", lose("1.mlp.experts.3."), MISSING, "lacks expert 3"),
    "no routers": ("moe", lose("mlp.gate."), MISSING, "no weight for the router"),
    "aliases": ("gpt2", setting("n_embd", 32), MISMATCH, "n_embd = 32"),
    "positions": ("gpt2", setting("n_positions", 64), MISMATCH, "n_positions = 64"),
    "a lone bias": ("gpt2", lose("ln_f.weight"), MISSING, "transformer.ln_f.weight is absent"),
    "labels": ("bert", setting("id2label", {"0": "no", "1": "yes"}), MISMATCH, "id2label.length = 2"),
    "no classifier": ("bert", lose("classifier"), MISSING, "no classifier"),
    "decoder layers": ("t5", setting("num_decoder_layers", 5), MISSING, "decoder.block.* lacks layer 4"),
    "no decoder": ("t5", lose("decoder."), MISSING, "no decoder weights"),
    "text tower": (
        "llava",
        setting("text_config.intermediate_size", 48),
        MISMATCH,
        "text_config.intermediate_size = 48",
    ),
    "vision tower": (
        "llava",
        setting("vision_config.num_hidden_layers", 4),
        MISSING,
        "vision_config.num_hidden_layers = 4",
    ),
    "no vision tower": ("llava", lose("vision_tower"), MISSING, "no vision weights"),
    "DDP": ("llama", rename("", "module."), NAMES, "'module.'"),
    "compiled layers": ("llama", rename(".mlp.", "._orig_mod.mlp."), NAMES, "12 of 39 tensors have '_orig_mod.'"),
    "flat matrices": ("llama", tensors(lambda s: {n: t.flatten() for n, t in s.items()}), MISMATCH, "but has [2048]"),
    "no second norms": ("llama", lose("post_attention"), MISSING, "no post_attention_layernorm in any layer"),
    "no gates": ("llama", lose("gate_proj"), MISSING, "no mlp.gate_proj in any layer, though it has mlp.up_proj"),
    "no gates of experts": ("moe", lose("gate_proj"), MISSING, "no mlp.experts.*.gate_proj in any layer"),
    "no norms of queries": ("moe", lose("q_norm"), MISSING, "no self_attn.q_norm in any layer"),
    "no norms in attention": ("moe", lose("_norm."), MISSING, "model_type = qwen3_moe"),
    "no latent norms": ("latent", lose("kv_a_layernorm"), MISSING, "no self_attn.kv_a_layernorm in any layer"),
    "no biases of routers": ("latent", lose("e_score"), MISSING, "no mlp.gate.e_score_correction_bias in any layer"),
    "no positions": ("gpt2", lose("wpe"), MISSING, "no positions"),
    "no projector": ("llava", lose("projector"), MISSING, "no projector weights"),
    "a value head beside the model": ("llama", with_value_head, NAMES, "39 of 40 tensors have 'pretrained_model.'"),
    "a script's own class": ("tied", rename("", "policy."), NAMES, "'policy.'"),
}

HARMLESS = {
    **{name: (name, lambda folder: None) for name in MODELS},
    "a key that the family does not read": ("gpt2", setting("intermediate_size", 100)),
    "the width of absent dense layers": ("moe", setting("intermediate_size", 100)),
    "a default left out": ("llama", setting("head_dim", None)),
    "the head in place of its embedding": ("tied", rename("model.embed_tokens", "lm_head")),
    "no prefix of the base model": ("gpt2", rename("transformer.", "")),
    "the old names of norms": ("bert", rename("LayerNorm.weight", "LayerNorm.gamma")),
}


@pytest.mark.parametrize("case", BROKEN)
def test_one_cause_that_stops_the_loader_is_one_error(copy, case):
    model, damage, rule, words = BROKEN[case]
    damage(folder := copy(model))
    run = lens("analyze", folder, "--headers-only")
    assert not loads_whole(folder) and run.code == 1
    (finding,) = run.alarms
    assert finding["rule"] == rule and words in finding["message"] and finding["advice"]


@pytest.mark.parametrize("case", HARMLESS)
def test_what_loads_is_quiet(copy, case):
    model, change = HARMLESS[case]
    change(folder := copy(model))
    assert loads_whole(folder) and quiet(lens("analyze", folder))


def test_a_default_that_no_tensor_bears_out_is_not_assumed(tmp_path):
    config = hf.Gemma2Config(**SIZES, num_key_value_heads=2)
    hf.Gemma2ForCausalLM(config).save_pretrained(tmp_path)
    stated = json.loads((tmp_path / "config.json").read_text())
    assert stated.pop("head_dim") != 64 // 4
    (tmp_path / "config.json").write_text(json.dumps(stated))
    assert loads_whole(tmp_path) and quiet(lens("analyze", tmp_path))


@pytest.mark.parametrize("excuse", [rename("q_norm", "query_scale"), setting("auto_map", {"AutoModel": "own.Model"})])
def test_a_module_may_go_by_another_name_or_be_left_out_by_own_code(copy, excuse):
    excuse(folder := copy("moe"))
    lose("q_norm")(folder)
    assert quiet(lens("analyze", folder))


def test_two_stacks_may_share_a_count_of_layers(copy):
    folder = copy("llama")
    tensors(lambda s: s | {n.replace("model.layers", "model.slow.layers"): t * 2 for n, t in s.items()})(folder)
    edit_json(folder / "config.json", num_hidden_layers=8)
    assert quiet(lens("analyze", folder, "--headers-only"))


def test_a_model_that_the_table_skips_says_so(copy):
    lose("layers.1.")(folder := copy("llama"))
    edit_json(folder / "config.json", block_configs=[{"no_op": layer == 1} for layer in range(4)])
    run = lens("analyze", folder)
    assert quiet(run) and [entry["checked"] for entry in run.checkpoint["coverage"]["declarations"]] == [False]


def test_a_head_is_needed_only_by_a_loader_that_builds_one(copy):
    lose("lm_head")(folder := copy("llama"))
    assert lens("analyze", folder).code == 1
    (folder / "modules.json").write_text('[{"path": "", "type": "sentence_transformers.models.Transformer"}]')
    assert quiet(lens("analyze", folder))


def test_a_component_is_held_against_its_own_config(copy, tmp_path):
    copy("llama"), copy("gpt2")
    (tmp_path / "model_index.json").write_text(
        json.dumps({name: ["transformers", "Model"] for name in ("llama", "gpt2")})
    )
    assert quiet(lens("analyze", tmp_path))
    setting("n_layer", 5)(tmp_path / "gpt2")
    (finding,) = lens("analyze", tmp_path).alarms
    assert "gpt2's config.json has n_layer = 5" in finding["message"]


def test_a_subfolder_does_not_stand_in_for_a_lost_model(copy):
    folder = copy("llama")
    (folder / "head").mkdir()
    save_file({"dense.weight": torch.randn(8, 8)}, folder / "head" / "model.safetensors")
    assert quiet(lens("analyze", folder))
    (folder / "model.safetensors").unlink()
    run = lens("analyze", folder)
    assert run.code == 1 and "holds no such model" in run.alarms[0]["message"]


def test_weights_that_no_loader_looks_for_give_a_warning_at_most(copy):
    folder = copy("llama")
    setting("hidden_size", 32)(folder)
    (folder / "model.safetensors").rename(folder / "best.safetensors")
    run = lens("analyze", folder)
    assert run.code == 0 and [finding["rule"] for finding in run.alarms] == ["irregular-structure"]
    assert any("whether it loads" in entry["what"] for entry in run.checkpoint["coverage"]["declarations"])


def test_a_lost_shard_explains_its_tensors(tmp_path):
    llama().save_pretrained(tmp_path, max_shard_size="200KB")
    for shard in sorted(tmp_path.glob("model-*")):
        aside = shard.rename(tmp_path / "aside.bak")
        assert [finding["rule"] for finding in lens("analyze", tmp_path).alarms] == ["missing-shard"]
        aside.rename(shard)


@pytest.mark.parametrize(
    ("head", "differs"),
    [
        (torch.clone, False),
        (lambda t: t.bfloat16(), False),
        (lambda t: t.roll(1, 0), True),
        (lambda t: t * 1.001, True),
    ],
    ids=["copy", "cast", "other order", "trained apart"],
)
def test_a_tied_head_that_is_stored(copy, head, differs):
    tensors(lambda s: s | {"lm_head.weight": head(s["model.embed_tokens.weight"])})(folder := copy("tied"))
    assert [finding["rule"] for finding in lens("analyze", folder).alarms] == ["tie-mismatch"] * differs
    coverage = lens("analyze", folder, "--headers-only").checkpoint["coverage"]["declarations"]
    assert any(not entry["checked"] and "whether lm_head.weight equals" in entry["what"] for entry in coverage)


OWN_TABLE = """
version: 1
architectures:
  sizes:
    - {size: slots, from: [memory_slots, num_slots]}
  roles:
    - {role: memory, names: memory.keys, shape: [2 * slots, hidden]}
  needs:
    - {role: memory, when: memory_slots}
  companions:
    - {in: memory, names: [keys, values], when: memory_values}
"""


def test_users_add_an_architecture(copy, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(OWN_TABLE)
    edit_json((folder := copy("llama")) / "config.json", model_type="mine", memory_slots=5)
    assert "no memory in any layer" in lens("analyze", folder, "--config", rules).alarms[0]["message"]
    tensors(lambda s: s | {f"model.layers.{i}.memory.keys.weight": torch.randn(12, 64) / 50 for i in range(4)})(folder)
    run = lens("analyze", folder)
    assert quiet(run) and "shapes of 4 of 43 tensors" in json.dumps(run.checkpoint["coverage"]["declarations"])
    assert "memory_slots = 5" in lens("analyze", folder, "--config", rules).alarms[0]["message"]
    edit_json(folder / "config.json", memory_slots=6)
    assert quiet(lens("analyze", folder, "--config", rules))
    edit_json(folder / "config.json", memory_values=True)
    (finding,) = lens("analyze", folder, "--config", rules).alarms
    assert finding["tensors"] == [f"model.layers.{i}.memory.values" for i in range(4)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("2 * slots", "2*(slots)", "no formula"),
        ("role: memory, when", "role: memo, when", "no role 'memo'"),
        ("when: memory_slots", "when: memory slots", "no condition"),
        ("names: [keys, values]", "given: keys", "no modules"),
        ("shape:", "shapes:", "unknown key 'shapes'"),
    ],
)
def test_a_mistake_in_a_table_is_reported_with_its_line(saved, tmp_path, old, new, words):
    (rules := tmp_path / "rules.yaml").write_text(OWN_TABLE.replace(old, new))
    run = lens("analyze", saved / "llama", "--config", rules)
    assert run.code == 2 and words in run.stderr and "rules.yaml:" in run.stderr


def test_any_value_under_any_key_gets_a_verdict(copy):
    odd = [
        None,
        True,
        -1,
        0,
        2**63 - 1,
        2**64,
        1.5,
        float("nan"),
        "",
        "4",
        [],
        [[1]],
        [0] * 4,
        {},
        {"0": {}},
        list(range(999)),
    ]
    rng, folders = random.Random(0), []
    for name in ("moe", "llava", "t5"):
        source = copy(name)
        for i in range(40):
            config = json.loads((source / "config.json").read_text())
            for section in (config, config.get("text_config", config)):
                section |= {key: rng.choice(odd) for key in rng.sample([*section, "per_layer_config"], 6)}
            (folder := source.with_name(f"{name}{i}")).mkdir()
            (folder / "model.safetensors").symlink_to(source / "model.safetensors")
            (folder / "config.json").write_text(json.dumps(config))
            folders.append(folder)
    run = lens("analyze", *folders, "--headers-only")
    assert run.code == 1 and {checkpoint["status"] for checkpoint in run.report["checkpoints"]} == {"pass", "fail"}
    assert len(run.report["checkpoints"]) == len(folders)
