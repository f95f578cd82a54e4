"""Rank files as whole tensors. tests/fixtures/ranks/make.py has the real trainers write the fixtures."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from builders import cut, edit_json, edit_torch, mentions, quiet
from rank_files import as_rank, save_dtensors, save_megatron, save_meta, save_zero, sharded
from safetensors.torch import load_file, save_file
from support import assert_metrics, assert_reads, flip_lowest_bit, lens, noise, transformer
from torch.distributed._shard import sharded_tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.placement_types import _StridedShard

FIXTURES = Path(__file__).parents[1] / "fixtures/ranks"
STATE = transformer(layers=2, width=24)
UP = "model.layers.1.mlp.up_proj.weight"


def fixture(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def assert_same_bits(folder, state, tmp_path, *options):
    save_file({name: tensor.contiguous().clone() for name, tensor in state.items()}, tmp_path / "whole.safetensors")
    run = lens("diff", tmp_path / "whole.safetensors", folder, *options)
    statuses = {pair["name"]: pair["status"] for pair in run.report["comparison"]["tensors"]}
    assert quiet(run) and statuses == dict.fromkeys(state, "identical")


def the_error(run):
    [error] = [finding for finding in run.alarms if finding["severity"] == "error"]
    assert run.code == 1
    return error


def zero_file(folder, rank):
    return folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"


def model_file(folder, rank, ranks=3):
    return folder / f"model_world_size_{ranks}_rank_{rank}.pt"


@pytest.mark.parametrize("seed", range(12))
def test_zero_of_any_shapes_gives_the_weights_and_their_moments(tmp_path, seed):
    draw = random.Random(seed)
    shapes = [[draw.randint(1, 9) for _ in range(draw.randint(1, 4))] for _ in range(draw.randint(1, 8))]
    state = {f"part{i}.value": noise(*shape, seed=i) for i, shape in enumerate(shapes)}
    whole = save_zero(state, tmp_path / "save", 2 + seed % 2, draw.choice([1, 2, 3, 5, 11]))
    whole = {name: tensor for name, tensor in whole.items() if not name.startswith("module.")}
    assert_same_bits(tmp_path / "save", whole | {"optimizer.param_groups.0.step": torch.tensor(10.0)}, tmp_path)


def test_the_trainers_stage_3_has_its_weights_only_in_the_ranks(tmp_path):
    save, whole = FIXTURES / "trainer-zero3/checkpoint-4", load_file(FIXTURES / "trainer-zero3.safetensors")
    assert_same_bits(save, whole, tmp_path, "--skip-optimizer")
    run = lens("analyze", save)
    assert not run.report["findings"] and run.checkpoint["parameter_count"] == sum(map(torch.numel, whole.values()))


def test_beside_the_trainers_own_weights_zero_is_optimizer_state():
    run = lens("analyze", FIXTURES / "trainer-zero2/checkpoint-4")
    assert not run.report["findings"]
    for name, tensor in load_file(FIXTURES / "trainer-zero2.safetensors").items():
        assert_metrics(run.tensors[f"optimizer.master.{name}"], tensor)
        assert (run.tensors[name]["dtype"], run.tensors[f"optimizer.master.{name}"]["bucket"]) == ("BF16", "optimizer")


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize(("damage", "rule"), [(Path.unlink, "missing-shard"), (cut, "truncated")])
def test_a_lost_zero_rank_is_one_error_with_its_name(tmp_path, stage, rank, damage, rule):
    save_zero(STATE, tmp_path, stage, 3)
    damage(zero_file(tmp_path, rank))
    error = the_error(lens("analyze", tmp_path))
    assert (error["rule"], error["file"]) == (rule, str(zero_file(tmp_path, rank))) and error["tensors"]


@pytest.mark.parametrize("stage", [2, 3])
def test_zero_without_a_model_file(tmp_path, stage):
    save_zero(STATE, tmp_path, stage, 3)
    (gone := next(tmp_path.glob("*0_mp_rank_00_model*" if stage == 3 else "mp_rank*"))).unlink()
    assert the_error(lens("analyze", tmp_path))["file"] == str(gone)


@pytest.mark.parametrize(("stage", "code"), [(2, 0), (3, 1)])
def test_zero_without_any_optimizer_file(tmp_path, stage, code):
    save_zero(STATE, tmp_path / "global_step10", stage, 2)
    for rank in range(2):
        zero_file(tmp_path / "global_step10", rank).unlink()
    run = lens("analyze", tmp_path / "global_step10")
    assert run.code == code and mentions(run, "rank_0_mp_rank_00_optim") and lens("resume", tmp_path).code == 1


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize(
    "other", [dict(step=9), dict(ranks=4), dict(state=transformer(layers=1, width=24))], ids=lambda other: [*other][0]
)
def test_a_zero_rank_of_another_save(tmp_path, stage, other):
    save_zero(STATE, tmp_path / "save", stage, 3)
    save_zero(**dict(state=STATE, folder=tmp_path / "other", stage=stage, ranks=3) | other)
    assert quiet(lens("analyze", tmp_path / "save"))
    shutil.copy(zero_file(tmp_path / "other", 1), tmp_path / "save")
    error = the_error(lens("analyze", tmp_path / "save"))
    assert (error["rule"], error["file"]) == ("state-mismatch", str(zero_file(tmp_path / "save", 1)))


def test_a_zero_rank_too_many(tmp_path):
    save_zero(STATE, tmp_path, 2, 2)
    shutil.copy(zero_file(tmp_path, 1), zero_file(tmp_path, 2))
    assert "rank_2" in the_error(lens("analyze", tmp_path))["message"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_zeros_masters_round_to_its_weights_unless_ranks_were_swapped(tmp_path, dtype):
    state = STATE | {"odd.value": torch.tensor([0.0, -0.0, 3e-8, -1e-7, 6e-5, 1e-40, 1 + 2**-8, 1 - 2**-12])}
    save_zero(state, tmp_path, 2, 3)
    weights = {name: tensor.to(dtype) for name, tensor in state.items()}
    edit_torch(tmp_path / "mp_rank_00_model_states.pt", lambda model: model.update(module=weights))
    assert quiet(lens("analyze", tmp_path))
    weights[UP] = weights[UP].clone()
    weights[UP][3, 3] *= 1.03
    edit_torch(tmp_path / "mp_rank_00_model_states.pt", lambda model: model.update(module=weights))
    assert the_error(lens("analyze", tmp_path))["tensors"] == [UP]
    first, second = (zero_file(tmp_path, rank).read_bytes() for rank in (0, 1))
    zero_file(tmp_path, 0).write_bytes(second)
    zero_file(tmp_path, 1).write_bytes(first)
    assert "model.embed_tokens.weight" in lens("analyze", tmp_path).flagged("state-mismatch")


def test_a_nan_is_placed_in_the_whole_tensor_and_in_its_ranks_file(tmp_path):
    poisoned = STATE[UP].clone()
    poisoned[90, 5] = torch.nan
    save_zero(STATE | {UP: poisoned}, tmp_path, 3, 3)
    error = the_error(lens("analyze", tmp_path))
    assert (error["tensors"], error["index"], error["file"]) == ([UP], [90, 5], str(zero_file(tmp_path, 2)))
    assert torch.frombuffer(
        bytearray(zero_file(tmp_path, 2).read_bytes()[error["offset"] :][:4]), dtype=torch.float32
    ).isnan()


def test_zero_with_model_parallelism_is_checked_in_parts(tmp_path):
    save_zero(STATE, tmp_path, 2, 2)
    edit_torch(tmp_path / "mp_rank_00_model_states.pt", lambda model: model.update(mp_world_size=2))
    assert mentions(lens("analyze", tmp_path), "mp_rank_01_model_states.pt")
    for file in list(tmp_path.iterdir()):
        shutil.copy(file, str(file).replace("mp_rank_00", "mp_rank_01"))
    run = lens("analyze", tmp_path)
    assert run.code == 0 and f"rank_0_mp_rank_01.{UP}" in run.flagged("unjoined-tensor") and UP not in run.tensors


def by_rank(*choices):
    return lambda tensor: [Shard(min(p, tensor.ndim - 1)) if isinstance(p, int) else p for p in choices]


@pytest.mark.parametrize(
    ("mesh", "placements"),
    [
        ((1,), by_rank(0)),
        ((5,), by_rank(0)),
        ((13,), by_rank(1)),
        ((2,), by_rank(Replicate())),
        ((2, 3), by_rank(Replicate(), 0)),
        ((3, 2), by_rank(0, 1)),
        ((2, 2), by_rank(0, 0)),
        ((3, 2), by_rank(_StridedShard(0, split_factor=2), 0)),
    ],
)
def test_dtensors_on_any_mesh(tmp_path, mesh, placements):
    state = STATE | {"position_ids": torch.arange(9), "conv.weight": noise(6, 4, 3, seed=77)}
    save = save_dtensors(state, tmp_path / "actor", *mesh, placements=placements)
    assert_same_bits(save, state, tmp_path)
    run = lens("analyze", save)
    assert_reads(run, state)
    assert not run.report["findings"] and run.checkpoint["coverage"]["bytes_checksummed"] > 0


def test_verls_own_save(tmp_path):
    save = fixture("verl", tmp_path) / "global_step_4"
    assert_same_bits(save / "actor", load_file(FIXTURES / "verl.safetensors"), tmp_path, "--skip-optimizer")
    moment = lens("analyze", save / "actor").tensors["optimizer.state.0.exp_avg"]
    assert (moment["shape"], moment["bucket"]) == ([31, 8], "optimizer")
    shutil.copytree(save / "actor", save / "critic")
    shutil.copy(FIXTURES / "verl.safetensors", save / "actor/huggingface/model.safetensors")
    run = lens("analyze", save)
    assert quiet(run) and {"actor.lm_head.weight", "critic.lm_head.weight"} < set(run.tensors)
    (save / "critic/extra_state_world_size_3_rank_1.pt").unlink()
    assert the_error(lens("analyze", save))["file"].endswith("critic/extra_state_world_size_3_rank_1.pt")


def test_files_of_another_world_size(tmp_path):
    save = fixture("verl", tmp_path) / "global_step_4/actor"
    save_dtensors(load_file(FIXTURES / "verl.safetensors"), save, 2)
    assert quiet(lens("analyze", save))
    edit_json(save / "fsdp_config.json", world_size=2)
    assert any("optim files are of a run on 3 ranks" in f["message"] for f in lens("analyze", save).alarms)


@pytest.mark.parametrize("name", ["model_rank{rank}.pt", "rank_{rank:03}.pth", "pytorch_model_fsdp_0_rank{rank}.bin"])
@pytest.mark.parametrize("rank", [0, 2])
def test_the_mesh_says_how_many_files_there_are(tmp_path, name, rank):
    assert_same_bits(save := save_dtensors(STATE, tmp_path / "save", 3, name=name), STATE, tmp_path)
    (save / name.format(rank=rank)).unlink()
    error = the_error(lens("analyze", save))
    assert error["file"] == str(save / name.format(rank=rank)) and UP in error["tensors"]


def test_a_dtensor_file_under_another_ranks_name(tmp_path):
    save_dtensors(STATE, tmp_path, 3)
    first, second = (model_file(tmp_path, rank).read_bytes() for rank in (1, 2))
    model_file(tmp_path, 1).write_bytes(second)
    model_file(tmp_path, 2).write_bytes(first)
    assert any(
        "holds the parts of rank 2" in f["message"] for f in lens("analyze", tmp_path).findings("state-mismatch")
    )


def test_replicas_that_differ_in_one_bit(tmp_path):
    placements = by_rank(Replicate(), 0)
    save = save_dtensors(STATE, tmp_path / "save", 3, 2, placements=placements)
    changed = STATE[UP].clone()
    changed.view(torch.int32)[-1, -1] ^= 1
    shutil.copy(
        model_file(save_dtensors(STATE | {UP: changed}, tmp_path / "other", 3, 2, placements=placements), 5, 6), save
    )
    for command in (["analyze", save], ["diff", save, save], ["analyze", save, "--num-workers", "1"]):
        finding = lens(*command).findings("state-mismatch")[0]
        assert (finding["tensors"], finding["file"]) == ([UP], str(model_file(save, 5, 6)))
    assert quiet(lens("analyze", save, "--exclude", UP))


def test_damage_to_a_replica_is_reported_as_damage(tmp_path):
    save_dtensors(STATE, tmp_path, 3, placements=by_rank(Replicate()))
    assert flip_lowest_bit(model_file(tmp_path, 2), STATE[UP])
    error = the_error(lens("analyze", tmp_path))
    assert (error["rule"], error["file"]) == ("checksum-mismatch", str(model_file(tmp_path, 2)))


@pytest.mark.parametrize(("buffer", "code"), [("rotary.inv_freq", 1), ("norm.running_mean", 0), ("loss", 0)])
def test_plain_tensors_are_shared_unless_they_are_each_ranks_own(tmp_path, buffer, code):
    for rank in range(2):
        with as_rank(rank, 2):
            weight = sharded(STATE[UP], init_device_mesh("cpu", (2,)), [Shard(0)])
            model = {UP: weight, buffer: noise(4, seed=rank).abs()}
            torch.save({"model": model, "data": {"order": torch.arange(5) + rank}}, tmp_path / f"rank{rank}.pt")
    run = lens("analyze", tmp_path)
    assert run.code == code and run.flagged("state-mismatch") == ({f"model.{buffer}"} if code else set())


def test_sharded_tensors(tmp_path):
    (save := tmp_path / "save").mkdir()
    places = [sharded_tensor.ShardMetadata([32 * r, 0], [32, 24], f"rank:{r}/cpu") for r in range(3)]
    whole = sharded_tensor.ShardedTensorMetadata(places, STATE[UP].shape)
    for rank, part in enumerate(STATE[UP].chunk(3)):
        with as_rank(rank, 3):
            shards = [sharded_tensor.Shard(part.clone(), places[rank])]
            tensor = sharded_tensor.ShardedTensor._init_from_local_shards_and_global_metadata(shards, whole)
            torch.save({UP: tensor}, model_file(save, rank))
    assert_same_bits(save, {UP: STATE[UP]}, tmp_path)


@pytest.mark.parametrize("kind", ["plain", "partial", "submesh"])
def test_where_the_files_do_not_say_nothing_is_joined(tmp_path, kind):
    for rank in range(4):
        with as_rank(rank, 4):
            mesh, part = init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b")), STATE[UP].chunk(4)[rank].clone()
            part[0, 0] = torch.nan if rank == 3 else 0.01
            place = {"partial": (mesh, [Partial(), Shard(0)]), "submesh": (mesh["b"], [Shard(0)])}.get(kind)
            torch.save({UP: DTensor.from_local(part, *place) if place else part}, tmp_path / f"model_rank_{rank}.pt")
    run = lens("analyze", tmp_path)
    assert run.flagged("unjoined-tensor") == set(run.tensors) == {f"rank_{rank}.{UP}" for rank in range(4)}
    assert the_error(run)["tensors"] == [f"rank_3.{UP}"]


@pytest.mark.parametrize("names", [("lora_rank4.pt", "lora_rank8.pt"), ("step_1_rank0.pt", "step_2_rank0.pt")])
def test_not_every_numbered_rank_is_a_part_of_one_save(tmp_path, names):
    for name in names:
        torch.save(STATE, tmp_path / name)
    run = lens("analyze", tmp_path)
    assert run.code == 2 and "several" in run.stderr


@pytest.mark.parametrize(
    ("whole", "ranks"), [("megatron", "megatron-tensor-pipeline"), ("megatron-moe", "megatron-moe-tensor-expert")]
)
def test_megatrons_own_modules_on_any_grid(tmp_path, whole, ranks):
    model = torch.load(FIXTURES / whole / "iter_0000004/mp_rank_00/model_optim_rng.pt", weights_only=False)["model"]
    state = {name: tensor for name, tensor in model.items() if torch.is_tensor(tensor)}
    for name in (whole, ranks):
        assert_same_bits(FIXTURES / name / "iter_0000004", state, tmp_path)


@pytest.mark.parametrize("folder", ["mp_rank_00_000", "mp_rank_01_001"])
@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_lost_megatron_rank(tmp_path, folder, is_emptied):
    save = fixture("megatron-tensor-pipeline", tmp_path) / "iter_0000004"
    (save / folder / "model_optim_rng.pt").unlink() if is_emptied else shutil.rmtree(save / folder)
    error = the_error(lens("analyze", save))
    assert error["rule"] == "missing-shard" and folder in error["message"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda saved: saved.update(iteration=3), "mp_rank_01_001/model_optim_rng.pt is at step 3"),
        (lambda saved: setattr(saved["args"], "tensor_model_parallel_size", 4), "not of a run with the sizes"),
        (lambda saved: saved["model1"]["decoder.final_layernorm.weight"].mul_(1.01), "copies that must be equal"),
        (lambda saved: saved["model1"].pop("output_layer.weight"), "different models"),
    ],
)
def test_megatron_ranks_that_disagree(tmp_path, change, said):
    save = fixture("megatron-tensor-pipeline", tmp_path) / "iter_0000004"
    edit_torch(save / "mp_rank_01_001/model_optim_rng.pt", change)
    error = the_error(lens("analyze", save))
    assert error["rule"] == "state-mismatch" and said in error["message"]


def test_a_module_that_megatron_does_not_have_stays_in_parts(tmp_path):
    state = {"decoder.layers.0.mlp.linear_fc2.weight": noise(8, 16), "decoder.layers.0.mixer.in.weight": noise(16, 8)}
    run = lens("analyze", save_megatron(state, tmp_path, 2))
    assert run.flagged("unjoined-tensor") == {f"mp_rank_0{rank}.decoder.layers.0.mixer.in.weight" for rank in (0, 1)}
    assert quiet(run) and run.tensors["decoder.layers.0.mlp.linear_fc2.weight"]["shape"] == [8, 16]


def test_megatrons_distributed_optimizer(tmp_path):
    more = dict(optimizer={"optimizer": {"param_groups": [{"lr": 0.1}]}}, opt_param_scheduler={"num_steps": 80})
    state = {"output_layer.weight": noise(16, 8)}
    save = save_megatron(state, tmp_path / "iter_0000010", 2, args={"use_distributed_optimizer": True}, **more)
    assert [finding["rule"] for finding in lens("analyze", save).alarms] == ["missing-state"]
    torch.save({0: {"exp_avg": noise(64)}}, save / "mp_rank_00/distrib_optim.pt")
    assert the_error(lens("analyze", save))["file"].endswith("mp_rank_01/distrib_optim.pt")
    shutil.copy(save / "mp_rank_00/distrib_optim.pt", save / "mp_rank_01")
    assert quiet(lens("analyze", save)) and lens("resume", tmp_path).report["resume"]["step"] == 10
    assert "iter_0000020" in the_error(lens("analyze", save.rename(tmp_path / "iter_0000020")))["message"]


PARAMS = {"dim": 32, "n_layers": 2, "n_heads": 8, "n_kv_heads": 2}
LAYER = {"attention.wq": (32, 32), "attention.wk": (8, 32), "attention.wv": (8, 32), "attention.wo": (32, 32)}
LAYER |= {"feed_forward.w1": (48, 32), "feed_forward.w2": (32, 48), "feed_forward.w3": (48, 32), "ffn_norm": (32,)}
SHAPES = {f"layers.{i}.{name}": shape for i in range(2) for name, shape in LAYER.items()}
SHAPES |= {"tok_embeddings": (64, 32), "norm": (32,), "output": (64, 32)}
LLAMA = {f"{name}.weight": noise(*shape, seed=i) + ("norm" in name) for i, (name, shape) in enumerate(SHAPES.items())}


@pytest.mark.parametrize(("ranks", "embedding_axis"), [(1, 0), (2, 0), (2, 1), (4, 0)])
def test_metas_files(tmp_path, ranks, embedding_axis):
    assert_same_bits(save_meta(LLAMA, tmp_path / "llama", ranks, PARAMS, embedding_axis), LLAMA, tmp_path)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("has_params", [False, True])
def test_metas_last_file_is_missed_too(tmp_path, rank, has_params):
    (save_meta(LLAMA, tmp_path, 2, PARAMS) / f"consolidated.0{rank}.pth").unlink()
    if not has_params:
        (tmp_path / "params.json").unlink()
    assert the_error(lens("analyze", tmp_path))["file"].endswith(f"consolidated.0{rank}.pth")


def test_metas_norms_are_copies_and_a_converted_model_comes_first(tmp_path):
    edit_torch(save_meta(LLAMA, tmp_path, 2, PARAMS) / "consolidated.01.pth", lambda own: own["norm.weight"].mul_(2))
    assert the_error(lens("analyze", tmp_path))["tensors"] == ["norm.weight"]
    save_file(STATE, tmp_path / "model.safetensors")
    assert_reads(lens("analyze", tmp_path), STATE)


def test_a_manifest_covers_the_whole_tensors(tmp_path):
    save_file(STATE, tmp_path / "merged.safetensors")
    assert lens("analyze", save_dtensors(STATE, tmp_path / "save", 3), "--save-manifest", tmp_path / "m").code == 0
    assert quiet(lens("analyze", tmp_path / "merged.safetensors", "--manifest", tmp_path / "m"))


def test_a_world_size_past_the_limit_is_refused(tmp_path):
    torch.save(STATE, tmp_path / "model_world_size_999999999_rank_0.pt")
    run = lens("analyze", tmp_path)
    assert run.code == 2 and "100,000" in json.dumps(run.report["errors"])
