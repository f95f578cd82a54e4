"""The socket between Python and lens. Each message is a JSON object and a NUL."""

from __future__ import annotations

import json
import mmap
import os
import select
import socket
import threading
import time
from typing import Any

# Waking a core takes longer than a small tensor does, so each side stays awake for a moment before it waits.
SECONDS_AWAKE = 2e-4


class Channel:
    """Both functions raise EOFError once lens has gone. Whoever expects an answer holds `lock`."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.lock = threading.RLock()
        self.attached: mmap.mmap | None = None  # the shared memory that came last
        self._received = bytearray()
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)

    def send(self, message: dict[str, Any]) -> None:
        try:
            self.connection.sendall(json.dumps(message).encode() + b"\0", socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise EOFError from None

    def receive(self) -> dict[str, Any]:
        searched = 0
        while (end := self._received.find(0, searched)) < 0:
            searched = len(self._received)
            self._receive_more()
        # As with file names, bytes that are not UTF-8 become surrogates.
        text = self._received[:end].decode(errors="surrogateescape")
        del self._received[: end + 1]
        message: dict[str, Any] = json.loads(text)
        return message

    def _receive_more(self) -> None:
        end = time.monotonic() + SECONDS_AWAKE
        while not self._readable.poll(0) and time.monotonic() < end:
            os.sched_yield()
        try:
            data, descriptors, flags, _ = socket.recv_fds(self.connection, 1 << 16, 1)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        self._received += data
        # A descriptor that could not be taken must not be mistaken for the one before.
        if descriptors or flags & socket.MSG_CTRUNC:
            self.attached = None
        for descriptor in descriptors:
            try:
                # Writable, so that a library which ignores an array's flags does not crash the process.
                self.attached = mmap.mmap(descriptor, 0)
            finally:
                os.close(descriptor)
