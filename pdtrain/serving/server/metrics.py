"""`/metrics`: every worker's figures in Prometheus's format, whichever worker is asked."""

import contextlib
import fcntl
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram

from pdtrain.serving.server.traffic import LATENCY_BOUNDS, WorkerFigures

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
# Each one's type, name, meaning and labels, and its values for a worker by those labels.
_FAMILIES: list[tuple[Any, str, str, list[str], Any]] = [
    (
        Counter,
        "requests",
        "Requests answered.",
        ["route", "status"],
        lambda w: {(r, str(s)): n for r, each in w.requests.items() for s, n in each.items()},
    ),
    (Counter, "rows", "Rows scored.", [], lambda w: {(): w.rows}),
    (Counter, "keys", "Keys looked up.", ["slot"], lambda w: {(s,): n for s, n in w.keys.items()}),
    (
        Counter,
        "unseen_keys",
        "Keys that the model did not have.",
        ["slot"],
        lambda w: {(slot,): count for slot, count in w.unseen.items()},
    ),
    (
        Gauge,
        "data_warning",
        "1 for a column in which recent requests differ grossly from the training data.",
        ["kind", "column"],
        lambda w: dict.fromkeys(w.warnings, 1),
    ),
    (Gauge, "model_step", "The served model's step.", [], lambda w: {(): w.step}),
    (
        Gauge,
        "model_age_seconds",
        "Since it was saved.",
        [],
        lambda w: {(): time.time() - w.saved_at},
    ),
    (Gauge, "model_stale", "1 while updates fail.", [], lambda w: {(): w.is_stale}),
    (Counter, "updates", "Moves to another version.", [], lambda w: {(): w.updates}),
    (Counter, "failed_updates", "Updates that failed.", [], lambda w: {(): w.failed_updates}),
]


class SharedFigures:
    """A nameless file for each worker's figures. Workers inherit them all when they are forked."""

    def __init__(self, workers: int) -> None:
        self._files = [tempfile.TemporaryFile(buffering=0) for _ in range(workers)]  # noqa: SIM115

    def write(self, worker: int, figures: WorkerFigures) -> None:
        content = msgspec.msgpack.encode(figures)
        with (
            contextlib.suppress(OSError),
            self._locked(worker) as file,
        ):  # a full disk stops nothing
            os.ftruncate(file, os.pwrite(file, content, 0))

    def text(self) -> bytes:
        text: bytes = generate_latest(self)
        return text

    def collect(self) -> Iterator[Any]:
        workers = dict(self._read())
        for kind, name, meaning, labels, values in _FAMILIES:
            family = kind(f"pdtrain_serve_{name}", meaning, labels=["worker", *labels])
            for worker, figures in workers.items():
                for label_values, value in values(figures).items():
                    family.add_metric([worker, *label_values], value)
            yield family
        meaning = "From the end of a request's headers to its predictions."
        latency = Histogram("pdtrain_serve_latency_seconds", meaning, labels=["worker"])
        for worker, figures in workers.items():
            bounds, counts = (
                [*map(str, LATENCY_BOUNDS), "+Inf"],
                itertools.accumulate(figures.latencies),
            )
            latency.add_metric(
                [worker], list(zip(bounds, counts, strict=True)), figures.latency_sum
            )
        yield latency

    def _read(self) -> Iterator[tuple[str, WorkerFigures]]:
        for worker in range(len(self._files)):
            # A worker may not have written yet, or have been killed as it did.
            with contextlib.suppress(OSError, msgspec.DecodeError):
                with self._locked(worker) as file:
                    content = os.pread(file, os.fstat(file).st_size, 0)
                yield str(worker), msgspec.msgpack.decode(content, type=WorkerFigures)

    @contextlib.contextmanager
    def _locked(self, worker: int) -> Iterator[int]:
        file = self._files[worker].fileno()
        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)
