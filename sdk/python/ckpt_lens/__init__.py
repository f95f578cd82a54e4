"""Runs lens from Python, and returns its report.

report = ckpt_lens.analyze("step_1000.safetensors")
report.raise_for_status()
"""

from ._commands import analyze, diff, drift, logits, quant, resume, run, tree, watch
from ._errors import CheckFailed, CouldNotCheck, CredentialsError, Killed, LensError, PluginError, TimedOut
from ._installation import executable
from ._report import Checkpoint, Finding, Report, Tensor

__all__ = [
    "CheckFailed",
    "Checkpoint",
    "CouldNotCheck",
    "CredentialsError",
    "Finding",
    "Killed",
    "LensError",
    "PluginError",
    "Report",
    "Tensor",
    "TimedOut",
    "analyze",
    "diff",
    "drift",
    "executable",
    "logits",
    "quant",
    "resume",
    "run",
    "tree",
    "watch",
]
