from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ._checks import Checks, is_local, remove_file, seal_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._options import Options


def _callback_classes() -> tuple[type, ...]:
    """Lightning comes in two packages, and the Trainer of each takes only its own callbacks."""
    names = [
        name
        for name in ("lightning.pytorch", "pytorch_lightning")
        if name in sys.modules or find_spec(name.split(".")[0])
    ]
    return tuple(import_module(name).Callback for name in names or ["lightning.pytorch"])


class LightningCheck(*_callback_classes()):  # type: ignore[misc]
    """For Lightning. The options are those of `ckpt_lens.analyze`.

    No hook says which file was saved or removed, so during `fit` this callback stands in for both functions.
    """

    _checks: Checks

    def __init__(self, *, seal: bool = True, **options: Unpack[Options]) -> None:
        self._seal = seal
        self._options = options
        self._replaced: list[tuple[object, str, object]] = []
        self._removals: dict[str, Callable[[], None]] = {}  # that wait for the newer saves to pass, by path
        self._step = -1  # of the pending saves
        self._has_ended = False

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._checks = Checks(self._options, self._seal, trainer.is_global_zero, trainer.strategy.broadcast, _recover)
        self._removals, self._has_ended = {}, False
        self._stand_in(trainer, "save_checkpoint", partial(self._save, trainer))
        self._stand_in(trainer.strategy, "remove_checkpoint", partial(self._remove, trainer))

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._settle(wait=False)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._has_ended = True  # ModelCheckpoint comes later, and may save once more.
        self._settle(wait=True)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        # Not all ranks may be here to share a verdict.
        if self._replaced and self._checks.have_passed_here():
            self._remove_old_saves()
        self._step_aside()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._step_aside()

    def _stand_in(self, owner: object, name: str, own: Callable[..., None]) -> None:
        self._replaced.append((owner, name, vars(owner).get(name)))
        setattr(owner, name, partial(own, getattr(owner, name)))

    def _step_aside(self) -> None:
        if self._replaced:
            self._checks.close()
            del self._checks
        while self._replaced:
            owner, name, before = self._replaced.pop()
            delattr(owner, name)
            if before is not None:
                setattr(owner, name, before)

    def _save(self, trainer: Any, save: Callable[..., None], filepath: Any, *args: Any, **keywords: Any) -> None:
        path = os.fspath(filepath)
        # The saves of one step, such as the best and the last, need not wait for each other.
        if trainer.global_step != self._step or path in self._checks.pending:
            self._settle(wait=True)
        self._step = trainer.global_step
        self._removals.pop(path, None)
        # Code that saves by itself may move the file at once, and would leave a seal behind.
        folders = [os.fspath(c.dirpath) for c in trainer.checkpoint_callbacks if getattr(c, "dirpath", None)]
        is_managed = path.startswith(tuple(folders)) and path.endswith(".ckpt")
        # A file that is written over may be the only good save, so the new one is swapped in when it is whole.
        is_swapped = is_managed and trainer.is_global_zero and os.path.isfile(path) and not os.path.islink(path)
        save(_hidden(path, "new") if is_swapped else filepath, *args, **keywords)
        written = _after_writing(trainer, partial(_swap, path) if is_swapped else lambda: None)
        if is_swapped:
            self._removals[_hidden(path, "previous")] = partial(remove_file, _hidden(path, "previous"))
        self._checks.start(path, written, may_seal=is_managed and _is_numbered(os.path.basename(path)))
        if self._has_ended or not is_managed:
            self._settle(wait=True)

    def _remove(self, trainer: Any, remove: Callable[[Any], None], filepath: Any) -> None:
        path = os.fspath(filepath)

        def remove_with_seal() -> None:
            remove(filepath)
            if trainer.is_global_zero and is_local(path):
                remove_file(seal_of(path))

        if self._checks.pending:
            self._removals[path] = remove_with_seal
        else:
            remove_with_seal()

    def _settle(self, wait: bool) -> None:
        if self._checks.settle(wait):
            self._remove_old_saves()

    def _remove_old_saves(self) -> None:
        while self._removals:
            self._removals.popitem()[1]()


def _is_numbered(name: str) -> bool:
    """Not "last.ckpt" or "resnet50-best-v1.ckpt", whose seal a later run without this callback would break."""
    return bool(re.search(r"(epoch|step)\W?_?\d" if re.search("best|last", name) else r"(?<!-v)(?<!\d)\d", name))


def _hidden(path: str, role: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{role}-{name}")


def _swap(path: str) -> None:
    new = _hidden(path, "new")
    os.stat(new)  # An asynchronous writer may have failed.
    remove_file(seal_of(path))
    os.replace(path, _hidden(path, "previous"))
    os.replace(new, path)


def _recover(bad: str, good: str | None) -> str | None:
    """Brings back the file that the bad save has replaced, under a name that `lens resume` finds."""
    if not os.path.isfile(_hidden(bad, "previous")):
        return good
    kept = "-previous".join(os.path.splitext(bad))
    os.replace(_hidden(bad, "previous"), kept)
    return kept if good in (bad, None) else good


def _after_writing(trainer: Any, action: Callable[[], None]) -> Future[None] | None:
    """AsyncCheckpointIO writes on one thread, so a job that is queued now runs after the save."""
    executor = getattr(getattr(trainer.strategy, "_checkpoint_io", None), "_executor", None)
    if executor is None:
        action()
    return None if executor is None else executor.submit(action)
