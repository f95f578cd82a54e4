"""Checks saves in the background on one rank, and gives all ranks the verdict."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Optional

from .._commands import run
from .._errors import CheckFailed, CouldNotCheck, LensError
from .._options import flags
from .._process import execute

log = logging.getLogger("ckpt_lens")

# What goes to the other ranks: the kind of error, its message and its exit code.
Failure = tuple[type[LensError], str, Optional[int]]


def is_local(path: str) -> bool:
    return "://" not in path


def seal_of(path: str) -> str:
    return os.path.join(path, "lens.manifest") if os.path.isdir(path) else path + ".lens.manifest"


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)


class Checks:
    """All ranks make the same calls. `share` gives each of them what the main rank passes to it.

    `recover` gets a bad save and the last good one, and says where that one is now.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        seal: bool,
        is_main: bool,
        share: Callable[[Any], Any],
        recover: Callable[[str, str | None], str | None] = lambda bad, good: good,
    ) -> None:
        self.pending: list[str] = []
        self.last_good: str | None = None
        self._options = options
        self._seal = seal
        self._share = share
        self._recover = recover
        self._worker = ThreadPoolExecutor(1, "lens") if is_main else None
        self._results: list[Future[None]] = []
        self._warned: set[str] = set()
        # A mistake should show now, and not at the first save.
        failure = None
        try:
            if is_main:
                self._check_options()
        except LensError as error:
            failure = (type(error), str(error), error.exit_code)
        self._raise(share(failure))

    def start(self, path: str, written: Future[Any] | None = None, may_seal: bool = True) -> None:
        """The save is whole, or will be once `written` is done."""
        self.pending.append(path)
        if self._worker is not None:
            self._results.append(self._worker.submit(self._check, path, written, may_seal))

    def settle(self, wait: bool) -> bool:
        """Raises if a save is bad. Returns whether the pending ones have now passed, if there were any."""
        if not self.pending:
            return False
        failure: Failure | None = None
        cause = None
        is_done = wait or all(result.done() for result in self._results)
        for path, result in zip(self.pending, self._results if is_done else []):
            cause = result.exception()
            if cause is not None:
                self.last_good = self._recover(path, self.last_good)
                failure = self._failure_of(path, cause)
                break
            self.last_good = path
        is_done, failure = self._share((is_done, failure))
        if not is_done:
            return False
        if failure is None:
            self.last_good = self.pending[-1]
        self.pending, self._results = [], []
        self._raise(failure, cause)
        return True

    def have_passed_here(self) -> bool:
        """Waits for the pending saves, without the other ranks. False on those."""
        return bool(self._results) and not any(result.exception() for result in self._results)

    def close(self) -> None:
        if self._worker is not None:
            self._worker.shutdown(wait=False, cancel_futures=True)

    def _check_options(self) -> None:
        options = {name: value for name, value in self._options.items() if name not in ("timeout", "env")}
        rules = {name: options.get(name) for name in ("config", "plugin_dir")}
        for arguments in (["analyze", *flags(options), "--help"], ["rules", *flags(rules)]):
            code, _, notes = execute(arguments, None, self._options.get("env") or {})
            if code != 0:
                raise CouldNotCheck(notes, code)

    def _check(self, path: str, written: Future[Any] | None, may_seal: bool) -> None:
        if written is not None:
            written.result()
        if is_local(path):
            remove_file(seal_of(path))  # that of an earlier save under this name
        report = run("analyze", path, seal=self._seal and may_seal and is_local(path), **self._options)
        if report.exit_code != 0:
            raise CheckFailed(str(report), report.exit_code, report)
        for finding in report.findings:
            if finding.severity != "info" and finding.rule not in self._warned:
                self._warned.add(finding.rule)
                log.warning("lens: %s", finding)

    def _failure_of(self, path: str, error: BaseException) -> Failure:
        kind, code = (type(error), error.exit_code) if isinstance(error, LensError) else (CouldNotCheck, None)
        verdict = "is bad" if kind is CheckFailed else "could not be checked"
        good = (
            f"The last good save is {self.last_good}." if self.last_good else "No save has passed since training began."
        )
        return kind, f"Training was stopped, because {path} {verdict}. {good}\n{error}", code

    def _raise(self, failure: Failure | None, cause: BaseException | None = None) -> None:
        if failure is not None:
            self.close()
            kind, message, code = failure
            raise kind(message, code, getattr(cause, "report", None))
