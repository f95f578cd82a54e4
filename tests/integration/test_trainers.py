"""Checkpoints that the real trainers wrote. tests/fixtures/trainers/make.py makes them, and their expected norms."""

import json
import shutil
from pathlib import Path

import pytest
from support import lens

FIXTURES = Path(__file__).parents[1] / "fixtures" / "trainers"
NORMS = {
    f"{record.stem}/{file}": norms
    for record in sorted(FIXTURES.glob("*.json"))
    for file, norms in json.loads(record.read_text())["norms"].items()
}
ZERO2_MODEL = "deepspeed/zero2/global_step6/mp_rank_00_model_states.pt"
ZERO3_MODEL = "deepspeed/zero3/global_step6/zero_pp_rank_0_mp_rank_00_model_states.pt"


@pytest.mark.parametrize("file", NORMS)
def test_file_is_healthy_and_holds_what_its_loader_finds(file):
    run = lens("analyze", FIXTURES / file)
    assert (run.code, run.alarms) == (0, [])
    assert sorted(tensor["metrics"]["l2_norm"] for tensor in run.tensors.values()) == pytest.approx(NORMS[file])
    if "optim" in file:
        assert set(run.checkpoint["buckets"]) == {"optimizer"}


@pytest.mark.parametrize(
    ("target", "progress", "optimizer"),
    [
        ("lightning", {"epoch": 1, "global_step": 6}, "optimizer_states."),
        ("transformers", {"epoch": 2, "global_step": 6}, "optimizer."),
        ("peft", {"epoch": 2, "global_step": 6}, "optimizer."),
        (ZERO2_MODEL, {"epoch": 1, "global_steps": 6}, None),
        ("diffusers", {}, None),
    ],
)
def test_checkpoint_shows_its_progress_and_optimizer(target, progress, optimizer):
    run = lens("analyze", FIXTURES / target)
    assert (run.code, run.alarms) == (0, [])
    assert progress.items() <= run.checkpoint["metadata"].items()
    in_bucket = {name for name, tensor in run.tensors.items() if tensor["bucket"] == "optimizer"}
    assert in_bucket == {name for name in run.tensors if optimizer and name.startswith(optimizer)}
    assert bool(in_bucket) == bool(optimizer)


def test_cut_optimizer_fails_its_trainer_folder(tmp_path):
    folder = shutil.copytree(FIXTURES / "transformers", tmp_path / "checkpoint-6")
    (folder / "optimizer.pt").write_bytes((folder / "optimizer.pt").read_bytes()[:20_000])
    [finding] = lens("analyze", folder).alarms
    assert finding["rule"] == "truncated" and finding["file"].endswith("optimizer.pt")


def test_zero3_model_states_hold_no_weights():
    run = lens("analyze", FIXTURES / ZERO3_MODEL)
    assert [finding["rule"] for finding in run.alarms] == ["empty-tensor"]
    assert run.flagged("empty-tensor") == set(run.tensors)
