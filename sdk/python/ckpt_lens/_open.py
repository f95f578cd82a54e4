"""Starts a lens that serves one checkpoint's tensors."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
import warnings
import weakref
from typing import TYPE_CHECKING

from ._arrays import Arrays
from ._channel import Channel
from ._errors import CouldNotCheck
from ._options import Location, OpenOptions, flags
from ._process import error_of, start, stop
from ._report import printable
from ._tensors import OpenCheckpoint

if TYPE_CHECKING:
    from typing_extensions import Unpack


def open(target: Location, **options: Unpack[OpenOptions]) -> OpenCheckpoint:
    """Reads the headers of any checkpoint, and each tensor when its `values` are first used. It judges nothing."""
    for name in options.keys() - OpenOptions.__annotations__.keys():
        raise TypeError(f"open() has no option {name!r}. It has {', '.join(OpenOptions.__annotations__)}.")
    env = options.pop("env", None) or {}
    arguments = ["python-open", *flags(options), "--", os.fsdecode(target)]
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    with theirs, tempfile.TemporaryFile() as notes:
        # In a session of its own, lens outlives the Ctrl-C that interrupts a notebook's cell.
        process = start(arguments, env, stdin=theirs, stdout=subprocess.DEVNULL, stderr=notes, start_new_session=True)
        theirs.close()
        channel = Channel(ours)
        arrays = Arrays(channel, counts_held=False)
        end = weakref.finalize(arrays, _end, process, ours, os.getpid())
        try:
            description = channel.receive()
        except EOFError:
            code = process.wait()
            notes.seek(0)
            raise error_of(code, notes.read().decode(errors="backslashreplace").strip()) from None
        except BaseException:
            end()
            raise
    checkpoint = OpenCheckpoint(description, arrays, end)
    if checkpoint.losses and not checkpoint:
        checkpoint.close()
        raise CouldNotCheck("\n".join(map(printable, checkpoint.losses)))
    if checkpoint.losses:
        warnings.warn(f"tensors may be unreadable or absent: {printable(checkpoint.losses[0])}", stacklevel=2)
    return checkpoint


def _end(process: subprocess.Popen[bytes], connection: socket.socket, owner: int) -> None:
    connection.close()
    # A forked worker leaves lens to its parent.
    if os.getpid() == owner:
        stop(process)
