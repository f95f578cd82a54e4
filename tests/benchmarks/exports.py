"""Measures ONNX and tar against safetensors, and the check of a merge against PEFT's own merge, on models of 1 GB.

Needs 4 GB of scratch space, and deletes what it made. Exits with 1 if a figure is past its limit.
"""

import shutil
import statistics
import sys
import tarfile
import tempfile
from pathlib import Path

import onnx
import peft
import torch
import transformers
from safetensors.torch import save_file
from timing import LENS, Usage, measure, print_heading, print_row

MOST_TIME = 1.3
MOST_MIB = 64
MERGE = """
import sys, time, peft, transformers
start = time.perf_counter()
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
peft.PeftModel.from_pretrained(model, sys.argv[2]).merge_and_unload().save_pretrained(sys.argv[3])
print(time.perf_counter() - start)
"""


def medians(commands: list[list[object]], runs: int) -> list[Usage]:
    """Alternates between the commands. The memory is the largest of any run."""
    rounds = [[measure(LENS, *command) for command in commands] for _ in range(runs)]
    assert all(usage.code == 0 for usages in rounds for usage in usages)
    return [
        Usage(statistics.median(usage.seconds for usage in usages), max(usage.mib for usage in usages), 0, "")
        for usages in zip(*rounds, strict=True)
    ]


def formats(scratch: Path) -> bool:
    state = {f"layers.{i}.weight": torch.randn(2048, 2048) * 0.02 for i in range(64)}
    paths = [scratch / f"model.{suffix}" for suffix in ("safetensors", "onnx", "tar")]
    save_file(state, paths[0])
    weights = [onnx.numpy_helper.from_array(tensor.numpy(), name) for name, tensor in state.items()]
    nodes = [onnx.helper.make_node("MatMul", [f"x{i}", name], [f"x{i + 1}"]) for i, name in enumerate(state)]
    ends = [[onnx.helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, 2048])] for i in (0, len(state))]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "model", *ends, weights)), paths[1])
    # Small writes leave small pages in the cache, which any program reads more slowly.
    with tarfile.open(paths[2], "w", copybufsize=1 << 26) as archive:
        archive.add(paths[0], paths[0].name)

    print_heading("Format", "Seconds", "Against safetensors", "Memory")
    usages = medians([["analyze", path] for path in paths], runs=21)
    for path, usage in zip(paths, usages, strict=True):
        print_row(
            path.suffix[1:], f"{usage.seconds:.2f}", f"{usage.seconds / usages[0].seconds:.2f}", f"{usage.mib:.0f} MiB"
        )
        path.unlink()
    return all(usage.seconds <= MOST_TIME * usages[0].seconds and usage.mib <= MOST_MIB for usage in usages)


def merges(scratch: Path) -> None:
    base, adapter, merged = (scratch / name for name in ("base", "adapter", "merged"))
    config = transformers.LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=8, vocab_size=24000)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(base)
    print_heading("Adapter", "lens", "Memory", "PEFT's merge, without imports", "Memory")
    for title, rank, dora in [("r = 16", 16, False), ("r = 128", 128, False), ("r = 16, DoRA", 16, True)]:
        lora = peft.get_peft_model(model, peft.LoraConfig(r=rank, target_modules="all-linear", use_dora=dora))
        for name, weight in lora.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.02)
        lora.save_pretrained(adapter)
        model = lora.unload()
        peer = measure(sys.executable, "-c", MERGE, base, adapter, merged)
        (own,) = medians([["diff", base, merged, "--adapter", adapter]], runs=5)
        seconds = float(peer.stdout.split()[-1])
        print_row(title, f"{own.seconds:.2f} s", f"{own.mib:.0f} MiB", f"{seconds:.1f} s", f"{peer.mib:,.0f} MiB")
        shutil.rmtree(merged)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        is_met = formats(Path(folder))
        merges(Path(folder))
    sys.exit(0 if is_met else 1)
