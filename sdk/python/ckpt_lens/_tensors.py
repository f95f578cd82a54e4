"""A checkpoint as a lazy mapping of tensors, for detectors and for `open`."""

from __future__ import annotations

import json
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ._arrays import DTYPES, Arrays
from ._errors import CouldNotCheck
from ._report import printable

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self

NAMES_SEARCHED = 5000


class Entry(NamedTuple):
    name: str
    dtype: str  # as stored
    decoded_dtype: str
    shape: list[int]
    bucket: str
    component: str
    layer: int | None
    scheme: str
    part_of: int | None
    prefix: str


class Key(str):
    """A missing key, which a KeyError shows as a sentence. That is worded only if it is shown."""

    explain: Callable[[], str]

    def __repr__(self) -> str:
        return printable(self.explain())

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def missing(name: object, explain: Callable[[], str]) -> KeyError:
    key = Key(name)
    key.explain = explain
    return KeyError(key)


class Config(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        if self:
            raise missing(key, lambda: f"the config has no {key!r}. It has {', '.join(map(repr, self))}.")
        remedy = "One is read only if it lies beside the weights, and the target is that folder."
        raise missing(key, lambda: f"there is no config.json to give {key!r}. {remedy}")


class OpenTensor:
    """`dtype` is the stored type, such as "BF16". `scheme` is that of a quantized weight, or None."""

    def __init__(self, checkpoint: OpenCheckpoint, index: int) -> None:
        entry = checkpoint._entries[index]
        self.name = entry.name
        self.shape = tuple(entry.shape)
        self.dtype = entry.dtype
        self.scheme = entry.scheme or None
        self.bucket = entry.bucket
        self.component = entry.component
        self.layer = entry.layer
        self._checkpoint = checkpoint
        self._index = index

    @cached_property
    def values(self) -> NDArray[Any]:
        """Read on first use, and read-only. Quantized weights, and dtypes that NumPy lacks, are float32."""
        return self._checkpoint._read(self._index).reshape(self.shape)

    @property
    def config(self) -> dict[str, Any]:
        """That of its own part of a folder, such as a pipeline's text encoder, or else of the whole."""
        return self._checkpoint._config_of(self._checkpoint._entries[self._index].prefix)

    @property
    def parts(self) -> dict[str, OpenTensor]:
        """The stored codes and scales of a quantized weight, by name."""
        parts = (OpenTensor(self._checkpoint, index) for index in self._checkpoint._parts.get(self._index, ()))
        return {part.name: part for part in parts}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.values.astype(dtype or self.values.dtype, copy=bool(copy))

    def __repr__(self) -> str:
        return f"<OpenTensor {self.name!r} {self.scheme or self.dtype} {list(self.shape)}>"


class OpenCheckpoint(Mapping[str, OpenTensor]):
    """Lists tensors as a model sees them: quantized weights in place of their parts, which it still finds by name.

    `losses` says why tensors may be unreadable or absent.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, description: dict[str, Any], arrays: Arrays, on_close: Callable[[], object] | None = None):
        self.target: str = description["target"]
        self.losses: list[str] = description["losses"]
        self._entries = list(map(Entry._make, description["tensors"]))
        # Quantized weights come last, and so hide parts of the same name.
        self._index_by_name = {entry.name: index for index, entry in enumerate(self._entries)}
        self._names = [name for name, index in self._index_by_name.items() if self._entries[index].part_of is None]
        self._metadata: list[list[str]] = description["metadata"]
        self._documents: dict[str, str] = dict(description["documents"])
        self._budget_bytes: int = description["budget"]
        self._configs: dict[str, Config] = {}
        self._prefix = ""  # of the tensor that a detector is given
        self._arrays: Arrays | None = arrays
        self._on_close = on_close
        self._alive: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()
        self._last: NDArray[Any] | None = None  # so that `checkpoint[name].values[i]` in a loop reads once

    def __getitem__(self, name: str) -> OpenTensor:
        if name in self._index_by_name:
            return OpenTensor(self, self._index_by_name[name])
        raise missing(name, lambda: self._explain_absence(name))

    def __contains__(self, name: object) -> bool:
        return name in self._index_by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def config(self) -> dict[str, Any]:
        """Its config.json, or an empty one. In a detector, this is `tensor.config`."""
        return self._config_of(self._prefix)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """As in the JSON report."""
        return {key: json.loads(text) for key, text in self._metadata}

    @cached_property
    def documents(self) -> dict[str, Any]:
        """All that it declares, by the names that rules use: "config", "unet.config", "adapter_config", "gguf"."""
        return {name: json.loads(text) for name, text in self._documents.items()}

    def close(self) -> None:
        """Arrays that were read stay valid."""
        self._arrays = self._last = None
        if self._on_close is not None:
            self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<OpenCheckpoint {self.target!r}: {len(self)} tensors>"

    @cached_property
    def _parts(self) -> dict[int, list[int]]:
        parts: dict[int, list[int]] = {}
        for index, entry in enumerate(self._entries):
            if entry.part_of is not None:
                parts.setdefault(entry.part_of, []).append(index)
        return parts

    def _explain_absence(self, name: str) -> str:
        near = get_close_matches(str(name), self._names[:NAMES_SEARCHED], 1)
        hints = [f"Did you mean {near[0]!r}?"] if near else []
        return " ".join([f"{self.target} has no tensor {name!r}.", *hints, *self.losses[:1]])

    def _config_of(self, prefix: str) -> Config:
        name = prefix + "config" if prefix + "config" in self._documents else "config"
        if name not in self._configs:
            content = json.loads(self._documents.get(name, "{}"))
            self._configs[name] = Config(content if isinstance(content, dict) else {})
        return self._configs[name]

    def _read(self, index: int) -> NDArray[Any]:
        array = self._alive.get(index)
        if array is None:
            if self._arrays is None:
                raise CouldNotCheck(f"{self.target} is closed. Take a tensor's `values` while its checkpoint is open.")
            self._last = None
            entry = self._entries[index]
            # A type such as I4 is decoded to a wider integer, which NumPy has, but which it is not.
            is_native = entry.decoded_dtype in DTYPES and (
                entry.decoded_dtype == entry.dtype or entry.decoded_dtype[0] in "FC"
            )
            dtype = entry.decoded_dtype if is_native and not entry.scheme else "F32"
            try:
                array = self._arrays.read(index, dtype, math.prod(entry.shape), self._budget_bytes)
            except EOFError:
                raise CouldNotCheck(f"lens ended while it read {self.target}. Open it again.") from None
        self._last = self._alive[index] = array
        return array
