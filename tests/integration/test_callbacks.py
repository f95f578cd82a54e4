"""ckpt_lens.callbacks, in the real Trainer and the real Lightning."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ckpt_lens
import pytest
import pytorch_lightning
from callback_runs import pl, with_lightning, with_trainer
from ckpt_lens.callbacks import LightningCheck, TrainerCheck
from servers import free_port
from support import LENS, lens

TESTS = Path(__file__).parents[1]
ENV = {"PYTHONPATH": f"{TESTS / 'acceptance'}:{TESTS.parent / 'sdk/python'}", "LENS_EXECUTABLE": LENS}


@pytest.fixture(autouse=True)
def program(monkeypatch):
    monkeypatch.setenv("LENS_EXECUTABLE", LENS)


@pytest.fixture
def slow_lens(tmp_path, monkeypatch):
    """So that training is always ahead of the check."""
    (path := tmp_path / "slow-lens").write_text(f'#!/bin/sh\nsleep 0.4\nexec {LENS} "$@"\n')
    path.chmod(0o755)
    monkeypatch.setenv("LENS_EXECUTABLE", str(path))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def is_sealed(path):
    run = lens("analyze", path)
    return run.code == 0 and len(run.checkpoint["coverage"]["seals_verified"]) == 1


def test_importing_needs_neither_library():
    code = "import sys, ckpt_lens.callbacks; assert not {'torch', 'transformers', 'lightning'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | ENV).returncode == 0


@pytest.mark.parametrize("bad_step", [6, 12])
def test_the_trainer_keeps_its_last_good_save(tmp_path, slow_lens, bad_step):
    run = tmp_path / "run"
    with pytest.raises(
        ckpt_lens.CheckFailed, match=f"(?s)last good save is {run}/checkpoint-{bad_step - 2}.*non-finite"
    ):
        with_trainer(run, bad_step=bad_step, save_total_limit=1)
    assert set(names(run)) == {f"checkpoint-{bad_step - 2}", f"checkpoint-{bad_step}"}
    assert (
        is_sealed(run / f"checkpoint-{bad_step - 2}") and lens("resume", run).report["resume"]["step"] == bad_step - 2
    )


BEST = dict(eval_strategy="steps", eval_steps=2, load_best_model_at_end=True, metric_for_best_model="loss")


@pytest.mark.parametrize("limit", [None, 1, 2])
@pytest.mark.parametrize("settings", [{}, BEST | {"greater_is_better": True}], ids=["newest", "best"])
def test_the_same_saves_are_left_as_without_it(tmp_path, limit, settings):
    with_trainer(tmp_path / "plain", steps=7, check=False, save_total_limit=limit, **settings)
    trainer = with_trainer(tmp_path / "checked", steps=7, save_total_limit=limit, **settings)
    assert names(tmp_path / "checked") == names(tmp_path / "plain") and trainer.args.save_total_limit == limit
    assert all(map(is_sealed, (tmp_path / "checked").iterdir()))


def test_a_second_run_in_the_same_folder(tmp_path):
    for rate in (1e-3, 2e-3):
        with_trainer(tmp_path, steps=2, learning_rate=rate)
    assert is_sealed(tmp_path / "checkpoint-2")


@pytest.mark.parametrize("options", [{"config": "absent.yaml"}, {"fail_in": "warning"}])
def test_a_mistake_shows_before_training(tmp_path, options):
    with pytest.raises(ckpt_lens.CouldNotCheck, match="absent.yaml|fail-in"):
        with_trainer(tmp_path, check=TrainerCheck(**options))
    assert names(tmp_path) == []


@pytest.mark.parametrize("package", [pl, pytorch_lightning])
def test_lightning_leaves_its_usual_saves_sealed(tmp_path, package):
    trainer = with_lightning(tmp_path, package=package, saving={"save_last": True})
    assert names(tmp_path) == ["last.ckpt", "step=12.ckpt", "step=12.ckpt.lens.manifest"]
    assert is_sealed(tmp_path / "step=12.ckpt") and "save_checkpoint" not in vars(trainer)


@pytest.mark.parametrize("bad_step", [6, 12])
@pytest.mark.parametrize("saving", [{}, {"filename": "best"}, {"save_top_k": 0, "save_last": True}], ids=str)
def test_lightning_keeps_its_last_good_save(tmp_path, slow_lens, bad_step, saving):
    with pytest.raises(ckpt_lens.CheckFailed, match="non-finite") as caught:
        with_lightning(tmp_path / "run", bad_step=bad_step, saving=saving)
    chosen = lens("resume", tmp_path / "run").report["resume"]
    assert chosen["step"] == bad_step - 2 and f"last good save is {chosen['checkpoint']}" in str(caught.value)


def test_lightning_with_a_slow_asynchronous_writer(tmp_path):
    class Slow(pl.plugins.TorchCheckpointIO):
        def save_checkpoint(self, *args, **keywords):
            time.sleep(0.5)
            super().save_checkpoint(*args, **keywords)

    with_lightning(
        tmp_path,
        steps=6,
        check=LightningCheck(seal=False),
        saving={"save_last": True},
        plugins=[pl.plugins.AsyncCheckpointIO(Slow())],
    )
    assert names(tmp_path) == ["last.ckpt", "step=6.ckpt"]
    assert lens("resume", tmp_path / "last.ckpt").report["resume"]["step"] == 6


def test_lightning_after_a_fault_that_is_not_the_saves(tmp_path, slow_lens):
    class Full(pl.plugins.TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, **keywords):
            if checkpoint["global_step"] == 6 and "last" in str(path):
                raise OSError("no space")
            super().save_checkpoint(checkpoint, path, **keywords)

    with pytest.raises(OSError, match="no space"):
        with_lightning(run := tmp_path / "run", saving={"save_last": True}, plugins=[Full()])
    assert names(run) == ["last.ckpt", "step=6.ckpt", "step=6.ckpt.lens.manifest"]


def test_lightning_lets_other_code_move_its_own_save(tmp_path, slow_lens):
    class Mover(LightningCheck):
        def on_train_batch_start(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / "own.tmp")
            os.replace(tmp_path / "own.tmp", tmp_path / "own.ckpt")

    with_lightning(tmp_path / "run", steps=2, check=Mover())
    assert names(tmp_path) == ["own.ckpt", "run", "slow-lens"]


def test_the_save_of_a_preempted_trainer_is_checked(tmp_path):
    class Preempted(TrainerCheck):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 3:
                signal.getsignal(signal.SIGTERM).__self__.is_checkpoint_requested = True
            super().on_step_end(args, state, control)

    handler = signal.getsignal(signal.SIGTERM)
    try:
        with pytest.raises(ckpt_lens.CheckFailed, match="checkpoint-3 is bad"):
            with_trainer(tmp_path, bad_step=3, check=Preempted(), enable_jit_checkpoint=True, save_steps=100)
    finally:
        signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize("bad_step", [0, 6])
@pytest.mark.parametrize("library", ["trainer", "lightning"])
def test_two_ranks_end_alike(tmp_path, library, bad_step):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [
        f"--master-port={free_port()}",
        TESTS / "integration/callback_runs.py",
        library,
        tmp_path,
        str(bad_step),
    ]
    done = subprocess.run(
        command, env=os.environ | ENV | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    first, second = ((tmp_path / f"rank{rank}.txt").read_text() for rank in (0, 1))
    assert first == second and ("non-finite" if bad_step else "finished") in first
    chosen = lens("resume", tmp_path / "run").report["resume"]
    assert chosen["step"] == (bad_step - 2 if bad_step else 12) and is_sealed(chosen["checkpoint"])
