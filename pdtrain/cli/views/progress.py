"""A running job on the screen, and its result."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from pdtrain.cli.views import stream
from pdtrain.cli.views.output import (
    duration,
    err,
    metrics_text,
    plain,
    say,
    say_warning,
    show,
    show_error,
)
from pdtrain.core.builtin.metrics import METRICS, nested_by_label
from pdtrain.core.builtin.objectives import MAIN_METRICS
from pdtrain.core.data_warning import DataWarning
from pdtrain.core.errors import PdtrainError
from pdtrain.core.progress import loss_of_last_epoch
from pdtrain.job.directory import JobDir
from pdtrain.job.result import EXIT_STATUS, read_result
from pdtrain.job.status import Notice, Status, read_status

_LINE_SECONDS = 5.0  # between progress lines, where there is no terminal


class ProgressView:
    """A running job's progress on standard error. It has no thread, since the launcher forks."""

    def __init__(self, job: JobDir) -> None:
        self._job = job
        self._live = Live(
            console=err,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._shown_notices: set[Notice] = set()
        self._epochs: int | None = None
        self._line_due, self._last_line = 0.0, ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def refresh(self) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not keep a job from stopping
            if status := read_status(self._job):
                self._show_new_events(status)
                self._draw(status)

    def _show_new_events(self, status: Status) -> None:
        shown = min(self._epochs or 0, len(status.history))
        for number, epoch in enumerate(status.history[shown:], start=shown + 1):
            figures = [f"step {epoch.step:,}"]
            loss = loss_of_last_epoch(status.history[:number])
            figures += [f"mean loss {loss:.4f}"] if loss is not None else []
            done = f"epoch {number}/{status.epochs} done: {', '.join(figures)}"
            if "labels" in nested_by_label(epoch.metrics):
                say(f"{done}\n{metrics_text(epoch.metrics, '  eval ')}")
            else:
                say(metrics_text(epoch.metrics, f"{done}, eval ") if epoch.metrics else done)
        self._epochs = len(status.history)
        for notice in status.notices:
            if notice not in self._shown_notices:
                say(notice.text, "dim" if notice.text.startswith("saved") else "yellow")
        self._shown_notices = set(status.notices)

    def _draw(self, status: Status) -> None:
        if status.state in EXIT_STATUS:
            return
        if err.is_terminal and not err.is_dumb_terminal:
            self._live.start()
            self._live.update(_display(status), refresh=True)
        elif status.stream:
            line = f"{_figures(status)}  {_activity(status)}"
            if time.monotonic() >= self._line_due and line != self._last_line:
                self._line_due, self._last_line = time.monotonic() + _LINE_SECONDS, line
                say(line)
        elif time.monotonic() >= self._line_due and (status.examples_per_s or self._line_due):
            self._line_due = time.monotonic() + _LINE_SECONDS
            position = f"{_epoch_text(status)} {status.progress:.0%}"
            say(f"{position}  {_figures(status)}  {_activity(status)}")


def _display(status: Status) -> RenderableType:
    if status.stream:
        return Group(plain(_activity(status)), plain(_figures(status)))
    bar = Table.grid(padding=(0, 1), expand=True)
    bar.add_column(no_wrap=True)
    bar.add_column(ratio=1)
    bar.add_column(no_wrap=True)
    ending = f"{status.progress:4.0%}  {_activity(status)}"
    bar.add_row(_epoch_text(status), ProgressBar(1.0, status.progress), plain(ending[:50]))
    return Group(bar, plain(_figures(status)))


def _epoch_text(status: Status) -> str:
    return f"epoch {status.epoch}/{status.epochs}"


def _figures(status: Status) -> str:
    figures = [f"step {status.step:,}", f"{status.examples_per_s:,.0f} examples/s"]
    figures += [f"loss {status.loss:.4f}"] if status.loss is not None else []
    metrics = status.history[-1].metrics if status.history else {}
    metrics = status.progressive["recent"] if status.progressive else metrics
    for name in MAIN_METRICS:
        label = METRICS[name].label
        figures += [f"{label} {metrics[name]:.4f}"] if metrics.get(name) is not None else []
    return "  ".join(figures)


def _activity(status: Status) -> str:
    if status.waiting_for:
        return f"waiting for {status.waiting_for}"
    if status.evaluating or status.state == "stopping":
        return "evaluating" if status.evaluating else "stopping"
    if lag := status.lag:
        return f"lag: {stream.lag_text(lag)}" if lag.files or lag.rows else "waiting for input"
    if status.saving and status.progress == 1:
        return "saving"
    return "" if status.eta_s is None else f"ETA {duration(status.eta_s)}"


def show_result(job: JobDir, shown: Sequence[DataWarning] = ()) -> int:
    """Print how a job ended, and return the status to exit with."""
    result = read_result(job)
    if result is None:
        raise PdtrainError(
            f"the job {job} is not running and has no result: its nodes were killed, or never "
            "started. `pdtrain launch` resumes it"
        )
    if result.state == "failed":
        show_error(PdtrainError(f"the job {job} failed: {result.error}"))
        return EXIT_STATUS[result.state]
    if result.error:
        say(f"warning: {result.error}", "yellow")
    extras = (
        [f"{result.bad_rows:,} bad rows, listed in {job}/bad_rows.txt"] if result.bad_rows else []
    )
    extras += [f"recoveries: {result.recoveries}"] if result.recoveries else []
    extras += [f"the best epoch was {result.best_epoch}"] if result.best_epoch else []
    speed = f"in {duration(result.train_seconds)} ({result.examples_per_s:,.0f} examples/s)"
    summary = f"{result.steps:,} steps, {result.examples:,} examples {speed}"
    show("; ".join([f"{result.state}: {summary}", *extras]), "bold")
    if result.eval:
        show(metrics_text(result.eval, "eval: "), "bold green")
    if result.source_eval:
        show(metrics_text(result.source_eval, "source: "))
    if result.progressive and stream.has_metrics(result.progressive):
        show(stream.progressive_text(result.progressive, "before learning: "), "bold green")
    if checkpoint := result.checkpoint:
        path = checkpoint if "://" in checkpoint else os.path.join(str(job), checkpoint)
        show(f"checkpoint: {path}")
    for warning in result.warnings or ():
        if warning not in shown:
            say_warning(warning)
    if result.state == "stopped":
        say("run the same `pdtrain launch` again to resume")
    return EXIT_STATUS[result.state]
