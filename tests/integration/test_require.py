"""`require`: tensors that a checkpoint must have."""

import pytest
import torch
from builders import as_gptq, cut, folder_with, quiet
from safetensors.torch import save_file
from support import lens, noise, save_sharded, transformer

STATE = transformer(layers=2, width=128)
UP = "model.layers.1.mlp.up_proj.weight"
VALUE = {"value_head.dense.weight": noise(4, 128, seed=77)}


@pytest.fixture
def run(tmp_path):
    def run(config, *args):
        (tmp_path / "rules.yaml").write_text(config)
        return lens(*args, "--config", tmp_path / "rules.yaml")

    return run


@pytest.fixture
def model(tmp_path):
    return folder_with(tmp_path / "m", STATE)


@pytest.mark.parametrize("command", [["analyze"], ["analyze", "--headers-only"], ["tree"]])
def test_only_the_unmatched_globs_are_named(run, model, command):
    assert quiet(run(f"require: [{UP}, '**.mlp.**']", *command, model))
    lacking = run(f"require:\n- {UP}\n- value_head.**\n- score.weight", *command, model)
    (finding,) = lacking.findings("missing-tensor")
    assert (lacking.code, finding["tensors"]) == (1, ["value_head.**", "score.weight"])
    assert "rules.yaml:3" in finding["message"] and "up_proj" not in finding["message"]
    assert "did you mean" not in finding["advice"]


@pytest.mark.parametrize(
    ("glob", "near"),
    [
        ("**.up_porj.weight", "**.up_proj.weight"),
        ("*.up_proj.weight", "**.up_proj.weight"),
        ("layers.1.mlp.up_proj.weight", "**.layers.1.mlp.up_proj.weight"),
        ("model.layers.1", "model.layers.1.**"),
    ],
)
def test_a_near_name_is_suggested(run, model, glob, near):
    (finding,) = run(f"require: '{glob}'", "analyze", model).findings("missing-tensor")
    assert f"did you mean '{near}'" in finding["advice"]


def test_entries_add_up_and_can_be_ignored(run, model, tmp_path):
    (tmp_path / "team.yaml").write_text("require: [a, b]")
    config = "extends: team.yaml\nrequire: [b, c]\n"
    assert run(config, "analyze", model).findings("missing-tensor")[0]["tensors"] == ["a", "b", "c"]
    assert run(config, "rules").report["require"] == ["a", "b", "c"]
    (finding,) = run(config + "ignore: {rule: missing-tensor, name: a}", "analyze", model).findings("missing-tensor")
    assert finding["tensors"] == ["b", "c"] and "'a'" not in finding["message"]


def test_a_baseline_accepts_only_what_it_saw(run, model, tmp_path):
    run("require: a", "analyze", model, "--save-baseline", tmp_path / "known.json")
    assert run("require: a", "analyze", model, "--baseline", tmp_path / "known.json").code == 0
    assert run("require: [a, b]", "analyze", model, "--baseline", tmp_path / "known.json").flagged(
        "missing-tensor"
    ) == {"b"}


def test_tied_and_quantized_weights_count(run, tmp_path):
    torch.save(STATE | {"tied.weight": STATE[UP]}, tmp_path / "tied.pt")
    assert run("require: tied.weight", "analyze", tmp_path / "tied.pt").code == 0
    packed = as_gptq(STATE)
    assert UP not in packed
    assert not run(f"require: {UP}", "analyze", folder_with(tmp_path / "q", packed)).findings("missing-tensor")


def test_a_selection_neither_hides_nor_causes_it(run, model):
    assert quiet(run(f"require: {UP}", "analyze", model, "--exclude", UP))
    assert run("require: score.weight", "analyze", model, "--include", UP).findings("missing-tensor")


def test_lost_names_are_not_reported_again(run, tmp_path):
    torch.save(STATE | VALUE, tmp_path / "m.pt")
    cut(tmp_path / "m.pt")
    (tmp_path / "s").mkdir()
    save_sharded(STATE | VALUE, tmp_path / "s", save_file)
    for shard in (tmp_path / "s").glob("*.safetensors"):
        shard.unlink()
    for target in ("m.pt", "s"):
        damaged = run("require: value_head.**", "analyze", tmp_path / target)
        assert damaged.code == 1 and not damaged.findings("missing-tensor")


def test_a_side_file_owes_nothing_but_is_no_model(run, model, tmp_path):
    torch.save({"last_epoch": 3, "base_lrs": [0.1], "_step_count": 4}, tmp_path / "scheduler.pt")
    assert quiet(run(f"require: {UP}", "analyze", model, tmp_path / "scheduler.pt"))
    alone = run(f"require: {UP}", "analyze", tmp_path / "scheduler.pt")
    assert alone.code == 2 and "no model" in alone.stderr


def test_a_comparison_asks_it_of_the_second(run, model, tmp_path):
    tuned = folder_with(tmp_path / "tuned", STATE | VALUE)
    flags = "--exclude", "value_head.**"
    assert quiet(run("require: value_head.**", "diff", model, tuned, *flags))
    assert run("require: value_head.**", "diff", tuned, model, *flags).findings("missing-tensor")
    assert run("require: value_head.**", "quant", model, model).findings("missing-tensor")
    assert len(run("require: score.**", "drift", model, tuned).findings("missing-tensor")) == 2
    wrapped = folder_with(tmp_path / "wrapped", {f"module.{name}": tensor for name, tensor in STATE.items()})
    assert quiet(run(f"require: {UP}", "diff", model, wrapped))


def test_saved_logits_are_no_model(run, tmp_path):
    save_file({"logits": noise(8, 50, std=3)}, tmp_path / "l.safetensors")
    assert quiet(run(f"require: {UP}", "logits", tmp_path / "l.safetensors", tmp_path / "l.safetensors"))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("require: [{name: a}]", "needs text"),
        ("require: ['']", "empty"),
        ("requires: [a]", "'require'?"),
        ("require: a\nrules: {missing-tensor: {enabled: false}}", "no effect"),
    ],
)
def test_mistakes(run, config, words):
    refused = run(config, "analyze", "absent.pt")
    assert refused.code == 2 and "rules.yaml:1:" in refused.stderr and words in refused.stderr
