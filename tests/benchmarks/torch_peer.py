"""What one would write without lens: python torch_peer.py CHECKPOINT [OTHER]. Prints how many values it has seen."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file


def load(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_dir():
        return load_file(path) if path.suffix == ".safetensors" else torch.load(path, mmap=True)
    import torch.distributed.checkpoint as dcp

    entries = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
    state = {name: torch.empty(entry.size, dtype=entry.properties.dtype) for name, entry in entries.items()}
    dcp.load(state, checkpoint_id=path, no_dist=True)
    return state


def statistics(tensor: torch.Tensor) -> list[torch.Tensor]:
    values = tensor.float()
    return [values.mean(), values.std(), *values.aminmax(), values.norm(), values.isfinite().all(), (values == 0).sum()]


def difference(base: torch.Tensor, other: torch.Tensor) -> list[torch.Tensor]:
    base, other = base.float(), other.float()
    return [(base - other).abs().max(), (base - other).norm(), torch.isclose(base, other).sum()]


if __name__ == "__main__":
    first, *others = (load(Path(path)) for path in sys.argv[1:])
    for name, tensor in first.items():
        print(name, *(difference(tensor, others[0][name]) if others else statistics(tensor)))
    print(f"values: {sum(tensor.numel() for tensor in first.values())}")
