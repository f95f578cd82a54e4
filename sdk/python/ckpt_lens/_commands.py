"""One function for each command. Findings come back in the report; a run without a verdict raises CouldNotCheck."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ._options import AnalyzeOptions, DiffOptions, Location, LogitsOptions, Options, TreeOptions, WatchOptions, flags
from ._process import report_of
from ._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


def run(
    command: str,
    /,
    *targets: Location,
    json: Location | None = None,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    **options: object,
) -> Report:
    """Runs any command that checks targets, such as one that a plugin adds."""
    report_file = "-" if json is None else os.fsdecode(json)
    arguments = [command, f"--json={report_file}", *flags(options), "--", *map(os.fsdecode, targets)]
    return report_of(arguments, report_file, timeout, env or {})


def analyze(*targets: Location, **options: Unpack[AnalyzeOptions]) -> Report:
    """Is each checkpoint whole and healthy? Without targets, those under `inputs` in the config."""
    return run("analyze", *targets, **options)


def tree(target: Location, **options: Unpack[TreeOptions]) -> Report:
    """What is in the checkpoint? Reads no weights. The answer is in `data["tree"]`."""
    return run("tree", target, **options)


def diff(base: Location, other: Location, **options: Unpack[DiffOptions]) -> Report:
    """Passes if the two hold the same weights. Each tensor's status is in `data["comparison"]`."""
    return run("diff", base, other, **options)


def drift(*targets: Location, **options: Unpack[Options]) -> Report:
    """How did the weights move over these checkpoints, or those of a run folder? See `data["drift"]`."""
    return run("drift", *targets, **options)


def resume(folder: Location, **options: Unpack[Options]) -> Report:
    """Passes if a save of this run will resume. The newest such is `data["resume"]["checkpoint"]`, or else None."""
    return run("resume", folder, **options)


def watch(folder: Location, **options: Unpack[WatchOptions]) -> Report:
    """Checks each save as it lands, until one fails or `idle` passes. The counts are in `data["watch"]`."""
    return run("watch", folder, **options)


def quant(base: Location, quantized: Location, **options: Unpack[Options]) -> Report:
    """What was quantized, and at what cost? See `data["quantization"]`."""
    return run("quant", base, quantized, **options)


def logits(reference: Location, other: Location, **options: Unpack[LogitsOptions]) -> Report:
    """Passes if two files of logits predict the same. The figures are in `data["logits"]`."""
    return run("logits", reference, other, **options)
