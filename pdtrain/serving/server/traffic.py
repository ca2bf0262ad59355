"""What a worker counts of its requests, and how their rows compare with the training data."""

import bisect
import time
from collections.abc import Callable

import msgspec
import numpy as np

from pdtrain.core.arrays import I64
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import WarningLog
from pdtrain.data.profile.compare import Comparison
from pdtrain.serving.predictor import Predictor

LATENCY_BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
# Looking at a request's columns costs as much as scoring it, so only some are looked at.
_SAMPLES_PER_SECOND, _SAMPLES_AT_ONCE, _ROWS_OF_A_SAMPLE = 10, 200, 64
_WINDOW_SECONDS, _WINDOW_SAMPLES = 60, 200  # a comparison starts afresh once it has had both


class WorkerFigures(msgspec.Struct):
    """All that `/metrics` says of one worker."""

    requests: dict[str, dict[int, int]] = {}  # by route and status
    latencies: list[int] = msgspec.field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    latency_sum: float = 0.0
    rows: int = 0
    keys: dict[str, int] = {}  # by slot
    unseen: dict[str, int] = {}
    warnings: list[tuple[str, str]] = []  # kind and column
    step: int = 0
    saved_at: float = 0.0  # Unix time
    updates: int = 0
    failed_updates: int = 0
    is_stale: bool = False  # the last look for a newer model failed

    def add_request(self, route: str, status: int) -> None:
        statuses = self.requests.setdefault(route, {})
        statuses[status] = statuses.get(status, 0) + 1

    def add_latency(self, seconds: float) -> None:
        self.latencies[bisect.bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.latency_sum += seconds


class TrafficComparison:
    """Counts every request's unseen keys, and compares the recent ones with a model's profile."""

    def __init__(self, model: Predictor, say: Callable[[str], None]) -> None:
        self._new_window: Callable[[], Comparison] = model.comparison
        self._slots = model.recipe.data.slots
        self._window, self._window_began, self._samples = model.comparison(), time.monotonic(), 0
        self._sampled_until = 0.0  # a token bucket, as a time
        self._keys, self._unseen = np.zeros((2, len(self._slots)), np.int64)  # since `report`
        self._earlier: set[tuple[str, str]] = set()  # the warnings of the window before
        self._shown = WarningLog(lambda warning: say(str(warning)))

    def add_keys(self, keys: I64, unseen: I64) -> None:
        self._keys += keys
        self._unseen += unseen

    def add_rows(self, batch: Batch, *, are_candidates: bool) -> None:
        """Candidates have values in common, so they count as one row."""
        now = time.monotonic()
        if self._sampled_until < now:
            earliest = now - _SAMPLES_AT_ONCE / _SAMPLES_PER_SECOND
            self._sampled_until = max(self._sampled_until, earliest) + 1 / _SAMPLES_PER_SECOND
            self._samples += 1
            most = 1 if are_candidates else _ROWS_OF_A_SAMPLE
            self._window.add_rows(batch, labels=False, most=most)

    def report(self, figures: WorkerFigures) -> None:
        """Bring the figures up to date, and show the warnings that are new."""
        if not self._keys.any() and not self._samples:
            return
        for totals, counts in ((figures.keys, self._keys), (figures.unseen, self._unseen)):
            for slot, count in zip(self._slots, counts.tolist(), strict=True):
                totals[slot] = totals.get(slot, 0) + count
        self._window.add_keys(self._keys, self._unseen)
        self._keys[:] = self._unseen[:] = 0
        with self._shown, WarningLog() as log:
            self._window.warn()
        found = {(each.kind, each.column or "") for each in log.warnings}
        figures.warnings = sorted(found | self._earlier)
        now = time.monotonic()
        if self._samples >= _WINDOW_SAMPLES and now - self._window_began >= _WINDOW_SECONDS:
            self._window, self._window_began, self._samples = self._new_window(), now, 0
            self._earlier = found
