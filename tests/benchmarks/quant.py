"""Times `lens quant` on NVFP4 and GPTQ against a cached 1 GB BF16 base, in plain reads of both files.

Needs GNU time and 1.7 GB of scratch space, and deletes what it made. LENS names the binary.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file

LENS = os.environ.get("LENS", "lens")
LIMIT_READS, LIMIT_MIB = 6, 128
LAYERS, WIDTH, GROUP = 10, 2048, 128
PAIRS = 7

Tensors = dict[str, torch.Tensor]


def nvfp4(rows: int, columns: int) -> Tensors:
    return {
        "weight": torch.randint(256, (rows, columns // 2), dtype=torch.uint8),
        "weight_scale": (100 + 300 * torch.rand(rows, columns // 16)).to(torch.float8_e4m3fn),
        "weight_scale_2": torch.tensor(3e-5),
    }


def gptq(rows: int, columns: int) -> Tensors:
    return {
        "qweight": torch.randint(-(2**31), 2**31, (columns // 8, rows), dtype=torch.int32),
        "qzeros": torch.full((columns // GROUP, rows // 8), 0x77777777, dtype=torch.int32),
        "scales": (0.005 + 0.005 * torch.rand(columns // GROUP, rows)).half(),
        "g_idx": (torch.arange(columns) // GROUP).int(),
    }


SCHEMES: dict[str, Callable[[int, int], Tensors]] = {"nvfp4": nvfp4, "int4": gptq}


def make_inputs(folder: Path) -> None:
    shapes = {f"self_attn.{kind}_proj": (WIDTH, WIDTH) for kind in "qkvo"}
    shapes |= {"mlp.up_proj": (4 * WIDTH, WIDTH), "mlp.down_proj": (WIDTH, 4 * WIDTH)}
    modules = {f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in shapes.items()}
    base = {f"{name}.weight": (0.02 * torch.randn(shape)).bfloat16() for name, shape in modules.items()}
    save_file(base, folder / "base.safetensors")
    for scheme, encode in SCHEMES.items():
        (folder / scheme).mkdir()
        stored = {f"{name}.{part}": data for name, shape in modules.items() for part, data in encode(*shape).items()}
        save_file(stored, folder / scheme / "model.safetensors")
    config = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True}}
    (folder / "int4/config.json").write_text(json.dumps(config))


def measure(*command: str | Path) -> tuple[float, float]:
    """Returns wall seconds and peak MiB. GNU time starts the child, so this process's memory is not counted."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        subprocess.run(["/usr/bin/time", "-f%M", "-o", usage.name, *command], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start, int(usage.read()) / 1024


def run_case(folder: Path, scheme: str) -> bool:
    files, report = [folder / "base.safetensors", folder / scheme / "model.safetensors"], folder / "report.json"
    ratios, peak = [], 0.0
    for _ in range(PAIRS):
        plain = sum(measure("dd", f"if={file}", "of=/dev/null", "bs=256K", "status=none")[0] for file in files)
        # Random codes do not resemble the base, which is a finding.
        options = ["--num-workers", "2", "--fail-on", "never", "--json", str(report)]
        seconds, mib = measure(LENS, "quant", files[0], folder / scheme, *options)
        ratios.append(seconds / plain)
        peak = max(peak, mib)
    tensors = json.loads(report.read_text())["quantization"]["tensors"]
    if any(tensor["scheme"] != scheme or tensor["sqnr_db"] is None for tensor in tensors):
        sys.exit(f"{scheme}: not every weight was decoded")
    ratio = statistics.median(ratios)
    print(f"{scheme} {ratio:.2f}x {peak:.0f} MiB")
    return ratio <= LIMIT_READS and peak <= LIMIT_MIB


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        make_inputs(Path(scratch))
        os.sync()
        results = [run_case(Path(scratch), scheme) for scheme in SCHEMES]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
