"""Locks that end with their process, however it ends."""

import fcntl
import os
import time
from pathlib import Path

_held: set["Lock"] = set()


class Lock:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        _held.add(self)

    def release(self) -> None:
        if self in _held:
            _held.remove(self)
            os.close(self._descriptor)


def try_lock(path: Path, patience: float = 0.0) -> Lock | None:
    """Take a lock. `patience` is in seconds; a little outlasts someone's `is_locked`."""
    path.parent.mkdir(exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    deadline = time.monotonic() + patience
    while not _flock(descriptor, fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            os.close(descriptor)
            return None
        time.sleep(0.01)
    return Lock(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with open(path) as file:
            return not _flock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def release_all() -> None:
    """Let go of this process's locks. One that a fork shares stays with the other process."""
    for lock in list(_held):
        lock.release()


def _flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
