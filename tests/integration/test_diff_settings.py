"""`config-changed`: settings that alter a model's outputs."""

import json
import subprocess

import numpy as np
import pytest
import torch
import transformers as hf
from builders import folder_with, quiet
from gguf_files import write
from safetensors.torch import save_file
from support import LENS, lens, noise

STATE = {"fc.weight": noise(8, 16)}
YARN = {"type": "yarn", "factor": 4.0}
PLAIN = {"rope_type": "default", "rope_theta": 10000.0}


@pytest.fixture
def diff(tmp_path):
    def diff(base, other, *flags, config=None):
        if config:
            (tmp_path / "rules.yaml").write_text(config)
            flags += "--config", tmp_path / "rules.yaml"
        sides = [folder_with(tmp_path / side, STATE, settings) for side, settings in {"a": base, "b": other}.items()]
        return lens("diff", *sides, *flags)

    return diff


def message(run):
    (finding,) = run.findings("config-changed")
    assert (run.code, finding["severity"]) == (0, "warning")
    return finding["message"]


@pytest.mark.parametrize(
    ("base", "other", "words"),
    [
        ({"hidden_act": "silu"}, {"hidden_act": "gelu_new"}, "hidden_act went from silu to gelu_new"),
        ({"a_eps": 1e-5, "n": 2}, {"a_eps": 1e-6, "n": 4}, "a_eps went from 1e-05 to 1e-06, n went from 2 to 4"),
        ({"rope_theta": 5e5}, {"rope_parameters": PLAIN}, "rope_theta went from 500000 to 10000"),
        ({"rope_theta": 5e5}, {"rope_theta": 5e5, "rope_parameters": PLAIN}, "from 500000 to 10000"),
        ({"rope_theta": 5e5}, {"n": 1}, "from 500000 to unset"),
        ({"rope_scaling": None}, {"rope_scaling": YARN}, "rope_scaling.type went from unset to yarn"),
        ({"rope_parameters": PLAIN}, {"rope_parameters": PLAIN, "rope_scaling": YARN}, "from default to yarn"),
        ({"rope_scaling": YARN}, {"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "factor went from 4 to 2"),
        ({"sliding_window": None}, {"sliding_window": 64}, "from null to 64"),
        ({"own_cap": 30}, {"own_cap": None}, "own_cap went from 30 to null"),
        ({"n": 1}, {"n": 1, "tie_word_embeddings": False}, "from unset to false"),
        ({"vision_config": {"eps": 1}}, {"vision_config": {"eps": 2}}, "vision_config.eps went from 1 to 2"),
        ({"n": 1, "text_config": {"n": 5}}, {"n": 2, "text_config": {"n": 5}}, "n went from 1 to 2"),
        ({"blocks": [{"n": 1}]}, {"blocks": [{"n": 2}]}, "blocks.0.n went from 1 to 2"),
        ({"depths": [2, 6]}, {"depths": [6, 2]}, "from [2, 6] to [6, 2]"),
        ({"kinds": ["full"] * 40}, {"kinds": ["full"] * 39 + ["local"]}, "kinds differs"),
    ],
)
def test_a_setting_changed(diff, base, other, words):
    assert words in message(diff(base, other))
    assert diff(other, base, "--headers-only").findings("config-changed")


@pytest.mark.parametrize(
    ("base", "other"),
    [
        ({"rope_theta": 10000, "rope_scaling": None}, {"rope_parameters": PLAIN}),
        ({"n": 1}, {"n": 1.0, "rope_parameters": PLAIN, "tie_word_embeddings": True, "sliding_window": None}),
        ({"rope_scaling": YARN}, {"rope_parameters": YARN | {"rope_type": "yarn"}}),
        ({"eps": 1e-5}, {"eps": float(np.float32(1e-5))}),
        ({"head_dim": None}, {"head_dim": 64}),
        ({"limit": [0, float("inf")]}, {"limit": [0.0, {"__float__": "Infinity"}]}),
        ({"use_sliding_window": False, "sliding_window": 9}, {"use_sliding_window": False, "sliding_window": None}),
        ({"torch_dtype": "float32", "use_cache": True}, {"dtype": "bfloat16", "use_cache": False}),
        ({"text_config": {"attn_pdrop": 0.1, "init_std": 1}}, {"text_config": {"attn_pdrop": 0, "init_std": 2}}),
        ({"id2label": {"0": "a"}, "eos_token_id": 1}, {"id2label": {"0": "b"}, "eos_token_id": [1, 2]}),
        ({"quantization_config": None}, {"quantization_config": {"bits": 4}}),
        ({"tower": "/data/a"}, {"tower": "org/b"}),
    ],
)
def test_bookkeeping(diff, base, other):
    assert quiet(diff(base, other)) and quiet(diff(other, base))


@pytest.mark.parametrize(
    "old",
    [
        {"model_type": "llama", "rope_theta": 500000, "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"model_type": "qwen2", "rope_theta": 1e6, "sliding_window": 32768, "use_sliding_window": False},
        {"model_type": "gpt_neox", "rotary_emb_base": 50000, "rotary_pct": 0.5},
        {"model_type": "gemma3_text", "rope_theta": 1e6, "rope_local_base_freq": 2e4, "sliding_window": 512},
        {"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        {"model_type": "qwen2_vl", "rope_theta": 1e6, "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}},
        {"model_type": "llava", "text_config": {"model_type": "mistral"}},
    ],
    ids=lambda old: old["model_type"],
)
def test_saved_again_by_a_newer_library(diff, tmp_path, old):
    old = {"tie_word_embeddings": False} | old
    hf.AutoConfig.from_pretrained(folder_with(tmp_path / "old", STATE, old)).save_pretrained(tmp_path / "new")
    new = json.loads((tmp_path / "new" / "config.json").read_text())
    assert len(new) > len(old) and not diff(old, new).findings("config-changed")


def test_the_report_says_what_changed_and_what_is_unknown(diff, tmp_path):
    run = diff({"eps": 1, "act": "relu"}, {"eps": 2})
    changed = [{"key": "eps", "base": "1", "other": "2"}]
    assert run.report["comparison"]["configs"] == [{"name": "config", "changed": changed, "not_compared": ["act"]}]
    text = subprocess.check_output([LENS, "diff", tmp_path / "a", tmp_path / "b"], text=True)
    assert "identical; 1 setting changed" in text and "only one side sets them: act" in text
    alone = lens("diff", tmp_path / "a", tmp_path / "b" / "model.safetensors")
    assert quiet(alone) and alone.report["comparison"]["configs"][0]["not_compared"] == ["**"]


def test_no_path_or_free_text_is_printed(diff):
    def config(word):
        token = f"hf_{word}" + "x" * 30
        return {
            "a": f"my {word}",
            "b": token,
            "c": [f"/{word}"],
            "api_key": word,
            "d": f"/{word}",
            "/sesame": word == "x",
        }

    run = diff(config("sesame"), config("x"))
    assert "b differs" in message(run) and "sesame" not in run.stdout + json.dumps(run.report)


def test_the_lists_can_be_extended(diff):
    base = {"mine": 1, "old": 1, "eos_token_id": 1, "set": [1, 2]}
    other = {"mine": 2, "new": 2, "eos_token_id": 2, "set": [2, 1], "gain": 3, "use_cache": False}
    keys = "ignore: mine, keep: eos_token_id, unordered: set, "
    keys += "moved: {from: ^old$, to: new}, defaults: {match: gain, is: 1}"
    run = diff(base, other, config=f"extends: []\ndiff: {{keys: {{{keys}}}}}")
    assert [change["key"] for change in run.report["comparison"]["configs"][0]["changed"]] == [
        "eos_token_id",
        "new",
        "gain",
    ]


def test_a_baseline_accepts_only_the_same_change(diff, tmp_path):
    known = tmp_path / "known.json"
    diff({"kinds": [1] * 50}, {"kinds": [2] * 50}, "--save-baseline", known)
    assert quiet(diff({"kinds": [1] * 50}, {"kinds": [2] * 50}, "--baseline", known))
    assert message(diff({"kinds": [1] * 50}, {"kinds": [3] * 50}, "--baseline", known))


def test_a_config_too_large_to_compare_is_no_pass(diff):
    table = {str(i): i for i in range(30000)}
    assert quiet(diff({"label2id": table, "n": 1}, {"label2id": {}, "n": 1}))
    run = diff({"table": table, "n": 1}, {"table": table, "n": 2})
    assert run.code == 2 and "too many" in run.stderr


def test_adapters(tmp_path):
    def adapter(name, **settings):
        (tmp_path / name).mkdir()
        shapes = {"q.lora_A": (2, 8), "q.lora_B": (8, 2), "v.lora_A": (2, 8), "v.lora_B": (8, 2)}
        state = {
            f"base_model.model.{key}.weight": noise(*shape, seed=i) for i, (key, shape) in enumerate(shapes.items())
        }
        save_file(state, tmp_path / name / "adapter_model.safetensors")
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 8, "target_modules": ["q", "v"]} | settings
        (tmp_path / name / "adapter_config.json").write_text(json.dumps(config))
        return tmp_path / name

    base = adapter("a")
    assert quiet(lens("diff", base, adapter("b", target_modules=["v", "q"], lora_dropout=0.1, use_rslora=False)))
    changed = message(lens("diff", base, adapter("c", lora_alpha=16, alpha_pattern={"q": 4}, use_rslora=True)))
    assert all(words in changed for words in ("lora_alpha went from 8 to 16", "alpha_pattern.q", "use_rslora"))


def test_gguf(tmp_path):
    def gguf(name, base, scaling=None):
        def describe(writer):
            writer.add_name(name)
            writer.add_file_type(len(name))
            writer.add_rope_freq_base(base)
            if scaling:
                writer.add_string("llama.rope.scaling.type", scaling)

        write(tmp_path / f"{name}.gguf", {"w": torch.ones(4).numpy()}, prepare=describe)
        return tmp_path / f"{name}.gguf"

    base = gguf("a", 1e4)
    assert quiet(lens("diff", base, gguf("bb", 1e4, "none")))
    changed = message(lens("diff", base, gguf("c", 5e5, "yarn")))
    assert changed == "llama.rope.freq_base went from 10000 to 500000, llama.rope.scaling.type went from unset to yarn"


def test_components_are_compared_one_by_one(tmp_path):
    for side, eps in {"a": 1, "b": 2}.items():
        for name, config in {"unet": {"eps": eps}, "vae": {"eps": 5}, "text_encoder": {"eps": -eps}}.items():
            folder_with(tmp_path / side / name, {"w": noise(4, seed=len(name))}, config)
        index = {name: ["diffusers", "Model"] for name in ("unet", "vae", "text_encoder")}
        (tmp_path / side / "model_index.json").write_text(json.dumps(index))
    findings = lens("diff", tmp_path / "a", tmp_path / "b").findings("config-changed")
    assert sorted(finding["file"].split("/")[-2] for finding in findings) == ["text_encoder", "unet"]
    assert quiet(lens("diff", tmp_path / "a", tmp_path / "b", "--include", "vae.**"))
