"""What only one rank lacks, or has besides, must not vanish when the ranks are joined."""

import shutil

import pytest
import torch
from builders import edit_torch, mentions, quiet
from rank_files import save_dtensors, save_megatron, save_meta, save_zero
from support import lens, noise
from torch.distributed.tensor import Replicate, Shard

STATE = {"a.weight": noise(8, 8, seed=1), "b.weight": noise(8, 8, seed=2)}
NORM = noise(8).abs() + 0.5
NAN = torch.full((8, 8), torch.nan)


def rules(target):
    return {finding["rule"] for finding in lens("analyze", target).alarms}


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("length", [None, 10])
def test_a_zero_rank_without_its_moments(tmp_path, stage, length):
    def change(saved):
        state = saved["optimizer_state_dict"]["optimizer_state_dict" if stage == 3 else "base_optimizer_state"]["state"]
        if length:
            state[0]["exp_avg"] = state[0]["exp_avg"][:length].clone()
        else:
            state.clear()

    save_zero(STATE, tmp_path, stage, 2)
    edit_torch(tmp_path / "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt", change)
    assert "state-mismatch" in rules(tmp_path) and mentions(lens("analyze", tmp_path), "rank_1")


@pytest.mark.parametrize(("length", "code"), [(32, 0), (64, 1), (None, 1)])
def test_zeros_frozen_fragments(tmp_path, length, code):
    def add(saved, length):
        saved["module"]["c.weight"] = torch.empty(0)
        saved["frozen_param_shapes"] = {"c.weight": torch.Size([8, 8])}
        saved["frozen_param_fragments"] = {"c.weight": noise(length)} if length else {}

    save_zero(STATE, tmp_path, 3, 2)
    edit_torch(tmp_path / "zero_pp_rank_0_mp_rank_00_model_states.pt", lambda saved: add(saved, 32))
    edit_torch(tmp_path / "zero_pp_rank_1_mp_rank_00_model_states.pt", lambda saved: add(saved, length))
    assert lens("analyze", tmp_path).code == code


@pytest.mark.parametrize(("head", "code"), [(STATE["a.weight"], 0), (NAN, 1)], ids=["same", "other"])
def test_the_copy_of_a_tied_weight(tmp_path, head, code):
    def tie(saved):
        saved["shared_params"] = {"head.weight": "a.weight"}
        saved["module"]["head.weight"] = head.bfloat16()

    save_zero(STATE, tmp_path, 2, 2)
    edit_torch(tmp_path / "mp_rank_00_model_states.pt", tie)
    assert lens("analyze", tmp_path).code == code


def test_other_weights_in_deepspeeds_folder_are_read(tmp_path):
    save_zero(STATE, tmp_path / "global_step10", 2, 2)
    (tmp_path / "latest").write_text("global_step10")
    (tmp_path / "global_step10/ema").mkdir()
    torch.save({"w": NAN}, tmp_path / "global_step10/ema/model.pt")
    assert lens("analyze", tmp_path).code == 1


@pytest.mark.parametrize("placements", [[Replicate(), Shard(0)], [Replicate(), Replicate()]], ids=["hsdp", "ddp"])
def test_a_replica_without_a_weight(tmp_path, placements):
    save_dtensors(STATE, tmp_path, 2, 2, placements=lambda _: placements)
    assert quiet(lens("analyze", tmp_path))
    edit_torch(tmp_path / "model_world_size_4_rank_3.pt", lambda saved: saved.pop("b.weight"))
    run = lens("analyze", tmp_path)
    assert run.code == 1 and mentions(run, "rank_3")


def test_two_world_sizes_and_no_word_on_which_counts(tmp_path):
    save_dtensors(STATE, save_dtensors(STATE, tmp_path, 2), 4)
    assert lens("analyze", tmp_path).code == 2


def test_a_copy_without_values(tmp_path):
    save_meta({"tok_embeddings.weight": noise(16, 8), "norm.weight": NORM}, tmp_path, 2, dict(n_kv_heads=2, dim=8))
    assert quiet(lens("analyze", tmp_path))
    edit_torch(tmp_path / "consolidated.01.pth", lambda saved: saved.update({"norm.weight": NORM.to("meta")}))
    assert lens("analyze", tmp_path).code == 1


def test_a_gap_in_megatrons_ranks_shows_without_its_arguments(tmp_path):
    save_megatron({"output_layer.weight": noise(16, 8)}, tmp_path, 4)
    for file in tmp_path.glob("*/*.pt"):
        edit_torch(file, lambda saved: saved.pop("args"))
    shutil.rmtree(tmp_path / "mp_rank_01")
    assert "missing-shard" in rules(tmp_path)


@pytest.mark.parametrize("key", ["optimizer", "opt_param_scheduler"])
def test_a_megatron_rank_without_a_part_of_its_state(tmp_path, key):
    state = dict(optimizer={"optimizer": {"param_groups": [{"lr": 0.1}]}}, opt_param_scheduler={"num_steps": 80})
    save_megatron({"output_layer.weight": noise(16, 8)}, tmp_path, 2, **state)
    assert not rules(tmp_path)
    edit_torch(tmp_path / "mp_rank_01/model_optim_rng.pt", lambda saved: saved.pop(key))
    assert rules(tmp_path) == {"missing-state"} and mentions(lens("analyze", tmp_path), f"'{key}' in mp_rank_01")
