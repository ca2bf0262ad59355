"""Spreading an update over time, so that on a busy core no prediction waits for much of it."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_WORK_SECONDS, _PAUSE_SECONDS = 0.001, 0.006
_MOST_PAUSES = 25  # then a large update goes on at full speed


class Pacer:
    """Pauses one update's thread between the pieces of its work."""

    def __init__(self) -> None:
        self._pauses, self._paused_at = 0, time.thread_time()

    def pause(self) -> None:
        if self._pauses < _MOST_PAUSES and time.thread_time() > self._paused_at + _WORK_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            self._pauses, self._paused_at = self._pauses + 1, time.thread_time()

    def over(self, pieces: Iterable[T]) -> Iterator[T]:
        """Pause after making a piece, and after using it."""
        for piece in pieces:
            self.pause()
            yield piece
            self.pause()
