"""Past each limit of docs/limits.md the refusal names it, and small files that expand stay within 1 GiB and 10 s."""

import gzip
import io
import json
import pickle
import resource
import struct
import subprocess
import zipfile

import h5py
import joblib
import numpy as np
import pytest
import torch
import zstandard
from support import LENS, lens
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

MIB = 1 << 20
# A pickle of one F32 tensor with one value.
TENSOR = b"ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nK\1tQK\0K\1\x85K\1\x85\x89}tR"


def capped(*args, memory_mib=1024, cpu_seconds=10):
    """The exit code, and all that was printed as one line."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mib * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)

    command = [LENS, "analyze", *args, "--num-workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=300)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def assert_ends(words, *args, code=2, **options):
    result = capped(*args, **options)
    assert result[0] == code and words in result[1], result


def written(path, data):
    path.write_bytes(data)
    return path


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def pth(folder, opcodes, method=zipfile.ZIP_DEFLATED):
    members = {"m/data.pkl": b"\x80\2" + opcodes + b".", "m/version": "3\n", "m/data/0": struct.pack("<f", 1)}
    return zipped(folder / "m.pth", members, method)


def plain_pickle(folder, opcodes):
    return written(folder / "m.pkl", b"\x80\4" + opcodes + b".")


def string(content):
    return b"X" + struct.pack("<I", len(content)) + content


def binary(content):
    return b"B" + struct.pack("<I", len(content)) + content


def joblib_array():
    """The opcodes that push an array, with its data between them."""
    dump = io.BytesIO()
    joblib.dump(np.ones(3), dump, protocol=3)
    return dump.getvalue()[2:-1]


def dcp(folder, items, sizes=None):
    """`items` maps each name to the bytes of its file. Those in `sizes` are F32 tensors, and the others objects."""
    entries, places = {}, {}
    for number, (name, data) in enumerate(items.items()):
        entries[name], origin = BytesStorageMetadata(), None
        if name in (sizes or {}):
            size, origin = torch.Size([sizes[name]]), torch.Size([0])
            entries[name] = TensorStorageMetadata(TensorProperties(), size, [ChunkStorageMetadata(origin, size)])
        transforms = ["stream.zstd/1"] if data.startswith(zstandard.FRAME_HEADER) else None
        file = written(folder / f"__{number}_0.distcp", data)
        places[MetadataIndex(name, origin)] = _StorageInfo(file.name, 0, len(data), transforms)
    written(folder / ".metadata", pickle.dumps(Metadata(entries, storage_data=places)))
    return folder


def safetensors(folder, header):
    return written(folder / "m.safetensors", struct.pack("<Q", len(header)) + header)


def npy(descr, shape):
    header = f"{{'descr':{descr},'fortran_order':False,'shape':{shape}}}\n".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def records(fields, count):
    return npy("[" + "".join(f"('{i:x}','u1')," for i in range(fields)) + "]", (count,)) + b"\1" * fields * count


def broken_groups(folder, damage):
    """`damage` is given the file, and where a group's B-tree lies in it. Its heap follows."""
    with h5py.File(folder / "m.h5", "w") as file:
        for i in range(20):
            file.create_group(f"g{i}")
    content = bytearray((folder / "m.h5").read_bytes())
    for tree in [at for at in range(len(content)) if content.startswith(b"TREE", at)][1:]:
        damage(content, tree)
    struct.pack_into("<Q", content, 40, len(content))
    return written(folder / "m.h5", content)


def heap_without_end(content, tree):
    free, data = struct.unpack_from("<QQ", content, content.index(b"HEAP", tree) + 16)
    struct.pack_into("<Q", content, data + free, free)


@pytest.fixture
def tiny(tmp_path):
    return written(tmp_path / "tiny.npy", npy("'u1'", (2,)) + b"\1\2")


@pytest.mark.parametrize(
    ("opcode", "count", "words"),
    [
        (b"]", 20 * MIB, "limit of 384 MiB"),
        (b"\x85", MIB, "limit of 1000"),
    ],
    ids=["objects", "nesting"],
)
def test_a_deflated_pickle(tmp_path, opcode, count, words):
    # The limit on objects holds however much memory there is.
    assert_ends(words, pth(tmp_path, b")" + opcode * count), memory_mib=8192 if opcode == b"]" else 1024)


@pytest.mark.parametrize(
    ("opcodes", "words"), [(b"\x94", "limit of 384 MiB"), (b"20", "limit of 134217728")], ids=["memo", "idle"]
)
def test_a_pickle_that_goes_on_and_on(tmp_path, opcodes, words):
    assert_ends(words, written(tmp_path / "m.joblib", gzip.compress(b"\x80\4N") + gzip.compress(opcodes * MIB) * 99))


def test_a_plain_pickle_is_refused_before_memory_runs_out(tmp_path):
    start = b"\x80\4ctorch.distributed.checkpoint.metadata\nMetadata\n"
    written(tmp_path / ".metadata", start + b"]" * 20 * MIB + b".")
    assert_ends("limit of 384 MiB", tmp_path)


@pytest.mark.parametrize(
    ("start", "opcodes", "count", "words"),
    [
        (b"", b"]", 45_000_000, "limit of 2 GiB"),
        (b"cm\nf\n", b"N\x85R", 32_000_000, "limit of 2 GiB"),
        (joblib_array(), b"]", 45_000_000, "limit of 768 MiB"),
    ],
    ids=["lists", "calls", "after-an-array"],
)
def test_a_refusal_takes_little_memory_where_there_is_no_cap(tmp_path, start, opcodes, count, words):
    command = [LENS, "analyze", plain_pickle(tmp_path, start + opcodes * count)]
    done = subprocess.run(["/usr/bin/time", "-f%M", *command], capture_output=True, text=True)
    assert done.returncode == 2 and words in done.stderr, done.stderr
    assert int(done.stderr.split()[-1]) < 1024 * 1024


def test_a_pickle_that_is_counted_is_then_read(tmp_path):
    """Its objects pass the 384 MiB at which it is counted, and it has a line that the count cannot hold."""
    weights = np.arange(MIB, dtype="f4")
    opcodes = b"(" + b"]" * 12_000_000 + b"1" + pickle.dumps({"w": weights}, 0)[:-1]
    run = lens("analyze", plain_pickle(tmp_path, opcodes))
    assert run.code == 0 and run.tensors["w"]["metrics"]["max"] == MIB - 1


def test_numpy_scalars_count_for_more_than_floats(tmp_path):
    def rows(element):
        return b"(" + element + b"2" * 2047 + b"lq\0" + b"0(" + b"h\0" * 1024 + b"l"

    assert "limit" not in capped(plain_pickle(tmp_path, rows(b"G12345678")))[1]
    assert_ends("limit of 2^27 numbers", plain_pickle(tmp_path, rows(pickle.dumps(np.float32(1), 2)[2:-1])))


@pytest.mark.parametrize(
    ("opcodes", "words"),
    [
        (b"N" + b"".join(b"r" + struct.pack("<I", 2**30 + i) for i in range(4097)), "out of order"),
        ((b"cm\n" + b"a." * 2000 + b"\n") * 9000, "imports are above the limit"),
        (b"cm\n" + b"a" * 4097 + b"\n", "name above the limit of 4096"),
    ],
    ids=["memo", "imports", "an-import"],
)
def test_what_no_pickler_writes(tmp_path, opcodes, words):
    assert_ends(words, plain_pickle(tmp_path, opcodes))


def test_a_tensor_under_countless_names_is_read_once(tmp_path):
    assert_ends("PASS", pth(tmp_path, TENSOR + b"2\x86" * 200), code=0)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["0/w"] = [1.0, 2.0]
        for level in range(1, 60):
            file[f"{level}/a"] = file[f"{level}/b"] = file[str(level - 1)]
    assert_ends("PASS", tmp_path / "m.h5", code=0)


def test_tensor_count(tmp_path):
    # Entries of one name are counted like any others, and are quick to write.
    header = b"{" + b'"":["U8",[0],[0,0]],' * 2_000_000 + b'"last":["U8",[0],[0,0]]}'
    assert_ends("limit of 2,000,000 tensors", safetensors(tmp_path, header))
    index = b'{"weight_map":{' + b'"":"a",' * 2_000_000 + b'"last":"a"}}'
    assert_ends("limit of 2,000,000 tensors", written(tmp_path / "model.safetensors.index.json", index))


def test_shards_that_are_counted_first_are_all_read(tmp_path):
    for shard in range(3):
        header = b"{" + b",".join(b'"%d.%x":["U8",[0],[0,0]]' % (shard, i) for i in range(210_000)) + b"}"
        written(tmp_path / f"model-0000{shard + 1}-of-00003.safetensors", struct.pack("<Q", len(header)) + header)
    assert "630,000 tensors" in capped(tmp_path, "--headers-only", memory_mib=2048, cpu_seconds=120)[1]


def test_a_group_that_takes_all_of_libhdf5s_memory(tmp_path):
    path = broken_groups(tmp_path, heap_without_end)
    assert_ends("rest of the file was not examined", path, code=1, memory_mib=2048)


def test_running_out_of_memory_blames_neither_the_file_nor_a_plugin(tmp_path):
    header = b"{" + b",".join(b'"%x":["U8",[0],[0,0]]' % i for i in range(300_000)) + b"}"
    assert_ends("out of memory", safetensors(tmp_path, header), memory_mib=64)


@pytest.mark.parametrize("rank", [33, 10_000_000])
def test_axes(tmp_path, rank):
    assert_ends("limit of 32 axes", safetensors(tmp_path, b'{"a":["U8",[' + b"0," * (rank - 1) + b"0],[0,0]]}"))


def test_what_the_safetensors_library_refuses_is_malformed(tmp_path):
    assert_ends("127 levels", safetensors(tmp_path, b'{"a":{"x":' + b"[" * MIB), code=1)
    long = written(tmp_path / "m.safetensors", struct.pack("<Q", 100_000_001) + b'{"a":{"data_offsets"')
    assert_ends("100000000", long, code=1)


def test_shard_index(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {i: str(i) for i in range(100_001)}}))
    assert_ends("100000 files, which is the limit", tmp_path)
    with open(index, "ab") as file:
        file.truncate(257 * MIB)
    assert_ends("256 MiB, the limit", tmp_path)


def test_gguf(tmp_path):
    start = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k"
    deep = start + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 10_000
    assert_ends("the limit", written(tmp_path / "deep.gguf", deep))
    with open(tmp_path / "long.gguf", "wb") as file:
        file.write(start + struct.pack("<IIQ", 9, 0, 2**29))
        file.truncate(2**30)
    assert_ends("the limit", tmp_path / "long.gguf")
    table = b"".join(struct.pack("<Q6sIQIQ", 6, b"%06d" % i, 1, 0, 0, 0) for i in range(250_001))
    many = b"GGUF" + struct.pack("<IQQ", 3, 250_001, 0) + table
    assert_ends("250000 tensors, which is the limit", written(tmp_path / "many.gguf", many))


def test_numpy(tmp_path):
    assert_ends("limit of 1 MiB", written(tmp_path / "m.npy", npy("'u1'" + " " * MIB, (0,))))
    assert_ends("limit", written(tmp_path / "m.npy", records(65_537, 1)))
    assert_ends("PASS", written(tmp_path / "m.npy", records(65_536, 1)), code=0)


def test_views(tmp_path):
    torch.save({"a": torch.ones(1).expand(2**29)}, tmp_path / "m.pth")
    assert_ends("PASS", tmp_path / "m.pth", code=0)
    torch.save({"a": torch.ones(1).expand(2**40)}, tmp_path / "m.pth")
    assert_ends("limit of 2.0 GiB plus 4 times", tmp_path / "m.pth")


@pytest.mark.parametrize("options", [{}, {"chunks": (MIB,), "compression": "gzip"}], ids=["plain", "chunked"])
def test_fill_values(tmp_path, options):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        dataset = file.create_dataset("history", (2**40,), "f4", fillvalue=1, **options)
        if options:
            dataset[0] = 2
    assert_ends("limit of 2", tmp_path / "m.h5")


def test_a_sparse_tensor_that_is_vast_when_dense(tmp_path):
    torch.save({"a": torch.sparse_coo_tensor([[1], [2]], [1.0], (2**17, 2**17))}, tmp_path / "m.pth")
    assert_ends("limit of 4.0 GiB plus 1,100 times", tmp_path / "m.pth")


def test_fields_that_each_cross_the_whole_array(tmp_path):
    path = zipped(tmp_path / "m.npz", {"a.npy": records(20_000, 1000)})
    assert_ends("limit of 4.0 GiB plus 1,100 times", path)


def orbax(folder, shape, chunks, names=("a",), **more):
    """An item whose arrays have no chunks yet."""
    zarray = {"zarr_format": 2, "dtype": "<f4", "order": "C", "fill_value": None, "filters": None}
    zarray |= {"shape": shape, "chunks": chunks, "compressor": {"id": "zstd"}}
    tree = {}
    for name in names:
        (folder / name).mkdir()
        (folder / name / ".zarray").write_text(json.dumps(zarray))
        tree[name] = {"key_metadata": [{"key": name, "key_type": 2}], "value_metadata": {"value_type": "np.ndarray"}}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": tree, "use_zarr3": False} | more))
    return folder


def zstd_bomb(folder):
    orbax(folder, [500 * 16 * MIB], [500 * 16 * MIB])
    (folder / "a/0").write_bytes(zstandard.compress(bytes(64 * MIB)) * 500)
    return folder


def test_a_zstd_bomb(tmp_path):
    assert_ends("limit of 4.0 GiB plus 1,100 times", zstd_bomb(tmp_path))


def test_a_gzip_bomb(tmp_path):
    start = gzip.compress(b"\x80\4\x8e" + (1 << 40).to_bytes(8, "little"))
    assert_ends("limit of 1 GiB", written(tmp_path / "m.joblib", start + gzip.compress(bytes(16 * MIB)) * 100))


def test_overlapping_zip_members_are_malformed(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", npy("'u1'", (16 * MIB,)) + bytes(16 * MIB))
        archive.filelist *= 50_000
    assert_ends("do not fit", tmp_path / "m.npz", code=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (4 * MIB + 1), "4.0 MiB"),
        ("a: " + "[" * 100 + "]" * 100, "32 levels"),
        ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20)), "limit of 64"),
    ],
    ids=["size", "nesting", "aliases"],
)
def test_config(tmp_path, tiny, text, words):
    assert_ends(words, tiny, "--config", written(tmp_path / "rules.yaml", text.encode()))


@pytest.mark.parametrize(
    ("count", "name_bytes", "words"),
    [(2_000_001, 1, "limit of 2,000,000 tensors"), (4000, 2 * MIB, "limit of 1 MiB"), (4000, 10**6, "limit of 64 MiB")],
)
def test_manifest(tmp_path, tiny, count, name_bytes, words):
    assert_ends(words, tiny, "--manifest", manifest(tmp_path, count, name_bytes))


def manifest(folder, count, name_bytes):
    header = {"format": "lens-manifest", "version": 1, "tensor_count": count}
    entry = {"name": "a" * name_bytes, "dtype": "U8", "shape": [], "hash": None, "bucket": "other", "metrics": {}}
    first, line = (zstandard.compress(json.dumps(value).encode() + b"\n") for value in (header, entry))
    return written(folder / "m.manifest", first + line * 4000)
