"""Typed views of the JSON report."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NoReturn

from ._errors import CheckFailed, CouldNotCheck

Status = Literal["pass", "fail", "incomplete"]
Severity = Literal["error", "warning", "info"]

SEVERITIES = ("error", "warning", "info")
FINDINGS_SHOWN = 10
TENSORS_SHOWN = 3


def printable(text: str) -> str:
    """A name from a file must not drive a terminal or forge a line of a log."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class _Verdict:
    def __bool__(self) -> NoReturn:
        # `if analyze(path):` would pass every checkpoint, and `if diff(a, b):` reads both ways.
        raise TypeError(f"a {type(self).__name__} is neither true nor false. Test its `passed`.")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    checkpoint: str | None
    tensors: list[str]
    message: str
    advice: str
    file: str | None  # with `offset` and `length`, the bytes at fault
    offset: int | None
    length: int | None
    index: list[int] | None  # the coordinates of the first bad element
    key: str = ""  # with `size`, what a baseline knows it by
    size: float = 0
    regions: list[dict[str, Any]] = field(default_factory=list)  # the rows, columns or elements at fault

    def __str__(self) -> str:
        names = ", ".join(self.tensors[:TENSORS_SHOWN])
        if len(self.tensors) > TENSORS_SHOWN:
            names += f" and {len(self.tensors) - TENSORS_SHOWN} more"
        parts = (f"{self.severity} {self.rule}", self.checkpoint, names, self.message)
        return printable(": ".join(filter(None, parts)))


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: list[int]
    bucket: str
    component: str
    alias_of: str | None
    metrics: dict[str, float | None]  # empty if the tensor was not read; None where undefined


@dataclass(frozen=True)
class Checkpoint(_Verdict):
    target: str
    status: Status
    format: str | None
    size_bytes: int
    tensor_count: int
    parameter_count: int
    tensors: dict[str, Tensor] = field(repr=False)

    @property
    def passed(self) -> bool:
        return self.status == "pass"


def _fields(kind: type, entry: dict[str, Any]) -> dict[str, Any]:
    """Later versions of lens add keys."""
    return {name: entry.get(name) for name in kind.__annotations__}


class Report(_Verdict):
    """`data` is the whole JSON report, and `notes` what lens printed on standard error."""

    def __init__(self, data: dict[str, Any], exit_code: int, notes: str = "") -> None:
        self.data = data
        self.exit_code = exit_code
        self.notes = notes
        self.command: str = data["command"]
        self.status: Status = data["status"] if exit_code in (0, 1) else "incomplete"

    @property
    def passed(self) -> bool:
        """Everything selected was checked, and there is no error, nor anything else that reached `fail_on`."""
        return self.status == "pass" and self.exit_code == 0

    @cached_property
    def findings(self) -> list[Finding]:
        return [Finding(**_fields(Finding, entry)) for entry in self.data["findings"]]

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        def typed(entry: dict[str, Any]) -> Checkpoint:
            tensors = {tensor["name"]: Tensor(**_fields(Tensor, tensor)) for tensor in entry.get("tensors", [])}
            return Checkpoint(**_fields(Checkpoint, entry | {"tensors": tensors}))

        return [typed(entry) for entry in self.data["checkpoints"]]

    def raise_for_status(self) -> Report:
        """Returns the report if it passed."""
        if not self.passed:
            raise (CouldNotCheck if self.status == "incomplete" else CheckFailed)(str(self), self.exit_code, self)
        return self

    def __str__(self) -> str:
        findings = sorted(self.findings, key=lambda finding: SEVERITIES.index(finding.severity))
        lines = [f"lens {self.command}: {self.status}", *map(str, findings[:FINDINGS_SHOWN])]
        if len(findings) > FINDINGS_SHOWN:
            lines.append(f"and {len(findings) - FINDINGS_SHOWN} more findings")
        return "\n  ".join(lines + [printable(error) for error in self.data.get("errors", [])])

    def __repr__(self) -> str:
        return f"<Report command={self.command!r} status={self.status!r} findings={len(self.findings)}>"
