"""The progress of a command that scores files, on standard error."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pdtrain.cli.views.output import err, say, say_warning, spell_out
from pdtrain.core.data_warning import WarningLog

if TYPE_CHECKING:
    from pdtrain.core.batch import BadRow

_LINE_SECONDS = 10.0  # between progress lines, where standard error is not a terminal


class ScoringProgress:
    """Shows progress as a bar, or as a line now and then."""

    def __init__(self, title: str, bar: bool) -> None:
        from rich import progress

        self.records = self.bad_rows = 0
        self._title, self._last_line = title, time.monotonic()
        self._said: set[BadRow] = set()  # a file may be read several times
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            "{task.fields[done]}",
            progress.TimeRemainingColumn(),
            console=err,
            transient=True,
            redirect_stdout=False,
            disable=not (bar and err.is_terminal),
        )
        self._task = self.bar.add_task(title, total=None, done="")

    def begin(self, title: str) -> None:
        self._title = title
        self.bar.remove_task(self._task)
        self._task = self.bar.add_task(spell_out(title), total=None, done="")

    def advance(self, records: int, progress: float | None) -> None:
        self.records = records
        self._show(f"{records:,} rows", progress)

    def shuffled(self, columns: int, total: int) -> None:
        self._show(f"{columns:,} of {total:,} columns", columns / total)

    def bad_row(self, row: "BadRow") -> None:
        self.bad_rows += 1
        if row not in self._said:
            self._said.add(row)
            say(f"bad row: {row}", "yellow")

    def _show(self, done: str, progress: float | None) -> None:
        total = None if progress is None else 1
        self.bar.update(self._task, total=total, completed=progress, done=done)
        if not err.is_terminal and time.monotonic() > self._last_line + _LINE_SECONDS:
            self._last_line = time.monotonic()
            say(f"{self._title}: {done}" + (f" ({progress:.0%})" if progress else ""))


@contextlib.contextmanager
def showing_progress(title: str, *, bar: bool = True) -> Iterator[ScoringProgress]:
    watcher = ScoringProgress(title, bar)
    with WarningLog(say_warning), contextlib.nullcontext() if watcher.bar.disable else watcher.bar:
        yield watcher
