"""A node's timers. Recording appends to a list; the sums are made when a report is due."""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import msgspec

RECENT_SECONDS = 5.0
_BINS_PER_OCTAVE = 16  # quantiles are right to about 2%
_MAX_TRACE_EVENTS = 200_000

TraceEvent = tuple[str, float, float]  # a timer's name, its start (Unix time) and its seconds


class TimerSummary(msgspec.Struct, frozen=True):
    count: int
    total_s: float
    mean_ms: float
    p50_ms: float
    p99_ms: float
    max_ms: float


class _Histogram:
    def __init__(self) -> None:
        self.bins: collections.Counter[int] = collections.Counter()
        self.total = self.longest = 0.0

    @classmethod
    def of(cls, samples: list[float]) -> "_Histogram":
        made = cls()
        made.bins.update([int(math.log2(s * 1e9 + 1) * _BINS_PER_OCTAVE) for s in samples])
        made.total, made.longest = sum(samples), max(samples, default=0.0)
        return made

    def add(self, other: "_Histogram") -> None:
        self.bins.update(other.bins)
        self.total += other.total
        self.longest = max(self.longest, other.longest)

    def summary(self) -> TimerSummary:
        count, seen, quantiles = self.bins.total(), 0, list[float]()
        for index in sorted(self.bins):
            seen += self.bins[index]
            while len(quantiles) < 2 and seen >= count * (0.5, 0.99)[len(quantiles)]:
                quantiles.append(min(2 ** ((index + 0.5) / _BINS_PER_OCTAVE) / 1e9, self.longest))
        mean, p50, p99, longest = (
            round(value * 1e3, 4) for value in (self.total / count, *quantiles, self.longest)
        )
        return TimerSummary(count, round(self.total, 6), mean, p50, p99, longest)


class _Span:
    """Times a `with` block. One thread at a time may be inside it."""

    __slots__ = ("_name", "_record", "_start")

    def __init__(self, name: str, record: Callable[[str, float, float], None]) -> None:
        self._name, self._record, self._start = name, record, 0.0

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._record(self._name, self._start, time.perf_counter())


class Timers:
    """Laps divide the main thread's time among themselves, without gaps. Spans lie within laps."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self._lap_start = time.perf_counter()
        self._samples: dict[str, list[float]] = collections.defaultdict(list)
        self._whole: dict[str, _Histogram] = collections.defaultdict(_Histogram)
        self._recent: collections.deque[tuple[float, str, _Histogram]] = collections.deque()
        self._trace: list[TraceEvent] | None = None
        self._summing = threading.Lock()

    def lap(self, name: str) -> None:
        """Give the time since the last lap to `name`."""
        if self.enabled:
            start, self._lap_start = self._lap_start, time.perf_counter()
            self._record(name, start, self._lap_start)

    def span(self, name: str) -> AbstractContextManager[None]:
        """Return a context manager that can be kept and entered again and again."""
        return _Span(name, self._record) if self.enabled else contextlib.nullcontext()

    def _record(self, name: str, start: float, end: float) -> None:
        self._samples[name].append(end - start)
        if self._trace is not None and len(self._trace) < _MAX_TRACE_EVENTS:
            self._trace.append((name, start, end - start))

    def start_trace(self) -> None:
        self._trace = []

    def end_trace(self) -> list[TraceEvent]:
        events, self._trace = self._trace or [], None
        to_unix = time.time() - time.perf_counter()
        return [(name, start + to_unix, length) for name, start, length in events]

    def summaries(self) -> tuple[dict[str, TimerSummary], dict[str, TimerSummary]]:
        """Return each timer over the whole run, and over the last seconds."""
        with self._summing:
            now = time.perf_counter()
            for name, samples in list(self._samples.items()):
                if count := len(samples):
                    new = _Histogram.of(samples[:count])
                    del samples[:count]  # another thread may have appended since
                    self._whole[name].add(new)
                    self._recent.append((now, name, new))
            while self._recent and self._recent[0][0] < now - RECENT_SECONDS:
                self._recent.popleft()
            recent: dict[str, _Histogram] = collections.defaultdict(_Histogram)
            for _, name, histogram in self._recent:
                recent[name].add(histogram)
            return (
                {name: histogram.summary() for name, histogram in self._whole.items()},
                {name: histogram.summary() for name, histogram in recent.items()},
            )
