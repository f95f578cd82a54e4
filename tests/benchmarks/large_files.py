"""Checks metrics and peak memory on files over 4 GiB: python large_files.py [SCRATCH_FOLDER]

Run by hand. Needs GNU time, 6 GiB of disk and 12 GiB of memory, and deletes what it made. LENS names the binary.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

LIMIT_MIB = 256
RANKS = 2
BLOCK_ROWS, COLUMNS = 1024, 8192
# Blocks of 32 MiB. zstd shrinks them by a few percent, and the folder is still over 4 GiB.
PTH_BLOCKS = {"huge": 130, "after": 1}
DCP_BLOCKS = {f"part{letter}": 36 for letter in "abcd"}
NOISE = np.random.default_rng(0).standard_normal((BLOCK_ROWS, COLUMNS), dtype=np.float32)


def block(name: str, index: int) -> torch.Tensor:
    """No two blocks have the same scale, so one that is read twice or from the wrong place shows."""
    return torch.from_numpy(NOISE * np.float32(0.02 + 1e-4 * index + 1e-6 * sum(name.encode())))


def build(name: str, blocks: int, columns: slice) -> torch.Tensor:
    tensor = torch.empty(blocks * BLOCK_ROWS, columns.stop - columns.start)
    for index, rows in enumerate(tensor.split(BLOCK_ROWS)):
        rows.copy_(block(name, index)[:, columns])
    return tensor


def expected_metrics(name: str, blocks: int) -> dict[str, float]:
    total, squares, low, high = 0.0, 0.0, np.inf, -np.inf
    for index in range(blocks):
        values = block(name, index).numpy().ravel().astype(np.float64)
        total, squares = total + values.sum(), squares + np.einsum("i,i", values, values)
        low, high = min(low, values.min()), max(high, values.max())
    count = blocks * NOISE.size
    mean = total / count
    return {"mean": mean, "std": (squares / count - mean**2) ** 0.5, "l2_norm": squares**0.5, "min": low, "max": high}


def write_pth(scratch: Path) -> Path:
    torch.save({name: build(name, blocks, slice(0, COLUMNS)) for name, blocks in PTH_BLOCKS.items()}, scratch / "m.pth")
    return scratch / "m.pth"


def write_rank(rank: int, scratch: Path) -> None:
    dist.init_process_group("gloo", init_method=f"file://{scratch}/group", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    columns = slice(rank * COLUMNS // RANKS, (rank + 1) * COLUMNS // RANKS)
    state = {name: DTensor.from_local(build(name, n, columns), mesh, [Shard(1)]) for name, n in DCP_BLOCKS.items()}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(scratch / "dcp", sync_files=False, _extensions=[ZStandard()]))
    dist.destroy_process_group()


def write_dcp(scratch: Path) -> Path:
    mp.spawn(write_rank, (scratch,), nprocs=RANKS)
    return scratch / "dcp"


def check(target: Path, blocks: dict[str, int]) -> bool:
    command = ["/usr/bin/time", "-f", "%M %e", os.environ.get("LENS", "lens"), "analyze", str(target), "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    peak_kib, seconds = map(float, done.stderr.split()[-2:])
    checkpoint = json.loads(done.stdout)["checkpoints"][0]
    measured = {tensor["name"]: tensor["metrics"] for tensor in checkpoint["tensors"]}
    errors = []
    for name, count in blocks.items():
        expected = expected_metrics(name, count)
        errors += [
            abs(measured[name][key] - v) / abs(expected["std"] if key == "mean" else v) for key, v in expected.items()
        ]
    size, is_proven = (
        checkpoint["size_bytes"],
        checkpoint["coverage"]["bytes_checksummed"] == sum(blocks.values()) * NOISE.nbytes,
    )
    print(
        f"{target.name}: {size / 2**30:.2f} GiB in {seconds} s, peak {peak_kib / 1024:.0f} MiB, "
        f"largest relative error {max(errors):.1e}, every value checksummed: {is_proven}",
        flush=True,
    )
    return bool(size > 2**32 and is_proven and max(errors) <= 1e-6 and peak_kib <= LIMIT_MIB * 1024)


def main() -> int:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    passed = True
    for write, blocks in [(write_pth, PTH_BLOCKS), (write_dcp, DCP_BLOCKS)]:
        with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as scratch:
            passed &= check(write(Path(scratch)), blocks)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
