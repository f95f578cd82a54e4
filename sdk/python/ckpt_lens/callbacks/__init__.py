"""Callbacks that check and seal each save of a training run, and stop it at a bad one.

Each needs only its own library, which is imported when the callback is.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._lightning import LightningCheck
    from ._trainer import TrainerCheck

__all__ = ["LightningCheck", "TrainerCheck"]


def __getattr__(name: str) -> object:
    modules = {"LightningCheck": "._lightning", "TrainerCheck": "._trainer"}
    if name not in modules:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(modules[name], __name__), name)
