"""The keyword options: each is the flag of the same name, with `_` for `-`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Literal, Optional, TypedDict, Union

Location = Union[str, os.PathLike[str]]
Texts = Union[str, Sequence[str], None]


class OpenOptions(TypedDict, total=False):
    env: Optional[Mapping[str, str]]  # variables on top of this process's; not a flag
    format: Optional[str]
    num_workers: Union[int, Literal["auto"], None]
    tensor_memory: Optional[float]
    anon: bool
    requester_pays: bool
    plugin_dir: Union[Location, Sequence[Location], None]


class Options(OpenOptions, total=False):
    timeout: Optional[float]  # seconds; not a flag
    config: Optional[Location]
    detector: Union[Location, Sequence[Location], None]
    fail_on: Optional[Literal["error", "warning", "never"]]
    baseline: Optional[Location]
    variance_threshold: Optional[float]
    spike_threshold: Optional[float]
    norm_threshold: Optional[float]
    sparsity_threshold: Optional[float]
    include: Texts
    exclude: Texts
    include_optimizer: bool
    skip_optimizer: bool
    headers_only: bool
    no_hashes: bool
    json: Optional[Location]
    csv: Optional[Location]
    html: Optional[Location]
    junit: Optional[Location]
    save_baseline: Optional[Location]


class AnalyzeOptions(Options, total=False):
    manifest: Optional[Location]
    save_manifest: Optional[Location]
    verify_sha256: bool
    base: Optional[Location]
    seal: bool
    recursive: bool


class WatchOptions(Options, total=False):
    interval: Optional[float]
    idle: Optional[float]
    keep_going: bool
    events: Optional[Location]
    on_fail: Optional[Location]
    seal: bool


class TreeOptions(Options, total=False):
    depth: Optional[int]
    unfold: bool


class DiffOptions(Options, total=False):
    atol: Optional[float]
    rtol: Optional[float]
    allow: Texts
    adapter: Optional[Location]
    adapter_scale: Optional[float]


class LogitsOptions(Options, total=False):
    tensor: Texts
    tolerance: Optional[float]
    max_kl: Optional[float]
    trim_vocab: bool


def flags(options: Mapping[str, object]) -> Iterator[str]:
    """lens checks the names and values. With `=`, a value that begins with `-` stays a value."""
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        values = given if isinstance(given, Sequence) and not isinstance(given, (str, bytes)) else [given]
        for value in values:
            if value is True:
                yield flag
            elif value is None or value is False:
                continue
            elif isinstance(value, (str, bytes, os.PathLike)):
                yield f"{flag}={os.fsdecode(value)}"
            elif isinstance(value, Real):
                yield f"{flag}={value}"
            else:
                raise TypeError(f"{name} takes text, a path, a number, a bool or a list, not {type(value).__name__}")
