"""LoRA adapters against their config and their base. PEFT's loader says what is right."""

import json
import shutil
import warnings
from functools import partial

import diffusers
import peft
import pytest
import torch
import transformers as hf
from builders import GPTQ, SIZES, as_fp8, cut, edit_json, folder_with, llama, mentions, projections, quiet, train
from safetensors.torch import load_file, save_file
from servers import SECRET, assert_stopped, files_in
from support import lens, noise
from tokenizers import Tokenizer, models

CONFIG, WEIGHTS, PREFIX = "adapter_config.json", "adapter_model.safetensors", "base_model.model."
QV = {"target_modules": ["q_proj", "v_proj"]}
SMALL = {key: value for key, value in SIZES.items() if key != "vocab_size"}
tied = partial(llama, tie_word_embeddings=True)


def mixtral(experts=3):
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=experts))


def gpt2(tokens=512):
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=tokens, n_embd=64, n_layer=2, n_head=4))


def t5():
    return hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=512, d_model=64, d_ff=96, num_layers=2, d_kv=8))


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig(**SMALL, image_size=32, patch_size=8))


def llava():
    vision = hf.CLIPVisionConfig(**SMALL | {"hidden_size": 32}, image_size=32, patch_size=8)
    return hf.LlavaForConditionalGeneration(hf.LlavaConfig(vision_config=vision, text_config=llama().config))


def unet(width=32):
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    return diffusers.UNet2DConditionModel(**blocks, block_out_channels=[32], cross_attention_dim=width)


def adapt(folder, model, **settings):
    peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, **settings)).save_pretrained(folder)
    return folder


def saved(folder, model):
    model.save_pretrained(folder)
    return folder


def loads(model, adapter):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            peft.PeftModel.from_pretrained(model, adapter)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return False
    return not any("adapter keys" in str(warning.message) for warning in caught)


def check(target, *options):
    return lens("analyze", target, "--headers-only", *options)


def causes(run):
    return [finding["rule"] for finding in run.alarms]


def unchecked(run):
    return " ".join(entry["what"] for entry in run.checkpoint["coverage"]["declarations"] if not entry["checked"])


def rewrite(change):
    return lambda folder: save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


def without(word):
    return rewrite(lambda state: {name: tensor for name, tensor in state.items() if word not in name})


def renamed(old, new):
    return rewrite(lambda state: {name.replace(old, new, 1): tensor for name, tensor in state.items()})


def setting(**changes):
    return lambda folder: edit_json(folder / CONFIG, **changes)


HEALTHY = {
    "unused target": (llama, {"target_modules": ["q_proj", "query"], "modules_to_save": ["score"]}),
    "all-linear": (llama, {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}),
    "expression": (llama, {"target_modules": r".*\.[12]\..*(q|up)_proj", "exclude_modules": r".*2\.mlp.*"}),
    "layers": (llama, QV | {"layers_to_transform": [0, 2], "layers_pattern": "layers"}),
    "one layer": (llama, QV | {"layers_to_transform": 0, "exclude_modules": ["v_proj"]}),
    "ranks": (llama, QV | {"rank_pattern": {"^model.layers.0.self_attn.v_proj": 3, r"[12]\..*": 5, "v_proj": 2}}),
    "dora": (llama, {"target_modules": ["embed_tokens", "lm_head", "q_proj"], "use_dora": True}),
    "bias": (llama, QV | {"lora_bias": True, "modules_to_save": ["norm", "lm_head", "layers.1.mlp"]}),
    "tied": (tied, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "tied copy": (tied, QV | {"modules_to_save": ["lm_head"]}),
    "tokens": (tied, QV | {"trainable_token_indices": [1, 2]}),
    "repeated layers": (llama, QV | {"layer_replication": [[0, 4], [2, 4]]}),
    "conv1d": (gpt2, {"target_modules": ["c_attn", "c_fc", "lm_head"], "bias": "all"}),
    "experts": (mixtral, {"target_modules": "all-linear"}),
    "parameters": (mixtral, QV | {"target_parameters": ["mlp.experts.down_proj"], "rank_pattern": {"down_proj": 2}}),
    "encoder-decoder": (t5, {"target_modules": ["q", "wo"], "task_type": "SEQ_2_SEQ_LM"}),
    "renamed layers": (vit, {"target_modules": ["q_proj", "fc2", "projection"], "modules_to_save": ["classifier"]}),
    "renamed towers": (llava, {"target_modules": "all-linear"}),
    "convolutions": (unet, {"target_modules": ["to_k", "to_out.0", "conv1", "proj_in"], "use_dora": True}),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_what_peft_loads_passes(tmp_path, case):
    build, settings = HEALTHY[case]
    adapter, base = adapt(tmp_path / "adapter", build(), **settings), saved(tmp_path / "base", build())
    assert loads(build(), adapter)
    for run in (check(adapter), check(adapter, "--base", base)):
        assert quiet(run), (run.alarms, run.stderr)


MISMATCH, MISSING, NAMES = "config-mismatch", "missing-tensor", "unloadable-names"
BROKEN = {
    "rank": ("layers", setting(r=4), MISMATCH, "r is 4"),
    "rank of experts": ("experts", setting(rank_pattern={"gate_up_proj": 7, "down_proj": 7}), MISMATCH, "is 7"),
    "lost pattern": ("ranks", setting(rank_pattern={}), MISMATCH, "r is 8"),
    "order of patterns": (
        "ranks",
        setting(rank_pattern={"v_proj": 2, "^model.layers.0.self_attn.v_proj": 3, r"[12]\..*": 5}),
        MISMATCH,
        "rank_pattern is 2",
    ),
    "fewer targets": ("layers", setting(target_modules=["q_proj"]), MISMATCH, "target_modules"),
    "part of a name": ("layers", setting(target_modules=["proj"]), MISMATCH, "target_modules"),
    "expression": ("expression", setting(target_modules="q_proj"), MISMATCH, "target_modules"),
    "excluded": ("layers", setting(exclude_modules=["v_proj"]), MISMATCH, "exclude_modules"),
    "fewer layers": ("layers", setting(layers_to_transform=[0]), MISMATCH, "layers_to_transform"),
    "half": ("layers", without("2.self_attn.v_proj.lora_A"), MISSING, "layers.2.self_attn.v_proj has no lora_A"),
    "half of an embedding": ("dora", without("lora_embedding_B"), MISSING, "lora_embedding_B"),
    "magnitude": ("dora", without("1.self_attn.q_proj.lora_magnitude"), MISMATCH, "use_dora is true"),
    "undeclared dora": ("dora", setting(use_dora=False), MISMATCH, "use_dora is false"),
    "bias": ("bias", without("lora_B.bias"), MISMATCH, "lora_bias"),
    "tokens": ("tokens", setting(trainable_token_indices=[1, 2, 3]), MISMATCH, "3 tokens"),
    "not gathered": ("layers", rewrite(lambda s: {name: s[name].flatten()[:16] for name in s}), MISMATCH, "no matrix"),
    "prefix": ("layers", renamed(PREFIX, ""), NAMES, PREFIX),
    "wrapped twice": ("layers", renamed(PREFIX, 2 * PREFIX), NAMES, "after its prefix"),
    "ddp": ("layers", renamed(PREFIX, "module." + PREFIX), NAMES, "module."),
    "compiled": ("layers", renamed(PREFIX, PREFIX + "_orig_mod."), NAMES, "_orig_mod."),
    "adapter's name": ("layers", renamed(".weight", ".style.weight"), NAMES, "'style'"),
    "raw copy": ("bias", renamed("lm_head.", "lm_head.modules_to_save.default."), NAMES, "modules_to_save."),
    "no pairs": ("bias", without("lora_"), NAMES, "lora_A"),
    "no type": ("layers", setting(peft_type=None), MISMATCH, "peft_type"),
    "rank as text": ("layers", setting(r="8"), MISMATCH, "r is no"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_what_peft_cannot_load_is_one_finding(tmp_path, case):
    healthy, damage, rule, words = BROKEN[case]
    build, settings = HEALTHY[healthy]
    adapter, base = adapt(tmp_path / "adapter", build(), **settings), saved(tmp_path / "base", build())
    damage(adapter)
    assert not loads(build(), adapter)
    for run in (check(adapter), check(adapter, "--base", base)):
        assert (run.code, causes(run)) == (1, [rule]) and mentions(run, words), (run.alarms, run.stderr)


MISFITS = {
    "wider": ("all-linear", partial(llama, hidden_size=128), None, MISMATCH, "but the base's"),
    "more key heads": ("layers", partial(llama, num_key_value_heads=4), None, MISMATCH, "64 to 32"),
    "fewer layers": ("all-linear", partial(llama, num_hidden_layers=3), None, MISMATCH, "no model.layers.3."),
    "more layers": ("all-linear", partial(llama, num_hidden_layers=5), None, MISSING, "model.layers.4."),
    "vocabulary": ("dora", partial(llama, vocab_size=500), None, MISMATCH, "[500, 64]"),
    "tied vocabulary": ("conv1d", partial(gpt2, 500), None, MISMATCH, "transformer.wte"),
    "trained tokens": (
        "tokens",
        partial(tied, vocab_size=2, eos_token_id=1),
        None,
        MISMATCH,
        "trainable_token_indices has 2",
    ),
    "other layers": ("all-linear", gpt2, None, MISMATCH, "no layers named model.layers"),
    "bare model": ("all-linear", llama, renamed("model.layers", "layers"), NAMES, "in the adapter"),
    "lost tied copy": ("tied copy", tied, without("lm_head"), MISSING, "lm_head"),
    "saved module": ("bias", partial(llama, intermediate_size=96), None, MISMATCH, "layers.1.mlp"),
    "experts": ("parameters", partial(mixtral, 4), None, MISMATCH, "4 experts"),
    "context": ("convolutions", partial(unet, 48), None, MISMATCH, "attn2.to_k"),
    "architecture": ("layers", gpt2, None, MISMATCH, "auto_mapping"),
    "lost pair": ("layers", llama, without("2.self_attn.v_proj"), MISSING, "layers.2.self_attn.v_proj"),
    "lost role": ("layers", llama, without("v_proj"), MISSING, "layers.0.self_attn.v_proj"),
    "lost last layer": ("all-linear", llama, without("layers.3."), MISSING, "layers.3."),
    "lost decoder": ("encoder-decoder", t5, without("decoder"), MISSING, "decoder.block.0"),
    "lost experts": ("parameters", mixtral, without("1.mlp.experts"), MISSING, "layers.1.mlp.experts"),
    "lost renamed pair": ("renamed layers", vit, without("1.mlp.fc2"), MISSING, "layers.1.mlp.fc2"),
    "lost copy": ("bias", llama, without("lm_head"), MISSING, "lm_head"),
}


@pytest.mark.parametrize("case", MISFITS)
def test_what_only_the_base_shows(tmp_path, case):
    healthy, other, damage, rule, words = MISFITS[case]
    build, settings = HEALTHY[healthy]
    adapter, base = adapt(tmp_path / "adapter", build(), **settings), saved(tmp_path / "base", other())
    if damage:
        damage(adapter)
    alone, run = check(adapter), check(adapter, "--base", base)
    assert not loads(other(), adapter) and quiet(alone) and "--base" in unchecked(alone)
    assert (run.code, causes(run)) == (1, [rule]) and mentions(run, words), (run.alarms, run.stderr)


@pytest.fixture
def adapter(tmp_path):
    return adapt(tmp_path / "adapter", llama(), **QV)


@pytest.fixture
def base(tmp_path):
    return saved(tmp_path / "base", llama())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (setting(rank_pattern={"(?!x)k_proj": 2}), "the rank of 8 pairs"),
        (setting(target_modules="(?!vision).*[qv]_proj"), "which modules need a pair"),
        (renamed(".weight", ".default.weight"), ".default"),
    ],
)
def test_what_is_not_checked_is_said(adapter, base, change, words):
    change(adapter)
    run = check(adapter, "--base", base)
    assert loads(llama(), adapter) and quiet(run) and words in unchecked(run)


def test_other_methods_are_left_alone(tmp_path, base):
    config = peft.AdaLoraConfig(**QV, init_r=12, total_step=10)
    other = saved(tmp_path / "other", peft.get_peft_model(llama(), config))
    assert quiet(check(other)) and "peft_type" in unchecked(check(other))
    assert_stopped(check(other, "--base", base), 2, "plain LoRA")


@pytest.mark.parametrize(
    "value", [None, True, -1, 1e99, "(", "a" * 100_000, [[], {}, 3], {"": [], "(": None}], ids=type
)
def test_settings_of_any_type(adapter, base, value):
    config = json.loads((adapter / CONFIG).read_text())
    keys = "r target_modules exclude_modules rank_pattern layers_to_transform modules_to_save target_parameters"
    for key in [*keys.split(), "auto_mapping", "trainable_token_indices", "task_type"]:
        (adapter / CONFIG).write_text(json.dumps(config | {key: value}))
        run = check(adapter, "--base", base)
        assert run.code in (0, 1) and "aaaa" not in run.stdout, key


def test_a_base_saved_by_another_class(tmp_path, adapter):
    assert quiet(check(adapter, "--base", saved(tmp_path / "bare", llama().model)))
    config = hf.BertConfig(**SIZES, num_labels=3)
    classifier = hf.BertForSequenceClassification(config)
    tuned = adapt(tmp_path / "tuned", classifier, target_modules=["query", "dense"], task_type="SEQ_CLS")
    pretrained = saved(tmp_path / "pretrained", hf.BertForMaskedLM(config))
    assert loads(hf.BertForSequenceClassification.from_pretrained(pretrained), tuned)
    assert quiet(check(tuned, "--base", pretrained))
    without("classifier")(tuned)
    assert not loads(hf.BertForSequenceClassification.from_pretrained(pretrained), tuned)
    assert causes(check(tuned, "--base", pretrained)) == [MISSING]


def test_a_vocabulary_that_grew_with_the_tokenizer(tmp_path, base):
    model = hf.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(520, mean_resizing=False)
    grown = adapt(tmp_path / "grown", model, **QV, task_type="CAUSAL_LM")
    assert not loads(llama(), grown) and "resize_token_embeddings" in check(grown, "--base", base).alarms[0]["advice"]
    words = Tokenizer(models.WordLevel({f"t{i}": i for i in range(520)}, "t0"))
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(grown)
    peft.AutoPeftModelForCausalLM.from_pretrained(grown)
    assert quiet(check(grown, "--base", base))


def as_gptq(state):
    for name in projections(state):
        rows, columns = state.pop(name).shape
        stem = name.removesuffix("weight")
        state[stem + "qweight"] = torch.ones(columns // 8, rows, dtype=torch.int32)
        state[stem + "qzeros"] = torch.ones(columns // 128, rows // 8, dtype=torch.int32)
        state[stem + "scales"] = torch.ones(columns // 128, rows, dtype=torch.float16)
    return state


@pytest.mark.parametrize(("quantize", "config"), [(as_fp8, None), (as_gptq, GPTQ)])
def test_a_quantized_base_counts_by_its_true_shapes(tmp_path, quantize, config):
    build = partial(llama, hidden_size=128, intermediate_size=256)
    adapter = adapt(tmp_path / "adapter", build(), **QV)
    for heads, code in ((2, 0), (4, 1)):
        base = folder_with(tmp_path / str(heads), quantize(build(num_key_value_heads=heads).state_dict()), config)
        assert check(adapter, "--base", base).code == code


def test_names_that_lens_cannot_follow_are_incomplete_until_a_config_lists_them(tmp_path, adapter):
    state = {name.replace("v_proj", "wv"): tensor for name, tensor in llama().state_dict().items()}
    base = folder_with(tmp_path / "base", state)
    assert_stopped(check(adapter, "--base", base), 2, "module_renames")
    (tmp_path / "names.yaml").write_text("version: 1\nmodule_renames: [{from: '\\.wv$', to: .v_proj}]\n")
    assert quiet(check(adapter, "--base", base, "--config", tmp_path / "names.yaml"))


def test_base_never_passes_unused(tmp_path, adapter, base):
    assert_stopped(check(base, "--base", base), 2, "holds none")
    assert_stopped(check(adapter, "--base", adapter), 2, "--base names an adapter")
    assert_stopped(check(adapter, "--base", tmp_path / "absent"), 2, "--base: ")
    assert_stopped(check(adapter, "--base", base, "--exclude", "**.lora_A.*"), 2, "none of its")
    (tmp_path / "bare.yaml").write_text("version: 1\nextends: []\n")
    narrow = saved(tmp_path / "narrow", llama(hidden_size=32))
    assert check(adapter, "--base", narrow, "--config", tmp_path / "bare.yaml").code == 1
    cut(base / "model.safetensors")
    assert_stopped(check(adapter, "--base", base), 2, "damaged (truncated)")


def test_no_output_replaces_the_base(adapter, base):
    before = (base / "config.json").read_bytes()
    assert check(adapter, "--base", base, "--html", base / "config.json").code == 2
    assert (base / "config.json").read_bytes() == before


def test_a_remote_base_is_read_by_its_headers(box, tmp_path, adapter):
    size = (saved(tmp_path / "large", llama(vocab_size=60_000)) / "model.safetensors").stat().st_size
    server = box.serve(files_in(tmp_path))
    run = box.analyze(adapter, "--base", f"{server.url}/large/model.safetensors?token={SECRET}")
    assert quiet(run) and 0 < server.sent < size / 10
    run = box.analyze(adapter, "--base", f"{server.url}/absent.safetensors?token={SECRET}")
    assert run.code == 2 and SECRET not in run.stdout + run.stderr


def test_a_cut_file_and_excluded_tensors_add_nothing(adapter, base):
    without("2.self_attn.v_proj.lora_A")(adapter)
    assert check(adapter).code == 1 and quiet(check(adapter, "--exclude", "**.layers.2.**"))
    adapt(adapter, llama(), **QV)
    cut(adapter / WEIGHTS)
    assert causes(check(adapter, "--base", base)) == ["truncated"]


def test_an_adapter_beside_its_base(tmp_path, adapter, base):
    for folder, expected in ((base, []), (saved(tmp_path / "other", llama(num_key_value_heads=4)), [MISMATCH])):
        shutil.copytree(adapter, folder, dirs_exist_ok=True)
        assert causes(check(folder)) == expected
    assert quiet(check(adapter, "--base", base))


def test_subfolders_and_a_trainers_save(tmp_path, base):
    model = peft.get_peft_model(llama(), peft.LoraConfig(**QV, task_type="CAUSAL_LM"))
    model.add_adapter("second", peft.LoraConfig(r=2, target_modules=["up_proj"]))
    save = train(model, tmp_path / "run", steps=1) / "checkpoint-1"
    assert quiet(check(save, "--base", base))
    edit_json(save / "second" / CONFIG, r=8)
    (finding,) = check(save).alarms
    assert finding["file"] == str(save / "second" / CONFIG) and finding["tensors"][0].startswith("second.")


@pytest.mark.parametrize(
    "name_of",
    [
        lambda path, half: f"lora_unet_{path.replace('.', '_')}.lora_{half}.weight",
        lambda path, half: f"unet.{path}.lora.{half}.weight",
        lambda path, half: f"unet.{path}.lora_{'A' if half == 'down' else 'B'}.weight",
    ],
    ids=["kohya", "old diffusers", "diffusers"],
)
def test_files_without_a_config(tmp_path, name_of):
    model, file, state = unet(), tmp_path / "lora.safetensors", {}
    for path, module in model.named_modules():
        if path.endswith(("to_k", "conv1")):
            rows, *rest = module.weight.shape
            state[name_of(path, "down")] = noise(4, *rest)
            state[name_of(path, "up")] = noise(rows, 4, *[1] * (len(rest) - 1))
    save_file(state, file)
    assert quiet(check(file, "--base", saved(tmp_path / "base", model)))
    assert causes(check(file, "--base", saved(tmp_path / "other", unet(48)))) == [MISMATCH]
    state.popitem()
    shard = tmp_path / "model-00001-of-00002.safetensors"
    save_file(state, file)
    save_file(state | {"unet.blocks.0.to_k.weight": noise(32, 32)}, shard)
    assert causes(check(file)) == [MISSING] and quiet(check(shard))
