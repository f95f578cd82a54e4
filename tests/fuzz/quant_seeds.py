"""Writes the seeds for GGUF's small types, MLX and torchao. Run it as make_seeds.py."""

import os
import struct
import tempfile
from pathlib import Path

import gguf_files
from make_seeds import FIXTURES, files_in, seed, seed_members, seed_path


def gguf_seeds(folder):
    kinds = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0", "NVFP4", "Q1_0"]
    tensors = {kind: (gguf_files.random_blocks(kind, 1, 256), kind) for kind in kinds}
    # The package cannot write these two, so each is given the bytes of a type that has as many.
    others = {"Q8_1": ("NVFP4", 9, 128), "Q2_0": ("Q1_0", 42, 128)}
    (path,) = gguf_files.write(
        folder / "m.gguf", tensors | {name: tensors[like] for name, (like, *_) in others.items()}
    )
    content = bytearray(path.read_bytes())
    for name, (_, type_id, columns) in others.items():
        fields = gguf_files.entry_fields(path, name)
        struct.pack_into("<Q", content, fields["shape"], columns)
        struct.pack_into("<I", content, fields["type"], type_id)
    seed("gguf", "small-types.gguf", {path.name: bytes(content)}, path.name)


def main():
    with tempfile.TemporaryDirectory() as folder:
        gguf_seeds(Path(folder))
    seed("quantization", "mlx", files_in(FIXTURES / "mlx/model"))
    os.chdir(FIXTURES / "torchao")
    seed_path("quantization", "flat.safetensors")
    for name in ("subclasses.pt", "affine.pt", "cpu-avx2.pt"):
        seed_members("quantization", name)


if __name__ == "__main__":
    main()
