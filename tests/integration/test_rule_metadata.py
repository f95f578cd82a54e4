"""Rules read the numbers that a checkpoint declares."""

import json

import numpy as np
import pytest
import torch
from builders import folder_with, quiet
from gguf_files import write
from safetensors.torch import save_file
from support import lens, noise

STATE = {"fc.weight": noise(8, 16), "fc.bias": noise(8, seed=1)}
CONFIG = {
    "hidden_size": 16,
    "eps": 1e-5,
    "tied": True,
    "depths": [2, 6],
    "name": "half a pair: \ud800",
    "window": None,
    "rope_parameters": {"rope_theta": 5e5},
    "text_config": {"inner": {"top-k": 3}},
}


@pytest.fixture
def run(tmp_path):
    def run(rule, *args):
        (tmp_path / "rules.yaml").write_text(json.dumps({"rules": {"mine": rule}}))
        return lens(*args, "--config", tmp_path / "rules.yaml")

    return run


@pytest.fixture
def shown(run):
    def shown(message, *args):
        (finding,) = run({"when": "true", "message": message, "group": True}, "analyze", *args).findings("mine")
        return finding["message"]

    return shown


@pytest.fixture
def model(tmp_path):
    return folder_with(tmp_path / "m", STATE, CONFIG)


@pytest.mark.parametrize("flags", [[], ["--headers-only"]])
def test_any_number_of_a_config(shown, run, model, flags):
    names = "hidden_size eps tied depths.1 rope_parameters.rope_theta text_config.inner.top_k name window absent"
    message = " ".join(f"{{config.{name}}}" for name in names.split())
    assert shown(message, model, *flags) == "16 1e-05 1 6 500000 3 undefined undefined undefined"
    assert run({"when": "cols==config.hidden_size*.5*2"}, "analyze", model, *flags).flagged("mine") == {"fc.weight"}
    assert quiet(run({"when": "cols > config.hidden_size"}, "analyze", model, *flags))


def test_plain_metadata(shown, tmp_path):
    torch.save({"state_dict": STATE, "global_step": 700, "epoch": 2, "best_acc": 0.5}, tmp_path / "m.ckpt")
    assert shown("{global_step} {epoch} {metadata.best_acc}", tmp_path / "m.ckpt") == "700 2 0.5"
    save_file(STATE, tmp_path / "m.safetensors", {"steps": "12", "note": "12 monkeys"})
    assert shown("{metadata.steps} {metadata.note}", tmp_path / "m.safetensors") == "12 undefined"
    write(tmp_path / "m.gguf", {"w": np.ones(4, "f")}, "gpt-oss", lambda writer: writer.add_context_length(9))
    assert shown("{gpt_oss.context_length} {gguf.gpt_oss.context_length}", tmp_path / "m.gguf") == "9 9"


@pytest.mark.parametrize(
    ("when", "near"),
    [
        ("cols > config.hiden_size", "'config.hidden_size'"),
        ("config.rope_theta < 1", "'config.rope_parameters.rope_theta'"),
        ("ndim == 2 && cols > config.hiden_size", "'config.hidden_size'"),
        ("ndim == 2 && std < 9 && cols > config.hiden_size", "'config.hidden_size'"),
        ("global_step > 9", "'global_step'"),
    ],
)
def test_a_key_that_is_lacking_is_no_pass(run, model, when, near):
    idle = run({"when": when}, "analyze", model)
    assert idle.code == 2 and "has no number" in idle.stderr and near in idle.stderr
    assert quiet(run({"when": when, "optional": True}, "analyze", model))


def test_fallback(run, model):
    assert quiet(run({"when": "cols > fallback(config.d_model, config.hidden_size)"}, "analyze", model))
    assert run({"when": "cols > fallback(config.d_model, 8)"}, "analyze", model).flagged("mine") == {"fc.weight"}


def test_a_file_is_read_without_its_config(run, model):
    idle = run({"when": "cols > config.hidden_size"}, "analyze", model / "model.safetensors")
    assert idle.code == 2 and "folder" in idle.stderr


@pytest.mark.parametrize("name", ["sdt", "hidden_size", "global_stp", "std.max", "stats.std", "config."])
def test_a_misspelt_metric_is_still_a_mistake(run, name):
    refused = run({"when": f"{name} > 1", "optional": True}, "analyze", "absent.pt")
    assert refused.code == 2 and "unknown metric" in refused.stderr


def test_each_component_has_its_own_config(run, tmp_path):
    root = tmp_path / "p"
    for name, config in {"unet": {"width": 16}, "text_encoder": {"width": 4}, "vae": {"other": 1}}.items():
        state = {key: tensor + noise(*tensor.shape, seed=len(name)) for key, tensor in STATE.items()}
        folder_with(root / name, state, config)
    index = {name: ["diffusers", "Model"] for name in ("unet", "text_encoder", "vae")}
    (root / "model_index.json").write_text(json.dumps(index))
    assert run({"when": "cols > config.width"}, "analyze", root).flagged("mine") == {"text_encoder.fc.weight"}
    assert quiet(run({"when": "cols > 9 * config.width"}, "analyze", root))
    assert len(run({"when": "cols == unet.config.width"}, "analyze", root).flagged("mine")) == 3
    assert run({"match": "vae.**", "when": "ndim == 2 && cols > config.width"}, "analyze", root).code == 2
    pairs = run({"when": "rel_l2 == 0 && cols > config.width"}, "diff", root, root)
    assert pairs.flagged("mine") == {"text_encoder.fc.weight"}


def test_a_pair_has_the_metadata_of_the_second(run, tmp_path):
    for step in (10, 20):
        state = {name: tensor * (1 + step / 1e4) for name, tensor in STATE.items()}
        torch.save({"state_dict": state, "global_step": step}, tmp_path / f"{step}.ckpt")
    saves = tmp_path / "10.ckpt", tmp_path / "20.ckpt"
    for command in ("diff", "drift"):
        assert run({"when": "rel_l2 > 0 && global_step == 20"}, command, *saves).findings("mine")
        assert not run({"when": "rel_l2 > 0 && global_step == 10"}, command, *saves).findings("mine")
    idle = run({"when": "rel_l2 > epoch"}, "drift", *saves)
    assert idle.code == 2 and "'epoch'" in idle.stderr
