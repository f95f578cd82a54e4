"""What a pickle holds beside tensors and arrays is read, or else keeps the file from passing."""

import argparse
import array
import base64
import collections
import inspect
import io
import json
import pickle
import random
import zipfile
from types import SimpleNamespace

import jax.numpy as jnp
import joblib
import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.distributed.checkpoint as dcp
from arrays import Touches, analyze_bytes, assert_holds, left_out, rules
from support import SEED, lens, noise

MATRIX = noise(40, 30).numpy()
POISONED = np.where(np.arange(30) == 7, np.nan, MATRIX).astype(np.float32)
BESIDE = {"classes_": np.arange(3)}
CHANCE = random.Random(SEED)


def written(write, value, **options):
    stream = io.BytesIO()
    write(value, stream, **options)
    return stream.getvalue()


def as_npy(value):
    return written(lambda value, stream: np.save(stream, value), value)


WRITERS = {
    "torch": lambda value: written(torch.save, value),
    "legacy": lambda value: written(torch.save, value, _use_new_zipfile_serialization=False),
    "pickle2": lambda value: pickle.dumps(value, 2),
    "pickle5": lambda value: pickle.dumps(value, 5),
    "joblib": lambda value: written(joblib.dump, value, compress=1),
    "npy": as_npy,
}
ANY_WRITER = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def analyze(tmp_path):
    return lambda data, *options: analyze_bytes(tmp_path / "m", data, *options)


def forms_of(matrix):
    """Each value with the name and the content that it is read as."""
    flat, raw = matrix.ravel(), matrix.tobytes()
    return [
        (jnp.asarray(matrix), "", matrix),
        (jnp.asarray(matrix, jnp.bfloat16), "", np.asarray(jnp.asarray(matrix, jnp.bfloat16))),
        (array.array("f", flat), "", flat),
        (array.array("d", flat), "", flat),
        (flat.tolist(), "", flat),
        (tuple(flat.tolist()), "", flat),
        (list(flat), "", flat),
        (list(flat.astype(np.float16)), "", flat.astype(np.float16)),
        (matrix.reshape(4, 10, 30).tolist(), "", matrix.reshape(4, 10, 30)),
        (np.array(flat.tolist(), object), "", flat),
        ({f"feature {i}": value for i, value in enumerate(flat.tolist())}, "", flat),
        (collections.OrderedDict(enumerate(flat.tolist())), "", flat),
        (collections.defaultdict(float, enumerate(flat.tolist())), "", flat),
        (Call(np.frombuffer, raw, "float32"), "", flat),
        (Call(np.frombuffer, raw, np.float32, 100, 8), "", flat[2:102]),
        (Call(np.frombuffer, flat.astype(">f4").tobytes(), np.dtype(">f4")), "", flat),
        (Call(np.frombuffer, bytearray(flat.astype(float).tobytes())), "", flat),
        (Call(np.ndarray, (40, 30), "<f4", raw), "", matrix),
        (pickle.dumps({"w": matrix}), ".w", matrix),
        (pickle.dumps({"w": pickle.dumps({"w": matrix[:1]})}, 2), ".w.w", matrix[:1]),
        (Call(pickle.loads, pickle.dumps({"w": matrix.tolist()})), ".w", matrix),
        (written(torch.save, {"w": torch.from_numpy(matrix)}), ".w", matrix),
        (io.BytesIO(as_npy(matrix)), ".0.tensor", matrix),
        (safetensors.numpy.save({"w": matrix}), ".w", matrix),
    ]


@ANY_WRITER
def test_common_values_are_read(analyze, write):
    for matrix in [MATRIX, POISONED]:
        forms = {f"v{chr(97 + i)}": form for i, form in enumerate(forms_of(matrix))}
        run = analyze(write({key: value for key, (value, _, _) in forms.items()}))
        expected = {key + rest: content for key, (_, rest, content) in forms.items()}
        assert_holds(run, expected)
        assert run.flagged("non-finite") == (set(expected) if matrix is POISONED else set())
        assert run.code == (matrix is POISONED)


def test_short_lists_are_read_only_in_a_model(analyze):
    settings = {"betas": (0.9, 0.999), "mean": [0.5, 0.4, 0.4], "bounds": [0.0, np.inf], "class_weights": [1.0, 2.0]}
    assert set(analyze(pickle.dumps(settings | {"w": MATRIX})).tensors) == {"w"}
    layers = [MATRIX.tolist(), [0.1, np.nan], [[0.1, 0.2], [0.3, 0.4]]]
    run = analyze(pickle.dumps({"layers": layers}))
    assert (set(run.tensors), run.flagged("non-finite")) == ({"layers.0", "layers.1", "layers.2"}, {"layers.1"})
    assert analyze(pickle.dumps({"coef": [0.1, np.nan], "intercept": 0.3})).flagged("non-finite") == {"coef"}


def test_long_lists_of_integers_are_read(analyze):
    codes = np.random.default_rng(SEED).integers(-128, 128, (40, 30))
    assert_holds(analyze(pickle.dumps({"codes": codes.tolist()})), {"codes": codes})


def trees(count):
    return [{"feature": i % 7, "threshold": CHANCE.random(), "leaf": CHANCE.random()} for i in range(count)]


def lightgbm_text(count):
    numbers = (" ".join(str(CHANCE.random()) for _ in range(30)) for _ in range(count))
    return "tree\nversion=v3\n" + "".join(f"Tree={i}\nleaf_value={line}\n\n" for i, line in enumerate(numbers))


@ANY_WRITER
def test_what_could_hold_weights_is_not_passed(analyze, write):
    opaque = {
        "bytes": CHANCE.randbytes(5000),
        "bytearray": bytearray(CHANCE.randbytes(100_000)),
        "like_a_pickle": b"\x80\x04" + CHANCE.randbytes(5000) + b"x",
        "dump": lightgbm_text(20),
        "json": json.dumps(trees(300)),
        "base64": base64.b64encode(MATRIX.tobytes()).decode(),
        "words": "a long story " * 30_000,
        "string_array": np.array(CHANCE.randbytes(5000) + b"x"),
        "text_array": np.array(lightgbm_text(20)),
        "unknown_call": Call(bytes.fromhex, MATRIX.tobytes().hex()),
        "unknown_type": Call(np.frombuffer, MATRIX.tobytes(), "g"),
        "booster": SimpleNamespace(handle=CHANCE.randbytes(600)),
    }
    run = analyze(write(opaque | BESIDE))
    assert (run.code, set(rules(run))) == (2, {"unread-tensor"})
    assert {name.split(".")[0] for name in run.flagged("unread-tensor")} == set(opaque)


@pytest.mark.parametrize("parts", [trees(3000), [CHANCE.randbytes(200) for _ in range(200)]], ids=["floats", "bytes"])
def test_a_model_in_many_small_pieces_is_not_passed(analyze, parts):
    for beside in [{}, BESIDE]:
        run = analyze(pickle.dumps({"rate": 0.1, "trees": parts} | beside))
        assert (run.code, rules(run), run.flagged("unread-tensor")) == (2, ["unread-tensor"], {"trees"})
    assert analyze(pickle.dumps({"trees": parts} | BESIDE), "--exclude", "trees").code == 0


@ANY_WRITER
def test_logs_settings_and_random_state_are_quiet(analyze, write):
    curve = [np.inf, *(CHANCE.random() for _ in range(300)), np.nan]
    logs = {"loss_history": curve, "val_losses": list(curve), "stats": {"trainAcc": list(curve)}}
    quiet = {
        "per_class_ap": dict(enumerate(curve)),
        "val_loss_min": np.inf,
        "best": np.float64(np.inf),
        "steps": [{"step": i, "x": CHANCE.random(), "y": [CHANCE.random()]} for i in range(5000)],
        "settings": [{"alpha": 0.0, "rate": 0.1} for _ in range(5000)],
        "python": random.getstate(),
        "generator": random.Random(1),
        "rng_state": torch.get_rng_state().numpy().tobytes(),
        "digest": CHANCE.randbytes(32),
        "signature": CHANCE.randbytes(2000),
        "code": inspect.getsource(argparse),
        "log": "".join(f"{i} {CHANCE.random()}\n" for i in range(1000)),
        "tokenizer": CHANCE.randbytes(100_000),
        "labels": np.array([f"label {i}" for i in range(3000)] + ["a long one " * 30]),
        "vocabulary": {str(i): i for i in range(3000)},
        "optimizer": {"param_groups": [{"params": list(range(2000))}]},
        "note": pickle.dumps({"said": "a nested pickle without any array"}),
    }
    run = analyze(write(logs | quiet | {"w": MATRIX}))
    assert (run.code, run.alarms, set(run.tensors)) == (0, [], {"w"})
    assert left_out(run) >= {"loss_history", "val_losses", "stats.trainAcc"}


def test_weights_under_a_name_like_a_log_are_read(analyze):
    values = POISONED.ravel().tolist()
    run = analyze(
        pickle.dumps({"loss_head": {"weight": values}, "log_probs": list(values), "random_forest": [*values]})
    )
    assert run.flagged("non-finite") == {"loss_head.weight", "log_probs", "random_forest"}


def test_a_nested_pickle_is_checked_like_any_other(tmp_path, analyze):
    run = analyze(pickle.dumps({"w": MATRIX, "extra": pickle.dumps(Touches(tmp_path / "ran"))}))
    assert (run.code, rules(run)) == (1, ["unsafe-pickle"])
    value = MATRIX
    for _ in range(10):
        value = pickle.dumps({"inner": value})
    run = analyze(value)
    assert run.code == 2 and "limit" in run.stderr


def test_objects_of_a_distributed_checkpoint(tmp_path):
    values = [pickle.dumps({"position": 3}), pickle.dumps({"w": POISONED}), b"\1" + MATRIX.tobytes()]
    for code, value in enumerate(values):
        dcp.save({"w": noise(8, 8), "loader": value}, checkpoint_id=tmp_path / str(code))
        assert lens("analyze", tmp_path / str(code)).code == code


def test_buffers_and_lists_that_cannot_be_built(analyze):
    assert rules(analyze(pickle.dumps({"w": Call(np.frombuffer, bytes(10), "f4")}))) == ["malformed"]
    assert rules(analyze(pickle.dumps({"w": Call(np.frombuffer, bytes(8), "f4", 3)}))) == ["malformed"]
    value = [0.5] * 100
    for _ in range(12):
        value = [value] * 100
    run = analyze(pickle.dumps(value))
    assert run.code == 2 and "limit" in run.stderr


@pytest.mark.parametrize("writer", ["legacy", "pickle2", "pickle5", "joblib", "npy"])
def test_data_after_the_end_could_be_weights(analyze, writer):
    for value in [{"w": MATRIX}, {"w": noise(8, 8)}]:
        data = WRITERS[writer](value)
        assert [analyze(data + rest).code for rest in [b"\n", b"\1" + MATRIX.tobytes()]] == [0, 2]


def test_other_members_of_an_archive(tmp_path, analyze):
    def with_member(content):
        stream = io.BytesIO()
        np.savez(stream, w=MATRIX)
        with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("more", content)
        return analyze(stream.getvalue())

    def with_extra_file(content):
        torch.jit.save(torch.jit.script(torch.nn.Linear(4, 4)), tmp_path / "script.pt", {"more": content})
        return analyze((tmp_path / "script.pt").read_bytes())

    contents = [b"trained on Monday " * 500, pickle.dumps({"w": POISONED}), b"\1" + MATRIX.tobytes()]
    for run_with in [with_member, with_extra_file]:
        assert [run_with(content).code for content in contents] == [0, 1, 2]
