from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .._errors import LensError
from ._checks import Checks

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import Options


def _share(value: object) -> Any:
    return broadcast_object_list([value])[0]


def _finished_saves(folder: str) -> dict[Path, int]:
    return {state.parent: state.stat().st_mtime_ns for state in Path(folder).glob("checkpoint-*/trainer_state.json")}


class TrainerCheck(TrainerCallback):
    """For the Hugging Face Trainer. The options are those of `ckpt_lens.analyze`.

    The Trainer would delete old saves before the new one is checked, so this callback applies `save_total_limit`.
    """

    _checks: Checks

    def __init__(self, *, seal: bool = True, **options: Unpack[Options]) -> None:
        self._seal = seal
        self._options = options
        self._limit: int | None = None
        self._known: dict[Path, int] = {}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._checks = Checks(self._options, self._seal, state.is_world_process_zero, _share)
        self._known = _finished_saves(args.output_dir)
        # After an exception, the arguments still lack it.
        self._limit, args.save_total_limit = args.save_total_limit or self._limit, None

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._settle(args, state, wait=control.should_save)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._settle(args, state, wait=control.should_save)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        PartialState().wait_for_everyone()  # The other ranks write their random states last.
        self._settle(args, state, wait=True)
        save = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if state.is_hyper_param_search:
            save = max(save.parent.glob(f"*/{save.name}"), key=lambda path: path.stat().st_mtime, default=save)
        self._checks.start(str(save))
        self._known = _finished_saves(args.output_dir)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # No hook announces the save that `enable_jit_checkpoint` makes when the job is preempted.
        PartialState().wait_for_everyone()
        for save in _share([s for s, time in _finished_saves(args.output_dir).items() if self._known.get(s) != time]):
            self._checks.start(str(save))
        self._settle(args, state, wait=True)
        self._checks.close()
        best, last = state.best_model_checkpoint, self._checks.last_good
        if args.should_save and self._limit == 1 and best and last and Path(best).resolve() != Path(last).resolve():
            shutil.rmtree(last, ignore_errors=True)
        args.save_total_limit, self._limit = self._limit, None

    def _settle(self, args: TrainingArguments, state: TrainerState, wait: bool) -> None:
        try:
            has_passed = self._checks.settle(wait)
        except LensError:
            args.save_total_limit = self._limit
            raise
        if has_passed and args.should_save and self._checks.last_good and self._limit and self._limit > 0:
            _rotate(Path(self._checks.last_good), state.best_model_checkpoint, self._limit)


def _rotate(last_good: Path, best: str | None, limit: int) -> None:
    """Deletes the oldest saves, as the Trainer does."""
    numbered = (path for path in last_good.parent.glob("checkpoint-*") if path.name.split("-", 1)[1].isdecimal())
    saves = sorted(filter(Path.is_dir, numbered), key=lambda path: (path.stat().st_mtime, int(path.name.split("-")[1])))
    kept = {path.resolve() for path in (last_good, *saves[-1:], Path(best or last_good))}
    spare = [path for path in saves if path.resolve() not in kept]
    for path in spare[: max(len(saves) - limit, 0)]:
        shutil.rmtree(path, ignore_errors=True)
