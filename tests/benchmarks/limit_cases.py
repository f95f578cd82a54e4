"""For limits.py: an input past each limit, filled with what that limit allows, so that lens learns of it late."""

import gzip
import io
import json
import lzma
import pickle
import shutil
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import tensorstore
import torch
import zstandard

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("acceptance", "integration")]
import test_limits as inputs  # noqa: E402
from test_limits import MIB, TENSOR, binary, string, written  # noqa: E402

GIB = 1 << 30
STORED = zipfile.ZIP_STORED

# Writes into an empty folder. Gives the target, or all the arguments of `lens analyze`.
Build = Callable[[Path], Path | list[object]]


@dataclass
class Case:
    name: str
    words: str  # of the refusal
    build: Build
    code: int = 2
    is_remote: bool = False


def sparse(path: Path, start: bytes, size: int, end: bytes = b"") -> Path:
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
        file.seek(size)
        file.write(end)
    return path


def saved(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def saved_as_pth(make: Callable[[], object]) -> Build:
    return lambda folder: written(folder / "m.pth", saved(make()))


def tiny(folder: Path) -> Path:
    return written(folder / "tiny.npy", inputs.npy("'u1'", (2,)) + b"\1\2")


def header_of(numbers: range) -> bytes:
    return b"{" + b",".join(b'"model.w%x":["U8",[1],[%d,%d]]' % (n, i, i + 1) for i, n in enumerate(numbers)) + b"}"


def shard_of(numbers: range) -> bytes:
    header = header_of(numbers)
    return struct.pack("<Q", len(header)) + header + b"\1" * len(numbers)


# Any checkpoint


def many_shards(folder: Path, count: int) -> Path:
    for i in range(count):
        numbers = range(i * 100_001, (i + 1) * 100_001)
        written(folder / f"model-{i + 1:05}-of-{count:05}.safetensors", shard_of(numbers))
    return folder


def index_of(folder: Path, tensors: int, shards: int) -> Path:
    entries = b",".join(b'"%0100d":"%d"' % (i, i % shards) for i in range(tensors))
    return written(folder / "model.safetensors.index.json", b'{"metadata":{},"weight_map":{' + entries + b"}}").parent


def many_storages(folder: Path) -> Path:
    """As torch.save writes them."""
    first = b"(ctorch._utils\n_rebuild_tensor_v2\nq\0Vstorage\nq\1ctorch\nFloatStorage\nq\2Vcpu\nq\3"
    first += b"ccollections\nOrderedDict\nq\0041"
    entry = b"%b\x94h\0((h\1h\2%b\x94h\3K\1t\x94QK\0K\1\x85\x94K\1\x85\x94\x89h\4)R\x94t\x94R\x94"
    keys = [b"%d" % i for i in range(2_000_001)]
    entries = b"".join(entry % (string(b"model.layers.%b.mlp.weight" % key), string(key)) for key in keys)
    members = {"m/data.pkl": b"\x80\2" + first + b"}(" + entries + b"u."}
    return inputs.zipped(folder / "m.pth", members | {f"m/data/{key.decode()}": bytes(4) for key in keys}, STORED)


def files_in_files(folder: Path) -> Path:
    content = saved({"w": torch.ones(2000)})
    for _ in range(9):
        content = pickle.dumps({"inner": content}, protocol=4)
    return written(folder / "m.pkl", content)


def hdf5(fill: Callable[[h5py.File], object], **options: object) -> Build:
    def build(folder: Path) -> Path:
        with h5py.File(folder / "m.h5", "w", **options) as file:
            fill(file)
        return folder / "m.h5"

    return build


def long_directory(folder: Path) -> Path:
    size = 320 * MIB + 1
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0)
    return sparse(folder / "m.pth", b"PK\3\4", size, end)


def repeated_member(folder: Path, count: int) -> Path:
    """Its name is so long that the most members fill the largest directory."""
    archive = inputs.zipped(folder / "m.npz", {"a" * 109 + ".npy": inputs.npy("'u1'", (1,)) + b"\1"}).read_bytes()
    start = archive.index(b"PK\1\2")
    entry = archive[start : archive.index(b"PK\5\6")]
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count & 0xFFFF, count & 0xFFFF, count * len(entry), start, 0)
    return written(folder / "m.npz", archive[:start] + entry * count + end)


def any_checkpoint() -> Iterator[Case]:
    tensors = "2,000,000 tensors"
    yield Case("Tensors: safetensors", tensors, lambda f: written(f / "m.safetensors", shard_of(range(2_000_001))))
    yield Case("Tensors: index", tensors, lambda f: index_of(f, 2_000_001, 1))
    yield Case("Tensors: shards", tensors, lambda f: many_shards(f, 40))
    yield Case("Tensors: torch.save", tensors, many_storages)
    yield Case("Tensors: one under many names", tensors, lambda f: inputs.pth(f, b"(" + many_views(2_000_001) + b"l"))
    yield Case("Axes", "32 axes", lambda f: inputs.safetensors(f, b'{"a":["U8",[' + b"0," * 49_000_000 + b"0],[0,0]]}"))
    yield Case("Files within files", "8 files deep", files_in_files)
    repeats = "2.0 GiB plus 4 times"
    yield Case("Views", repeats, saved_as_pth(lambda: {i: torch.ones(1).expand(2**27 + i) for i in range(5)}))
    fill = hdf5(lambda file: [file.create_dataset(f"w{i}", (2**27,), "f4", fillvalue=1 + i) for i in range(5)])
    yield Case("Fill values", repeats, fill)
    in_all = "4.0 GiB plus 1,100 times"
    yield Case("Data in all: zstd", in_all, inputs.zstd_bomb)
    dense = saved_as_pth(lambda: {i: torch.sparse_coo_tensor([[i]], [1.0], (2**28,)) for i in range(5)})
    yield Case("Data in all: made dense", in_all, dense)
    yield Case(
        "Data in all: gaps", in_all, lambda f: inputs.zipped(f / "m.npz", {"a.npy": inputs.records(20_000, 1000)})
    )
    yield Case("ZIP: directory", "directory above the limit", long_directory)
    yield Case("ZIP: members", "limit of 2,100,000", lambda f: repeated_member(f, 2_100_001))
    yield Case("ZIP: overlap", "do not fit", lambda f: repeated_member(f, 2_100_000), code=1)


# Pickles


def many_views(count: int) -> bytes:
    function, arguments = TENSOR[: TENSOR.index(b"(")], TENSOR[TENSOR.index(b"(") : -1]
    return function + b"q\0" + arguments + b"q\1R" + b"h\0h\1R" * (count - 1)


def dcp_metadata(folder: Path, opcodes: bytes) -> Path:
    start = b"\x80\4ctorch.distributed.checkpoint.metadata\nMetadata\n"
    return written(folder / ".metadata", start + opcodes + b".").parent


def dcp_object(folder: Path, opcodes: bytes, is_compressed: bool = False) -> Path:
    archive = inputs.pth(folder, opcodes, STORED)
    content = archive.read_bytes()
    archive.unlink()
    return inputs.dcp(folder, {"state": zstandard.compress(content) if is_compressed else content})


def npy_objects(opcodes: bytes) -> bytes:
    return inputs.npy("'O'", (1,)) + b"\x80\4" + opcodes + b"."


def gzip_joblib(folder: Path, opcodes: bytes) -> Path:
    return written(folder / "m.joblib", gzip.compress(b"\x80\4" + opcodes + b".", 1))


def joblib_with_arrays(folder: Path, opcodes: bytes) -> Path:
    return inputs.plain_pickle(folder, inputs.joblib_array() + opcodes)


def legacy(folder: Path, opcodes: bytes) -> Path:
    start = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    return written(folder / "m.pth", start + b"\x80\2" + opcodes + b".")


# Each is a little past 2 GiB, or else past the limit on opcodes.
GROWTHS: dict[str, Callable[[], bytes]] = {
    "lists": lambda: b"]" * 45_000_000,
    "tuples": lambda: b"N" + b"\x85" * 54_000_000,
    "memo": lambda: b"N" + b"\x94" * 2**27,
    "stack": lambda: b"N" + b"2" * 2**27,
    "marks": lambda: b"(" * 45_000_000,
    "items": lambda: b"]" + (b"(" + b"N" * 1000 + b"e") * 135_000,
    "floats": lambda: b"]" + (b"(" + b"G12345678" * 1000 + b"e") * 54_000,
    "calls": lambda: b"cm\nf\n" + b"N\x85R" * 32_000_000,
    "states": lambda: b"cm\nf\nq\0" + b"h\0)R}b" * 19_500_000,
    "getters": lambda: b"cbuiltins\ngetattr\nq\0Vreal\nq\1" + b"h\0Nh\1\x86R" * 22_500_000,
    "strings": lambda: binary(b"a" * 4096) * 520_000,
}
# Where a pickle can lie, and the limit there.
PLACES: dict[str, tuple[Callable[[Path, bytes], Path], str]] = {
    "pickle": (inputs.plain_pickle, "2 GiB"),
    "joblib with arrays": (joblib_with_arrays, "768 MiB"),
    "deflated .pth": (inputs.pth, "384 MiB"),
    ".pth": (lambda f, opcodes: inputs.pth(f, opcodes, STORED), "2 GiB"),
    "legacy .pth": (legacy, "2 GiB"),
    "joblib, array last": (lambda f, opcodes: inputs.plain_pickle(f, opcodes + inputs.joblib_array()), "2 GiB"),
    "gzip joblib": (gzip_joblib, "384 MiB"),
    "DCP metadata": (dcp_metadata, "2 GiB"),
    "DCP object": (dcp_object, "2 GiB"),
    "long DCP object": (lambda f, opcodes: dcp_object(f, binary(bytes(960 * MIB)) + opcodes), "2 GiB"),
    "zstd DCP object": (lambda f, opcodes: dcp_object(f, binary(bytes(960 * MIB)) + opcodes, True), "384 MiB"),
    ".npy": (lambda f, opcodes: written(f / "m.npy", npy_objects(opcodes)), "2 GiB"),
    "deflated .npz": (lambda f, opcodes: inputs.zipped(f / "m.npz", {"a.npy": npy_objects(opcodes)}), "384 MiB"),
}


def growing_pickles() -> Iterator[Case]:
    for number, (place, (write, limit)) in enumerate(PLACES.items()):
        # The first three places have the three limits. The others differ only in what lies around the pickle.
        for growth in GROWTHS if number < 3 else ["lists"]:
            by_opcodes = growth in ("memo", "items") and limit == "2 GiB"
            words = "more opcodes than the limit" if by_opcodes else f"limit of {limit}"
            yield Case(f"Objects: {growth} in {place}", words, lambda f, w=write, g=growth: w(f, GROWTHS[g]()))


def shared_rows(element: bytes, padding: int) -> bytes:
    """Matrices of 2^24 numbers, which all have one row."""
    row = b"(" + element + b"2" * 4095 + b"lq\0" + b"0"
    return b"N" + b"20" * padding + b"0" + row + b"(" + (b"N(" + b"h\0" * 4096 + b"l") * 9 + b"d"


def under_long_key(values: bytes) -> bytes:
    return b"}" + string(b"k" * 4000) + b"(" + values + b"ls"


def text_line(mib: int) -> bytes:
    return b"V" + b"\xff" * mib * MIB + b"\n"


def inner_files(folder: Path, sizes: list[int]) -> Path:
    files = (b"\x80\4" + binary(bytes(size)) + b"0" + pickle.dumps(np.ones(3), 3)[2:] for size in sizes)
    return inputs.pth(folder, b"(" + b"".join(map(binary, files)) + b"l")


def pickles() -> Iterator[Case]:
    yield from growing_pickles()
    scalar = pickle.dumps(np.float32(1), 2)[2:-1]
    names, numbers = "names are above the limit of 512 MiB", "limit of 2^27 numbers"
    load = b"cpickle\nloads\n"
    rows: list[tuple[str, str, Callable[[], bytes]]] = [
        ("Objects: in a pickle that it loads", "limit of 64 MiB", lambda: load + binary(b"]" * 2 * MIB) + b"\x85R"),
        ("Opcodes", "more opcodes than the limit", lambda: b"N" + b"20" * 2**26),
        ("Opcodes: in decimal", "more opcodes than the limit", lambda: b"Np0\n" + b"g0\n0" * 2**26),
        ("Memo", "out of order", lambda: b"N" + b"".join(b"r" + struct.pack("<I", GIB + i) for i in range(4097))),
        ("Imports", "imports are above the limit", lambda: b"".join(b"cm\na.%x\n" % i for i in range(MIB))),
        ("Imports: dotted", "imports are above the limit", lambda: (b"cm\n" + b"a." * 2000 + b"\n") * 9000),
        ("An import", "name above the limit of 4096", lambda: b"cm\n" + b"a" * 255 * MIB + b"\n"),
        ("A line", "line of the pickle", lambda: binary(b"a" * 4096) * 90_000 + text_line(257)),
        ("A line: after others", "line of the pickle", lambda: text_line(190) * 2 + text_line(257)),
        ("Objects: lines", "limit of 2 GiB", lambda: binary(b"a" * 4096) * 90_000 + text_line(255) * 7),
        ("Nesting", "limit of 1000", lambda: b")" + b"\x85" * 9_000_000),
        ("A name", "name is above the limit of 4096", lambda: under_long_key(under_long_key(TENSOR))),
        ("Names: tensors", names, lambda: under_long_key(many_views(140_000))),
        ("Names: lists", names, lambda: under_long_key(b"N" + (b"(G12345678" + b"2" * 15 + b"l") * 400_000)),
        ("Names: keys", names, lambda: b"}(" + b"]N" * 5_500_000 + b"u"),
        ("Attributes", "limit of 2^29", lambda: b"(cm\nf\nq\0(" + b"N" * MIB + b"tq\1" + b"h\0h\1R" * 513 + b"l"),
        ("Numbers: floats", numbers, lambda: shared_rows(b"G12345678", 2**23)),
        ("Numbers: NumPy scalars", numbers, lambda: shared_rows(scalar, 2**23)),
        ("Numbers: for each opcode", numbers, lambda: shared_rows(b"G12345678", 0)),
    ]
    for name, words, opcodes in rows:
        yield Case(name, words, lambda f, o=opcodes: inputs.plain_pickle(f, o()))
    files = "files inside this one are above the limit"
    yield Case("Files in bytes: count", files, lambda f: inner_files(f, [5000] * 4097))
    yield Case("Files in bytes: size", files, lambda f: inner_files(f, [479 * MIB, 2 * MIB]))


# safetensors and folders


def beside_weights(folder: Path, name: str, content: bytes) -> Path:
    written(folder / "model.safetensors", shard_of(range(1)))
    return written(folder / name, content).parent


def subfolders(folder: Path, paths: list[str]) -> Path:
    for path in paths:
        (folder / path).mkdir(parents=True)
        written(folder / path / "model.safetensors", shard_of(range(1)))
    return beside_weights(folder, "config.json", b"{}")


def folders() -> Iterator[Case]:
    start = struct.pack("<Q", 100_000_001) + b'{"a":{"data_offsets"'
    yield Case("safetensors: header", "100000000", lambda f: sparse(f / "m.safetensors", start, 100_000_009), code=1)
    deep = b',"a":{"x":' + b"[" * 127
    yield Case(
        "safetensors: nesting",
        "127 levels",
        lambda f: inputs.safetensors(f, header_of(range(1_999_999))[:-1] + deep),
        1,
    )
    large = "256 MiB, the limit"
    for name in ("model.safetensors.index.json", "config.json", "tokenizer.json"):
        yield Case(
            f"Folder: {name}", large, lambda f, n=name: sparse(beside_weights(f, n, b"") / n, b"{", 257 * MIB).parent
        )
    yield Case(
        "Folder: nesting",
        "127 levels",
        lambda f: beside_weights(f, "config.json", b"{" + b'"a":0,' * 42 * MIB + deep[1:]),
    )
    yield Case("Folder: shards", "100000 files", lambda f: index_of(f, 2_000_000, 100_001))
    parts = json.dumps({"_class_name": "P"} | {f"c{i}": ["diffusers", "UNet2DModel"] for i in range(257)}).encode()
    yield Case("Folder: components", "256 components", lambda f: beside_weights(f, "model_index.json", parts))
    yield Case(
        "Folder: subfolders", "10000 subfolders", lambda f: subfolders(f, [f"s{i // 100}/s{i}" for i in range(10_000)])
    )
    yield Case("Folder: depth", "16 deep", lambda f: subfolders(f, ["s/" * depth for depth in range(1, 18)]))


# PyTorch and DCP


def coordinates(count: int, elements: int, values: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
    indices = torch.zeros(1, 1, dtype=torch.int64).expand(1, count)
    values = torch.ones(1).expand(count) if values is None else values
    return {"a": torch.sparse_coo_tensor(indices, values, (elements,), check_invariants=False)}


def many_files(folder: Path) -> Path:
    names = [f"s{i}" for i in range(200_001)]
    places = {inputs.MetadataIndex(name): inputs._StorageInfo(f"__{name}_0.distcp", 0, 1) for name in names}
    metadata = inputs.Metadata(dict.fromkeys(names, inputs.BytesStorageMetadata()), storage_data=places)
    return written(folder / ".metadata", pickle.dumps(metadata)).parent


def scattered_objects(folder: Path) -> Path:
    """In one file, with a gap after each, so that each needs a request."""
    item, names = saved(1) + b"\0", [f"s{i}" for i in range(258)]
    file = written(folder / "__0_0.distcp", item * len(names)).name
    places = {
        inputs.MetadataIndex(n): inputs._StorageInfo(file, i * len(item), len(item) - 1) for i, n in enumerate(names)
    }
    metadata = inputs.Metadata(dict.fromkeys(names, inputs.BytesStorageMetadata()), storage_data=places)
    return written(folder / ".metadata", pickle.dumps(metadata)).parent


def pytorch() -> Iterator[Case]:
    words = "2^26 stored values or 2^34 elements"
    yield Case("Sparse: values", words, saved_as_pth(lambda: coordinates(2**26 + 1, 2**27)))
    yield Case("Sparse: elements", words, saved_as_pth(lambda: coordinates(1, 2**34 + 1)))
    yield Case("Sparse: a part", "limit of 1 GiB", saved_as_pth(lambda: coordinates(1, 2, torch.zeros(2**28 + 1)[:1])))
    yield Case("DCP: files", "limit is 200000", many_files)
    count = 2**26 + 2
    yield Case(
        "DCP: a view", "256.0 MiB", lambda f: inputs.dcp(f, {"w": saved(torch.ones(1).expand(count))}, {"w": count})
    )
    yield Case("DCP: an object", "limit of 1 GiB", lambda f: dcp_object(f, binary(bytes(GIB)), is_compressed=True))
    words = "only up to 256 MiB"
    megabyte = saved([f"{i:01000}" for i in range(1000)])
    yield Case(
        "DCP: remote bytes", words, lambda f: inputs.dcp(f, {f"s{i}": megabyte for i in range(270)}), is_remote=True
    )
    yield Case("DCP: remote requests", words, scattered_objects, is_remote=True)


# NumPy and joblib


def npy(make: Callable[[], bytes]) -> Build:
    return lambda folder: written(folder / "m.npy", make())


def gzip_bomb(folder: Path) -> Path:
    start = gzip.compress(b"\x80\4\x8e" + (1 << 40).to_bytes(8, "little"))
    return written(folder / "m.joblib", start + gzip.compress(bytes(16 * MIB)) * 100)


def large_dictionary(folder: Path) -> Path:
    content = lzma.compress(pickle.dumps(np.ones(3)), lzma.FORMAT_ALONE)
    return written(folder / "m.joblib", content[:1] + struct.pack("<I", 128 * MIB) + content[5:])


def many_fields(folder: Path) -> Path:
    records = np.dtype([(f"{i:x}", "u1") for i in range(50_000)])
    return written(folder / "m.joblib", pickle.dumps([np.ones(1, records) for _ in range(19)]))


def many_members(folder: Path, count: int) -> Path:
    array = inputs.npy("'u1'", (1,)) + b"\1"
    return inputs.zipped(folder / "m.npz", {f"a{i:07}.npy": array for i in range(count)}, STORED)


def many_arrays(folder: Path) -> Path:
    return written(folder / "m.pkl", pickle.dumps({f"{i:0200}": np.ones(1) for i in range(510_000)}, protocol=5))


def numpy() -> Iterator[Case]:
    yield Case("NumPy: header", "limit of 1 MiB", npy(lambda: inputs.npy("'u1'" + " " * MIB, (0,))))
    yield Case("NumPy: nesting", "limit of 64", npy(lambda: inputs.npy("[" + "0," * 500_000 + "[" * 65, (0,))))
    yield Case("NumPy: in a row", "limit of 100,000", npy(lambda: (inputs.npy("'u1'", (1,)) + b"\1") * 100_001))
    yield Case("Records: fields", "limit of 65,536", npy(lambda: inputs.records(65_537, 1)))
    yield Case("Records: nesting", "limit of 16", npy(lambda: inputs.npy("[('a'," * 18 + "'u1'" + ")]" * 18, (0,))))
    yield Case("Records: a name", "limit of 1024", npy(lambda: inputs.npy(f"[('{'a' * 1025}','u1')]", (0,))))
    yield Case("NumPy: fields in all", "limit of 900,000", npy(lambda: inputs.records(65_536, 1) * 14))
    yield Case("NumPy: names", "limit of 128 MiB", lambda f: many_members(f, 1_900_000))
    yield Case("joblib: fields in all", "limit of 900,000", many_fields)
    yield Case("joblib: names", "limit of 128 MiB", many_arrays)
    yield Case("joblib: decompressed", "limit of 1 GiB", gzip_bomb)
    yield Case("joblib: lzma", "limit of 128 MiB", large_dictionary)


# GGUF


def gguf(tensors: int, keys: int, rest: Callable[[], bytes], size: int = 0, name: str = "m.gguf") -> Build:
    def build(folder: Path) -> Path:
        content = b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest()
        return sparse(folder / name, content, max(size, len(content) + 1024))

    return build


def gguf_table(count: int, name_bytes: int = 512) -> bytes:
    end = struct.pack("<I32QIQ", 32, *[1] * 32, 0, 0)
    return b"".join(struct.pack("<Q", name_bytes) + b"%0*d" % (name_bytes, i) + end for i in range(count))


def gguf_keys() -> bytes:
    return b"".join(struct.pack("<Q", 4000) + b"%04000d" % i + struct.pack("<IB", 0, 0) for i in range(65_537))


def ggufs() -> Iterator[Case]:
    array = struct.pack("<Q", 1) + b"k" + struct.pack("<I", 9)
    yield Case("GGUF: header", "more than 256 MiB", gguf(0, 1, lambda: array + struct.pack("<IQ", 8, 2**25), GIB))
    yield Case("GGUF: keys", "65536 keys", gguf(0, 65_537, gguf_keys))
    yield Case("GGUF: nesting", "8 arrays", gguf(0, 1, lambda: array + struct.pack("<IQ", 9, 1) * 9))
    yield Case("GGUF: tensors", "250000 tensors", gguf(250_001, 0, lambda: gguf_table(250_001)))
    split = struct.pack("<Q11sIH", 11, b"split.count", 2, 4097)
    yield Case("GGUF: shards", "4096 shards", gguf(0, 1, lambda: split, name="m-00001-of-04097.gguf"))
    yield Case(
        "GGUF: a name", "limit of 512", gguf(250_000, 0, lambda: gguf_table(249_999) + gguf_table(1, 513)), code=1
    )


# HDF5 and Keras


def links(file: h5py.File, groups: int, members: int, name_bytes: int) -> None:
    file["w"] = [1.0]
    for group in (file.create_group(f"{i:0{name_bytes}}") for i in range(groups)):
        for i in range(members):
            group.id.links.create_hard(b"%x" % i, file.id, b"w")


def chunks(file: h5py.File) -> None:
    for i in range(41):
        file.create_dataset(f"w{i}", (100_000,), "u1", chunks=(1,))[:] = 1


def compressed(shape: tuple[int, ...], chunk: tuple[int, ...], count: int = 1) -> Build:
    def fill(file: h5py.File) -> None:
        for i in range(count):
            file.create_dataset(f"w{i}", shape, "u1", chunks=chunk, compression="gzip")[0] = 1

    return hdf5(fill)


def point_to(content: bytearray, tree: int, level: int, child: int) -> None:
    struct.pack_into("<BH", content, tree + 5, level, 32)
    struct.pack_into("<64Q", content, tree + 24, *[0, child] * 32)


def tree_in_itself(content: bytearray, tree: int) -> None:
    point_to(content, tree, 1, tree)


def tree_without_end(content: bytearray, tree: int) -> None:
    for level in range(12, 0, -1):
        content += content[tree : tree + 544]
        point_to(content, tree, level, len(content) - 544)
        tree = len(content) - 544


def shard_map(folder: Path, entries: bytes) -> Path:
    return written(folder / "m.weights.json", b'{"weight_map":{' + entries + b"}}")


def keras(folder: Path, members: dict[str, bytes]) -> Path:
    weights = hdf5(lambda file: file.create_dataset("w", data=[1.0, 2.0]))(folder).read_bytes()
    start = {"metadata.json": b'{"keras_version": "3.0.0"}', "config.json": b"{}", "model.weights.h5": weights}
    return inputs.zipped(folder / "m.keras", start | members)


def hdf5_files() -> Iterator[Case]:
    paths = "2000000 paths, or 128 MiB"
    yield Case("HDF5: paths", paths, hdf5(lambda file: links(file, 2001, 1000, 60)))
    yield Case("HDF5: paths in one group", paths, hdf5(lambda file: links(file, 1, 2_000_001, 1)))
    yield Case("HDF5: bytes of paths", paths, hdf5(lambda file: links(file, 135, 1000, 1000)))
    # The 4,000,000 chunks before the refused tensor would be scanned as usual.
    yield Case("HDF5: chunks", "4000000 chunks", lambda f: [hdf5(chunks)(f), "--headers-only"])
    yield Case("HDF5: a chunk", "256 MiB each", compressed((256 * MIB + 1,), (256 * MIB + 1,)))
    yield Case("HDF5: side by side", "512 MiB side by side", compressed((MIB, 513), (MIB, 1)))
    yield Case("HDF5: unwritten", "limit of 2 GiB", compressed((512 * MIB,), (MIB,), 5))
    yield Case(
        "HDF5: crashes", "rest of the file was not examined", lambda f: inputs.broken_groups(f, tree_in_itself), code=1
    )
    yield Case(
        "HDF5: loops", "rest of the file was not examined", lambda f: inputs.broken_groups(f, tree_without_end), code=1
    )
    # The child's limit on time may come first.
    yield Case(
        "HDF5: the child's memory", "not examined", lambda f: inputs.broken_groups(f, inputs.heap_without_end), code=1
    )
    yield Case("Keras: map", "at most 64 MiB", lambda f: shard_map(f, b" " * 64 * MIB))
    entry = b'"%x":"%x.h5"'
    yield Case(
        "Keras: shards",
        "100000 files",
        lambda f: shard_map(f, b",".join(entry % (i, max(0, i - 3_500_000)) for i in range(3_600_002))),
    )
    yield Case(
        "Keras: members", "limit of 4 GiB", lambda f: keras(f, dict.fromkeys(map(str, range(17)), bytes(255 * MIB)))
    )
    yield Case("Keras: JSON", "limit of 64 MiB", lambda f: keras(f, {"config.json": b" " * 64 * MIB + b"{}"}))


# Orbax


def step(folder: Path, handlers: dict[str, str]) -> Path:
    (folder / "state").mkdir()
    written(inputs.orbax(folder / "state", [1], [1]) / "a/0", zstandard.compress(struct.pack("<f", 1)))
    handlers = {"state": "orbax.checkpoint.PyTreeCheckpointHandler"} | handlers
    return written(folder / "_CHECKPOINT_METADATA", json.dumps({"item_handlers": handlers}).encode()).parent


def other_item(folder: Path, paths: list[str]) -> Path:
    for path in (folder / "other" / path for path in paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        written(path, b"{}")
    return step(folder, {"other": "custom.Handler"})


def large_index(folder: Path) -> Path:
    config = {"max_inline_value_bytes": 1024, "max_decoded_node_bytes": 100_000_000}  # as Orbax sets them
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/", "config": config}).result()
    with tensorstore.Transaction(atomic=True) as transaction:
        for i in range(500_000):
            store.with_transaction(transaction)[f"a/{i}"] = bytes(1000)
    shutil.rmtree(inputs.orbax(folder, [1], [1], use_ocdbt=True) / "a")
    return folder


def with_file(folder: Path, name: str, content: bytes) -> Path:
    written(inputs.orbax(folder, [1], [1]) / name, content)
    return folder


def processes(folder: Path) -> Path:
    (step(folder, {}) / "state/array_metadatas").mkdir()
    tree = folder / "state/_METADATA"
    tree.write_text(tree.read_text().replace("np.ndarray", "jax.Array"))
    for i in range(16_385):
        written(folder / f"state/array_metadatas/process_{i}", b'{"array_metadatas": []}')
    return folder


def orbax() -> Iterator[Case]:
    yield Case("Orbax: chunks", "limit of 1000000 chunks", lambda f: inputs.orbax(f, [1_000_001], [1]))
    yield Case("Orbax: items", "limit of 256 items", lambda f: step(f, {f"i{i}": "custom.Handler" for i in range(256)}))
    yield Case("Orbax: index", "limit of 512 MiB", large_index)
    yield Case("Orbax: _METADATA", "limit of 128 MiB", lambda f: with_file(f, "_METADATA", b"{" + b" " * 128 * MIB))
    value = b'"%b":"%b",' % (b"k" * 16, b"v" * 16)
    yield Case("Orbax: arrays", "3,000,000 values", lambda f: with_file(f, "_METADATA", b"{" + value * 3_000_001))
    yield Case("Orbax: Zarr metadata", "limit of 1 MiB", lambda f: with_file(f, "a/.zarray", b"{" + b" " * MIB))
    # Those of the first folder are read, and stay open.
    files = [f"{int(i > 15_000)}/{i}.json" for i in range(100_001)]
    yield Case("Orbax: files", "100000 files", lambda f: other_item(f, files))
    yield Case("Orbax: folders", "16 folders deep", lambda f: other_item(f, ["s/" * 17 + "a.json"]))
    yield Case("Orbax: processes", "limit of 16384 files", processes, is_remote=True)


# Configs and manifests


def config(*texts: str) -> Build:
    def build(folder: Path) -> list[object]:
        paths = [written(folder / f"{i}.yaml", text.encode()) for i, text in enumerate(texts)]
        return [tiny(folder), "--config", paths[0]]

    return build


def manifest(count: int, name_bytes: int) -> Build:
    return lambda folder: [tiny(folder), "--manifest", inputs.manifest(folder, count, name_bytes)]


def settings() -> Iterator[Case]:
    aliases = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20))
    yield Case("Config: a file", "4.0 MiB", config("#" * (4 * MIB + 1)))
    yield Case("Config: aliases", "limit of 64", config(aliases))
    yield Case("Config: values", "limit of 64", config("[" + "a," * (2 * MIB - 1) + "]"))
    yield Case("Config: nesting", "32 levels", config("[" * 2 * MIB + "]" * 2 * MIB))
    yield Case("Config: extends", "limit of 32", config(*(f"extends: [{i + 1}.yaml]" for i in range(34))))
    yield Case("Config: expression", "4000 characters", config("rules: {a: {when: " + "1+" * 2000 + "std > 0}}"))
    yield Case("Manifest: tensors", "2,000,000 tensors", manifest(2_000_001, 1))
    yield Case("Manifest: a line", "limit of 1 MiB", manifest(4000, 2 * MIB))
    yield Case("Manifest: text", "limit of 64 MiB", manifest(4000, 10**6))


GROUPS = [any_checkpoint, pickles, folders, pytorch, numpy, ggufs, hdf5_files, orbax, settings]
