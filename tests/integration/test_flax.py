"""Flax's msgpack files, written by flax.serialization."""

import json

import ml_dtypes
import msgpack
import numpy as np
import optax
import pytest
from arrays import STATE, analyze_bytes, assert_holds, flipped, rules
from flax import serialization
from flax.serialization import msgpack_restore, msgpack_serialize
from flax.training.train_state import TrainState
from flax.traverse_util import flatten_dict
from support import lens, noise

TYPES = "bool uint8 int16 int32 int64 float16 float32 float64 bfloat16 float8_e4m3fn float8_e5m2 float4_e2m1fn int4"


def test_types_and_scalars(tmp_path):
    values = noise(7, 5, std=2).numpy().clip(-6, 6)
    types = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in TYPES.split()}
    tree = {name: (np.abs(values) if "uint" in name else values).astype(dtype) for name, dtype in types.items()}
    # The payload of the last has 16 bytes, for which msgpack has a form of its own.
    tree |= {"scalar": np.float32(1.5), "empty": np.zeros((0, 3), "f4"), "transposed": values.T, "s": np.array(2, "f4")}
    tree["sixteen"] = np.arange(1, 6, dtype="u1")
    settings = {"name": "net", "none": None, "rate": 0.5, "shift": -3, "z": 1j, "flag": True, "key": b"\1\2"}
    run = analyze_bytes(tmp_path / "checkpoint_7", msgpack_serialize(tree | settings))
    assert run.checkpoint["format"] == "flax"
    assert_holds(run, tree)
    assert run.tensors["bfloat16"]["dtype"] == "BF16"


def test_a_train_state(tmp_path):
    params = {"Dense_0": {"kernel": STATE["a"], "bias": STATE["b"][0]}}
    state = TrainState.create(apply_fn=None, params=params, tx=optax.adam(1e-3))
    data = serialization.to_bytes(state.apply_gradients(grads=params))
    run = analyze_bytes(tmp_path / "checkpoint_1", data)
    assert (run.code, run.alarms, run.checkpoint["parameter_count"]) == (0, [], 41 * 30)
    assert run.checkpoint["metadata"]["step"] == 1
    assert_holds(
        run, {name: leaf for name, leaf in flatten_dict(msgpack_restore(data), sep=".").items() if name != "step"}
    )


@pytest.mark.parametrize("shape", [(1000,), (37, 29), (3, 5, 7, 11), (2, 900)])
def test_an_array_in_chunks(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 4 * 83)
    array = noise(*shape).numpy()
    (tmp_path / "chunked").write_bytes(msgpack_serialize({"w": array}))
    assert b"__msgpack_chunked_array__" in (tmp_path / "chunked").read_bytes()
    np.savez(tmp_path / "whole.npz", w=array)
    run = lens("diff", tmp_path / "whole.npz", tmp_path / "chunked")
    assert [(t["name"], t["status"]) for t in run.report["comparison"]["tensors"]] == [("w", "identical")]
    tree = msgpack.unpackb((tmp_path / "chunked").read_bytes())
    tree["w"]["chunks"].popitem()
    assert rules(analyze_bytes(tmp_path / "chunked", msgpack.packb(tree))) == ["malformed"]


def test_shards_with_an_index(tmp_path):
    shards = {name: f"flax_model-0000{i + 1}-of-00003.msgpack" for i, name in enumerate(STATE)}
    for name, shard in shards.items():
        (tmp_path / shard).write_bytes(msgpack_serialize({name: {"kernel": STATE[name]}}))
    index = {"metadata": {}, "weight_map": {f"{name}/kernel": shard for name, shard in shards.items()}}
    (tmp_path / "flax_model.msgpack.index.json").write_text(json.dumps(index))
    run = lens("analyze", tmp_path)
    assert (run.code, run.alarms) == (0, [])
    assert_holds(run, {f"{name}.kernel": array for name, array in STATE.items()})
    (tmp_path / shards["b"]).unlink()
    assert lens("analyze", tmp_path).flagged("missing-shard") == {"b.kernel"}


def test_a_cut_file(tmp_path):
    data = msgpack_serialize(STATE)
    run = analyze_bytes(tmp_path / "checkpoint_3", data[: len(data) // 2])
    assert (rules(run), run.flagged("truncated")) == (["truncated"], {"b"})
    assert run.tensors["a"]["metrics"]["max"] == STATE["a"].max()
    # Exactly between two arrays.
    assert rules(analyze_bytes(tmp_path / "checkpoint_3", data[: 1 + (len(data) - 1) // 3])) == ["truncated"]


def test_what_flax_refuses_is_malformed(tmp_path):
    data = msgpack_serialize(STATE)
    second = 1 + (len(data) - 1) // 3
    shape = data.index(b"\x92\x28\x1e", second)
    for broken in [
        data + b"\0",
        flipped(data, shape + 1),
        flipped(data, second, 0xA0),
        flipped(data, second + 1, 0x80),
    ]:
        with pytest.raises((ValueError, TypeError)):
            msgpack_restore(broken)
        assert rules(analyze_bytes(tmp_path / "flax_model.msgpack", broken)) == ["malformed"]


@pytest.mark.parametrize(
    "value",
    [noise(5000).numpy().tobytes(), noise(20_000).tolist(), np.array(["a"]), "PLACEHOLDER://other"],
    ids=["bytes", "floats", "text", "placeholder"],
)
def test_what_could_be_weights_does_not_pass_unread(tmp_path, value):
    run = analyze_bytes(tmp_path / "m.msgpack", msgpack_serialize({"other": value, "w": STATE["a"]}))
    assert run.code == 2 and all(name.startswith("other") for name in run.flagged("unread-tensor"))
    assert run.flagged("unread-tensor")


def test_other_msgpack_beside_a_model_is_unrelated(tmp_path):
    (tmp_path / "flax_model.msgpack").write_bytes(msgpack_serialize(STATE))
    (tmp_path / "settings").write_bytes(msgpack.packb({"sizes": [1, 2, 3]}))
    run = lens("analyze", tmp_path)
    assert (run.code, run.alarms) == (0, [])
    assert_holds(run, STATE)
    assert lens("analyze", tmp_path / "settings").code == 2


def test_a_tree_that_is_too_deep(tmp_path):
    run = analyze_bytes(tmp_path / "m.msgpack", b"\x81\xa1a" * 100_000)
    assert run.code == 2 and "limit" in run.stderr


def test_nnx_numbers_its_layers(tmp_path):
    kernel = noise(9, 8).numpy()
    (tmp_path / "state").write_bytes(msgpack_serialize({"layers": {0: {"kernel": kernel}}}))
    assert_holds(lens("analyze", tmp_path / "state"), {"layers.0.kernel": kernel})


@pytest.mark.parametrize(("params", "code"), [({}, 1), ({"head": {"kernel": [[0.5, float("nan")]]}}, 2)])
def test_a_state_without_arrays_for_parameters(tmp_path, params, code):
    (tmp_path / "state").write_bytes(msgpack_serialize({"params": params, "rng": np.arange(2, dtype="u4")}))
    assert lens("analyze", tmp_path / "state").code == code
