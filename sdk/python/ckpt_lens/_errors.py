"""No exception holds the command line or the environment, since an address or a variable may carry a secret."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._report import Report


class LensError(Exception):
    """`report` is what lens wrote, if anything. `exit_code` is None if it did not exit, or negative for a signal."""

    def __init__(self, message: str, exit_code: int | None = None, report: Report | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.report = report


class CheckFailed(LensError):
    """The verdict is "fail". Only `Report.raise_for_status` and the callbacks raise this."""


class CouldNotCheck(LensError):
    """There is no verdict. Itself, it is exit code 2: usage, config, no such target, the format, disk or network."""


class PluginError(CouldNotCheck):
    """Exit code 3: a plugin or a detector is missing, incompatible or failed."""


class CredentialsError(CouldNotCheck):
    """Exit code 4: credentials are missing or were refused."""


class Killed(CouldNotCheck):
    """A signal ended lens."""


class TimedOut(CouldNotCheck):
    """lens did not finish within `timeout`, and was stopped."""
