"""Everything that torch.save writes is read as torch reads it."""

import argparse
import collections
import io
import json
import pickle
import subprocess
import sys
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import assert_metrics, assert_reads, lens, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
LEGACY = {"_use_new_zipfile_serialization": False}


@pytest.fixture
def analyze(tmp_path):
    def run(value, **options):
        torch.save(value, tmp_path / "m.pt", **options)
        return lens("analyze", tmp_path / "m.pt")

    return run


def views():
    base = noise(40, 30)
    return {"base": base, "tied": base, "turned": base.T, "part": base[3:20:2, 5:], "half": noise(9).half()}


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, (8, 8))
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


class Reduces:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = torch.nn.LSTM(8, 8), torch.nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
def test_views_in_each_container(analyze, protocol, options):
    run = analyze(views(), pickle_protocol=protocol, **options)
    assert_reads(run, views())
    assert (run.code, run.tensors["tied"]["alias_of"]) == (0, "base")


def test_newer_dtypes(analyze):
    dtypes = {"U16": torch.uint16, "U32": torch.uint32, "U64": torch.uint64, "F8_E8M0": torch.float8_e8m0fnu}
    dtypes |= {"F8_E4M3FNUZ": torch.float8_e4m3fnuz, "F8_E5M2FNUZ": torch.float8_e5m2fnuz}
    state = {name: (noise(20, 9, std=9).abs() + 1).to(dtype)[2:].T for name, dtype in dtypes.items()}
    run = analyze(state)
    assert_reads(run, state)
    assert all(tensor["dtype"] == name for name, tensor in run.tensors.items())


def test_float4(analyze):
    packed = torch.tensor([[0x21, 0xF3], [0x07, 0x4A]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert_reads(analyze({"w": packed}), {"w": torch.tensor([[0.5, 1, 1.5, -6], [6, 0, -1, 2]])})


def test_big_endian(tmp_path, monkeypatch):
    """Torch writes the byte order that `sys` gives, and the bytes as they are."""
    state = {"a": noise(30, 7), "b": noise(50).half(), "c": torch.arange(9)}
    swapped = {name: torch.from_numpy(tensor.numpy().byteswap()) for name, tensor in state.items()}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "byteorder", "big")
        torch.save(swapped, tmp_path / "m.pt")
    assert torch.equal(torch.load(tmp_path / "m.pt")["a"], state["a"])
    assert_reads(lens("analyze", tmp_path / "m.pt"), state)


def test_archive_packed_again_by_a_desktop_tool(tmp_path):
    state = views() | {"array": noise(70, 70, seed=1)}
    torch.save(state | {"array": state["array"].numpy()}, tmp_path / "m.pt")
    with zipfile.ZipFile(tmp_path / "m.pt") as old, zipfile.ZipFile(tmp_path / "z", "w", zipfile.ZIP_DEFLATED) as new:
        for name in ["m/", "m/data/", "__MACOSX/m/._data.pkl"]:
            new.writestr(name, "")
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    run = lens("analyze", tmp_path / "z")
    assert_reads(run, state)
    assert run.code == 0


def test_offsets_and_sizes_past_4_gib(tmp_path):
    """The data is skipped, which leaves a hole on disk, and that of the last tensor is then filled in."""
    path, last = tmp_path / "m.pt", noise(64, 64)
    with torch.serialization.skip_data():
        torch.save({"huge": torch.empty(2**32 + 64, dtype=torch.uint8), "last": last}, path)
    with open(path, "r+b") as file:
        file.seek(torch._C.PyTorchFileReader(str(path)).get_record_offset("data/1"))
        file.write(last.numpy().tobytes())
    for rules in [[], ["truncated"]]:
        run = lens("analyze", path, "--exclude", "huge")
        assert [finding["rule"] for finding in run.alarms] == rules
        assert_metrics(run.tensors["last"], last)
        with open(path, "r+b") as file:
            file.truncate(path.stat().st_size - 200)


def test_modules_and_torchscript(tmp_path, analyze):
    net = Net().eval()
    assert_reads(analyze(net), net.state_dict())
    assert_reads(analyze(net, **LEGACY), net.state_dict())
    torch.jit.script(net).save(tmp_path / "script.pt")
    assert_reads(lens("analyze", tmp_path / "script.pt"), net.state_dict())
    torch.jit.freeze(torch.jit.script(net.head)).save(tmp_path / "frozen.pt")
    assert_reads(
        lens("analyze", tmp_path / "frozen.pt"), {"constants.0": net.head.weight, "constants.1": net.head.bias}
    )


def test_quantized_module_keeps_its_packed_weights(analyze):
    net = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(8, 4)))
    run = analyze(net)
    [weight] = [tensor for tensor in run.tensors.values() if tensor["dtype"] == "QINT8"]
    assert_metrics(weight, net[0].weight().dequantize())
    assert run.code == 0


def test_subclasses_attributes_and_strangers(analyze):
    a, b, c, d, e, f = (noise(8, 8, seed=seed) for seed in range(6))
    parameter = torch.nn.Parameter(a)
    parameter.master = b
    saved = {"p": parameter, "sub": c.as_subclass(Tagged), "wrap": Wrapper(d), "args": argparse.Namespace(x=e)}
    saved |= {"queue": collections.deque([f]), "bare": torch.arange(5.0).storage()}
    saved["args"].parent = saved
    expected = {"p": a, "p.master": b, "sub": c, "wrap.inner": d, "args.x": e, "queue.0": f, "bare": torch.arange(5.0)}
    run = analyze(saved)
    assert_reads(run, expected)
    assert run.code == 0


def test_nested_tensor(analyze):
    assert_reads(analyze({"n": torch.nested.nested_tensor(list(noise(9).split(5)))}), {"n": noise(9)})


def test_distributed_tensors_hold_one_part(analyze, monkeypatch):
    from torch.distributed._shard import sharded_tensor, sharding_spec
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        sharded = sharded_tensor.rand(sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu"]), 6, 4)
        run = analyze({"d": DTensor.from_local(noise(8, 8), DeviceMesh("cpu", [0]), [Shard(0)]), "s": sharded})
    finally:
        dist.destroy_process_group()
    assert_reads(run, {"d": noise(8, 8), "s": sharded.local_tensor()})
    assert run.code == 0 and "one rank's part of 2" in run.stdout


def test_quantized(analyze):
    weight, scales, zeros = noise(12, 10, std=1), noise(10).abs() + 0.01, torch.arange(10)
    kinds = [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]
    state = {str(kind)[6:].upper(): torch.quantize_per_tensor(weight, 0.3, 2, kind) for kind in kinds}
    state["columns"] = torch.quantize_per_channel(weight, scales, zeros, 1, torch.qint8)
    state["rows"] = torch.quantize_per_channel(weight.T.contiguous(), scales, zeros.float(), 0, torch.quint8)
    state["turned"] = state["QINT8"].T
    run = analyze(state)
    assert_reads(run, {name: tensor.dequantize() for name, tensor in state.items()})
    assert (run.code, run.tensors["QINT8"]["dtype"]) == (0, "QINT8")


def test_sparse(analyze):
    dense = noise(12, 18) * (noise(12, 18, seed=1) > 0)
    state = {"coo": dense.to_sparse(), "hybrid": dense.to_sparse(1), "csr": dense.to_sparse_csr()}
    state |= {"csc": dense.to_sparse_csc(), "bsr": dense.to_sparse_bsr((2, 3)), "bsc": dense.to_sparse_bsc((3, 2))}
    state["batched"] = torch.stack([dense, dense * 2]).to_sparse_csr()
    state["large"] = (noise(1500, 1500) * (noise(1500, 1500, seed=1) > 0.04)).to_sparse()
    for dtype in [torch.float32, torch.bfloat16, torch.float16, torch.int64]:
        values = noise(40, std=9).to(dtype)
        state[str(dtype)] = torch.sparse_coo_tensor(torch.arange(40)[None] % 20, values, (25,))
    assert_reads(analyze(state), {name: tensor.to_dense() for name, tensor in state.items()})


def test_negated_and_conjugated_views(analyze):
    base, pairs = noise(20, 20) + 1, torch.view_as_complex(noise(30, 2) + 1)
    state = {"base": base, "negated": base._neg_view(), "imaginary": pairs.conj().imag}
    assert_reads(analyze(state), {name: tensor.resolve_neg() for name, tensor in state.items()})
    assert analyze({"lazy": pairs.conj()}).tensors == analyze({"lazy": pairs.conj().resolve_conj()}).tensors


def test_meta_tensor(analyze):
    run = analyze({"a.weight": torch.empty(8, 8, device="meta"), "b.weight": noise(8, 8)})
    assert (run.code, run.flagged("empty-tensor")) == (1, {"a.weight"})


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy(analyze, protocol):
    big, small, cube = noise(90, 70), noise(3, 2), noise(4, 5, 6).permute(1, 0, 2)
    boxed = np.empty(1, dtype=object)
    boxed[0] = small
    saved = {"big": big.numpy(), "small": small.numpy(), "fortran": big.numpy().T, "cube": cube.numpy()}
    saved |= {"swapped": big.numpy().astype(">f4"), "bf16": big.numpy().astype(ml_dtypes.bfloat16)}
    saved |= {"boxed": boxed, "labels": np.array(["cat", "dog"])}
    expected = {"big": big, "small": small, "fortran": big.T, "cube": cube, "swapped": big, "bf16": big.bfloat16()}
    assert_reads(analyze(saved, pickle_protocol=protocol), expected | {"boxed.0": small})


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_pickle(tmp_path, protocol):
    state = {"big": noise(90, 70), "small": noise(3, 2).T}
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(state, protocol))
    run = lens("analyze", tmp_path / "m.pkl")
    assert_reads(run, state)
    assert run.code == 0


@pytest.mark.parametrize(
    ("key", "rest", "fact"),
    [
        ("model", {"extra_state": {"val_loss": np.float64(2.625)}, "optimizer_history": [{}]}, "2.625"),
        ("model0", {"args": argparse.Namespace(params_dtype=torch.bfloat16), "iteration": 987654}, "987654"),
    ],
    ids=["fairseq", "megatron"],
)
def test_training_containers(analyze, key, rest, fact):
    """Not from the real writers: fairseq does not import on Python 3.11, and Megatron-LM needs a GPU to train."""
    run = analyze({key: {"w": noise(8, 8), "_extra_state": io.BytesIO(b"x")}} | rest)
    assert_reads(run, {f"{key}.w": noise(8, 8)})
    assert run.code == 0 and fact in run.stdout


def test_facts_are_few_and_hold_no_secret(analyze):
    secrets = {"hf_token": "hunter2", "note": "hunter2", "password": 24681357, "version": "hunter2" * 4}
    run = analyze({"w": noise(8, 8)} | secrets | {f"count{i}": i for i in range(500)} | {"epoch": 135791})
    assert "135791" in run.stdout and "count499" not in run.stdout
    assert "hunter2" not in run.stdout and "24681357" not in run.stdout


@pytest.mark.parametrize("options", [{}, LEGACY, {"pickle_protocol": 4}], ids=str)
def test_unsafe_import(analyze, options):
    run = analyze({"w": noise(8, 8), "hook": Reduces(subprocess.run, (["true"],))}, **options)
    assert run.code == 1 and ".run" in run.findings("unsafe-pickle")[0]["message"]


def test_what_is_not_understood_does_not_pass(tmp_path, analyze):
    run = analyze({"w": noise(8, 8), "odd": Reduces(json.loads, (noise(4).untyped_storage(),))})
    assert (run.code, run.flagged("unread-tensor")) == (2, {"odd"})
    torch.save({"w": noise(8, 8)}, tmp_path / "m.pt")
    with zipfile.ZipFile(tmp_path / "m.pt", "a") as archive:
        archive.writestr("m/data/9", b"1234")
    run = lens("analyze", tmp_path / "m.pt")
    assert (run.code, run.flagged("unread-tensor")) == (2, {"m/data/9"})


def test_refusals_name_the_format(tmp_path):
    """Today's torch cannot write the tar format, so only its member names are reproduced."""
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        for name in ["sys_info", "pickle", "tensors", "storages"]:
            archive.addfile(tarfile.TarInfo(name))
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "program.pt2")
    for name, words in [("old.pth", "tar format"), ("program.pt2", "torch.export")]:
        run = lens("analyze", tmp_path / name)
        assert run.code == 2 and words in run.stderr


def test_other_formats_are_not_claimed(tmp_path):
    np.savez(tmp_path / "arrays.npz", data=np.ones(3))
    run = lens("analyze", tmp_path / "arrays.npz")
    assert not run.report or not run.report["checkpoints"] or run.checkpoint["format"] != "pytorch"
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).ljust(0x280).encode()
    (tmp_path / "m.bin").write_bytes(len(header).to_bytes(8, "little") + header + np.float32(1).tobytes())
    assert lens("analyze", tmp_path / "m.bin").checkpoint["format"] == "safetensors"


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64, torch.complex128])
def test_every_element_of_a_transposed_tensor_is_in_its_place(tmp_path, dtype):
    values = (noise(3, 70, 101, std=40) % 256).to(dtype)
    views = {"matrix": values[0].t(), "stack": values.transpose(1, 2), "turned": values.permute(2, 0, 1)}
    torch.save(views, tmp_path / "views.pth")
    torch.save({name: view.contiguous() for name, view in views.items()}, tmp_path / "dense.pth")
    run = lens("diff", tmp_path / "views.pth", tmp_path / "dense.pth")
    assert [entry["status"] for entry in run.report["comparison"]["tensors"]] == ["identical"] * len(views)
