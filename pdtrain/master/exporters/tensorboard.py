"""The learning curve and the timers as TensorBoard event files."""

import os
import statistics
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from pdtrain.core.stream import progressive_parts
from pdtrain.job.learning_curve import Point
from pdtrain.job.status import Status
from pdtrain.telemetry.timers import PSERVER_TIMERS, TRAINER_TIMERS

_STREAM_FILE_BYTES, _STREAM_FILES = 16 << 20, 4


class EventFile:
    """A TensorBoard event file that is written at once.

    `SummaryWriter` queues, and blocks for good once its thread has failed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def add(self, point: Point, status: Status) -> None:
        if status.stream and self._writer:
            self._rotate()
        if self._writer is None:
            self._folder.mkdir(exist_ok=True)
            self._writer = EventsWriter(str(self._folder / "events"), f".{os.getpid()}")
            # TensorBoard takes a run's first start for its beginning, and no other.
            if len(os.listdir(self._folder)) == 1:
                self._start_at(0, point.time)
        if point.event == "rollback":
            self._start_at(point.step + 1, point.time)
        else:
            scalars = _scalars(point, status).items()
            values = [Summary.Value(tag=tag, simple_value=x) for tag, x in scalars if x is not None]
            event = Event(wall_time=point.time, step=point.step, summary=Summary(value=values))
            self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _rotate(self) -> None:
        """A stream keeps only its newest few files. Their names begin with their time."""
        *older, newest = sorted(self._folder.iterdir()) or [self._folder]
        if newest.stat().st_size > _STREAM_FILE_BYTES:
            self._writer.close()
            self._writer = None
            for path in older[: -_STREAM_FILES + 2]:
                path.unlink()

    def _start_at(self, step: int, time: float) -> None:
        """TensorBoard drops what it has read from this step on."""
        start = SessionLog(status=SessionLog.START)
        self._writer.write_event(Event(wall_time=time, step=step, session_log=start))


def _scalars(point: Point, status: Status) -> dict[str, float | None]:
    if point.event == "epoch":
        metrics = (point.eval or {}).items()
        return {f"eval/{name}": value for name, value in metrics if not name.endswith("rows")}
    scalars = {"train/loss": point.loss, "train/examples_per_s": point.examples_per_s}
    for rows, scores in progressive_parts(point.progressive):
        scalars |= {
            f"progressive_{rows}/{name}": x
            for name, x in scores.items()
            if not name.endswith("rows")
        }
    if lag := point.lag:
        scalars |= {"lag/rows": lag.rows, "lag/seconds": lag.seconds}
        scalars["train/warnings"] = len(point.warnings)
    for role, names in (("trainer", TRAINER_TIMERS), ("pserver", PSERVER_TIMERS)):
        timers = [node.vitals.recent_timers for node in status.nodes if node.identity.role == role]
        for name in names:
            if means := [
                each[name].mean_ms for each in timers if name in each and each[name].count
            ]:
                scalars[f"{role}_ms/{name}"] = statistics.fmean(means)
    return scalars
