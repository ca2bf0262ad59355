"""`metrics.jsonl`: a job's learning curve. Lines are only added, but a stream's is rotated."""

import contextlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.builtin.objectives import MAIN_METRICS
from pdtrain.core.data_warning import DataWarning
from pdtrain.core.progress import Epoch
from pdtrain.core.stream import Lag
from pdtrain.job.result import EXIT_STATUS
from pdtrain.job.status import Status
from pdtrain.job.stream.rotation import older_part

_TAIL_BYTES = 1 << 18

Event = Literal["train", "epoch", "rollback", "end"]

_LEAST_FALL = 0.005  # as a share of the metric's best value


class Point(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One line of `metrics.jsonl`. A `rollback` cancels all earlier points beyond its step."""

    time: float
    event: Event
    generation: int
    epochs_done: int
    step: int
    examples: int | None = None
    examples_per_s: float | None = None
    loss: float | None = None
    eval: dict[str, int | float | None] | None = None
    progressive: dict[str, Any] | None = None  # of a stream, as are the next two
    lag: Lag | None = None
    warnings: tuple[DataWarning, ...] = ()
    state: str | None = None  # at the end


def read_tail(path: Path) -> list[Point]:
    """Return the last thousand or so points, without those that a rollback took back."""
    tail = b""
    for part in (path, older_part(path)):
        with contextlib.suppress(OSError), open(part, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES + len(tail)))
            tail = file.read() + tail
    points, decoder = list[Point](), msgspec.json.Decoder(Point)
    for line in tail.splitlines():
        with contextlib.suppress(msgspec.DecodeError):  # cut off by the seek, or by a crash
            point = decoder.decode(line)
            if point.event == "rollback":
                points = [each for each in points if each.step <= point.step]
            points.append(point)
    return points


class LearningCurve:
    """The writer of the learning curve. A new master goes on from the file's last line."""

    def __init__(self, path: Path, every: float) -> None:
        self._path, self._every = path, every
        self._last = next(reversed(read_tail(path)), None)
        # What the last `train` point stood for, and its time.
        self._sampled: tuple[object, float] = ((0, None, None), -math.inf)

    def extend(self, status: Status) -> list[Point]:
        """Append the points that are due, and return them."""
        points = self._due(status)
        if points:
            self._last = points[-1]
            with contextlib.suppress(OSError), open(self._path, "a+b") as file:
                size = os.fstat(file.fileno()).st_size
                tail = os.pread(file.fileno(), _TAIL_BYTES >> 4, max(0, size - (_TAIL_BYTES >> 4)))
                if torn := len(tail.rpartition(b"\n")[2]):
                    file.truncate(size - torn)
                file.write(msgspec.json.Encoder().encode_lines(points))
        return points

    def _due(self, status: Status) -> list[Point]:
        def add(event: Event, epochs_done: int, step: int, **figures: object) -> None:
            time, generation = round(status.time, 3), status.generation
            base = Point(
                time=time, event=event, generation=generation, epochs_done=epochs_done, step=step
            )
            points.append(msgspec.structs.replace(base, **figures))

        points, last, done = list[Point](), self._last, len(status.history)
        if last and last.generation != status.generation:
            add("rollback", min(done, last.epochs_done), status.checkpoint_step or 0)
            last = points[-1]
        for number in range(last.epochs_done if last else 0, done):
            epoch = status.history[number]
            add("epoch", number + 1, epoch.step, loss=epoch.loss, eval=epoch.metrics or None)
            last = points[-1]
        figures = {
            "examples": status.examples,
            "examples_per_s": status.examples_per_s,
            "loss": status.loss,
            "progressive": status.progressive,
            "lag": status.lag,
            "warnings": status.warnings,
        }
        news = status.step, status.progressive, status.lag
        is_due = news != self._sampled[0] and status.time >= self._sampled[1] + self._every
        if status.state in EXIT_STATUS:
            if not (last and last.event == "end"):
                add("end", done, status.step, state=status.state, **figures)
        elif status.loss is not None and status.state == "running" and is_due:
            self._sampled = (news, status.time)
            add("train", done, status.step, **figures)
        return points


def falling_metric(history: Sequence[Epoch]) -> DataWarning | None:
    """For a job that keeps its last model. One that stops early keeps its best."""
    last = history[-1].metrics if history else {}
    name = next((each for each in MAIN_METRICS if last.get(each) is not None), None)
    if name is None:
        return None
    scores = {
        number: value
        for number, epoch in enumerate(history, start=1)
        if epoch.eval_digest == history[-1].eval_digest
        and (value := epoch.metrics.get(name)) is not None
    }
    is_lower_better = METRICS[name].better == "lower"
    best = (min if is_lower_better else max)(scores, key=scores.__getitem__)
    was, now = scores[best], scores[len(history)]
    # A few rows make a metric jump, and a single worse epoch is no trend unless it is much worse.
    noise = max(_LEAST_FALL, 0.5 / math.sqrt(last.get("rows") or 1)) * abs(was)
    if abs(was - now) <= noise * (2 if best == len(history) - 1 else 1):
        return None
    return DataWarning(
        "falling_metric",
        None,
        f"the eval {METRICS[name].label} has {'risen' if is_lower_better else 'fallen'} from "
        f"{was:.4f} after epoch {best} to {now:.4f} after epoch {len(history)}, so the model is "
        f"probably overfitting. In a new job, set train.epochs = {best}, or "
        "train.early_stopping.patience = 2 to keep the best epoch",
    )
