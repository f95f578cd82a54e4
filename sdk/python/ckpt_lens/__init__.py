"""Runs lens from Python, reads any checkpoint's tensors as NumPy arrays, and declares detectors.

report = ckpt_lens.analyze("step_1000.safetensors")
report.raise_for_status()
"""

from ._commands import analyze, diff, drift, logits, quant, resume, run, tree, watch
from ._detector import detector
from ._errors import CheckFailed, CouldNotCheck, CredentialsError, Killed, LensError, PluginError, TimedOut
from ._installation import executable
from ._open import open as open
from ._report import Checkpoint, Finding, Report, Tensor
from ._tensors import OpenCheckpoint, OpenTensor

# Without `open`, which would hide the built-in after `import *`.
__all__ = [
    "CheckFailed",
    "Checkpoint",
    "CouldNotCheck",
    "CredentialsError",
    "Finding",
    "Killed",
    "LensError",
    "OpenCheckpoint",
    "OpenTensor",
    "PluginError",
    "Report",
    "Tensor",
    "TimedOut",
    "analyze",
    "detector",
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
