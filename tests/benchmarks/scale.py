"""Measures how lens grows: tenfold inputs, the share of a run on one thread, and a checkpoint larger than memory.

Needs 35 GB of scratch space, and deletes what it made.
"""

import argparse
import json
import math
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import LENS, evict, measure, plain_read, print_heading, print_row

NOISE = (np.random.default_rng(0).standard_normal(1 << 25, np.float32) * np.float32(0.02)).view(np.uint32)
BF16_NOISE = (NOISE >> 16).astype(np.uint16)
PARTS = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj", "mlp.up_proj"]
EXPERT_PARTS = ["gate_proj", "up_proj", "down_proj"]
EXPERTS = 256
MOST_GROWTH = 11


def in_dense_model(number: int) -> str:
    return f"model.layers.{number // len(PARTS)}.{PARTS[number % len(PARTS)]}.weight"


def in_mixture(number: int) -> str:
    expert, part = divmod(number, len(EXPERT_PARTS))
    return f"model.layers.{expert // EXPERTS}.mlp.experts.{expert % EXPERTS}.{EXPERT_PARTS[part]}.weight"


def write_model(
    folder: Path, shards: int, tensors: int, shape: tuple[int, int], name_of: Callable[[int], str] = in_dense_model
) -> Path:
    """BF16 safetensors, streamed from one pool of noise. Each tensor begins at a place of its own."""
    folder.mkdir()
    size, weight_map = 2 * math.prod(shape), {}
    for shard in range(shards):
        numbers = range(shard * tensors // shards, (shard + 1) * tensors // shards)
        names = [name_of(i) for i in numbers]
        header = {
            name: {"dtype": "BF16", "shape": shape, "data_offsets": [i * size, (i + 1) * size]}
            for i, name in enumerate(names)
        }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        path = folder / f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        weight_map |= dict.fromkeys(names, path.name)
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for number in numbers:
                for done in range(0, size, 1 << 25):
                    file.write(BF16_NOISE[number * 7 + done // 4099 :].data.cast("B")[: min(1 << 25, size - done)])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def analyze(target: Path, runs: int) -> tuple[float, float]:
    usages = [measure(LENS, "analyze", target) for _ in range(runs)]
    if any(usage.code != 0 for usage in usages):
        sys.exit(f"lens did not pass {target}:\n{usages[0].stdout}")
    return statistics.median(usage.seconds for usage in usages), max(usage.mib for usage in usages)


def serial_seconds(target: Path) -> tuple[float, float]:
    """Time in which the process has one thread, and the CPU time of all. A second core is free to watch it then."""
    process = subprocess.Popen([LENS, "analyze", target], stdout=subprocess.DEVNULL)
    alone, last = 0.0, time.perf_counter()
    while (ended := os.wait4(process.pid, os.WNOHANG))[0] == 0:
        threads = len(os.listdir(f"/proc/{process.pid}/task"))
        now = time.perf_counter()
        alone, last = alone + (now - last) * (threads == 1), now
        time.sleep(0.001)
    process.returncode = 0
    return alone, ended[2].ru_utime + ended[2].ru_stime


def tenfold(scratch: Path) -> bool:
    growths = []
    print_heading("Ten times the", "From", "Seconds", "Growth", "Memory", "On one thread")
    for what, start, small, large in [
        ("bytes", "0.8 GB in 100 tensors", (1, 100, (2048, 2048)), (1, 100, (20480, 2048))),
        ("tensors", "50,000 of 2 KB", (5, 50_000, (32, 32)), (50, 500_000, (32, 32))),
        ("experts", "1,536 tensors of 0.5 MB", (6, 1536, (512, 512), in_mixture), (60, 15_360, (512, 512), in_mixture)),
        ("shards", "500 of 1.3 MB", (500, 2500, (256, 512)), (5000, 25_000, (256, 512))),
    ]:
        results = []
        for plan in (small, large):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                target = write_model(Path(folder, "model"), *plan)
                os.sync()
                results.append(analyze(target, runs=3))
                alone, cpu = serial_seconds(target)
        (before, mib_before), (after, mib_after) = results
        growths.append(after / before)
        seconds, memory = f"{before:.2f} to {after:.2f}", f"{mib_before:.0f} to {mib_after:.0f} MiB"
        print_row(
            what, start, seconds, f"{growths[-1]:.1f}×", memory, f"{alone:.2f} s, {alone / cpu:.1%} of the CPU time"
        )
    return max(growths) <= MOST_GROWTH


def beyond_memory(scratch: Path, gigabytes: int) -> bool:
    tensors = math.ceil(gigabytes * 1e9 / (2 * 8192 * 8192) / len(PARTS)) * len(PARTS)
    target = write_model(scratch / "model", 8, tensors, (8192, 8192))
    evict(target)
    read = plain_read(target)
    evict(target)
    seconds, mib = analyze(target, runs=1)
    size = tensors * 2 * 8192**2
    print(f"\n{size / 1e9:.1f} GB, cold: {seconds:.1f} s in {mib:.0f} MiB; a plain read takes {read:.1f} s")
    return mib <= 64


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, help="where to write (default: TMPDIR)")
    parser.add_argument("--gigabytes", type=int, default=32, help="the size of the largest checkpoint; 0 for none")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        passed = tenfold(Path(scratch))
        passed &= args.gigabytes == 0 or beyond_memory(Path(scratch), args.gigabytes)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
