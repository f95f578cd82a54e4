"""Orbax, DCP, HDF5 and Keras: lens passes only what was written and what the real loader restores."""

import json
import os
import pickle
import random
import shutil
import zipfile
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from servers import files_in
from support import SEED, lens, noise

KERNEL = noise(32, 24).numpy()
MEGATRON = Path(__file__).parents[1] / "fixtures/dcp/megatron"


def verdict(run):
    return run.code, {finding["rule"] for finding in run.alarms}


def damaged(whole, chance):
    """Cut, emptied and zeroed. Each makes any file unreadable, so that no change of a weight alone is among them."""
    return [whole[: chance.randrange(len(whole) // 4, len(whole) * 3 // 4 + 1)], b"", bytes(len(whole))]


def assert_agrees(target, files, load):
    """Damages each file in turn. lens passes if, and only if, `load` still gives what it gave."""
    chance, expected = random.Random(SEED), load()

    def restores():
        try:
            return load() == expected
        except (Exception, dcp.CheckpointException):
            return False

    assert verdict(lens("analyze", target)) == (0, set())
    for path in sorted(file for file in files if file.is_file() and file.stat().st_size):
        whole = path.read_bytes()
        for content in damaged(whole, chance):
            path.write_bytes(content)
            run = lens("analyze", target)
            assert run.code != 2, (path, content, run.stdout, run.stderr)
            assert run.code == 1 or restores(), (path, content)
        # Orbax only logs that this file is damaged, and goes on without the step's metrics and its list of items.
        assert (restores() and path.name != "_CHECKPOINT_METADATA") == (run.code == 0), path
        path.write_bytes(whole)


# Orbax


@pytest.fixture(scope="module")
def ocp():
    import orbax.checkpoint  # Slow to import.

    return orbax.checkpoint


@pytest.fixture(scope="module")
def orbax_run(ocp, tmp_path_factory):
    from google.protobuf.struct_pb2 import Value

    root, args = tmp_path_factory.mktemp("orbax") / "run", ocp.args
    with ocp.CheckpointManager(root, metadata={"name": "test"}) as manager:
        items = {
            "state": args.PyTreeSave({"kernel": jax.numpy.asarray(KERNEL), "note": "text"}),
            "data": args.JsonSave({"position": 3, "loss": float("nan")}),
            "key": args.JaxRandomKeySave(jax.random.key(1)),
            "proto": args.ProtoSave(Value(string_value="a {text")),
        }
        for step in (1, 2):
            manager.save(step, args=args.Composite(**items))
    return root


def test_each_file_of_an_orbax_run(ocp, orbax_run, tmp_path):
    from google.protobuf.struct_pb2 import Value

    root, args = shutil.copytree(orbax_run, tmp_path / "run"), ocp.args

    def load():
        items = args.Composite(
            state=args.PyTreeRestore(),
            data=args.JsonRestore(),
            key=args.JaxRandomKeyRestore(),
            proto=args.ProtoRestore(Value),
        )
        with ocp.CheckpointManager(root) as manager:
            restored = manager.restore(manager.latest_step(), args=items)
            small = [manager.metadata().custom_metadata, restored.data, restored.key, restored.proto]
        return np.asarray(restored.state["kernel"]).tobytes(), restored.state["note"], str(small)

    assert_agrees(root, [*root.glob("2/**/*"), *root.glob("metadata/*"), root / "1/state/_METADATA"], load)


@pytest.mark.parametrize(
    "name",
    [
        "state/_sharding",
        "state/array_metadatas/process_0",
        "data/metadata",
        "state/_strings.json",
        "key/jax_random_key/_METADATA",
    ],
)
def test_a_cut_orbax_document_without_listings(orbax_run, tmp_path, box, name):
    step = shutil.copytree(orbax_run / "2", tmp_path / "2")
    assert box.analyze(box.serve(files_in(tmp_path)).url + "/2").code == 0
    (step / name).write_bytes((step / name).read_bytes()[:-2])
    run = box.analyze(box.serve(files_in(tmp_path)).url + "/2")
    assert verdict(run) == (1, {"truncated"}) and run.alarms[0]["file"].endswith(name)


@pytest.mark.parametrize("name", ["data", "state/_strings.json", "key/jax_random_key_metadata"])
def test_a_lost_orbax_document(orbax_run, tmp_path, name):
    step = shutil.copytree(orbax_run / "2", tmp_path / "2")
    (step / name).rename(tmp_path / "elsewhere")
    assert verdict(lens("analyze", step)) == (1, {"missing-shard"})


def test_a_random_state_that_stays_is_no_frozen_weight(ocp, tmp_path):
    with ocp.CheckpointManager(tmp_path) as manager:
        for step in (1, 2, 3):
            state = ocp.args.PyTreeSave({"kernel": KERNEL + noise(32, 24, std=1e-4, seed=step).numpy()})
            key = ocp.args.NumpyRandomKeySave(np.random.RandomState(0).get_state())
            manager.save(step, args=ocp.args.Composite(state=state, numbers=key))
    assert verdict(lens("drift", tmp_path)) == (0, set())


def change_handlers(step, change):
    record = json.loads((step / "_CHECKPOINT_METADATA").read_text())
    change(record["item_handlers"])
    (step / "_CHECKPOINT_METADATA").write_text(json.dumps(record))


def test_a_step_with_only_a_random_key_has_no_model(orbax_run, tmp_path):
    step = shutil.copytree(orbax_run / "2", tmp_path / "2", ignore=shutil.ignore_patterns("state"))
    change_handlers(step, lambda handlers: handlers.pop("state"))
    assert verdict(lens("analyze", step)) == (1, {"no-tensors"})


def test_the_item_of_a_custom_handler(orbax_run, tmp_path):
    step = shutil.copytree(orbax_run / "2", tmp_path / "2")
    change_handlers(step, lambda handlers: handlers.update(extra="grain.CheckpointHandler"))
    (step / "extra").mkdir()
    (step / "extra/process_0-of-1.json").write_text('{"next_index": 4}')
    np.savez(step / "extra/head.npz", kernel=KERNEL + 1e-3)
    assert verdict(lens("analyze", step)) == (0, set())
    (step / "extra/state.blob").write_bytes(KERNEL.tobytes())
    assert verdict(lens("analyze", step)) == (2, set())
    (step / "extra/state.blob").unlink()
    np.savez(step / "extra/head.npz", kernel=KERNEL * np.nan)
    assert lens("analyze", step).flagged("non-finite") == {"extra.head.kernel"}


def test_a_cut_msgpack_file_of_an_early_release(orbax_run, tmp_path):
    import msgpack

    item = shutil.copytree(orbax_run / "2/state", tmp_path / "item")
    values = [
        None,
        True,
        -1,
        -200,
        70_000,
        2**40,
        0.5,
        b"x" * 300,
        "y" * 40,
        list(range(20)),
        msgpack.ExtType(4, b"ab"),
    ]
    whole = msgpack.packb({"kernel": "PLACEHOLDER://kernel", **dict(zip("abcdefghijk", values, strict=True))})
    (item / "checkpoint").write_bytes(whole)
    assert verdict(lens("analyze", item)) == (0, set())
    for length in [0, *random.Random(SEED).sample(range(len(whole)), 8)]:
        (item / "checkpoint").write_bytes(whole[:length])
        assert verdict(lens("analyze", item)) == (1, {"truncated"})


@pytest.fixture
def save_as_before(ocp, tmp_path, monkeypatch):
    """Saves as Orbax did before it stored every chunk. Matrices have two chunks."""
    from orbax.checkpoint._src.serialization import tensorstore_utils

    monkeypatch.setattr(tensorstore_utils, "STORE_ARRAY_DATA_EQUAL_TO_FILL_VALUE", False)

    def save(tree, zarr3):
        options = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=KERNEL.nbytes // 2), tree)
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=zarr3)
        ocp.Checkpointer(handler).save(tmp_path / "item", args=ocp.args.PyTreeSave(tree, save_args=options))
        return tmp_path / "item"

    return save


def chunks_of(array):
    return sorted(path for path in array.rglob("[0-9]*") if path.is_file())


@pytest.mark.parametrize("zarr3", [False, True])
def test_an_older_save_may_omit_zeros_but_no_weight(save_as_before, zarr3):
    dense = {"kernel": KERNEL, "bias": np.zeros(24, "f4")}
    state = {"mu": jax.tree.map(np.zeros_like, dense), "count": np.zeros((), "i4")}
    item = save_as_before({"params": {"dense": dense}, "opt_state": state}, zarr3)
    assert bool(chunks_of(item / "params.dense.bias")) != zarr3
    run = lens("analyze", item)
    assert verdict(run) == (0, set()) and run.tensors["opt_state.mu.kernel"]["metrics"]["max"] == 0
    chunks = chunks_of(item / "params.dense.kernel")
    assert len(chunks) == 2
    for chunk in chunks:
        chunk.unlink()
        run = lens("analyze", item)
        assert run.code == 1 and run.flagged("missing-tensor") == {"params.dense.kernel"}


@pytest.mark.parametrize(
    ("name", "zarr3", "lost", "code"),
    [("bias", False, 1, 2), ("head", False, 2, 1), ("head", True, 2, 2), ("head", True, 1, 1), ("nu", True, 1, 2)],
)
def test_absent_chunks_that_may_have_been_zeros(save_as_before, name, zarr3, lost, code):
    item = save_as_before({"kernel": KERNEL, name: KERNEL[0] if name == "bias" else KERNEL**2}, zarr3)
    for chunk in chunks_of(item / name)[:lost]:
        chunk.unlink()
    run = lens("analyze", item)
    assert run.code == code and run.flagged("missing-tensor" if code == 1 else "unread-tensor") == {name}


# DCP


def test_each_file_of_a_dcp(tmp_path):
    def state():
        return {"a": noise(32, 24), "b": noise(32, 24, seed=1), "step": 3}

    def load():
        loaded = {"a": torch.zeros(32, 24), "b": torch.zeros(32, 24), "step": 0}
        dcp.load(loaded, checkpoint_id=tmp_path)
        return loaded["a"].tolist(), loaded["b"].tolist(), loaded["step"]

    for threads in (3, 2):
        dcp.save(state(), storage_writer=dcp.FileSystemWriter(tmp_path, thread_count=threads))
    assert len(list(tmp_path.glob("*.distcp"))) == 3
    assert_agrees(tmp_path, tmp_path.iterdir(), load)


def test_each_file_of_a_megatron_run(tmp_path):
    """Megatron's loader opens every file of the iteration that the tracker names."""
    root, chance = shutil.copytree(MEGATRON, tmp_path / "run"), random.Random(SEED)
    shutil.copytree(root / "iter_0000020", root / "iter_0000010")
    for path in sorted(path for path in root.rglob("*") if path.is_file() and path.stat().st_size):
        whole = path.read_bytes()
        for content in damaged(whole, chance):
            path.write_bytes(content)
            assert lens("analyze", root).code == (0 if "iter_0000010" in path.parts else 1), (path, content[:40])
        path.write_bytes(whole)
    (root / "iter_0000020/integrity.json").write_text('{"algorithm": "sha256", "files": {')
    assert verdict(lens("analyze", root)) == (1, {"truncated"})
    for name in ("integrity.json", "metadata.json"):
        (root / "iter_0000020" / name).unlink()
    assert verdict(lens("analyze", root)) == (1, {"unfinished-save"})


@pytest.mark.parametrize("step", ["2", "iter_0000020"])
def test_what_else_lies_in_the_latest_step_of_a_run_is_read(orbax_run, tmp_path, step):
    root = shutil.copytree(orbax_run if step == "2" else MEGATRON, tmp_path / "run")
    torch.save({"step": 20, "loss_scale": torch.ones(1)}, root / step / "train_state.pt")
    assert verdict(lens("analyze", root)) == (0, set())
    os.truncate(root / step / "train_state.pt", 300)
    assert verdict(lens("analyze", root)) == (1, {"truncated"})


@pytest.mark.parametrize("writer", ["dcp", "orbax"])
def test_a_save_of_only_training_state_has_no_model(ocp, tmp_path, writer):
    def judged(name, tree):
        if writer == "dcp":
            dcp.save(jax.tree.map(torch.tensor, tree), checkpoint_id=tmp_path / name)
        else:
            ocp.PyTreeCheckpointer().save(tmp_path / name, tree)
        return verdict(lens("analyze", tmp_path / name))

    state = {"optimizer": {"dense": {"exp_avg": KERNEL}}, "step": 3}
    assert judged("step_3", state) == (1, {"no-tensors"})
    assert judged("optimizer_0", state) == (0, set())
    assert judged("whole", state | {"dense": {"kernel": KERNEL * 2}}) == (0, set())
    assert judged("inside", {"optimizer": {"model": {"kernel": KERNEL}}}) == (0, set())
    torch.save({"dense.weight": noise(32, 24)}, tmp_path / "step_3/model.pt")
    assert verdict(lens("analyze", tmp_path / "step_3")) == (0, set())


def test_opaque_bytes_in_a_dcp_are_no_pass(tmp_path):
    dcp.save({"kernel": noise(32, 24), "booster": random.Random(SEED).randbytes(1 << 20)}, checkpoint_id=tmp_path)
    assert lens("analyze", tmp_path).code == 2


# HDF5 and Keras

LAYOUTS = [{}, {"chunks": (8, 24)}, {"chunks": (8, 24), "compression": "gzip"}, {"chunks": (8, 8), "fillvalue": 0.01}]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_a_weight_that_was_never_written(tmp_path, layout, dtype):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["good/kernel"] = KERNEL
        file.create_dataset("empty/kernel", KERNEL.shape, dtype, **layout)
        file.create_dataset("empty/bias", (24,), "f4")
        if layout:
            file.create_dataset("half/kernel", KERNEL.shape, dtype, **layout)[:24] = KERNEL[:24] * 100
    for options in ([], ["--headers-only"]):
        run = lens("analyze", tmp_path / "m.h5", *options)
        assert verdict(run) == (1, {"missing-tensor"})
        assert run.flagged("missing-tensor") == set(run.tensors) - {"good.kernel"}


def test_written_zeros_and_room_to_spare_are_healthy(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["dense/kernel"] = KERNEL
        file.create_dataset("dense/bias", data=np.zeros(24, "f4"), chunks=(8,), compression="gzip")
        file.create_dataset("norm/gamma", (24,), "f4", fillvalue=1)
        file.create_dataset("history/loss", (1000,), "f4", chunks=(100,))[:50] = np.linspace(2, 1, 50)
        file.create_dataset("train/accuracy", (1000,), "f4", chunks=(10,))[:25] = np.linspace(0, 1, 25)
        file.create_dataset("step", (), "i8")
    assert verdict(lens("analyze", tmp_path / "m.h5")) == (0, set())


def test_a_pickle_in_a_string_is_unread_and_text_is_not(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["kernel"], file["notes"] = KERNEL, np.bytes_("é\n".encode() * 2000)
    assert verdict(lens("analyze", tmp_path / "m.h5")) == (0, set())
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file["head"] = np.bytes_(pickle.dumps(KERNEL))
    run = lens("analyze", tmp_path / "m.h5")
    assert run.code == 2 and run.flagged("unread-tensor") == {"head"}


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras  # Slow to import, and reads its backend then.

    keras.utils.set_random_seed(SEED)
    return keras


@pytest.fixture
def model(keras):
    return keras.Sequential([keras.Input((32,)), keras.layers.Dense(24), keras.layers.Dense(24)])


def weights_of(model):
    return [variable.value.tolist() for variable in model.weights]


def test_each_file_of_sharded_keras_weights(model, tmp_path):
    index = tmp_path / "m.weights.json"
    model.save_weights(index, max_shard_size=4e-6)
    assert len(list(tmp_path.glob("*.h5"))) == 2
    index.write_text(index.read_text().replace("{", '{"loss": NaN, ', 1))

    def load():
        model.load_weights(index)
        return weights_of(model)

    assert_agrees(index, tmp_path.iterdir(), load)


def test_each_member_of_a_keras_archive(keras, model, tmp_path):
    path, chance = tmp_path / "m.keras", random.Random(SEED)
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def analyze(changes):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | changes).items():
                if content is not None:
                    archive.writestr(name, content)
        return lens("analyze", path)

    def loads():
        try:
            return weights_of(keras.saving.load_model(path)) == weights_of(model)
        except (ValueError, KeyError, OSError):
            return False

    for name, whole in members.items():
        for content in [*damaged(whole, chance), b"\xef\xbb\xbf" + whole, None]:
            assert analyze({name: content}).code == (0 if loads() else 1), (name, content and content[:20])

    assert analyze({"assets/layers/lookup/vocabulary.txt": b"[UNK]\nword"}).code == 0
    path.write_bytes(path.read_bytes().replace(b"\nword", b"\nward"))
    assert verdict(lens("analyze", path)) == (1, {"checksum-mismatch"})
    with pytest.raises(zipfile.BadZipFile):
        keras.saving.load_model(path)
    np.save(tmp_path / "table.npy", KERNEL * np.nan)
    assert verdict(analyze({"assets/table.npy": (tmp_path / "table.npy").read_bytes()})) == (1, {"non-finite"})


def test_the_config_in_an_h5_file(keras, model, tmp_path):
    model.save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"][:-9]
    with pytest.raises(json.JSONDecodeError):
        keras.saving.load_model(tmp_path / "m.h5")
    assert verdict(lens("analyze", tmp_path / "m.h5")) == (1, {"malformed"})
