"""Runs the program, and turns how it ended into a report or an exception."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ._errors import CouldNotCheck, CredentialsError, Killed, PluginError, TimedOut
from ._installation import executable
from ._report import Report

ERROR_BY_EXIT_CODE = {3: PluginError, 4: CredentialsError}
SECONDS_TO_CLEAN_UP = 1


def report_of(arguments: list[str], report_file: str, timeout: float | None, env: Mapping[str, str]) -> Report:
    code, output, notes = execute(arguments, timeout, env)
    if code < 0:
        cause = f"lens was ended by signal {-code} ({signal.strsignal(-code)}) before it reached a verdict."
        raise Killed(f"{cause}\n{notes}".strip(), code)

    report = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        # After any other exit code, the file may be that of an earlier run.
        if report_file != "-" and code in (0, 1):
            output = Path(report_file).read_bytes()
        report = Report(json.loads(output), code, notes)
    if report is not None and report.status != "incomplete":
        return report
    cause = notes if notes and code > 1 else f"lens exited with {code}, but gave no verdict.\n{notes}".strip()
    raise ERROR_BY_EXIT_CODE.get(code, CouldNotCheck)(cause, code, report)


def execute(arguments: list[str], timeout: float | None, env: Mapping[str, str]) -> tuple[int, bytes, str]:
    program = executable()
    try:
        process = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **env},
        )
    except OSError as error:
        raise CouldNotCheck(f"{program} could not be started: {error.strerror}") from error
    # TimeoutExpired quotes the command line, so it must not become the context of another exception.
    with process, suppress(subprocess.TimeoutExpired):
        try:
            output, notes = process.communicate(timeout=timeout)
            return process.returncode, output, notes.decode(errors="backslashreplace").strip()
        finally:
            _stop(process)
    raise TimedOut(f"lens reached no verdict within the timeout of {timeout} s, and was stopped.")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM lets lens remove its unfinished outputs. Neither signal is sent to a process that has ended."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_CLEAN_UP)
    process.kill()
    process.wait()
