"""On each kind of Arm CPU, lens reports what the native build does. Run by `scripts/test --preset aarch64`."""

import functools
import json
import math
import os
import random
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
DEMO, FIXTURES = ROOT / "examples/demo", ROOT / "tests/fixtures"
CPUS = {
    "NEON, 64 KiB pages": ["-cpu", "neoverse-n1", "-p", "65536"],
    "SVE, 512 bits": ["-cpu", "a64fx"],
    "SVE2, 128 bits": ["-cpu", "max,sve128=on"],
    "SVE2, 256 bits": ["-cpu", "max,sve256=on"],
}
# Sums are kept in F32 lanes, so they depend on the width of the vectors. A sum that cancels has an absolute error.
RELATIVE, ABSOLUTE = 1e-5, 1e-8
# The id, elements and bytes of a block.
GGUF_TYPES = [(2, 32, 18), (3, 32, 20), (7, 32, 24), (8, 32, 34), (10, 256, 84), (11, 256, 110), (12, 256, 144)]
GGUF_TYPES += [(13, 256, 176), (14, 256, 210), (16, 256, 66), (20, 32, 18), (23, 256, 136), (39, 32, 17), (40, 64, 36)]
ROWS, COLUMNS = 67, 301  # no multiple of a vector

ENCODERS = {
    "F64": lambda value: struct.pack("<d", value),
    "F32": lambda value: struct.pack("<f", value),
    "F16": lambda value: struct.pack("<e", value),
    "BF16": lambda value: struct.pack("<f", value)[2:],
    "F8_E5M2": lambda value: struct.pack("<e", value)[1:],
    "F8_E4M3": lambda value: bytes([e4m3_of(struct.unpack("<H", struct.pack("<e", value / 256))[0])]),
    "I8": lambda value: struct.pack("<b", max(-128, min(127, int(value * 400))) if math.isfinite(value) else -128),
}


def e4m3_of(half):
    return half >> 8 & 0x80 | half >> 7 & 0x7F


def write_safetensors(path, noise):
    weights, changes = random.Random(1), random.Random(2)
    healthy = [weights.gauss(0, 0.1) + changes.gauss(0, noise) for _ in range(ROWS * COLUMNS)]
    kinds = {
        "healthy": healthy,
        "non_finite": [*healthy[:-900], math.inf, *healthy[:898], math.nan],
        "spike": [*healthy[:5000], -200.0, *healthy[5001:]],
        "zero_rows": [0.0] * (20 * COLUMNS) + healthy[20 * COLUMNS :],
    }
    header, data = {}, b""
    for dtype, encode in ENCODERS.items():
        for kind, values in kinds.items():
            stored = b"".join(map(encode, values))
            offsets = [len(data), len(data) + len(stored)]
            header[f"{dtype}.{kind}.weight"] = {"dtype": dtype, "shape": [ROWS, COLUMNS], "data_offsets": offsets}
            data += stored
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_gguf(path):
    header, data = struct.pack("<4sIQQ", b"GGUF", 3, len(GGUF_TYPES), 0), b""
    for kind, elements, size in GGUF_TYPES:
        name = f"blk.{kind}.ffn_up.weight".encode()
        header += struct.pack("<Q", len(name)) + name + struct.pack("<IQQIQ", 2, 256, 32, kind, len(data))
        # Without this bit, every scale is finite.
        data += bytes(byte & ~0x40 for byte in random.Random(kind).randbytes(256 * 32 // elements * size))
    path.write_bytes(header + bytes(-len(header) % 32) + data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_safetensors(folder / "base.safetensors", noise=0)
    write_safetensors(folder / "tuned.safetensors", noise=0.01)
    write_gguf(folder / "blocks.gguf")
    return folder


@functools.cache
def report(folder, *command):
    done = subprocess.run([*command, "--json", "-"], capture_output=True, text=True, cwd=folder, timeout=300)
    assert done.returncode in (0, 1), done.stderr
    found = json.loads(done.stdout)
    assert all(checkpoint["coverage"]["tensors_read"] for checkpoint in found["checkpoints"])
    return found


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}


COMMANDS = {
    **{name: ["analyze", DEMO / f"{name}.pth"] for name in ("clean", "corrupted_spike", "corrupted_zero")},
    "dtypes": ["analyze", "base.safetensors"],
    "gguf": ["analyze", "blocks.gguf"],
    "fp8 and fp4": ["analyze", FIXTURES / "quantized_float/modelopt"],
    "gptq": ["analyze", FIXTURES / "quantized_integer/gptq"],
    "nf4": ["analyze", FIXTURES / "quantized_integer/bitsandbytes_4bit"],
    "diff": ["diff", "base.safetensors", "tuned.safetensors"],
    "drift": ["drift", DEMO / "clean.pth", DEMO / "corrupted_spike.pth"],
    "quant": ["quant", FIXTURES / "mlx/expected.safetensors", FIXTURES / "mlx/model"],
    "logits": ["logits", "base.safetensors", "tuned.safetensors", "--tensor", "BF16.healthy.weight"],
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("command", COMMANDS)
def test_only_rounding_differs(folder, command, cpu):
    emulator = ["qemu-aarch64", "-L", os.environ["LENS_ROOT"], *CPUS[cpu]]
    native = leaves(report(folder, ROOT / "build/bin/lens", *COMMANDS[command]))
    arm = leaves(report(folder, *emulator, ROOT / "build-aarch64/bin/lens", *COMMANDS[command]))
    # Findings, hashes and counts are no floats, and so must be equal.
    assert arm == {
        path: pytest.approx(value, rel=RELATIVE, abs=ABSOLUTE) if isinstance(value, float) else value
        for path, value in native.items()
    }
