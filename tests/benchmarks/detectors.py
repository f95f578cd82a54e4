"""Measures a Python detector that sums every tensor of 1 GB, against `lens analyze` plus that loop over safetensors.

Needs 1 GB of scratch space, and deletes what it made. Exits with 1 if a figure is past its limit.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from timing import LENS, measure, print_heading, print_row

MOST_TIME = 1.5
MOST_TENSORS_IN_MEMORY = 3
RUNS = 11
DETECTOR = """
import ckpt_lens

@ckpt_lens.detector(metrics=["total"])
def add_up(tensor, checkpoint):
    return {"total": tensor.values.sum()}
"""
LOOP = """
import sys
from safetensors import safe_open

with safe_open(sys.argv[1], "np") as file:
    totals = [file.get_tensor(name).sum() for name in file.keys()]
"""
LAYER = [(2048, 2048), (512, 2048), (512, 2048), (2048, 2048), (5632, 2048), (5632, 2048), (2048, 5632), (2048,)]
MODELS = {
    "64 equal matrices": [(2048, 2048)] * 64,
    "A Llama of 3 layers": [(32000, 2048), *LAYER * 3, (32000, 2048)],
    "10,000 small matrices": [(100, 256)] * 10_000,
}


def within_limits(title: str, scratch: Path) -> bool:
    model, random = scratch / "model.safetensors", np.random.default_rng(0)
    arrays = {f"w{i:05}": random.standard_normal(shape, np.float32) * 0.02 for i, shape in enumerate(MODELS[title])}
    largest_mib = max(array.nbytes for array in arrays.values()) / 2**20
    save_file(arrays, model)
    del arrays
    analyze = [LENS, "analyze", model]
    commands = [analyze, [sys.executable, "-c", LOOP, model], [*analyze, "--detector", scratch / "add_up.py"]]
    rounds = [[measure(*command) for command in commands] for _ in range(RUNS)]
    assert all(usage.code == 0 for usages in rounds for usage in usages)
    plain, loop, detected = (
        statistics.median(usage.seconds for usage in usages) for usages in zip(*rounds, strict=True)
    )
    ratio = detected / (plain + loop)
    # That of the larger process, with all the memory that the two share.
    mib = max(usages[-1].mib for usages in rounds)
    seconds = [f"{value:.2f} s" for value in (plain, loop, detected)]
    print_row(title, *seconds, f"{ratio:.2f}", f"{largest_mib:.1f} MiB", f"{mib:.0f} MiB")
    return ratio <= MOST_TIME and mib <= 96 + MOST_TENSORS_IN_MEMORY * largest_mib


def main() -> None:
    os.environ["LENS_PYTHON"] = sys.executable
    print_heading("F32 model", "`analyze`", "The loop", "With the detector", "Ratio", "Largest tensor", "Memory")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "add_up.py").write_text(DETECTOR)
        results = [within_limits(title, Path(scratch)) for title in MODELS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
