"""Runs the program, and turns how it ended into a report or an exception."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._errors import CouldNotCheck, CredentialsError, Killed, PluginError, TimedOut
from ._installation import executable
from ._report import Report

ERROR_BY_EXIT_CODE = {3: PluginError, 4: CredentialsError}
SECONDS_TO_CLEAN_UP = 1


def report_of(arguments: list[str], report_file: str, timeout: float | None, env: Mapping[str, str]) -> Report:
    code, output, notes = execute(arguments, timeout, env)
    if code < 0:
        raise error_of(code, notes)

    report = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        # After any other exit code, the file may be that of an earlier run.
        if report_file != "-" and code in (0, 1):
            output = Path(report_file).read_bytes()
        report = Report(json.loads(output), code, notes)
    if report is not None and report.status != "incomplete":
        return report
    raise error_of(code, notes, report)


def error_of(code: int, notes: str, report: Report | None = None) -> CouldNotCheck:
    """For a run that ended without a verdict."""
    if code < 0:
        cause = f"lens was ended by signal {-code} ({signal.strsignal(-code)}) before it reached a verdict."
        return Killed(f"{cause}\n{notes}".strip(), code)
    cause = notes if notes and code > 1 else f"lens exited with {code}, but gave no verdict.\n{notes}".strip()
    return ERROR_BY_EXIT_CODE.get(code, CouldNotCheck)(cause, code, report)


def start(arguments: list[str], env: Mapping[str, str], **streams: Any) -> subprocess.Popen[bytes]:
    program = executable()
    env = {**os.environ, **env}
    # Detectors run in their caller's environment.
    env["LENS_PYTHON"] = env.get("LENS_PYTHON") or sys.executable or ""
    try:
        return subprocess.Popen([program, *arguments], env=env, **streams)
    except OSError as error:
        raise CouldNotCheck(f"{program} could not be started: {error.strerror}") from error


def execute(arguments: list[str], timeout: float | None, env: Mapping[str, str]) -> tuple[int, bytes, str]:
    process = start(arguments, env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    # TimeoutExpired quotes the command line, so it must not become the context of another exception.
    with process, suppress(subprocess.TimeoutExpired):
        try:
            output, notes = process.communicate(timeout=timeout)
            return process.returncode, output, notes.decode(errors="backslashreplace").strip()
        finally:
            stop(process)
    raise TimedOut(f"lens reached no verdict within the timeout of {timeout} s, and was stopped.")


def stop(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM lets lens remove its unfinished outputs. Neither signal is sent to a process that has ended."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_CLEAN_UP)
    process.kill()
    process.wait()
