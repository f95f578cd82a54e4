"""The content hash, `duplicate-tensor` and `irregular-structure`, on files from the real writers."""

import ctypes
import ctypes.util
import struct

import pytest
import torch
from safetensors.torch import save_file
from support import lens, noise, transformer

UP = "model.layers.2.mlp.up_proj.weight"


def check(target, *args):
    return lens("analyze", target, "--config", "lens:consistency", *args)


@pytest.fixture
def analyze(tmp_path):
    def run(state, *args):
        save_file(state, tmp_path / "model.safetensors")
        return check(tmp_path / "model.safetensors", *args)

    return run


class Xxh128(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


XXH3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
XXH3.restype, XXH3.argtypes = Xxh128, [ctypes.c_char_p, ctypes.c_size_t]


def xxh3(data):
    result = XXH3(data, len(data))
    return struct.pack(">QQ", result.high, result.low)


def cut(begin, end, row, most):
    while begin < end:
        length = most // row * row if row <= most else min(most, row - begin % row)
        yield begin, min(begin + length, end)
        begin += length


def reference_hash(tensor, dtype):
    """The method as plugins/analyzers/content/hash.hpp words it."""
    data = tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    row, width, total = tensor.shape[-1] if tensor.ndim else 1, tensor.element_size(), 0
    for slab in cut(0, tensor.numel(), row, 2_097_152):
        for begin, end in cut(*slab, row, 65_536):
            total += int.from_bytes(xxh3(xxh3(data[begin * width : end * width]) + struct.pack("<Q", begin)), "big")
    shape = struct.pack(f"<{tensor.ndim + 1}Q", tensor.ndim, *tensor.shape)
    return "xxh3-128-blocks:" + xxh3((total % 2**128).to_bytes(16, "big") + shape + dtype.encode()).hex()


def hashes(run):
    return {name: tensor["hash"] for name, tensor in run.tensors.items()}


def test_hash_follows_its_definition_in_any_format(tmp_path):
    shapes = [(), (0, 3), (7,), (300, 1000), (2200, 1001), (3, 70_001), (2, 2_100_000), (4, 5, 3, 3)]
    state = {f"t{i}": noise(*shape, seed=i).bfloat16() for i, shape in enumerate(shapes)}
    for dtype in (torch.float32, torch.float64, torch.int8, torch.int64, torch.bool, torch.float8_e4m3fn):
        state[str(dtype)] = noise(300, 301, std=9).to(dtype)
    save_file(state, tmp_path / "m.safetensors")
    torch.save({name: t.mT.contiguous().mT if t.ndim > 1 else t for name, t in state.items()}, tmp_path / "m.pth")
    for file, workers in [("m.safetensors", 1), ("m.safetensors", 3), ("m.pth", 2)]:
        run = check(tmp_path / file, "--num-workers", workers)
        assert hashes(run) == {name: reference_hash(t, run.tensors[name]["dtype"]) for name, t in state.items()}


def test_hash_sees_a_bit_a_swap_a_dtype_and_a_shape(analyze):
    base = noise(4, 65_536).bfloat16()
    flipped = base.clone()
    flipped.view(torch.int16)[3, -1] ^= 1
    variants = [base, flipped, base[[1, 0, 2, 3]], base.view(torch.float16), base.view(2, 2, 65_536)]
    assert len(set(hashes(analyze({f"t{i}": t.clone() for i, t in enumerate(variants)})).values())) == len(variants)


def test_copied_weight(analyze):
    state, twin = transformer(), UP.replace(".2.", ".3.")
    state[twin] = state[UP].clone()
    (finding,) = analyze(state).alarms
    assert (finding["rule"], finding["severity"], finding["tensors"]) == ("duplicate-tensor", "warning", [UP, twin])
    assert f"{twin} equals {UP}" in finding["message"]
    state[twin].view(torch.int32)[5, 5] ^= 1
    assert analyze(state).alarms == []
