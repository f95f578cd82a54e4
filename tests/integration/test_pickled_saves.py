"""Side files, saves that have lost their model, and what loading a pickle would call."""

import argparse
import functools
import gzip
import io
import logging
import logging.handlers
import operator
import os
import pathlib
import pickle
import random
import sqlite3
import zipfile

import gguf
import h5py
import joblib
import numpy as np
import pytest
import safetensors.torch
import scipy.io
import torch
from arrays import analyze_bytes, flipped, rules
from servers import files_in
from sklearn import linear_model, pipeline, preprocessing
from support import SEED, lens, noise
from test_pickled_values import Call, as_npy

TRAINER = pathlib.Path(__file__).parents[1] / "fixtures" / "trainers" / "transformers"
NET = torch.nn.Linear(8, 4)
OPTIMIZER = torch.optim.AdamW(NET.parameters())
NET(noise(2, 8)).sum().backward()
OPTIMIZER.step()
SCHEDULER = torch.optim.lr_scheduler.StepLR(OPTIMIZER, 10)
STATE = {"optimizer": OPTIMIZER.state_dict(), "rng_state": torch.get_rng_state()}


@pytest.fixture
def analyze(tmp_path):
    def run(value, name="m.pt", save=torch.save):
        save(value, tmp_path / name)
        return lens("analyze", tmp_path / name)

    return run


@pytest.mark.parametrize("name", ["scheduler.pt", "training_args.bin", "rng_state.pth", "optimizer.pt"])
def test_a_trainers_side_file_passes_only_while_it_is_whole(tmp_path, name):
    data = (TRAINER / name).read_bytes()
    for file in [name, "renamed.pt"]:
        run = analyze_bytes(tmp_path / file, data)
        assert (run.code, run.alarms) == (0, [])
    chance = random.Random(SEED)
    for size in [*chance.sample(range(65, len(data)), 5), len(data) - 1]:
        assert analyze_bytes(tmp_path / name, data[:size]).code == 1, size
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist()[:8]:
            at = data.index(archive.read(member), member.header_offset + 30 + len(member.filename))
            assert analyze_bytes(tmp_path / name, flipped(data, at)).code == 1, member.filename
    # The number of a disk, in an entry of the directory and in the end records.
    for at in [data.rindex(b"PK\1\2") + 34, data.rindex(b"PK\6\6") + 16, data.rindex(b"PK\6\7") + 19]:
        with pytest.raises(RuntimeError):
            torch.load(io.BytesIO(flipped(data, at, 2)))
        assert rules(analyze_bytes(tmp_path / name, flipped(data, at, 2))) == ["malformed"]


def test_a_remote_side_file_is_verified(tmp_path, box):
    data = (TRAINER / "scheduler.pt").read_bytes()
    (tmp_path / "scheduler.pt").write_bytes(flipped(data, data.index(b"little")))
    assert rules(box.analyze(f"{box.serve(files_in(tmp_path)).url}/scheduler.pt")) == ["checksum-mismatch"]


SIDE_CONTENT = {
    "scheduler": SCHEDULER.state_dict(),
    "plateau": torch.optim.lr_scheduler.ReduceLROnPlateau(OPTIMIZER).state_dict(),
    "scaler": torch.amp.GradScaler("cpu").state_dict(),
    "arguments": argparse.Namespace(lr=1e-3, model=None),
    "python": random.getstate(),
    "numpy": np.random.default_rng(0).bit_generator.state,
    "optimizer": OPTIMIZER.state_dict(),
    "fresh-optimizer": torch.optim.SGD(NET.parameters()).state_dict(),
}


@pytest.mark.parametrize("value", SIDE_CONTENT.values(), ids=SIDE_CONTENT)
def test_side_content_passes_unless_it_is_called_a_model(analyze, value):
    run = analyze(value)
    assert (run.code, run.alarms) == (0, [])
    for name in ["model.pt", "checkpoint.pt"]:
        assert rules(analyze(value, name)) == ["no-tensors"]


def test_side_files_are_known_by_their_usual_names(analyze):
    for name in ["scaler.pt", "custom_checkpoint_0.pkl", "sampler_1.bin", "extra_state_world_size_2_rank_0.pt"]:
        assert analyze({}, name).code == 0
    assert analyze(STATE | {"epoch": 3}, "training_state.pt").code == 0
    for name in ["m.pt", "opt-125m.pt", "resnet_lr0.1.pt", "model_and_optimizer.pt"]:
        assert rules(analyze({}, name)) == ["no-tensors"]


BEST = {"ModelCheckpoint": {"best_model_score": torch.tensor(0.4)}}
WITHOUT_MODEL = {
    "lightning": {"pytorch-lightning_version": "2.0.3", "state_dict": {}, "callbacks": BEST},
    "empty": {"model": {}} | STATE,
    "none": {"model_state_dict": None, "optimizer_state_dict": OPTIMIZER.state_dict()},
    "nested": {"state": {"net": torch.nn.Identity().state_dict(), "counts": torch.arange(9)}},
    "only-state": STATE | {"lr_scheduler": SCHEDULER.state_dict()},
    "no-key": STATE | {"epoch": torch.tensor(3)},
    "score": {"best_acc": torch.tensor(0.9), "epoch": 3},
    "history": {"model": {"params": {}}, "losses": np.ones(50), "rng": np.random.get_state()},
    "jax": {"params": {}, "opt_state": [np.ones((8, 8))], "key": np.array([0, 42], np.uint32)},
    "unknown-class": {"model": {}, "extra": Call(io.TextIOBase)},
}


@pytest.mark.parametrize("value", WITHOUT_MODEL.values(), ids=WITHOUT_MODEL)
@pytest.mark.parametrize("save", [torch.save, joblib.dump, lambda value, path: path.write_bytes(as_npy(value))])
def test_a_save_without_a_model_fails(analyze, value, save):
    run = analyze(value, save=save)
    assert (run.code, rules(run)) == (1, ["no-tensors"])


WITH_MODEL = {
    "whole": STATE | {"model": NET.state_dict()},
    "only-ema": STATE | {"model": None, "ema": NET.state_dict()},
    "vector": STATE | {"params": {}, "theta": noise(9)},
    "scalar": STATE | {"log_alpha": torch.tensor([0.1])},
    "old-flax": {"optimizer": {"target": {"kernel": noise(8, 8).numpy()}}, "step": 3},
    "head": STATE | {"score.weight": noise(2, 8), "epoch": 1},
    "image-tokenizer": {"tokenizer": {"codebook": noise(16, 8)}, "epoch": 3},
    "predictions": {"scores": noise(50)},
    "lone": torch.tensor(3.0),
}


@pytest.mark.parametrize("value", WITH_MODEL.values(), ids=WITH_MODEL)
def test_a_small_or_oddly_named_model_is_one(analyze, value):
    run = analyze(value, "checkpoint.pt")
    assert (run.code, run.alarms) == (0, [])


def test_a_gguf_with_only_a_vocabulary(tmp_path):
    def run(tokens, rest=b""):
        writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
        if tokens:
            writer.add_token_list(tokens)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return rules(analyze_bytes(tmp_path / "m.gguf", (tmp_path / "m.gguf").read_bytes() + rest))

    assert [run(["a", "b"]), run([]), run(["a", "b"], bytes(4096))] == [[], ["no-tensors"], ["no-tensors"]]


def test_calls_that_write_files_are_unsafe(tmp_path, analyze):
    path, values = str(tmp_path / "victim"), np.ones(3)
    calls = [
        Call(np.savetxt, path, values),
        Call(np.savez, path, values),
        Call(np.memmap, path, "u1", "w+"),
        Call(np.lib.format.open_memmap, path, "w+"),
        Call(np.ndarray.tofile, values, path),
        Call(operator.methodcaller("dump", path), values),
        Call(torch.save, 1, path),
        Call(torch.jit.save, 1, path),
        Call(safetensors.torch.save_file, {}, path),
        Call(joblib.dump, 1, path),
        Call(scipy.io.savemat, path, {}),
        Call(logging.FileHandler, path, "w"),
        Call(logging.handlers.RotatingFileHandler, path),
        Call(gzip.open, path, "w"),
        Call(functools.partial(zipfile.ZipFile, path, "w")),
        Call(h5py.File, path, "w"),
        Call(sqlite3.connect, path),
        Call(pathlib.Path.touch, pathlib.Path(path)),
        Call(pathlib.Path(path).open, "w"),
    ]
    for call in calls:
        assert rules(analyze({"w": noise(8, 8), "hook": call})) == ["unsafe-pickle"], call.call
    for padding in ["", " #" + "QUJD" * 5000]:
        run = analyze(Call(os.system, f"touch {path}{padding}"), "training_args.bin")
        assert (run.code, rules(run)) == (1, ["unsafe-pickle"])
    assert not os.path.exists(path)


class Saver:
    def save(self):
        raise AssertionError


def save_settings(path):
    raise AssertionError


def test_other_calls_are_listed_once(analyze):
    run = analyze({"w": noise(8, 8), "a": Saver(), "b": Saver().save, "c": Call(save_settings, "x"), "d": Saver()})
    [finding] = run.findings("unknown-call")
    assert (run.code, run.alarms, finding["severity"]) == (0, [], "info")
    assert finding["message"].endswith(f"{__name__}.Saver, {__name__}.save_settings")


def test_what_only_builds_data_is_not_listed(tmp_path, analyze):
    mapped = np.memmap(tmp_path / "mapped", "f4", "w+", shape=(4,))
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.SGDRegressor(random_state=0))
    model.fit(noise(30, 4).numpy(), noise(30).numpy())
    value = {"net": NET, "args": argparse.Namespace(out=pathlib.Path("x"), tags={1}), "mapped": mapped, "model": model}
    for save in [torch.save, joblib.dump, lambda value, path: path.write_bytes(pickle.dumps(value))]:
        run = analyze(value | STATE | {"generator": np.random.default_rng(0)}, save=save)
        assert (run.code, run.alarms, run.findings("unknown-call")) == (0, [], [])
