"""Has lens read tensors into shared memory, and makes arrays of them.

Fresh memory costs more than reading a tensor does, so a buffer is used again, but only once no array views it.
"""

from __future__ import annotations

import gc
import itertools
import mmap
import os
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._channel import Channel
from ._errors import CouldNotCheck, CredentialsError, PluginError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Of the dtypes that lens is asked for: NumPy's name, and the bytes of a value.
DTYPES = {
    "BOOL": ("u1", 1),
    **{f"{kind}{8 * size}": (f"{kind.lower()}{size}", size) for kind in "UI" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": (f"f{size}", size) for size in (2, 4, 8)},
    "C32": ("2f2", 4),
    "C64": ("c8", 8),
    "C128": ("c16", 16),
}
ERROR_BY_STATUS = {5: CredentialsError, 7: PluginError}
# Each buffer takes a file descriptor, so small tensors, and those beyond so many, are copied out of theirs.
SMALL_BYTES = 1 << 19
MOST_SHARED = 64

forks = 0


def count_fork() -> None:
    global forks
    forks += 1


os.register_at_fork(before=count_fork)


@dataclass(eq=False)
class Buffer:
    number: int
    memory: mmap.mmap
    array: weakref.ref[Any] | None = None
    forks: int = 0  # when it was filled

    @property
    def is_free(self) -> bool:
        return self.array is None or self.array() is None


class Arrays:
    """With `counts_held`, all arrays that are alive count towards lens's budget, and otherwise each by itself."""

    def __init__(self, channel: Channel, counts_held: bool) -> None:
        self.failure: Exception | None = None  # the last that lens reported
        self._channel = channel
        self._counts_held = counts_held
        self._process = os.getpid()
        self._numbers = itertools.count()
        self._buffers: list[Buffer] = []  # the one that was used last comes last
        self._dropped: list[int] = []
        self._largest_bytes = 0
        self._held_bytes = 0

    def read(self, tensor: int, dtype: str, count: int, budget_bytes: int) -> NDArray[Any]:
        """The result is flat and read-only. Any view of it keeps it alive."""
        import numpy as np

        if os.getpid() != self._process:
            raise CouldNotCheck("a checkpoint is read in another process than opened it. Open it in each process.")
        numpy_dtype, width = DTYPES[dtype]
        size = count * width
        with self._channel.lock:
            if 0 < self._held_bytes > budget_bytes - size:
                gc.collect()
            buffer = self._fill(tensor, dtype, size)
            array: NDArray[Any] = np.frombuffer(memoryview(buffer.memory).toreadonly(), numpy_dtype, count)
            if dtype == "BOOL":
                array = array != 0
            elif dtype == "C32":
                array = array.astype(np.float32).reshape(-1).view(np.complex64).copy()
            elif size < SMALL_BYTES or len(self._buffers) > MOST_SHARED:
                array = array.copy()
            else:
                buffer.array = weakref.ref(array)
            array.flags.writeable = False
            if self._counts_held:
                self._held_bytes += array.nbytes
                weakref.finalize(array, self._release, array.nbytes)
            return array

    def _release(self, size: int) -> None:
        self._held_bytes -= size

    def _fill(self, tensor: int, dtype: str, size: int) -> Buffer:
        buffer = self._take_free(size)
        identity = next(self._numbers)
        number = identity if buffer is None else buffer.number
        request = {"read": tensor, "dtype": dtype, "held": self._held_bytes, "buffer": number, "id": identity}
        # Unless all goes well, the buffer is given up: after Ctrl-C, lens may still be writing to it.
        request["drop"], self._dropped = self._dropped, [number]
        self._channel.send(request)
        while (answer := self._channel.receive())["id"] != identity:
            pass  # that of a read which was interrupted
        memory, self._channel.attached = self._channel.attached, None
        if answer["status"] != 0:
            self.failure = ERROR_BY_STATUS.get(answer["status"], CouldNotCheck)(answer["error"])
            raise self.failure
        if buffer is None:
            if memory is None:
                raise CouldNotCheck("shared memory from lens did not arrive. Raise the limit on open files.")
            buffer = Buffer(number, memory)
        buffer.array, buffer.forks = None, forks
        self._dropped = []
        self._buffers.append(buffer)
        self._largest_bytes = max(self._largest_bytes, len(buffer.memory))
        return buffer

    def _take_free(self, size: int) -> Buffer | None:
        """A small array must not keep a large buffer. If none fits, this makes room for a new one."""
        free = [buffer for buffer in self._buffers if buffer.is_free]
        # A process that was forked since may still view it.
        for buffer in [buffer for buffer in free if buffer.array and buffer.forks != forks]:
            free.remove(buffer)
            self._drop(buffer)
        fitting = [buffer for buffer in free if size <= len(buffer.memory) <= 2 * max(size, SMALL_BYTES)]
        if fitting:
            best = min(fitting, key=lambda buffer: len(buffer.memory))
            self._buffers.remove(best)
            return best
        room = 2 * max(self._largest_bytes, size) - size
        while free and (len(self._buffers) > MOST_SHARED or sum(len(buffer.memory) for buffer in free) > room):
            self._drop(free.pop(0))
        return None

    def _drop(self, buffer: Buffer) -> None:
        self._buffers.remove(buffer)
        self._dropped.append(buffer.number)
