"""A clock for deadlines on others."""

import time

_LONGEST_TICK = 1.0


class AwakeClock:
    """Runs only while it is being read, about once a second or more often.

    A process that was frozen, swapped out or suspended could not have heard anyone, so that time
    must not count as their silence.
    """

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._now = 0.0

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._now += min(self._read_at - before, _LONGEST_TICK)
        return self._now
