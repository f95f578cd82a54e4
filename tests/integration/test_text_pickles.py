"""Pickles of protocols 0 and 1, which have no signature."""

import gzip
import io
import pickle
import pickletools
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from arrays import STATE, Touches, analyze_bytes, assert_holds, rules
from support import assert_reads, lens, noise

ARRAYS = STATE | {
    "every byte": np.arange(256, dtype="u1"),
    "fortran": np.asfortranarray(STATE["a"].astype("f8") * 3),
    "big": (STATE["b"] * 2).astype(">f4"),
}


class Python2Pickler(pickle._Pickler):
    """Writes bytes and text as Python 2 wrote its one kind of string."""

    def save_string(self, value):
        self.write(b"S" + repr(value if isinstance(value, bytes) else value.encode())[1:].encode() + b"\n")
        self.memoize(value)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string, str: save_string}


def as_python2(value):
    buffer = io.BytesIO()
    Python2Pickler(buffer, 0).dump(value)
    return buffer.getvalue()


WRITERS = {
    "python3": lambda value: pickle.dumps(value, 0),
    "python2": as_python2,
    "protocol1": lambda value: pickle.dumps(value, 1),
    "optimized": lambda value: pickletools.optimize(pickle.dumps(value, 0)),
    "gzipped": lambda value: gzip.compress(pickle.dumps(value, 0)),
}
ANY_WRITER = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@ANY_WRITER
@pytest.mark.parametrize("box", [dict, OrderedDict, lambda arrays: SimpleNamespace(**arrays)])
def test_arrays(tmp_path, write, box):
    run = analyze_bytes(tmp_path / "net", write(box(ARRAYS)))
    assert (run.code, run.alarms) == (0, [])
    assert_holds(run, ARRAYS)


def test_numpy_reads_the_imitation_of_python_2():
    loaded = pickle.loads(as_python2(ARRAYS), encoding="latin1")
    assert all(np.array_equal(loaded[name], array) for name, array in ARRAYS.items())


@ANY_WRITER
def test_damage(tmp_path, write):
    data = write(STATE)
    assert rules(analyze_bytes(tmp_path / "m.pkl", data[: len(data) // 2])) == ["truncated"]
    assert analyze_bytes(tmp_path / "m.pkl", data + data).code == 2
    run = analyze_bytes(tmp_path / "m.pkl", write(STATE | {"b": STATE["b"] * np.float32("nan")}))
    assert run.flagged("non-finite") == {"b"}


def test_an_array_that_has_lost_a_byte(tmp_path):
    data = as_python2(STATE)
    at = data.index(b"\\x", 1000)
    assert rules(analyze_bytes(tmp_path / "m.pkl", data[:at] + data[at + 4 :])) == ["malformed"]


@pytest.mark.parametrize("beside", [{}, STATE], ids=["alone", "with arrays"])
def test_an_unsafe_call(tmp_path, beside):
    run = analyze_bytes(tmp_path / "m.pkl", pickle.dumps({"x": Touches(tmp_path / "touched")} | beside, 0))
    assert "unsafe-pickle" in rules(run) and not (tmp_path / "touched").exists()


def test_torch_tensors_in_a_plain_pickle(tmp_path):
    state = {"weight": noise(40, 30)}
    run = analyze_bytes(tmp_path / "m.pkl", pickle.dumps(state, 0))
    assert run.code == 0
    assert_reads(run, state)


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize(("protocol", "found"), [(0, ["malformed"]), (1, [])])
def test_torch_save(tmp_path, as_zip, protocol, found):
    state = {"weight": noise(40, 30), "half": noise(9, 5, seed=1).bfloat16().T}
    torch.save(state, tmp_path / "m.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    run = lens("analyze", tmp_path / "m.pt")
    assert rules(run) == found
    assert_reads(run, state)
    if found:
        with pytest.raises(AssertionError):
            torch.load(tmp_path / "m.pt", weights_only=False)


@pytest.mark.parametrize("text", [b"cat\ndog\ncow\nhen\n" * 9, b"(a) top1\n(b) top0\n", b"class A:\n    pass\n"])
def test_text_is_no_pickle(tmp_path, text):
    run = analyze_bytes(tmp_path / "words", text)
    assert run.code == 2 and "text" in run.stderr


@pytest.mark.parametrize("value", [STATE, STATE["a"]], ids=["dict", "array"])
def test_windows_line_ends_are_named(tmp_path, value):
    content = pickle.dumps(value, 0).replace(b"\n", b"\r\n")
    with pytest.raises((pickle.UnpicklingError, ImportError, ValueError)):
        pickle.loads(content)
    (tmp_path / "m.pkl").write_bytes(content)
    run = lens("analyze", tmp_path / "m.pkl")
    assert run.code == 1 and "CR LF" in run.findings("malformed")[0]["message"]
