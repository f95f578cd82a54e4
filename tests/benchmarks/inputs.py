"""The checkpoints that compare.py times. Each is about 1 GB, unless its name says otherwise."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS / "acceptance"), str(TESTS / "integration")]

from support import noise, transformer  # noqa: E402
from writers import WRITERS  # noqa: E402

State = dict[str, torch.Tensor]
Write = Callable[[Path], object]


@cache
def f32() -> State:
    return transformer(layers=21, width=1024)


@cache
def bf16() -> State:
    return transformer(torch.bfloat16, layers=42, width=1024)


def each(state: State, change: Callable[[torch.Tensor], torch.Tensor]) -> State:
    return {name: change(tensor) for name, tensor in state.items()}


def fp8() -> State:
    halves = [each(bf16(), lambda t, s=scale: (t * s).to(torch.float8_e4m3fn)) for scale in (100, 70)]
    return {f"{part}.{name}": tensor for part, half in zip("ab", halves, strict=True) for name, tensor in half.items()}


def many(count: int, shape: tuple[int, int] = (40, 128)) -> State:
    values = noise(count, *shape).bfloat16()
    return {f"layers.{i // 100}.experts.{i % 100}.weight": values[i].clone() for i in range(count)}


def write_sharded_dcp(path: Path) -> None:
    torch.save(bf16(), source := path.with_suffix(".pt"))
    command = [sys.executable, TESTS / "acceptance/dcp_writer.py", source, path]
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    source.unlink()


def write_q8_0(path: Path) -> None:
    writer, kind = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.Q8_0
    for i in range(60):
        rows = np.roll(q8_0_rows(), i, axis=0)
        writer.add_tensor(f"blk.{i}.ffn_up.weight", rows, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@cache
def q8_0_rows() -> np.ndarray:
    return gguf.quants.quantize(noise(4096, 4096).numpy(), gguf.GGMLQuantizationType.Q8_0)


def in_format(name: str) -> Write:
    return lambda path: WRITERS[name]({name: tensor.numpy() for name, tensor in f32().items()}, path)


# By the name of the file or folder: what it is, and how to write it. weightlens and torch read these.
COMMON: dict[str, tuple[str, Write]] = {
    "f32.safetensors": ("F32 safetensors", lambda path: save_file(f32(), path)),
    "f32.pth": ("F32 `.pth`", lambda path: torch.save(f32(), path)),
    "bf16.safetensors": ("BF16 safetensors", lambda path: save_file(bf16(), path)),
    "bf16.pth": ("BF16 `.pth`", lambda path: torch.save(bf16(), path)),
    "bf16.dcp": ("BF16 DCP", lambda path: dcp.save(bf16(), checkpoint_id=path, no_dist=True)),
    "fp8.safetensors": ("FP8 safetensors", lambda path: save_file(fp8(), path)),
    "giant.safetensors": ("One F32 tensor", lambda path: save_file({"weight": noise(16384, 16384)}, path)),
    "many.safetensors": ("100,000 BF16 tensors", lambda path: save_file(many(100_000), path)),
    "zeros.safetensors": ("BF16, all zeros", lambda path: save_file(each(bf16(), torch.zeros_like), path)),
    "transposed.pth": ("BF16 `.pth`, transposed", lambda path: torch.save(each(bf16(), torch.t), path)),
    "sharded.dcp": ("BF16 DCP, row and column shards", write_sharded_dcp),
    "tiny.safetensors": ("1 KB: start-up", lambda path: save_file({"weight": noise(16, 16)}, path)),
    "gpt2.safetensors": (
        "GPT-2, 548 MB",
        lambda path: shutil.copy(hf_hub_download("openai-community/gpt2", "model.safetensors"), path),
    ),
}

OTHER_FORMATS: dict[str, tuple[str, Write]] = {
    "m.npz": ("`.npz`", in_format("m.npz")),
    "deflated.npz": ("`.npz`, deflated", in_format("deflated.npz")),
    "m.h5": ("HDF5", in_format("m.h5")),
    "gzip.h5": ("HDF5, gzip and shuffle", in_format("gzip.h5")),
    "m.pkl": ("Pickle", in_format("m.pkl")),
    "m.joblib": ("joblib", in_format("m.joblib")),
    "lz4.joblib": ("joblib, lz4", in_format("lz4.joblib")),
    "zlib.joblib": ("joblib, zlib", in_format("zlib.joblib")),
    "m.gguf": ("GGUF", in_format("m.gguf")),
    "q8_0.gguf": ("GGUF, Q8_0", write_q8_0),
    "orbax": ("Orbax: OCDBT, zarr 3, zstd", in_format("orbax-ocdbt-zarr3")),
}

TUNED: Write = lambda path: save_file(each(bf16(), lambda t: t + torch.randn_like(t) * 1e-3), path)  # noqa: E731


def made(folder: Path, name: str, write: Write) -> Path:
    """Writes it, unless an earlier run has."""
    if not (mark := folder / f"{name}.complete").exists():
        shutil.rmtree(folder / name, ignore_errors=True)
        write(folder / name)
        mark.touch()
    return folder / name
