"""The master's thread that logs a stream's input as it arrives, and trims the log.

A listing can block for good, so the machine only hears of the outcome, as `LogChanged`.
"""

import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from pdtrain.core.errors import PdtrainError, TransientError
from pdtrain.core.stream import Backlog, Deletable, StreamFigures
from pdtrain.data.input.stream.entries import Entry, LogExcerpt, StreamSource, plan_entry
from pdtrain.data.input.stream.files import FileSource
from pdtrain.data.input.stream.kafka.source import KafkaSource
from pdtrain.job.directory import JobDir
from pdtrain.job.record import read_term
from pdtrain.job.stream.log import StreamLog
from pdtrain.job.stream.rotation import rotate
from pdtrain.master.events import FollowLog, LogChanged
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.units import seconds
from pdtrain.storage.versioned_file import Superseded

_POLL_SECONDS = 0.25
_LISTING_SHARE = 0.1  # of the time, where a listing is slow
_LONGEST_PAUSE_SECONDS = 30.0
_REPORT_SECONDS = 0.05  # while it logs a backlog
_ROTATE_SECONDS = 5.0


class Follower:
    """Adds an entry to the log for all that arrives, and one for each day by which tables age."""

    def __init__(
        self, job: JobDir, recipe: Recipe, report: Callable[[LogChanged | BaseException], None]
    ) -> None:
        self.log = StreamLog(job)
        self._job, self._report, self._term = job, report, 0
        self._wanted = FollowLog(0, self.log.start, self.log.start, recipe)
        self._recipe, self._source = recipe, _source_of(recipe)
        self._has_news, self._is_closed = threading.Event(), False
        self._looks, self._fault = 0, ""
        self._deletable = Deletable()
        self._saved_starts: dict[int | None, int] = {}  # of the last excerpt, by its checkpoint
        self._look_at = self._rotate_at = self._report_at = self._look_seconds = 0.0
        self._thread = threading.Thread(target=self._run, name="follower", daemon=True)

    def follow(self, wanted: FollowLog) -> None:
        """The first call starts the thread."""
        self._wanted = wanted
        self._has_news.set()
        if self._thread.ident is None:
            self._thread.start()

    def excerpt(self, start: int, stop: int, number: int, parent: int | None) -> LogExcerpt:
        """Return a checkpoint's part of the log. A delta does not repeat its `parent`'s files."""
        since, self._saved_starts = self._saved_starts.get(parent, -1), {number: start}
        return self.log.excerpt(start, stop, since)

    def close(self) -> None:
        self._is_closed = True
        self._has_news.set()

    def _run(self) -> None:
        try:
            while not self._is_closed:
                self._has_news.clear()
                self.take_turn(self._wanted)
                self._has_news.wait(_POLL_SECONDS)
        except BaseException as error:
            self._report(error)

    def take_turn(self, wanted: FollowLog) -> None:
        self._term = wanted.term
        if wanted.recipe.data != self._recipe.data:  # a restore has changed data.skip
            self._recipe, self._source = wanted.recipe, _source_of(wanted.recipe)
        failure = None
        try:
            self.log.catch_up()
            self._trim(wanted.start)
            if is_due := time.monotonic() >= self._look_at:
                self._look()
            if is_due or not self._fault:  # an entry that could not be logged must be found anew
                self._log_entries(wanted.learnt)
                self._looks, self._fault = self._looks + is_due, ""
        except (TransientError, OSError) as error:
            self._fault = str(error)
        except Superseded:
            raise
        except PdtrainError as error:
            self._is_closed, failure = True, str(error)
        self._publish(wanted.learnt, failure)
        if time.monotonic() >= self._rotate_at:
            self._rotate_at = time.monotonic() + _ROTATE_SECONDS
            for path in (*self._job.log_files(), self._job.bad_rows, self._job.metrics):
                rotate(path)

    def _look(self) -> None:
        began = time.monotonic()
        self._look_at = began + 1.0  # if it fails
        self._source.look(self.log, time.time())
        self._deletable = self._source.deletable(self.log)
        # One slow look, such as the first, says little of the next.
        before, self._look_seconds = self._look_seconds, time.monotonic() - began
        pause = min(min(before, self._look_seconds) / _LISTING_SHARE, _LONGEST_PAUSE_SECONDS)
        self._look_at = began + max(_POLL_SECONDS, pause)

    def _trim(self, start: int) -> None:
        if self.log.start < start <= self.log.end:
            self._check_leadership()
            self.log.trim(start, self._source.gone_files())

    def _log_entries(self, learnt: int) -> None:
        log, source = self.log, self._source
        while log.end - learnt < source.most_ahead and not self._is_closed:
            if not (entry := self._ageing() or source.next_entry(log, log.end)):
                return
            if not entry.after.aged_at:
                entry = replace(entry, after=replace(entry.after, aged_at=time.time()))
            self._check_leadership()
            log.append(entry)
            if time.monotonic() >= self._report_at:
                self._publish(learnt)

    def _check_leadership(self) -> None:
        """A master that has been replaced may know a log whose later entries are trimmed."""
        if read_term(self._job) != self._term:
            raise Superseded("another master has taken over")

    def _ageing(self) -> Entry | None:
        """The days on which the job did not run count as one."""
        mark, every, wall = self.log.mark, seconds(self._recipe.data.age_every), time.time()
        if not (every and mark.aged_at and wall >= mark.aged_at + every):
            return None
        aged_at = mark.aged_at + every if wall < mark.aged_at + 2 * every else wall
        after = replace(mark, days=mark.days + 1, aged_at=aged_at)
        tasks = plan_entry((), self._recipe, self.log.end)
        return Entry(tasks=tasks, days=1, arrival=Backlog(wall), after=after)

    def _publish(self, learnt: int, failure: str | None = None) -> None:
        log, source, mark = self.log, self._source, self.log.mark
        self._report_at = time.monotonic() + _REPORT_SECONDS
        figures = StreamFigures(
            entries=log.end,
            files=mark.files,
            late_files=mark.late_files,
            lost_messages=mark.lost_messages,
            days=mark.days,
            deletable=self._deletable,
            incomplete=source.incomplete,
            fault=self._fault or None,
        )
        logged = tuple(entry.arrival for entry in log.entries[max(0, learnt - log.start) :])
        notices, source.notices = tuple(source.notices), []
        self._report(LogChanged(figures, logged, source.backlog(), self._looks, notices, failure))


def _source_of(recipe: Recipe) -> StreamSource:
    return KafkaSource(recipe) if recipe.data.is_kafka else FileSource(recipe)
