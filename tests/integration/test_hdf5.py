"""HDF5 files from h5py, whole and damaged. test_keras.py has Keras's."""

import random
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest
import torch
import zstandard
from preloads import preloading
from servers import files_in
from support import SEED, assert_reads, lens, noise, overwrite

VALUES = noise(70, 45).numpy()
STORAGES = {
    "contiguous": {},
    "chunked": {"chunks": (16, 10)},
    "gzip": {"chunks": (16, 10), "compression": "gzip"},
    "all": {"chunks": (32, 45), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"chunks": (33, 45), "compression": "lzf", "shuffle": True},
    "odd-checksum": {"chunks": (7, 3), "fletcher32": True},
}


def assert_holds(path, arrays):
    """Each element is in its place, which statistics alone would not show."""
    native = {name: np.array(array, array.dtype.newbyteorder("=")) for name, array in arrays.items()}
    torch.save({name: torch.from_numpy(array) for name, array in native.items()}, path.with_suffix(".pt"))
    run = lens("diff", path.with_suffix(".pt"), path)
    statuses = {tensor["name"]: tensor["status"] for tensor in run.report["comparison"]["tensors"]}
    assert statuses == dict.fromkeys(arrays, "identical"), run.report["findings"]


def low_level(file, name, array, configure):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    configure(creation)
    kind, space = h5py.h5t.py_create(array.dtype), h5py.h5s.create_simple(array.shape)
    return h5py.Dataset(h5py.h5d.create(file.id, name.encode(), kind, space, creation))


def compact(file, name, array):
    low_level(file, name, array, lambda creation: creation.set_layout(h5py.h5d.COMPACT))[...] = array


@pytest.mark.parametrize("options", [{}, {"libver": "v110"}, {"userblock_size": 8192, "track_order": True}], ids=str)
def test_every_dtype_in_every_storage(tmp_path, options):
    arrays = {}
    with h5py.File(tmp_path / "m.h5", "w", **options) as file:
        for number, dtype in enumerate(
            ["f2", "f4", "f8", ">f2", ">f4", ">f8", "i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "u8", "?", "c8", ">c16"]
        ):
            array = (np.abs(VALUES * 900).round() * (1 + 2j if "c" in dtype else 1)).astype(dtype)
            for name, storage in STORAGES.items():
                arrays[f"{name}.{number}"] = file.create_dataset(f"{name}/{number}", data=array, **storage)[...]
            compact(file, f"compact{number}", array)
            arrays[f"compact{number}"] = array
        file["scalar"] = arrays["scalar"] = np.array(2.5)
        file["empty"] = arrays["empty"] = np.zeros((0, 3))
    assert_holds(tmp_path / "m.h5", arrays)


@pytest.mark.parametrize("version", ["earliest", "v110"])
def test_random_chunks_with_unwritten_parts(tmp_path, version):
    chance, arrays = random.Random(SEED), {}
    with h5py.File(tmp_path / "m.h5", "w", libver=version) as file:
        for i in range(150):
            shape = [chance.randint(1, 9) for _ in range(chance.randint(1, 4))]
            options = chance.choice(list(STORAGES.values()))
            if options:
                # The new format has a kind of index for none, one and several axes that can grow.
                most = tuple(chance.choice([length, length + 5, None]) for length in shape)
                options = options | {"chunks": tuple(chance.randint(1, length) for length in shape), "maxshape": most}
            dtype = chance.choice(["<f4", ">f8", "<i2"])
            dataset = file.create_dataset(f"history/d{i}", shape, dtype, fillvalue=chance.choice([None, 7]), **options)
            for _ in range(chance.randint(0, 3)):
                box = tuple(slice(chance.randrange(length), chance.randint(length // 2, length)) for length in shape)
                dataset[box] = noise(*dataset[box].shape, std=100, seed=i).numpy()
            arrays[f"history.d{i}"] = dataset[...]
    assert_holds(tmp_path / "m.h5", arrays)


def test_zstd_and_filters_that_a_chunk_skipped(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        zstd = file.create_dataset("w", (70, 45), "f4", chunks=(35, 45), compression=32015, allow_unknown_filter=True)
        zstd.id.write_direct_chunk((0, 0), zstandard.compress(VALUES[:35].tobytes()))
        zstd.id.write_direct_chunk((35, 0), VALUES[35:].tobytes(), filter_mask=1)
    assert_holds(tmp_path / "m.h5", {"w": VALUES})


def test_the_library_gets_a_buffer_for_the_whole_chunk(tmp_path):
    # The chunks grow, from a few bytes to a megabyte.
    values = noise(1024, 1024).numpy()
    values[:256], values[256:512, 8:] = 1, 1
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("w", data=values, chunks=(256, 1024), compression="gzip")
    run = lens("analyze", tmp_path / "m.h5", env=preloading("filling_hdf5", tmp_path, "hdf5"))
    assert_reads(run, {"w": torch.from_numpy(values)})


def test_a_chunk_may_be_larger_than_the_librarys_budget(tmp_path):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("w", (1 << 28,), "f4", chunks=(1 << 28,), dcpl=creation, fill_time="never")
    run = lens("analyze", tmp_path / "m.h5", "--headers-only")
    assert (run.code, run.alarms, run.tensors["w"]["shape"]) == (0, [], [1 << 28])


def test_large_tensors_for_any_workers_and_over_http(tmp_path, box):
    state = {"packed": noise(4500, 1000).half(), "plain": noise(300, 1000, seed=1), "tiled": noise(300, 900, seed=2)}
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("packed", data=state["packed"], chunks=(300, 128), compression=1, shuffle=True)
        file.create_dataset("tiled", data=state["tiled"], chunks=(64, 128))
        file["plain"] = state["plain"]
    runs = [lens("analyze", tmp_path / "m.h5", "--num-workers", workers) for workers in (1, 8)]
    assert runs[0].stdout == runs[1].stdout
    assert_reads(runs[0], state)
    server = box.serve(files_in(tmp_path))
    assert box.analyze(f"http://{server.host}/m.h5").tensors == runs[0].tensors
    assert len(server.requests) <= 20 and server.sent < 1.1 * (tmp_path / "m.h5").stat().st_size


def test_links(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["a/b"], file["a.b"] = VALUES, VALUES + 1
        file["tied"] = file["a/b"]
        file["a/up"], file["a/self"] = file["/"], file["a"]
        file["soft"], file["loop"] = h5py.SoftLink("/a/b"), h5py.SoftLink("/loop")
        file["note"], file["type"] = "text", np.dtype("f4")
    run = lens("analyze", tmp_path / "m.h5")
    assert run.code == 0
    assert {name: t["alias_of"] for name, t in run.tensors.items()} == {"a.b": None, "/a.b": None, "tied": "a.b"}


def test_what_is_not_followed_or_decoded_is_unread_by_name(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["w"] = VALUES
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["good"] = VALUES
        file["external link"] = h5py.ExternalLink(tmp_path / "other.h5", "/w")
        file.create_dataset("external storage", data=VALUES, external=str(tmp_path / "raw"))
        layout = h5py.VirtualLayout(VALUES.shape, "f4")
        layout[...] = h5py.VirtualSource(tmp_path / "other.h5", "w", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("scaleoffset", data=VALUES, scaleoffset=3)
        blosc = file.create_dataset("blosc", (4,), "f4", chunks=(4,), compression=32001, allow_unknown_filter=True)
        blosc.id.write_direct_chunk((0,), b"0123")
        file["compound"], file["opaque"] = np.zeros(3, "f4,i4"), np.zeros(3, "V2")
        file["float, 16 bytes"] = VALUES.astype(np.longdouble)
        wide = file.create_dataset("256 MiB", (1 << 27,), "f4", chunks=(1 << 27,), compression="gzip")
        wide.id.write_direct_chunk((0,), zlib.compress(b"0"))
        file.create_dataset("2 GiB", (1 << 32,), "i4", chunks=(1 << 16,), compression="gzip")[0] = 1
        file.create_dataset("4000000 chunks", (1 << 40,), "f4", chunks=(1,))
        names = set(file) - {"good"}
    run = lens("analyze", tmp_path / "m.h5")
    assert run.code == 2 and {finding["rule"] for finding in run.alarms} == {"unread-tensor"}
    assert run.tensors["good"]["metrics"] and run.flagged("unread-tensor") == names
    assert all(name in finding["message"] for finding in run.alarms for name in finding["tensors"])


def test_a_newer_format_is_unread_and_not_damaged(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w", libver="latest") as file:
        file["plain"] = VALUES
        file.create_dataset("packed", data=VALUES, compression="gzip")
    run = lens("analyze", tmp_path / "m.h5")
    assert run.tensors["plain"]["metrics"] and {finding["rule"] for finding in run.alarms} <= {"unread-tensor"}
    assert run.tensors["packed"]["metrics"] or (run.code == 2 and "newer" in run.alarms[0]["message"])


@pytest.mark.parametrize("options", [{}, STORAGES["chunked"], STORAGES["gzip"]], ids=str)
def test_unwritten_data_without_a_fill_value_is_missing(tmp_path, options):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        dataset = file.create_dataset("w", VALUES.shape, "f4", fill_time="never", **options)
        if options:
            dataset[:16] = VALUES[:16]
    assert lens("analyze", tmp_path / "m.h5").flagged("missing-tensor") == {"w"}


def sample(path, **options):
    with h5py.File(path, "w", **options) as file:
        compact(file, "compact", VALUES[0])
        for i, (name, storage) in enumerate(STORAGES.items()):
            file.create_dataset(f"layer/{name}", data=noise(40, 45, seed=i), **storage)
        file["last"] = noise(90, 90, seed=9)
    return path.read_bytes()


def test_a_cut_names_what_is_lost(tmp_path):
    whole = sample(tmp_path / "m.h5")
    (tmp_path / "m.h5").write_bytes(whole[:-9000])
    run = lens("analyze", tmp_path / "m.h5")
    (cut,) = run.alarms
    assert (cut["rule"], cut["tensors"], cut["offset"], cut["length"]) == (
        "truncated",
        ["last"],
        len(whole) - 9000,
        9000,
    )
    assert run.tensors["layer.gzip"]["metrics"]
    for size in [3, 8, 30, 95, 96, 200, *random.Random(SEED).sample(range(len(whole)), 15)]:
        (tmp_path / "m.h5").write_bytes(whole[:size])
        assert [finding["rule"] for finding in lens("analyze", tmp_path / "m.h5").alarms] == ["truncated"], size


@pytest.mark.parametrize(("name", "cause"), [("gzip", "gzip"), ("odd-checksum", "Fletcher-32")])
def test_a_changed_chunk_is_named_with_its_place(tmp_path, name, cause):
    whole = sample(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5") as file:
        chunk = file["layer"][name].id.get_chunk_info(2)
    at = chunk.byte_offset + chunk.size // 2
    overwrite(tmp_path / "m.h5", at, bytes([whole[at] ^ 1]))
    (finding,) = lens("analyze", tmp_path / "m.h5").alarms
    assert finding["tensors"] == [f"layer.{name}"]
    assert all(str(part) in finding["message"] for part in (cause, chunk.byte_offset, list(chunk.chunk_offset)))


def test_a_damaged_header_costs_only_its_tensor(tmp_path):
    sample(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5") as file:
        address = h5py.h5o.get_info(file["layer/gzip"].id).addr
    overwrite(tmp_path / "m.h5", address, b"\xff" * 32)
    run = lens("analyze", tmp_path / "m.h5")
    (finding,) = run.alarms
    assert (finding["rule"], finding["tensors"], finding["offset"]) == ("malformed", ["layer.gzip"], address)
    assert run.tensors["layer.lzf"]["metrics"]


def test_overlapping_data(tmp_path):
    whole = sample(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5") as file:
        old, new = (file[name].id.get_offset().to_bytes(8, "little") for name in ("layer/contiguous", "last"))
    overwrite(tmp_path / "m.h5", whole.index(b"\3\1" + old) + 2, new)
    assert lens("analyze", tmp_path / "m.h5").flagged("malformed") == {"layer.contiguous", "last"}


def test_an_index_that_brings_the_library_down(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("a", data=VALUES, chunks=(35, 45))
        file["b"] = VALUES
    # The node of the chunk index becomes its own child.
    node = (tmp_path / "m.h5").read_bytes().index(b"TREE\1")
    overwrite(tmp_path / "m.h5", node + 5, b"\1")
    overwrite(tmp_path / "m.h5", node + 56, node.to_bytes(8, "little"))
    run = lens("analyze", tmp_path / "m.h5")
    assert run.flagged("malformed") == {"a"} and run.tensors["b"]["metrics"] and not run.stderr


@pytest.mark.parametrize("version", ["earliest", "v110"])
def test_changed_metadata_always_ends_in_a_report(tmp_path, version):
    whole, chance, codes = sample(tmp_path / "m.h5", libver=version), random.Random(SEED), set()
    metadata = [at for at in range(len(whole)) if whole[at] and whole[max(at - 4, 0) : at + 4].count(0) >= 3]
    for at in [0, *chance.sample(metadata, 40)]:
        (tmp_path / "m.h5").write_bytes(whole[:at] + bytes([whole[at] ^ chance.randrange(1, 256)]) + whole[at + 1 :])
        run = lens("analyze", tmp_path / "m.h5")
        assert run.report and run.code <= 2 and (run.code == 0 or run.alarms), (at, run.stderr)
        codes.add(run.code)
    assert 1 in codes


@pytest.mark.parametrize("version", ["earliest", "v110"])
def test_a_killed_writer(tmp_path, version):
    script = f"""if True:
        import h5py, os
        file = h5py.File("m.h5", "w", libver="{version}")
        file["a"] = range(9000)
        file.flush()
        file["b"] = range(90000)
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert [finding["rule"] for finding in lens("analyze", tmp_path / "m.h5").alarms] == ["unfinished-save"]


def test_only_its_own_files_load_the_library(tmp_path):
    sample(tmp_path / "m.h5")
    torch.save({"w": noise(8, 8)}, tmp_path / "m.pt")
    loaded = {
        name: "libhdf5" in lens("analyze", tmp_path / name, env={"LD_DEBUG": "files"}).stderr
        for name in ("m.h5", "m.pt")
    }
    assert loaded == {"m.h5": True, "m.pt": False}


def test_a_copy_in_a_folder_is_known_without_the_library(tmp_path):
    sample(tmp_path / "tf_model.h5")
    torch.save({"w": noise(8, 8)}, tmp_path / "pytorch_model.bin")
    run = lens("analyze", tmp_path, env={"LD_DEBUG": "files"})
    assert ("tf_model.h5", "alternative") in {(f["file"], f["kind"]) for f in run.checkpoint["coverage"]["files"]}
    assert "libhdf5" not in run.stderr
