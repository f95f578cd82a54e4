"""`diff --adapter` on merges by PEFT and diffusers, and on the ways in which a merge goes wrong."""

import copy
import json
import shutil
from functools import partial

import diffusers
import peft
import pytest
import torch
import transformers as hf
from builders import SIZES, as_fp8, cut, edit_json, folder_with, llama, mentions, quiet
from safetensors.torch import load_file, save_file
from support import lens, noise, transformer

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
Q = "model.layers.1.self_attn.q_proj.weight"
F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
WHISPER = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
EXPERTS = {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
tied = partial(llama, tie_word_embeddings=True)


def gpt2(**changes):
    torch.manual_seed(0)
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=301, n_embd=36, n_layer=2, n_head=4, **changes))


def resnet():
    torch.manual_seed(0)
    return hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=24, hidden_sizes=[32, 48], depths=[1, 1]))


def mixtral():
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=3))


def gpt_oss():
    sizes = SIZES | {"intermediate_size": SIZES["hidden_size"], "num_key_value_heads": 2, "head_dim": 16}
    return hf.GptOssForCausalLM(hf.GptOssConfig(**sizes, num_local_experts=3, num_experts_per_tok=2))


def whisper():
    sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in WHISPER.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    return hf.WhisperForConditionalGeneration(hf.WhisperConfig(vocab_size=300, d_model=32, **sizes, **tokens))


def biased():
    return llama(attention_bias=True)


class Merge:
    """A base, a trained adapter and PEFT's merge of the two, on disk."""

    def __init__(self, folder, model, std=0.01, dtype=None, autocast=True, safe=False, **config):
        self.base, self.adapter, self.merged = (folder / name for name in ("base", "adapter", "merged"))
        model.save_pretrained(self.base)
        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "up_proj"]} | config)
        trained = peft.get_peft_model(copy.deepcopy(model), config)
        for i, weight in enumerate(weight for weight in trained.parameters() if weight.requires_grad):
            weight.data += noise(*weight.shape, std=std, seed=i)
        trained.save_pretrained(self.adapter)
        self.model = model.to(dtype or model.dtype)
        self.merge = partial(self._merge, autocast=autocast, safe=safe)
        self.merge()

    def _merge(self, times=1, autocast=True, safe=False):
        model = copy.deepcopy(self.model)
        for _ in range(times):
            loaded = peft.PeftModel.from_pretrained(model, self.adapter, autocast_adapter_dtype=autocast)
            model = loaded.merge_and_unload(safe_merge=safe)
        model.save_pretrained(self.merged)

    def merge_with(self, **changes):
        before = (self.adapter / CONFIG).read_text()
        edit_json(self.adapter / CONFIG, **changes)
        self.merge()
        (self.adapter / CONFIG).write_text(before)

    def edit(self, path, change):
        state = load_file(path)
        change(state)
        save_file(state, path, {"format": "pt"})

    def check(self, *flags):
        return lens("diff", self.base, self.merged, "--adapter", self.adapter, *flags)


def reasons(run):
    assert run.code == 1, run.report["errors"]
    return {t["explanation"] for t in run.report["comparison"]["tensors"] if t["status"] == "changed"}


KINDS = {
    "patterns": (llama, {"rank_pattern": {"up_proj": 7}, "alpha_pattern": {r"layers\.1\..*q_proj": 3, "q_proj": 20.5}}),
    "rslora": (llama, {"use_rslora": True, "rank_pattern": {"q_proj": 9}}),
    "dora": (llama, {"use_dora": True}),
    "conv1d": (gpt2, {"target_modules": ["c_attn", "c_proj"]}),
    "square-conv1d": (partial(gpt2, tie_word_embeddings=False), {"target_modules": ["attn.c_proj", "lm_head"]}),
    "conv1d-dora": (gpt2, {"target_modules": ["c_fc", "c_proj"], "use_dora": True}),
    "convolution": (resnet, {"target_modules": ["convolution"], "modules_to_save": ["classifier"]}),
    "convolution-dora": (resnet, {"target_modules": ["convolution"], "use_dora": True}),
    "embedding": (llama, {"target_modules": ["embed_tokens", "lm_head"]}),
    "embedding-dora": (llama, {"target_modules": ["embed_tokens"], "use_dora": True}),
    "tied-embedding": (tied, {"target_modules": ["embed_tokens", "q_proj"]}),
    "tied-head": (tied, {"target_modules": ["lm_head"]}),
    "tied-head-of-another-name": (whisper, {"target_modules": ["proj_out", "conv1"]}),
    "single-experts": (mixtral, EXPERTS | {"rank_pattern": {"experts.down_proj": 2}}),
    "experts-by-their-old-names": (mixtral, {"target_modules": ["w1", "w2", "w3", "gate"]}),
    "stacked-experts": (gpt_oss, EXPERTS),
    "both-tied": (tied, {"target_modules": ["embed_tokens", "lm_head"]}),
    "saved-modules": (llama, {"modules_to_save": ["lm_head", "norm"]}),
    "saved-tied-head": (tied, {"modules_to_save": ["lm_head"]}),
    "saved-tied-embedding": (tied, {"modules_to_save": ["embed_tokens"]}),
    "biases": (biased, {"bias": "all"}),
    "lora-bias": (biased, {"lora_bias": True, "target_modules": ["q_proj"]}),
    "tokens": (llama, {"trainable_token_indices": [9, 3, 400]}),
    "tied-tokens": (tied, {"trainable_token_indices": {"embed_tokens": [9, 3]}}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("kind", KINDS)
def test_pefts_merge_passes_and_nothing_else(tmp_path, kind, dtype):
    build, config = KINDS[kind]
    files = Merge(tmp_path, build().to(dtype), **config)
    run = files.check()
    assert run.code == 0 and {finding["rule"] for finding in run.alarms} <= {"config-changed"}, run.report
    changed = [
        t for t in run.report["comparison"]["tensors"] if "update" in t or "base_model" in t["base"]["stored_name"]
    ]
    assert changed and "not-merged" in reasons(lens("diff", files.base, files.base, "--adapter", files.adapter))

    def spoil(state):
        for tensor in changed:
            values = state[tensor["other_name"]].view(-1)
            values[-1] += 0.05 * (values[-1].abs() + values.abs().mean())

    files.edit(files.merged / "model.safetensors", spoil)
    assert files.check().flagged("tensor-changed") == {tensor["name"] for tensor in changed}


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("autocast", [True, False])
@pytest.mark.parametrize(("stored", "loaded"), [(F32, BF16), (BF16, F16), (BF16, F32), (F16, F16), (BF16, BF16)])
def test_any_way_of_rounding_passes(tmp_path, stored, loaded, autocast, dora):
    files = Merge(tmp_path, llama().to(stored), dtype=loaded, autocast=autocast, safe=autocast, use_dora=dora, std=0.05)
    assert quiet(files.check())


def test_a_merge_that_was_widened_afterwards(tmp_path):
    files = Merge(tmp_path, llama().to(BF16))
    files.edit(files.merged / "model.safetensors", lambda state: state.update({k: v.float() for k, v in state.items()}))
    assert quiet(files.check())


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_wrong_merge_says_why(tmp_path, dtype, dora):
    files = Merge(tmp_path, llama().to(dtype), use_dora=dora)
    files.merge(times=2)
    assert reasons(files.check()) == {"merged-twice"}
    files.merge_with(lora_alpha=3)
    run = files.check()
    assert reasons(run) == {"other-scale"} and mentions(run, "scale 0.75, where the adapter has 2")
    assert quiet(files.check("--adapter-scale", 0.375))
    files.merge_with(use_rslora=True, lora_alpha=9)
    assert mentions(files.check(), "scale 4.5,")
    files.model = llama(seed=1).to(dtype)
    files.merge()
    assert reasons(files.check()) == {"other-base"}


def test_magnitudes_that_were_left_out(tmp_path):
    files = Merge(tmp_path / "dora", llama().to(BF16), use_dora=True)
    files.edit(files.adapter / WEIGHTS, lambda state: [state.pop(k) for k in list(state) if "magnitude" in k])
    files.merge_with(use_dora=False)
    whole = Merge(tmp_path / "whole", llama().to(BF16), use_dora=True)
    whole.merged = files.merged
    assert reasons(whole.check()) == {"no-magnitudes"}


def test_a_transposed_update_and_another_adapter(tmp_path):
    files = Merge(tmp_path, llama(), target_modules=["q_proj"])
    base = load_file(files.base / "model.safetensors")[Q]
    files.edit(files.merged / "model.safetensors", lambda state: state.update({Q: base + (state[Q] - base).T}))
    assert reasons(files.check()) == {"update-transposed"}
    other = noise(len(base), 4, seed=90) @ noise(4, len(base), seed=91)
    files.edit(files.merged / "model.safetensors", lambda state: state.update({Q: base + other}))
    assert reasons(files.check()) == {"other-adapter"}


def test_a_small_update(tmp_path):
    run = Merge(tmp_path / "half", llama().to(BF16), std=1e-4).check()
    assert quiet(run) and 0.3 < run.report["comparison"]["merge"]["kept_share"] < 0.9
    files = Merge(tmp_path / "lost", llama().to(BF16), std=1e-6)
    run = files.check()
    assert run.code == 1 and mentions(run, "rounding to BF16 swallowed the update")
    assert quiet(Merge(tmp_path / "kept", llama(), std=1e-6).check())
    run = Merge(tmp_path / "untrained", llama(), std=0, use_dora=True).check()
    assert run.code == 0 and [finding["rule"] for finding in run.alarms] == ["empty-merge"]


def test_the_figures_are_numpys(tmp_path):
    files = Merge(tmp_path, llama().to(BF16))
    pair = [load_file(files.adapter / WEIGHTS)[f"base_model.model.{Q[:-6]}lora_{half}.weight"] for half in "BA"]
    base, merged = (load_file(folder / "model.safetensors")[Q].double() for folder in (files.base, files.merged))
    update = 2 * pair[0].double() @ pair[1].double()
    (entry,) = (t for t in files.check().report["comparison"]["tensors"] if t["name"] == Q)
    assert entry["rel_l2"] == pytest.approx(float((merged - base - update).norm() / (base + update).norm()), rel=1e-3)
    kept = float(((merged - base) * update).sum() / update.square().sum())
    assert entry["update"] == {"scale": 2, "kept_share": pytest.approx(min(kept, 1), rel=1e-4)}


def test_a_model_that_was_saved_with_its_wrappers(tmp_path):
    files = Merge(tmp_path, llama())
    wrapped = peft.PeftModel.from_pretrained(files.model, files.adapter).base_model.model.state_dict()
    files.merged = folder_with(tmp_path / "wrapped", wrapped)
    run = files.check()
    assert run.code == 1 and mentions(run, "never merged", "lora_A")


def test_a_classifier_on_a_language_models_base(tmp_path):
    small = {key: value for key, value in SIZES.items() if key != "num_key_value_heads"}
    hf.BertForMaskedLM(hf.BertConfig(**small)).save_pretrained(tmp_path / "published")
    model = hf.BertForTokenClassification.from_pretrained(tmp_path / "published")
    files = Merge(tmp_path, model, target_modules=["query"], task_type="TOKEN_CLS")
    files.base = tmp_path / "published"
    run = files.check()
    assert run.code == 0 and "cls.predictions.bias" in run.report["comparison"]["merge"]["not_loaded"]
    files.edit(files.merged / "model.safetensors", lambda state: state.pop("bert.embeddings.LayerNorm.bias"))
    assert files.check().flagged("tensor-removed") == {"bert.embeddings.LayerNorm.bias"}


def test_added_tokens(tmp_path):
    llama().save_pretrained(tmp_path / "published")
    model = llama()
    model.resize_token_embeddings(520, mean_resizing=False)
    files = Merge(tmp_path, model, target_modules=["embed_tokens", "q_proj"], modules_to_save=["lm_head"])
    files.base = tmp_path / "published"
    assert files.check().code == 0


def test_tensors_of_several_slabs_and_batches(tmp_path):
    shapes = {"wide.weight": (3, 70_001), "tall.weight": (2100, 1030), "kernel.weight": (40, 300, 3, 3)}
    base = {name: noise(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    adapter, merged = {}, {}
    for name, weight in base.items():
        rows = weight.flatten(1)
        up, down, norms = noise(len(rows), 17), noise(17, rows.shape[1], seed=1), 1 + noise(len(rows))
        summed = rows.double() + up.double() @ down.double() * 8 / 17
        merged[name] = (summed * (norms / summed.norm(dim=1))[:, None]).view(weight.shape).float()
        stem = "base_model.model." + name.removesuffix("weight")
        adapter |= {f"{stem}lora_A.weight": down, f"{stem}lora_B.weight": up, f"{stem}lora_magnitude_vector": norms}
    (tmp_path / "adapter").mkdir()
    save_file(adapter, tmp_path / "adapter" / WEIGHTS)
    (tmp_path / "adapter" / CONFIG).write_text(json.dumps({"peft_type": "LORA", "r": 17, "use_dora": True}))
    command = ["diff", folder_with(tmp_path / "a", base), tmp_path / "b", "--adapter", tmp_path / "adapter"]
    folder_with(tmp_path / "b", merged)
    assert quiet(lens(*command))
    merged["tall.weight"][2090, 7] *= 1.001
    folder_with(tmp_path / "b", merged)
    (finding,) = lens(*command).alarms
    assert (finding["tensors"], finding["index"]) == (["tall.weight"], [2090, 7])


@pytest.fixture
def unet(tmp_path):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    model = diffusers.UNet2DConditionModel(
        block_out_channels=[32], cross_attention_dim=24, layers_per_block=1, **blocks
    )
    model.half().save_pretrained(tmp_path / "base")
    return model


def test_kohyas_names(tmp_path, unet):
    state, adapter = unet.state_dict(), {}
    for name in [name for name in state if name.endswith(("to_k.weight", "proj_in.weight", "conv1.weight"))]:
        weight, stem = state[name], "lora_unet_" + name.removesuffix(".weight").replace(".", "_")
        down = noise(4, *weight.shape[1:], std=0.1).half()
        up = noise(len(weight), 4, *[1] * (weight.ndim - 2), std=0.1).half()
        adapter |= {
            f"{stem}.lora_down.weight": down,
            f"{stem}.lora_up.weight": up,
            f"{stem}.alpha": torch.tensor(3.0).half(),
        }
        weight += (0.8 * 3 / 4 * up.float().flatten(1) @ down.float().flatten(1)).view(weight.shape)
    unet.save_pretrained(tmp_path / "merged")
    text = {f"lora_te_text_model_encoder_layers_0_mlp_fc1.lora_{half}.weight": noise(4, 4) for half in ("down", "up")}
    save_file(adapter | text, tmp_path / "style.safetensors")
    command = ["diff", tmp_path / "base", tmp_path / "merged", "--adapter", tmp_path / "style.safetensors"]
    assert lens(*command).code == 2
    command += ["--exclude", "lora_te**"]
    assert mentions(lens(*command), "scale 0.6, where the adapter has 0.75")
    assert quiet(lens(*command, "--adapter-scale", 0.8))


def test_diffusers_fusion(tmp_path, unet):
    config = peft.LoraConfig(r=4, lora_alpha=12, alpha_pattern={"to_q": 2}, target_modules=["to_q", "to_v"])
    unet.add_adapter(config)
    for i, weight in enumerate(weight for weight in unet.parameters() if weight.requires_grad):
        weight.data += noise(*weight.shape, seed=i)
    diffusers.StableDiffusionPipeline.save_lora_weights(
        tmp_path / "adapter", peft.get_peft_model_state_dict(unet), unet_lora_adapter_metadata=config.to_dict()
    )
    unet.fuse_lora()
    unet.unload_lora()
    unet.save_pretrained(tmp_path / "merged")
    assert quiet(lens("diff", tmp_path / "base", tmp_path / "merged", "--adapter", tmp_path / "adapter"))


@pytest.fixture(scope="module")
def shared_merge(tmp_path_factory):
    return Merge(tmp_path_factory.mktemp("merge"), llama())


@pytest.fixture
def files(shared_merge, tmp_path):
    own = copy.copy(shared_merge)
    own.adapter = shutil.copytree(shared_merge.adapter, tmp_path / "adapter")
    return own


@pytest.mark.parametrize(
    "changes",
    [
        {"init_lora_weights": "pissa"},
        {"peft_type": "ADALORA"},
        {"use_some_new_method": True},
        {"use_dora": True},
        {"r": 8},
        {"alpha_pattern": {"(?=q)q_proj": 1}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_what_cannot_be_replayed_is_incomplete(files, changes):
    edit_json(files.adapter / CONFIG, **changes)
    run = files.check()
    assert run.code == 2 and next(iter(changes)) in str(run.report["errors"])


def test_wrong_operands(files, tmp_path):
    for adapter, word in ((files.adapter / WEIGHTS, CONFIG), (files.base, "no LoRA")):
        run = lens("diff", files.base, files.merged, "--adapter", adapter)
        assert run.code == 2 and word in str(run.report["errors"])
    quantized = folder_with(tmp_path / "fp8", as_fp8(load_file(files.merged / "model.safetensors")))
    run = lens("diff", files.base, quantized, "--adapter", files.adapter)
    assert run.code == 2 and "lens quant" in str(run.report["errors"])
    wider = folder_with(tmp_path / "wider", transformer(width=96))
    assert reasons(lens("diff", wider, wider, "--adapter", files.adapter)) == {"other-base"}
    assert files.check("--allow", "not-merged").code == 2


def test_a_damaged_adapter(files):
    name = f"base_model.model.{Q[:-6]}lora_A.weight"
    files.edit(files.adapter / WEIGHTS, lambda state: state[name][0].fill_(float("inf")))
    run = files.check()
    assert run.code == 1 and [finding["tensors"] for finding in run.alarms] == [[name]]
    cut(files.adapter / WEIGHTS)
    run = files.check()
    assert run.code == 1 and {finding["rule"] for finding in run.alarms} == {"truncated"}
    (rules := files.adapter.parent / "rules.yaml").write_text("version: 1\nignore: [{rule: truncated}]")
    run = files.check("--config", rules)
    assert run.code == 2 and "could not be checked" in run.stderr


def test_a_selection_and_headers_only(files):
    run = files.check("--include", "**.q_proj.weight")
    assert quiet(run) and all("update" in tensor for tensor in run.report["comparison"]["tensors"])
    assert quiet(files.check("--headers-only"))
    assert files.check("--exclude", "**lora**").code == 2


def test_a_module_that_the_loader_renames(tmp_path):
    small = {key: value for key, value in SIZES.items() if key != "vocab_size"}
    model = hf.ViTForImageClassification(hf.ViTConfig(**small, image_size=32, patch_size=8))
    assert quiet(Merge(tmp_path, model, target_modules="all-linear").check())


def test_a_head_that_the_merge_lost(tmp_path):
    files = Merge(tmp_path / "lm", llama())
    files.edit(files.merged / "model.safetensors", lambda state: state.pop("lm_head.weight"))
    for name in ("LLaMAForCausalLM", "MistralForCausalLM", None):
        edit_json(files.base / "config.json", architectures=name and [name])
        assert files.check().flagged("tensor-removed") == {"lm_head.weight"}

    files = Merge(tmp_path / "adapted", llama(), target_modules=["lm_head"])
    files.model.model.save_pretrained(files.merged)
    assert [(f["rule"], f["tensors"]) for f in files.check().alarms] == [("tensor-removed", ["lm_head.weight"])]

    llama().save_pretrained(tmp_path / "published")
    model = hf.LlamaForSequenceClassification.from_pretrained(tmp_path / "published")
    files = Merge(tmp_path / "classifier", model, task_type="SEQ_CLS")
    files.base = tmp_path / "published"
    assert files.check().code == 0
    files.edit(files.merged / "model.safetensors", lambda state: state.pop("score.weight"))
    assert files.check().flagged("merge-mismatch") == {"score.weight"}


def test_a_merge_that_passed_through_a_third_dtype(tmp_path):
    files = Merge(tmp_path, llama(), dtype=F16)
    files.edit(files.merged / "model.safetensors", lambda state: state.update({k: v.float() for k, v in state.items()}))
    assert reasons(files.check()) == {"rounded"}


def test_the_adapters_files_beside_the_merge(files, shared_merge):
    files.merged = shutil.copytree(files.merged, files.adapter, dirs_exist_ok=True)
    run = lens("diff", files.base, files.merged, "--adapter", shared_merge.adapter)
    assert [finding["rule"] for finding in run.alarms] == ["tensor-added"]


def test_a_negative_weight(tmp_path):
    files = Merge(tmp_path, llama())
    files.merge_with(lora_alpha=-8)
    assert mentions(files.check(), "scale -2,") and quiet(files.check("--adapter-scale=-1"))
    assert files.check("--adapter-scale", "0,8").code == 2
