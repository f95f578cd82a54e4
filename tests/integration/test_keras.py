"""Models saved by Keras 3 in each of its formats."""

import json
import os
import random
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from servers import files_in
from support import SEED, assert_metrics, lens, overwrite

FORMATS = ["m.keras", "m.weights.h5", "m.h5"]
BUCKETS = {
    "kernel": "kernel recurrent_kernel depthwise_kernel pointwise_kernel",
    "bias": "bias",
    "embedding": "embeddings",
    "norm_scale": "gamma scale",
    "norm_shift": "beta",
    "buffer": "moving_mean moving_variance mean variance count vector_u",
    "other": "alpha",
}


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras  # Slow to import, and reads its backend then.

    keras.utils.set_random_seed(SEED)
    return keras


def build(keras):
    layers, tokens = keras.layers, keras.Input((6,), dtype="int32")
    x = layers.Embedding(200, 32)(tokens)
    for _ in range(3):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x))
        x = x + layers.Dense(32)(layers.Dropout(0.1)(layers.Dense(128, activation="relu")(x)))
    for layer in [
        layers.Bidirectional(layers.LSTM(8, return_sequences=True)),
        layers.GRU(16, return_sequences=True),
        layers.SeparableConv1D(16, 3),
        layers.BatchNormalization(),
        layers.BatchNormalization(scale=False),
        layers.PReLU(),
        layers.GroupNormalization(2),
        layers.RMSNormalization(),
        layers.Normalization(),
        layers.SpectralNormalization(layers.Dense(16)),
        layers.EinsumDense("abc,cde->abde", (4, 2, 4), bias_axes="de"),
        layers.Conv2D(8, 1),
        layers.Flatten(),
        layers.Dense(4),
    ]:
        x = layer(x)
    return keras.Model(tokens, x)


def values_of(variable):
    return variable.value.detach()


def save(model, folder):
    folder.mkdir(exist_ok=True)
    model.save(folder / "m.keras")
    model.save(folder / "m.h5")
    model.save_weights(folder / "m.weights.h5")


@pytest.fixture(scope="module")
def saved(keras, tmp_path_factory):
    """The model after training, and a folder with its saves."""
    folder, model, numbers = tmp_path_factory.mktemp("keras"), build(keras), np.random.default_rng(SEED)
    save(model, folder / "fresh")
    model.compile("adam", "mse")
    for _ in range(3):
        model.train_on_batch(numbers.integers(0, 200, (16, 6)), numbers.normal(size=(16, 4)))
    save(model, folder / "trained")
    (folder / "shards").mkdir()
    model.save_weights(folder / "shards/m.weights.json", max_shard_size=2e-4)
    return model, folder


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("state", ["fresh", "trained"])
def test_a_healthy_model_passes(saved, state, name):
    run = lens("analyze", saved[1] / state / name)
    assert (run.code, run.alarms, run.checkpoint["format"]) == (0, [], "hdf5")


@pytest.mark.parametrize("name", FORMATS)
def test_each_weight_is_in_the_bucket_that_its_name_in_keras_implies(saved, name):
    model, folder = saved
    tensors = lens("analyze", folder / "trained" / name).tensors.values()
    assert sum(tensor["bucket"] == "optimizer" for tensor in tensors) == len(model.optimizer.variables)
    for variable in model.weights:
        values = values_of(variable)
        marks = (list(values.shape), values.min().item(), values.max().item())
        found = [t for t in tensors if (t["shape"], t["metrics"]["min"], t["metrics"]["max"]) == marks]
        (bucket,) = (bucket for bucket, names in BUCKETS.items() if variable.name in names.split())
        assert bucket in {tensor["bucket"] for tensor in found}, variable.path
        assert_metrics(found[0], values)


@pytest.mark.parametrize(
    ("name", "path", "value", "rule"),
    [
        ("m.weights.h5", "layers/batch_normalization/vars/3", -1, "negative-variance"),
        ("m.weights.h5", "layers/batch_normalization_1/vars/2", -1, "negative-variance"),
        ("m.weights.h5", "layers/batch_normalization/vars/0", 0, "dead-layer"),
        ("m.weights.h5", "layers/multi_head_attention/key_dense/vars/0", np.nan, "non-finite"),
        ("m.h5", "optimizer_weights/adam/embedding_embeddings_velocity", -1, "negative-variance"),
    ],
)
def test_faults_are_found(saved, tmp_path, name, path, value, rule):
    with h5py.File(shutil.copy(saved[1] / "trained" / name, tmp_path), "r+") as file:
        file[path][...] = value
    assert lens("analyze", tmp_path / name).flagged(rule) == {path.replace("/", ".")}


def test_bfloat16(keras, tmp_path):
    model = keras.Sequential([keras.Input((40,)), keras.layers.Dense(30, use_bias=False, dtype="bfloat16")])
    save(model, tmp_path)
    for name in FORMATS:
        (tensor,) = lens("analyze", tmp_path / name).tensors.values()
        assert tensor["dtype"] == "BF16"
        assert_metrics(tensor, values_of(model.weights[0]))


def test_a_weight_that_an_h5_file_lists_and_lacks(saved, tmp_path):
    path = "model_weights/embedding/embedding/embeddings"
    with h5py.File(shutil.copy(saved[1] / "trained/m.h5", tmp_path), "r+") as file:
        del file[path]
    assert lens("analyze", tmp_path / "m.h5").flagged("missing-tensor") == {path.replace("/", ".")}


def test_an_archive_equals_its_weights_stored_deflated_or_remote(saved, tmp_path, box):
    folder = saved[1] / "trained"
    with zipfile.ZipFile(folder / "m.keras") as old, zipfile.ZipFile(tmp_path / "z", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
        size = old.getinfo("model.weights.h5").file_size
    server, expected = box.serve(files_in(folder)), lens("analyze", folder / "m.weights.h5").tensors
    for target in (folder / "m.keras", tmp_path / "z", f"http://{server.host}/m.keras"):
        run = box.analyze(target)
        assert run.tensors == expected and run.checkpoint["coverage"]["bytes_checksummed"] == size
    assert len(server.requests) <= 20
    assert lens("diff", folder / "m.keras", folder / "m.weights.h5").code == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_archives_config_may_be_in_any_encoding_that_keras_loads(keras, saved, tmp_path, encoding):
    path = tmp_path / "m.keras"
    with zipfile.ZipFile(saved[1] / "fresh/m.keras") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).decode().encode(encoding) if name == "config.json" else old.read(name))
    keras.saving.load_model(path)
    run = lens("analyze", path)
    assert (run.code, run.alarms) == (0, [])


def test_a_damaged_archive(saved, tmp_path):
    whole, path = (saved[1] / "trained/m.keras").read_bytes(), tmp_path / "m.keras"
    for at in (whole.index(values_of(saved[0].weights[0]).numpy().tobytes()), whole.index(b"class_name")):
        path.write_bytes(whole)
        overwrite(path, at, bytes([whole[at] ^ 1]))
        assert [finding["rule"] for finding in lens("analyze", path).alarms] == ["checksum-mismatch"]
    for size in [20, 100, *random.Random(SEED).sample(range(len(whole)), 6), len(whole) - 5000, len(whole) - 30]:
        path.write_bytes(whole[:size])
        run = lens("analyze", path)
        assert [(finding["rule"], finding["offset"]) for finding in run.alarms] == [("truncated", size)]
    # The last cut took only the directory.
    assert run.tensors == lens("analyze", saved[1] / "trained/m.keras").tensors


def test_shards(saved, tmp_path):
    folder = shutil.copytree(saved[1] / "shards", tmp_path / "shards")
    shards, index = sorted(folder.glob("*.h5")), folder / "m.weights.json"

    def analyze():
        return lens("analyze", index)

    assert len(shards) > 2 and analyze().code == 0
    assert analyze().tensors == lens("analyze", saved[1] / "trained/m.weights.h5").tensors
    assert analyze().tensors == lens("analyze", folder).tensors
    with h5py.File(shards[0], "r+") as file:
        del file["layers/embedding"]
    shards[-1].unlink()
    run = analyze()
    assert run.flagged("missing-tensor") == {"layers.embedding.vars"}
    assert [finding["file"] for finding in run.findings("missing-shard")] == [str(shards[-1])]
    index.write_text(json.dumps({"weight_map": {"/vars": "../other.weights.h5"}}))
    assert [finding["rule"] for finding in analyze().alarms] == ["malformed"]
