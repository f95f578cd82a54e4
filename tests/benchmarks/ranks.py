"""Times a 1 GB save in 8 and in 64 rank files against the same tensors in one .pth. Needs 2 GB of scratch space."""

import math
import os
import shutil
import statistics
import sys
import tempfile
from collections import OrderedDict
from pathlib import Path

import torch
from timing import LENS, measure, print_heading, print_row

sys.path.append(str(Path(__file__).parents[1] / "integration"))
from rank_files import save_dtensors, save_megatron, save_zero  # noqa: E402

ROUNDS = 15
MOST_RATIO, MOST_MIB = 1.5, 128


def model(dtype: torch.dtype, width: int, layers: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    shapes = {"embedding.word_embeddings.weight": (32000, width)}
    for layer in (f"decoder.layers.{i}." for i in range(layers)):
        shapes |= {
            f"{layer}input_layernorm.weight": (width,),
            f"{layer}self_attention.linear_qkv.weight": (3 * width, width),
            f"{layer}self_attention.linear_proj.weight": (width, width),
            f"{layer}pre_mlp_layernorm.weight": (width,),
            f"{layer}mlp.linear_fc1.weight": (4 * width, width),
            f"{layer}mlp.linear_fc2.weight": (width, 4 * width),
        }
    return OrderedDict(
        (name, (torch.randn(shape) * 0.02 + ("norm" in name)).to(dtype)) for name, shape in shapes.items()
    )


def compare(label: str, weights: int, count: int, single: Path, ranks: Path) -> bool:
    """The two take turns, so that a busy machine slows both."""
    os.sync()  # Or the kernel writes the files out meanwhile.
    runs = [(measure(LENS, "analyze", single), measure(LENS, "analyze", ranks)) for _ in range(ROUNDS + 1)][1:]
    assert all(run.code == 0 for pair in runs for run in pair), runs[0][1].stdout
    one, many = (statistics.median(pair[side].seconds for pair in runs) for side in (0, 1))
    mib = max(pair[1].mib for pair in runs)
    print_row(
        label,
        weights,
        count,
        f"{single.stat().st_size / 1e9:.2f}",
        f"{one:.3f}",
        f"{many:.3f}",
        f"{many / one:.2f}",
        math.ceil(mib),
    )
    shutil.rmtree(ranks)
    return many / one <= MOST_RATIO and mib <= MOST_MIB


def main() -> None:
    print_heading("Save", "Weights", "Ranks", "GB", "One .pth, s", "Rank files, s", "Ratio", "MiB")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        single, folder = Path(scratch, "model.pth"), Path(scratch, "ranks")
        # Each rank's piece of each tensor has a cost, so the same bytes are timed in few tensors and in many.
        for width, layers in ((2176, 8), (1024, 40)):
            torch.save(state := model(torch.bfloat16, width, layers), single)
            for ranks in (8, 64):
                results.append(compare("DTensors", len(state), ranks, single, save_dtensors(state, folder, ranks)))
                megatron = save_megatron(state, folder, 8, ranks // 8)
                results.append(compare("Megatron", len(state), ranks, single, megatron))
        for stage, layers in ((2, 11), (3, 13)):
            state = model(torch.float32, 640, layers)
            for ranks in (8, 64):
                torch.save(save_zero(state, folder, stage, ranks), single)
                results.append(compare(f"ZeRO-{stage}", len(state), ranks, single, folder))
    sys.exit(0 if all(results) else f"past the limit of {MOST_RATIO} times, or of {MOST_MIB} MiB")


if __name__ == "__main__":
    main()
