"""A node's part in a trace. It is asked, and answers, through files in the job's `run` folder."""

import contextlib
import math
import time
from pathlib import Path

import msgspec

from pdtrain.telemetry.timers import Timers, TraceEvent


class TraceRequest(msgspec.Struct, frozen=True):
    id: int
    seconds: float


class NodeTrace(msgspec.Struct, frozen=True):
    began: float  # Unix time
    events: list[TraceEvent]


def request_path(run: Path) -> Path:
    return run / "trace.json"


def answers_folder(run: Path, request: TraceRequest) -> Path:
    """Whoever asks makes this folder, and removes it."""
    return run / f"trace-{request.id}"


class Tracer:
    def __init__(self, run: Path, node: str, timers: Timers) -> None:
        self._run, self._node, self._timers = run, node, timers
        self._request: TraceRequest | None = None  # the last one that was taken up
        self._began, self._end_at = 0.0, math.inf

    def attend(self) -> None:
        """Begin or end a trace, if it is time to. Call this at every heartbeat."""
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if self._request and time.monotonic() >= self._end_at:
                self._end_at = math.inf
                self._answer(self._request)
            request = msgspec.json.decode(request_path(self._run).read_bytes(), type=TraceRequest)
            if request != self._request:
                self._request, self._began = request, time.time()
                self._end_at = time.monotonic() + request.seconds
                self._timers.start_trace()

    def close(self) -> None:
        """Hand in what there is of a trace that the node's end cuts short."""
        if self._request and self._timers.is_tracing:
            with contextlib.suppress(OSError):
                self._answer(self._request)

    def _answer(self, request: TraceRequest) -> None:
        trace = NodeTrace(self._began, self._timers.end_trace())
        partial = answers_folder(self._run, request) / f"{self._node}.partial"
        partial.write_bytes(msgspec.json.encode(trace))
        partial.replace(partial.with_suffix(".json"))
