"""What `diff`, `quant` and `logits` make of the side files and parts of a folder."""

import shutil

import pytest
import torch
from builders import as_fp8, edit_torch, folder_with, quiet
from support import lens, noise, transformer

MODEL = transformer(layers=2, width=32)


def with_training_state(folder):
    moments = {"exp_avg": noise(32, 32, std=1e-5), "exp_avg_sq": noise(32, 32, std=1e-5, seed=1).square()}
    torch.save({"state": {0: moments}, "param_groups": [{"lr": 1e-3, "params": [0]}]}, folder / "optimizer.pt")
    torch.save({"cpu": torch.Generator().manual_seed(1).get_state()}, folder / "rng_state.pth")
    torch.save({"last_epoch": 30, "base_lrs": [1e-3], "_step_count": 31}, folder / "scheduler.pt")
    return folder


@pytest.fixture
def save(tmp_path):
    return with_training_state(folder_with(tmp_path / "save", MODEL))


@pytest.mark.parametrize(
    "damage",
    [
        lambda copy: edit_torch(copy / "optimizer.pt", lambda state: state["state"][0]["exp_avg_sq"].zero_()),
        lambda copy: edit_torch(copy / "rng_state.pth", lambda state: state["cpu"][100:].add_(1)),
        lambda copy: (copy / "optimizer.pt").unlink(),
    ],
)
def test_saves_whose_state_differs_are_not_identical(save, tmp_path, damage):
    copy = shutil.copytree(save, tmp_path / "copy")
    assert quiet(lens("diff", save, copy))
    damage(copy)
    assert lens("diff", save, copy).code == 1


def test_an_export_lacks_the_training_state(save, tmp_path):
    export = folder_with(tmp_path / "export", MODEL)
    assert lens("diff", save, export).code == 1
    assert quiet(lens("diff", save, export, "--skip-optimizer"))


def test_quant_and_logits_pass_over_side_files(save, tmp_path):
    run = lens("quant", save, folder_with(tmp_path / "fp8", as_fp8(MODEL)))
    assert quiet(run) and {entry["name"] for entry in run.report["quantization"]["tensors"]} == set(MODEL)
    scores = with_training_state(folder_with(tmp_path / "scores", {"scores": noise(5, 30)}))
    assert quiet(lens("logits", scores, scores))


@pytest.mark.parametrize("command", ["diff", "quant"])
def test_a_file_without_tensors_equals_nothing(save, command):
    for base in (save, save / "scheduler.pt"):
        assert lens(command, base, save / "scheduler.pt").code == 2
