"""Files from np.save, np.savez and np.savez_compressed."""

import io
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from arrays import STATE, Touches, analyze_bytes, assert_holds, flipped, left_out, records, rules
from servers import files_in
from support import SEED, assert_metrics, lens, noise

SAVERS = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def npz(save=np.savez, arrays=STATE):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


def with_header(text):
    return b"\x93NUMPY\2\0" + len(text).to_bytes(4, "little") + text.encode() + bytes(8)


@pytest.fixture
def analyze(tmp_path):
    return lambda data, *options, name="arrays": analyze_bytes(tmp_path / name, data, *options)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_versions(analyze, version):
    run = analyze(npy(STATE["a"], version))
    assert_holds(run, {"tensor": STATE["a"]})
    assert (run.code, run.checkpoint["format"]) == (0, "numpy")


@SAVERS
def test_every_type_and_order_equals_torch(tmp_path, save):
    values = noise(5, 6, 7, std=20).abs().numpy()
    plain = {
        code: values.astype(code) for code in ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    }
    plain |= {code: (values + 1j / values).astype(code) for code in ["c8", "c16"]}
    plain |= {"scalar": np.array(2.5), "none": np.zeros((0, 3), np.int32)}
    state = {f"{name}{order}": torch.from_numpy(array) for name, array in plain.items() for order in "CF"}
    torch.save(state, tmp_path / "m.pt")
    for endian in "<>":
        arrays = {name: t.numpy().astype(t.numpy().dtype.newbyteorder(endian), name[-1]) for name, t in state.items()}
        save(tmp_path / "m.npz", **arrays)
        compared = lens("diff", tmp_path / "m.pt", tmp_path / "m.npz").report["comparison"]["tensors"]
        assert {entry["name"]: entry["status"] for entry in compared} == dict.fromkeys(state, "identical")


def test_opaque_types_are_read_only_if_unambiguous(analyze):
    names = ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"]
    arrays = {name: STATE["a"].astype(getattr(ml_dtypes, name)) for name in names}
    run = analyze(npz(arrays=arrays | {"bytes": np.zeros(4, "V2"), "wide": np.ones(4, np.longdouble)}))
    assert (run.code, run.flagged("unread-tensor")) == (2, {"float8_e4m3fn", "int4", "bytes", "wide"})
    for name in names[:2]:
        assert_metrics(run.tensors[name], torch.from_numpy(arrays[name].astype(np.float64)))
    assert "bfloat16" in run.checkpoint["metadata"]["opaque_dtype"]


@SAVERS
@pytest.mark.parametrize("align", [True, False])
def test_records(analyze, save, align):
    array, numbers = records(align, (7, 9))
    run = analyze(npz(save, {"r": np.asfortranarray(array) if align else array}))
    assert_holds(run, {f"r.{name}": field for name, field in numbers.items()})
    assert (run.code, left_out(run)) == (0, {"r.label"})


def test_field_names_beyond_latin1(analyze):
    assert set(analyze(npy(np.ones(3, [("重み", "f4"), ("it's\t\"", "f4")]))).tensors) == {
        "tensor.重み",
        "tensor.it's\t\"",
    }


@SAVERS
def test_what_holds_no_numbers_is_named(tmp_path, save):
    others = {"text": np.array(["cat", "dog"]), "days": np.arange(3).astype("M8[D]"), "objects": np.array([None, 1])}
    save(tmp_path / "m.npz", **STATE, **others)
    with zipfile.ZipFile(tmp_path / "m.npz", "a") as archive:
        archive.writestr("notes.txt", "trained on Monday")
    run = lens("analyze", tmp_path / "m.npz")
    assert_holds(run, STATE)
    assert (run.code, left_out(run)) == (0, {*others, "notes.txt"})


def test_object_arrays_are_searched_and_not_run(tmp_path, analyze):
    assert_holds(analyze(npy(STATE)), STATE)
    ragged = np.array([STATE["a"], STATE["b"][:3]], object)
    assert_holds(analyze(npz(np.savez_compressed, {"w": ragged})), {"w.0": ragged[0], "w.1": ragged[1]})
    hostile = STATE | {"hook": Touches(tmp_path / "ran")}
    for data in [npy(hostile), npz(arrays={"m": hostile}), npz(np.savez_compressed, {"m": hostile})]:
        assert rules(analyze(data)) == ["unsafe-pickle"]
    assert not (tmp_path / "ran").exists()


def test_arrays_in_a_row(analyze):
    run = analyze(npy(STATE["a"]) + npy(STATE["b"]) + b"stray")
    assert_holds(run, {"tensor": STATE["a"], "tensor#2": STATE["b"]})
    assert [name.split()[0] for name in left_out(run)] == ["5"]


def test_cut_array(analyze):
    data = npy(STATE["a"])
    for size in [3, 9, 60, 128, len(data) - 1]:
        run = analyze(data[:size], name="a.npy")
        assert (rules(run), run.flagged("truncated"), run.alarms[0]["offset"]) == (["truncated"], {"tensor"}, size)


@pytest.mark.parametrize(
    ("descr", "shape", "code"),
    [
        ("'<f8'", "(1L,)", 0),
        ("'<f8'", "(-1,)", 1),
        ("'<f8'", "(4294967296, 4294967296)", 1),
        ("'<x8'", "(1,)", 1),
        ("__import__('os')", "(1,)", 1),
        ("[" * 100, "(1,)", 2),
        ("'<f8'", str((1,) * 33), 2),
    ],
)
def test_headers(analyze, descr, shape, code):
    run = analyze(with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"))
    assert run.code == code
    assert "limit" in run.stderr if code == 2 else rules(run) == ["malformed"] * code


@SAVERS
def test_cut_archive_keeps_its_whole_arrays(analyze, save):
    data = npz(save)
    run = analyze(data[: data.index(b"b.npy") + 500])
    assert (rules(run), run.flagged("truncated")) == (["truncated"], {"b"})
    assert_metrics(run.tensors["a"], torch.from_numpy(STATE["a"]))
    assert_holds(analyze(data[:-10]), STATE)


def test_salvage_goes_on_beyond_a_hole(analyze):
    data = npz()
    start = data.index(b"b.npy") - 30
    run = analyze(data[:start] + bytes(100) + data[start + 100 : -10])
    assert_holds(run, {name: STATE[name] for name in "ac"})
    assert (rules(run), run.alarms[0]["offset"]) == (["truncated"], start)


def test_changed_members(analyze):
    data = npz(arrays=STATE | {"text": np.array([b"kitten"])})
    assert analyze(data).checkpoint["coverage"]["bytes_checksummed"] == 3 * len(npy(STATE["a"]))
    places = [("b", data.index(STATE["b"].tobytes()) + 100), ("a", data.index(b"descr")), ("a", data.index(b"(40") + 1)]
    for name, at in [*places, (None, data.index(b"kitten"))]:
        run = analyze(flipped(data, at))
        assert (rules(run), run.flagged("checksum-mismatch")) == (["checksum-mismatch"], {name} - {None})
        assert 0 <= at - run.alarms[0]["offset"] < run.alarms[0]["length"]


@SAVERS
def test_cuts_and_changed_bytes(analyze, save):
    data = npz(save, {name: array[:3] for name, array in STATE.items()})
    healthy, chance = analyze(data), random.Random(SEED)
    for size in chance.sample(range(1, len(data)), 20):
        assert rules(analyze(data[:size], name="m.npz")) == ["truncated"], size
    for at in chance.sample(range(len(data)), 50):
        run = analyze(flipped(data, at, chance.randrange(1, 256)), name="m.npz")
        assert run.code in (1, 2) or (run.code == 0 and run.tensors == healthy.tensors), at


@SAVERS
def test_remote(tmp_path, box, save):
    save(tmp_path / "m.npz", **{name: noise(600, 500, seed=seed).numpy() for seed, name in enumerate("abc")})
    server = box.serve(files_in(tmp_path))
    assert box.analyze(f"{server.url}/m.npz").tensors == lens("analyze", tmp_path / "m.npz", "--num-workers", 1).tensors
    assert len(server.requests) <= 12 and server.sent < 1.2 * (tmp_path / "m.npz").stat().st_size
