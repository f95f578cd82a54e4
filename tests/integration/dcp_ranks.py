"""Writes each kind of distributed checkpoint from four real ranks: python dcp_ranks.py FOLDER"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from support import SEED, noise
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

RANKS = 4
# Each tensor with the axis that it is cut on. "few" leaves two ranks with empty chunks.
CUTS = {
    "rows": (noise(37, 16, seed=1), 0),
    "columns": (noise(24, 30, seed=2).bfloat16(), 1),
    "depth": (noise(5, 6, 11, seed=3).half(), 2),
    "few": (noise(2, 40, seed=4), 0),
    "counts": (torch.arange(21.0), 0),
    "replicated": (noise(9, 9, seed=5), None),
    "scalar": (torch.tensor(0.25), None),
}
STATE = {name: tensor for name, (tensor, _) in CUTS.items()}


def write_fsdp(mesh, root):
    torch.manual_seed(SEED)
    net = torch.nn.Sequential(torch.nn.Linear(32, 50), torch.nn.LayerNorm(50), torch.nn.Linear(50, 7))
    fully_shard(net, mesh=mesh)
    optimizer = torch.optim.AdamW(net.parameters())
    for step in range(2):
        net(noise(16, 32, std=1, seed=step)).square().mean().backward()
        optimizer.step()
    model, moments = get_state_dict(net, optimizer)
    dcp.save({"model": model, "optimizer": moments, "step": 2}, checkpoint_id=root / "fsdp")
    flat = {f"model.{name}": tensor for name, tensor in model.items()}
    for name, state in moments["state"].items():
        flat |= {f"optimizer.state.{name}.{kind}": tensor for kind, tensor in state.items()}
    whole = {name: t.full_tensor() if isinstance(t, DTensor) else t for name, t in flat.items()}
    if dist.get_rank() == 0:
        torch.save(whole, root / "fsdp.pt")


def write(rank, root):
    dist.init_process_group("gloo", init_method=f"file://{root}/group", rank=rank, world_size=RANKS)
    line, grid = init_device_mesh("cpu", (RANKS,)), init_device_mesh("cpu", (2, 2))
    state = {
        name: distribute_tensor(tensor, line, [Replicate() if axis is None else Shard(axis)])
        for name, (tensor, axis) in CUTS.items()
    }
    with_step = state | {"step": 7}
    dcp.save(with_step, checkpoint_id=root / "plain")
    dcp.save(with_step, checkpoint_id=root / "per-rank", use_collectives=False)
    for name, options in {
        "threads": {"thread_count": 2},
        "zstd": {"_extensions": [ZStandard()]},
        "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
    }.items():
        dcp.save(with_step, storage_writer=dcp.FileSystemWriter(root / name, **options))
    tiles = {
        name: distribute_tensor(t, grid, [Shard(0), Shard(t.dim() - 1)]) if t.dim() > 1 else t
        for name, t in STATE.items()
    }
    dcp.save(tiles | {"step": 7}, checkpoint_id=root / "grid")
    files = {name: 1 + i % 2 for i, name in enumerate(STATE)}
    for name, merged in {"hub": False, "hub-merged": True}.items():
        writer = dcp.HuggingFaceStorageWriter(
            str(root / name), fqn_to_index_mapping=files, save_distributed=True, enable_consolidation=merged
        )
        dcp.save(state, storage_writer=writer)
    write_fsdp(line, root)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Forking spares each rank the import of torch.
    mp.start_processes(write, (Path(sys.argv[1]),), nprocs=RANKS, start_method="fork")
