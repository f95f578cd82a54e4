"""Distributed checkpoints of one rank: what they may hide, and metadata and bytes changed after the save."""

import copy
import os
import pickle
import random
from dataclasses import replace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import SEED, assert_metrics, assert_reads, flip_lowest_bit, lens, noise
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.metadata import MetadataIndex

STATE = {"a": noise(24, 16, seed=1), "b": noise(90, 40, seed=2).T}
both_codings = pytest.mark.parametrize("zstd", [False, True], ids=["plain", "zstd"])


class Command:
    def __reduce__(self):
        return os.system, ("true",)


def save(folder, state, zstd=False):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, _extensions=[ZStandard()] if zstd else None))
    return folder / "__0_0.distcp"


def edit(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def place(metadata, name):
    return next(info for index, info in metadata.storage_data.items() if index.fqn == name)


def rules(run):
    return [finding["rule"] for finding in run.alarms]


@both_codings
@pytest.mark.parametrize("options", [(), ("--format", "dcp")], ids=["auto", "forced"])
def test_tensors_inside_objects_are_read(tmp_path, zstd, options):
    large = noise(600, 500, seed=3)
    save(tmp_path, {"a": STATE["a"], "pair": (STATE["b"], 3), "big": (large,)}, zstd)
    run = lens("analyze", tmp_path, *options)
    assert_reads(run, {"a": STATE["a"], "pair.0": STATE["b"], "big.0": large})
    assert run.code == 0


def test_objects_are_checksummed(tmp_path):
    file = save(tmp_path, {"note": "x" * 50, "pair": (STATE["a"],)})
    file.write_bytes(file.read_bytes().replace(b"x" * 50, b"y" + b"x" * 49))
    assert flip_lowest_bit(file, STATE["a"])
    run = lens("analyze", tmp_path)
    assert (rules(run), run.flagged("checksum-mismatch")) == (["checksum-mismatch"] * 2, {"pair.0"})


def test_facts_are_few_and_never_secrets(tmp_path):
    groups = {f"group{i}": {"lr": 0.5} for i in range(100)}
    save(tmp_path, STATE | groups | {"train": {"epoch": 3}, "pin": 123454321, "version": "hunter2"})
    run = lens("analyze", tmp_path)
    assert len(run.checkpoint["metadata"]) == 24 and run.checkpoint["metadata"]["train.epoch"] == 3
    assert "123454321" not in run.stdout and "hunter2" not in run.stdout


@pytest.mark.parametrize("where", ["metadata", "object", "beside a tensor"])
def test_unsafe_pickles(tmp_path, where):
    extra = {"metadata": 1, "object": Command(), "beside a tensor": (Command(), noise(4, 4))}[where]
    save(tmp_path, STATE | {"extra": extra})
    if where == "metadata":
        edit(tmp_path, lambda metadata: setattr(metadata, "planner_data", Command()))
    run = lens("analyze", tmp_path)
    assert (run.code, rules(run)) == (1, ["unsafe-pickle"])


def test_rare_dtypes_and_empty_tensors(tmp_path):
    state = {"f8": noise(8, 8, std=1).to(torch.float8_e4m3fn), "mask": noise(8, 8) > 0, "none": torch.empty(0, 4)}
    packed = torch.full((4, 3), 0x72, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save(tmp_path, state | {"f4": packed})
    run = lens("analyze", tmp_path)
    for name, tensor in (state | {"f4": torch.tensor([1.0, 6.0]).repeat(4, 3)}).items():
        assert_metrics(run.tensors[name], tensor)


def test_metadata_of_torch_2_0(tmp_path):
    """Built from the documented differences, since torch 2.0 cannot be installed beside this one."""
    save(tmp_path, STATE)
    metadata = pickle.loads((tmp_path / ".metadata").read_bytes())
    del metadata.storage_meta, metadata.version
    new = b"torch.distributed.checkpoint.metadata\nTensorProperties"
    old = b"torch.distributed._shard.sharded_tensor.metadata\nTensorProperties"
    pickled = pickle.dumps(metadata, protocol=2)
    assert new in pickled
    (tmp_path / ".metadata").write_bytes(pickled.replace(new, old))
    assert_reads(lens("analyze", tmp_path), STATE)


def test_an_unknown_transform_is_named(tmp_path):
    save(tmp_path, STATE)
    edit(tmp_path, lambda metadata: setattr(place(metadata, "a"), "transform_descriptors", ["stream.rot13/1"]))
    run = lens("analyze", tmp_path)
    assert (run.code, run.flagged("unread-tensor")) == (2, {"a"}) and "stream.rot13/1" in run.alarms[0]["message"]
    assert_metrics(run.tensors["b"], STATE["b"])


def repeat_chunk(metadata):
    tensor, info = metadata.state_dict_metadata["a"], place(metadata, "a")
    tensor.chunks = [replace(tensor.chunks[0], offsets=torch.Size([24 * i, 0])) for i in range(1000)]
    tensor.size = torch.Size([24_000, 16])
    metadata.storage_data |= {MetadataIndex("a", chunk.offsets): copy.copy(info) for chunk in tensor.chunks}


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda m: setattr(place(m, "a"), "relative_path", "../inner/__0_0.distcp"), "malformed"),
        (lambda m: setattr(place(m, "a"), "relative_path", "/__0_0.distcp"), "malformed"),
        (lambda m: setattr(m.state_dict_metadata["a"].properties, "dtype", torch.int32), "malformed"),
        (lambda m: setattr(m.state_dict_metadata["a"], "size", torch.Size([23, 16])), "malformed"),
        (lambda m: setattr(m.state_dict_metadata["a"], "size", torch.Size([25, 16])), "missing-tensor"),
        (lambda m: m.storage_data.pop(MetadataIndex("a", [0, 0])), "missing-tensor"),
        (repeat_chunk, "malformed"),
    ],
    ids=["parent", "absolute", "dtype", "outside", "gap", "unplaced", "same bytes"],
)
def test_wrong_metadata_costs_one_tensor(tmp_path, change, rule):
    folder = save(tmp_path / "inner", STATE).parent
    edit(folder, change)
    run = lens("analyze", folder)
    assert (run.code, rules(run), run.flagged(rule)) == (1, [rule], {"a"})
    assert_metrics(run.tensors["b"], STATE["b"])


def test_padding_in_a_flat_megatron_buffer(tmp_path):
    """Built from the reference: Megatron's distributed optimizer needs a GPU."""
    name, values = "optimizer.distributed.dp_group_idx_0.gbuf_idx_0.bucket_idx_0.exp_avg", noise(100)
    save(tmp_path, {name: values, "common_state/shard_0_1": ({"iteration": 5},)})
    edit(tmp_path, lambda metadata: setattr(metadata.state_dict_metadata[name], "size", torch.Size([128])))
    (tmp_path / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    run = lens("analyze", tmp_path)
    assert_reads(run, {name: values})
    assert (run.code, run.checkpoint["metadata"]) == (0, {"iteration": 5})


@both_codings
@pytest.mark.parametrize("victim", ["__0_0.distcp", ".metadata"])
def test_every_cut_is_found(tmp_path, zstd, victim):
    save(tmp_path, STATE | {"step": 1}, zstd)
    size = (tmp_path / victim).stat().st_size
    for length in [size - 1, *sorted(random.Random(SEED).sample(range(2, size - 1), 25), reverse=True), 1]:
        os.truncate(tmp_path / victim, length)
        run = lens("analyze", tmp_path, timeout=20)
        assert (run.code, rules(run)) == (1, ["truncated"]), length


@both_codings
@pytest.mark.parametrize("victim", ["__0_0.distcp", ".metadata"])
def test_no_changed_byte_passes_with_other_values(tmp_path, zstd, victim):
    """A byte may pass only if it changes nothing, as one of a ZIP header's padding does not."""
    save(tmp_path, STATE | {"step": 1}, zstd)
    file, chance = tmp_path / victim, random.Random(SEED)
    whole, healthy = file.read_bytes(), lens("analyze", tmp_path).checkpoint
    for offset in chance.sample(range(len(whole)), 100):
        changed = bytearray(whole)
        changed[offset] ^= chance.randrange(1, 256)
        file.write_bytes(changed)
        run = lens("analyze", tmp_path, timeout=20)
        assert run.code <= 2, offset
        if run.code == 0:
            # Nothing proves the names in .metadata, and a tensor under another name has other peers.
            is_renamed = list(run.tensors) != [t["name"] for t in healthy["tensors"]]
            by_role = [key for key in healthy["tensors"][0]["metrics"] if key.startswith(("slice_", "range_"))]
            by_role += ["peer_variance", "variance_lead", "variance_off_trend"]
            of_peers = dict.fromkeys(by_role if is_renamed else [])
            seen, saved = ([t["metrics"] | of_peers for t in c["tensors"]] for c in (run.checkpoint, healthy))
            assert seen == saved, offset
            assert run.checkpoint["coverage"]["bytes_checksummed"] == sum(t.nbytes for t in STATE.values()), offset


@both_codings
def test_the_end_of_an_item_is_checked(tmp_path, zstd):
    file = save(tmp_path, {"large": noise(512, 512)}, zstd)
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    run = lens("analyze", tmp_path)
    assert (run.code, run.flagged("malformed")) == (1, {"large"})
