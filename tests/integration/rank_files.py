"""Rank files of any size. DTensors are torch's own; the other layouts follow their trainers' source."""

import argparse
import contextlib
import itertools
import json
import math
import re

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore


@contextlib.contextmanager
def as_rank(rank, ranks):
    """Saving needs no communication, so one process can be each rank in turn."""
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        yield
    finally:
        dist.destroy_process_group()


def sharded(tensor, mesh, placements):
    local = distribute_tensor(tensor, mesh, placements, src_data_rank=None).to_local().clone()
    return DTensor.from_local(local, mesh, placements, run_check=False, shape=tensor.shape, stride=tensor.stride())


def save_dtensors(state, folder, *mesh_shape, placements=None, name="model_world_size_{ranks}_rank_{rank}.pt"):
    folder.mkdir(parents=True, exist_ok=True)
    ranks = math.prod(mesh_shape)
    for rank in range(ranks):
        with as_rank(rank, ranks):
            mesh = init_device_mesh("cpu", mesh_shape)
            own = {
                key: sharded(t, mesh, placements(t) if placements else [Shard(0)]) if t.is_floating_point() else t
                for key, t in state.items()
            }
            torch.save(own, folder / name.format(ranks=ranks, rank=rank))
    return folder


def save_megatron(state, folder, ranks, stages=1, **more):
    def part(name, tensor, rank):
        if "norm" in name:
            return tensor
        return tensor.chunk(ranks, 1 if name.endswith(("linear_proj.weight", "linear_fc2.weight")) else 0)[rank].clone()

    def place(name):
        """The stage that holds a weight, and its name there."""
        if not (layer := re.search(r"layers\.(\d+)", name)):
            return (0 if "embedding" in name else stages - 1), name
        stage, number = divmod(int(layer[1]), layers // stages)
        return stage, name.replace(layer[0], f"layers.{number}")

    layers = len(set(re.findall(r"layers\.\d+", " ".join(state))))
    sizes = dict(tensor_model_parallel_size=ranks, pipeline_model_parallel_size=stages)
    args = argparse.Namespace(**sizes, **more.pop("args", {}))
    for rank, stage in itertools.product(range(ranks), range(stages)):
        (own := folder / (f"mp_rank_{rank:02}" + f"_{stage:03}" * (stages > 1))).mkdir(parents=True)
        model = {place(n)[1]: part(n, t, rank).contiguous() for n, t in state.items() if place(n)[0] == stage}
        torch.save({"args": args, "iteration": 10, "model": model} | more, own / "model_optim_rng.pt")
    return folder


def save_meta(state, folder, ranks, params, embedding_axis=0):
    def part(name, tensor, rank):
        if "norm" in name:
            return tensor
        if name.endswith(("wk.weight", "wv.weight")) and ranks > params["n_kv_heads"]:
            return tensor.chunk(params["n_kv_heads"])[rank * params["n_kv_heads"] // ranks].clone()
        axis = embedding_axis if name.startswith("tok") else int(name.endswith(("wo.weight", "w2.weight")))
        return tensor.chunk(ranks, axis)[rank].contiguous().clone()

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.json").write_text(json.dumps(params))
    for rank in range(ranks):
        torch.save({name: part(name, t, rank) for name, t in state.items()}, folder / f"consolidated.{rank:02}.pth")
    return folder


def save_zero(state, folder, stage, ranks, step=10):
    """Returns all that the files hold, whole: the weights, their moments and, below stage 3, their 16-bit copies."""

    def shares(tensors):
        if stage == 3:
            padded = [torch.cat([t.flatten(), torch.zeros(-t.numel() % ranks)]).view(ranks, -1) for t in tensors]
            return torch.cat(padded, 1)
        flat = torch.cat([t.flatten() for t in tensors])
        return torch.cat([flat, torch.zeros(-len(flat) % (2 * ranks))]).view(ranks, -1)

    folder.mkdir(parents=True, exist_ok=True)
    first = {name: torch.randn_like(t) * 1e-3 for name, t in state.items()}
    second = {name: t * t + 1e-9 for name, t in first.items()}
    masters, firsts, seconds = (shares(tensors.values()) for tensors in (state, first, second))
    module = {name: t.bfloat16() if stage < 3 else torch.empty(0).bfloat16() for name, t in state.items()}
    counts = dict(global_steps=step, skipped_steps=0, dp_world_size=ranks, mp_world_size=1)
    model = dict(module=module, param_shapes=[{name: t.shape for name, t in state.items()}], **counts)
    model["ds_config"] = {"zero_optimization": {"stage": stage}, "bf16": {"enabled": True}}
    for rank in range(ranks):
        if stage == 3 or rank == 0:
            torch.save(model, folder / f"{f'zero_pp_rank_{rank}_' if stage == 3 else ''}mp_rank_00_model_states.pt")
        moments = dict(step=torch.tensor(float(step)), exp_avg=firsts[rank].clone(), exp_avg_sq=seconds[rank].clone())
        adam = {"state": {0: moments}, "param_groups": [{"lr": 1e-3, "params": [0]}]}
        keys = ("fp32_flat_groups", "optimizer_state_dict", "single_partition_of_fp32_groups", "base_optimizer_state")
        own = dict(zip(keys[:2] if stage == 3 else keys[2:], ([masters[rank].clone()], adam), strict=True))
        own |= {"zero_stage": stage, "partition_count": ranks if stage == 3 else [ranks]}
        torch.save({"optimizer_state_dict": own}, folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
    whole = state | {f"optimizer.state.{name}.exp_avg": t for name, t in first.items()}
    whole |= {f"optimizer.state.{name}.exp_avg_sq": t for name, t in second.items()}
    return whole | ({f"module.{name}": t for name, t in module.items()} if stage < 3 else {})
