"""The process in which lens runs detectors. Its standard input is the channel."""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._arrays import Arrays
from ._channel import Channel
from ._detector import Detector, declared
from ._tensors import OpenCheckpoint, OpenTensor

TRACEBACK_LINES = 200
MESSAGE_LETTERS = 1000
SECONDS_TO_EXIT = 5


def main(files: list[str]) -> None:
    faulthandler.enable()
    channel = Channel(socket.socket(fileno=os.dup(0)))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=end_with_lens, args=[channel], daemon=True).start()
    with suppress(EOFError):
        detectors: dict[str, Detector] = {}
        for path, file in {os.path.abspath(file): file for file in files}.items():
            try:
                load(Path(path), detectors)
            except BaseException as error:
                remedy = f". This Python is {sys.executable}; LENS_PYTHON names another."
                before = f"cannot load --detector {file}: "
                return channel.send(failure(error, before, remedy if isinstance(error, ImportError) else ""))
        channel.send(
            {"detectors": [{"id": name, "match": d.match, "metrics": d.metrics} for name, d in detectors.items()]}
        )
        serve(channel, list(detectors.values()))


def end_with_lens(channel: Channel) -> None:
    """Even if lens is killed while a detector is busy."""
    watcher = select.poll()
    watcher.register(channel.connection, select.POLLHUP)
    watcher.poll()
    time.sleep(SECONDS_TO_EXIT)
    os.killpg(0, signal.SIGKILL)  # lens made this group


def load(path: Path, detectors: dict[str, Detector]) -> None:
    # Before the file's folder joins the path, and at its end: it may be a checkpoint's, and must replace no library.
    import numpy  # noqa: F401

    if not path.is_file():
        raise FileNotFoundError("there is no such file. Check the path.")
    if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
        return  # an earlier file has imported it
    sys.path.append(str(path.parent))
    # Under its own name if that is free, so that another file which imports it does not declare its detectors again.
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() and path.stem not in sys.modules else None
    name = path.stem if found and found.origin == str(path) else f"lens_detectors_{len(sys.path)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    if len(declared) == len(detectors):
        raise LookupError("it declares no detector. Put @ckpt_lens.detector(match=..., metrics=[...]) on a function.")
    for detector in declared[len(detectors) :]:
        title = f"{path.name}:{getattr(detector.function, '__name__', 'detector')}"
        detectors[f"{title}:{len(detectors) + 1}" if title in detectors else title] = detector


def serve(channel: Channel, detectors: list[Detector]) -> None:
    arrays = Arrays(channel, counts_held=True)
    checkpoint: OpenCheckpoint | None = None
    tensor: OpenTensor | None = None
    answer: dict[str, Any] | None = None
    while True:
        # A thread that a detector left behind must not read while lens is elsewhere.
        with channel.lock:
            if answer is not None:
                channel.send(answer)
            while "measure" not in (message := channel.receive()):
                if "tensors" not in message:
                    continue  # the answer to a read that was interrupted
                if checkpoint is not None:
                    checkpoint.close()
                checkpoint, tensor = OpenCheckpoint(message, arrays), None
        assert checkpoint is not None
        # Detectors that match the same tensor share its values.
        if tensor is None or tensor._index != message["measure"]:
            tensor = OpenTensor(checkpoint, message["measure"])
            checkpoint._prefix = checkpoint._entries[tensor._index].prefix
        checkpoint._configs.clear()  # which the last detector may have changed
        answer = measure(detectors[message["detector"]], tensor, checkpoint, arrays)


def measure(detector: Detector, tensor: OpenTensor, checkpoint: OpenCheckpoint, arrays: Arrays) -> dict[str, Any]:
    try:
        return {"metrics": detector.numbers_of(detector.function(tensor, checkpoint))}
    except BaseException as error:
        # lens knows why it could not read a tensor, and that is not the detector's fault.
        return {"metrics": []} if error is arrays.failure else failure(error)
    finally:
        arrays.failure = None


def failure(error: BaseException, before: str = "", after: str = "") -> dict[str, Any]:
    """The traceback has only the user's frames. If there are none, lens found the mistake, and the message says all."""
    report = traceback.TracebackException.from_exception(error)
    own = (str(Path(__file__).parent), "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)]
    is_users = bool(report.stack) or isinstance(error, SyntaxError)
    cause = ": ".join(filter(None, [type(error).__name__ if is_users else "", str(report)[:MESSAGE_LETTERS]]))
    if report.stack:
        place = [frame for frame in report.stack if frame.filename == report.stack[0].filename][-1]
        cause += f" ({Path(place.filename).name}, line {place.lineno})"
    lines = "".join(report.format()).splitlines() if is_users else []
    return {"error": before + cause + after, "traceback": [line[:MESSAGE_LETTERS] for line in lines[-TRACEBACK_LINES:]]}
