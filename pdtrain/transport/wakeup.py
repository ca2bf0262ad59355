"""Waiting for sockets, and waking a thread that waits."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any

import zmq

_POLLIN = int(zmq.POLLIN)


class WakeupPipe:
    """A pipe that wakes a thread which polls sockets."""

    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._write_end, False)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_end, b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.descriptor, 4096)


class Poller:
    """Waits again and again for the same sockets or file descriptors."""

    def __init__(self, sources: Iterable[Any]) -> None:
        self._sources = [(each, _POLLIN) for each in sources]

    def wait(self, timeout_ms: int) -> dict[Any, int]:
        """Return those that can be read, as the keys."""
        return dict(zmq.zmq_poll(self._sources, timeout_ms))


def readable(sources: Iterable[Any], timeout_ms: int) -> list[Any]:
    """Wait for sockets or file descriptors, and return those that can be read."""
    return list(Poller(sources).wait(timeout_ms))
