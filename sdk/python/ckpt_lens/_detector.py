"""The decorator that declares a detector."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional, TypeVar

from ._tensors import OpenCheckpoint, OpenTensor

Measure = Callable[[OpenTensor, OpenCheckpoint], Optional[Mapping[str, Any]]]
Function = TypeVar("Function", bound=Measure)


@dataclass
class Detector:
    function: Measure
    match: list[str]
    metrics: dict[str, str]  # with their descriptions

    def numbers_of(self, result: object) -> list[float | None]:
        """In the order of `metrics`."""
        result = {} if result is None else result
        if not isinstance(result, Mapping):
            example = f'{{"{next(iter(self.metrics))}": 0.5}}'
            raise TypeError(f"it returned {type(result).__name__}. Return a dict such as {example}, or None.")
        for name in result.keys() - self.metrics.keys():
            raise TypeError(f"it returned the metric {name!r}, which it does not declare. Add that to `metrics`.")
        return [number_of(name, result.get(name)) for name in self.metrics]


def number_of(name: str, value: Any) -> float | None:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = None if getattr(value, "mask", False) else value.item()
    if value is None:
        return None
    if not isinstance(value, (int, float)):
        kind = f"{type(value).__name__} {list(getattr(value, 'shape', ())) or ''}".strip()
        raise TypeError(f"it returned {kind} for the metric {name!r}. Return one real number, or None.")
    # lens takes an infinity for undefined, and `ratio > 10` must still fire on one.
    return None if value != value else float(max(-sys.float_info.max, min(value, sys.float_info.max)))


# In the order of their definitions, wherever they were imported from.
declared: list[Detector] = []


def detector(
    *, match: str | Sequence[str] = "**", metrics: Sequence[str] | Mapping[str, str]
) -> Callable[[Function], Function]:
    """Has `lens --detector FILE` call the function with each tensor whose name fits a glob, and with its checkpoint.

    It returns some of its `metrics`, which may come with descriptions. The function itself is not changed.
    """
    globs = [match] if isinstance(match, str) else list(match)
    if not globs or not all(isinstance(glob, str) and glob and "\0" not in glob for glob in globs):
        raise ValueError(f'`match` takes a glob such as "**.q_proj.weight", or a list of them, not {match!r}')
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names or not all(isinstance(name, str) and re.fullmatch("[a-z][a-z0-9_]*", name) for name in names):
        raise ValueError(f'`metrics` takes names of the form [a-z][a-z0-9_]*, such as ["weak_heads"], not {metrics!r}')

    def declare(function: Function) -> Function:
        summary = (function.__doc__ or "").strip().partition("\n")[0]
        described = {name: str(metrics[name]) if isinstance(metrics, Mapping) else summary for name in names}
        declared.append(Detector(function, globs, described))
        return function

    return declare
