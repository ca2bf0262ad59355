"""A node's timers. Recording appends to a list; the sums are made when a heartbeat is due."""

import bisect
import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import msgspec

RECENT_SECONDS = 5.0
MAX_TRACE_EVENTS = 500_000
_BINS_PER_OCTAVE = 16  # quantiles are right to about 2%

TRAINER_TIMERS = ("read", "forward", "backward", "send", "wait")
PSERVER_TIMERS = ("pull", "optimize", "snapshot")

TraceEvent = tuple[str, float, float]  # a timer's name, its start (Unix time) and its seconds


class TimerSummary(msgspec.Struct, frozen=True, gc=False):
    """The count, total and quantiles of one timer's durations."""

    count: int = 0
    total_s: float = 0.0
    mean_ms: float = 0.0
    p50_ms: float = 0.0
    p99_ms: float = 0.0
    max_ms: float = 0.0


Summaries = dict[str, TimerSummary]


class _Interval:
    """One timer's samples between two heartbeats."""

    def __init__(self, samples: Any, end: float) -> None:
        import numpy as np

        indexes = np.floor(np.log2(samples + 1e-9) * _BINS_PER_OCTAVE).astype(int)
        counts = np.bincount(indexes - (lowest := indexes.min()))
        filled = counts.nonzero()[0]
        self.bins = dict(zip((filled + lowest).tolist(), counts[filled].tolist(), strict=True))
        self.total, self.longest, self.end = float(samples.sum()), float(samples.max()), end


class _Histogram:
    def __init__(self) -> None:
        self.bins: dict[int, int] = {}
        self.total = 0.0

    def add(self, interval: _Interval, sign: int = 1) -> None:
        bins = self.bins
        for index, count in interval.bins.items():
            bins[index] = bins.get(index, 0) + sign * count
        self.total += sign * interval.total

    def summary(self, longest: float) -> TimerSummary:
        indexes = sorted(self.bins)
        seen = list(itertools.accumulate(map(self.bins.__getitem__, indexes)))
        if not seen or not (count := seen[-1]):
            return TimerSummary()
        bins = (indexes[bisect.bisect_left(seen, count * share)] for share in (0.5, 0.99))
        quantiles = (min(2 ** ((index + 0.5) / _BINS_PER_OCTAVE), longest) for index in bins)
        figures = (round(value * 1e3, 4) for value in (self.total / count, *quantiles, longest))
        return TimerSummary(count, round(self.total, 6), *figures)


class _Timer:
    def __init__(self) -> None:
        self._whole, self._recent = _Histogram(), _Histogram()
        self._longest = 0.0
        self._intervals: collections.deque[_Interval] = collections.deque()  # those in `_recent`

    def add(self, interval: _Interval) -> None:
        self._whole.add(interval)
        self._recent.add(interval)
        self._intervals.append(interval)
        self._longest = max(self._longest, interval.longest)

    def whole(self) -> TimerSummary:
        return self._whole.summary(self._longest)

    def recent(self, now: float) -> TimerSummary:
        while self._intervals and self._intervals[0].end < now - RECENT_SECONDS:
            self._recent.add(self._intervals.popleft(), -1)
        return self._recent.summary(max((each.longest for each in self._intervals), default=0.0))


class _Section:
    """Times a `with` block. One thread at a time may be inside it."""

    __slots__ = ("_add", "times")

    def __init__(self) -> None:
        self.times: list[float] = []  # the start and the end of each
        self._add = self.times.append

    def __enter__(self) -> None:
        self._add(time.perf_counter())

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._add(time.perf_counter())


class Timers:
    """A node's named timers, each a histogram of durations.

    Laps divide the main thread's time among themselves, without gaps. Sections lie inside.
    A lap such as `wait/idle` also counts as a lap of `wait`, so the names without a slash always
    add up to the wall time. Those in `always` are reported even before their first lap.
    """

    def __init__(self, enabled: bool = True, always: Sequence[str] = ()) -> None:
        self.enabled = enabled
        self.is_tracing = False
        self._laps: list[Any] = ["", time.perf_counter()]  # a name, then the time of its end
        self._add_lap = self._laps.extend if enabled else collections.deque[Any](maxlen=0).extend
        self._sections: list[tuple[str, _Section]] = []
        self._timers = collections.defaultdict(_Timer, {n: _Timer() for n in always if enabled})
        self._trace: list[TraceEvent] = []
        self._summing = threading.Lock()

    def lap(self, name: str) -> None:
        """Give the time since the last lap to `name`."""
        self._add_lap((name, time.perf_counter()))

    def timed(self, name: str) -> AbstractContextManager[None]:
        """Return a context manager that is to be kept, and entered again and again."""
        if not self.enabled:
            return contextlib.nullcontext()
        self._sections.append((name, section := _Section()))
        return section

    def start_trace(self) -> None:
        self.summaries()
        self._trace, self.is_tracing = [], True

    def end_trace(self) -> list[TraceEvent]:
        self.summaries()
        events, self._trace, self.is_tracing = self._trace, [], False
        to_unix = time.time() - time.perf_counter()
        events.sort(key=lambda event: event[1] + event[2])
        return [(name, start + to_unix, length) for name, start, length in events]

    def summaries(self) -> tuple[Summaries, Summaries]:
        """Return each timer over the whole run, and over the last seconds."""
        with self._summing:
            now = time.perf_counter()
            self._sum_laps(now)
            for name, section in self._sections.copy():
                if count := len(section.times) // 2 * 2:  # another thread may be appending
                    self._sum([name], section.times[:count:2], section.times[1:count:2], now)
                    del section.times[:count]
            return (
                {name: timer.whole() for name, timer in self._timers.items()},
                {name: timer.recent(now) for name, timer in self._timers.items()},
            )

    def _sum_laps(self, now: float) -> None:
        import numpy as np  # `stat` imports this module too, and has no time for numpy

        count = len(self._laps)
        names, times = self._laps[2:count:2], np.array(self._laps[1:count:2])
        del self._laps[: count - 2]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        owners = np.fromiter(map(numbers.__getitem__, names), int, len(names))
        for name, number in numbers.items():
            wholes = [name.partition("/")[0]] if "/" in name else []
            self._sum(
                [*wholes, name], times[:-1][owners == number], times[1:][owners == number], now
            )

    def _sum(self, names: list[str], starts: Any, ends: Any, now: float) -> None:
        """The last of `names` is the timer itself, and any other one that it is a part of."""
        import numpy as np

        lengths = np.subtract(ends, starts)
        interval = _Interval(lengths, now)
        for name in names:
            self._timers[name].add(interval)
        if self.is_tracing:
            events = zip(itertools.repeat(names[-1]), map(float, starts), lengths.tolist())
            self._trace += itertools.islice(events, MAX_TRACE_EVENTS - len(self._trace))
