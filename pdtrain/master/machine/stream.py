"""The master's decisions that only a stream needs."""

from pdtrain.core.data_warning import MOST_WARNINGS
from pdtrain.master.events import FollowLog, LogChanged
from pdtrain.master.machine.changes import Changes
from pdtrain.master.stream import policy


class StreamKeeper:
    """The part of the machine that has a stream's input logged, and its log trimmed."""

    def __init__(self, changes: Changes) -> None:
        self._changes, self._state = changes, changes.state
        self._bad_rows = policy.RecentBadRows()
        self._wanted: FollowLog | None = None
        self._notices: list[str] = []
        self._trimmed_for: int | None = None  # the head

    def take_log(self, log: LogChanged) -> bool:
        """Return whether lanes have more to learn."""
        before, self._state.log = self._state.epoch, log
        self._notices += log.notices
        return self._state.epoch != before

    def check_bad_rows(self) -> None:
        if excess := self._bad_rows.excess(self._state):
            self._changes.fail(excess)

    def advance(self) -> None:
        state, record = self._state, self._state.record
        while self._notices:
            self._changes.note(self._notices.pop(0))
        self._keep_new_warnings()
        if state.log and state.log.failure and state.generation.lanes and policy.is_idle(state):
            self._changes.fail(state.log.failure)
        if self._trimmed_for != record.catalog.head:
            self._trimmed_for = record.catalog.head
            start = policy.first_needed_entry(record.catalog, state.recipe.checkpoint.keep)
            if start > record.log_start:
                self._changes.update(log_start=start)
        wanted = FollowLog(record.term, policy.learnt(state), state.record.log_start, state.recipe)
        if wanted != self._wanted:
            self._wanted = wanted
            self._changes.after_record.append(wanted)

    def _keep_new_warnings(self) -> None:
        """The first warning of each kind and column is news, and goes into the result."""
        for warning in policy.warnings(self._state):
            kept = self._state.record.warnings
            is_new = all(
                (each.kind, each.column) != (warning.kind, warning.column) for each in kept
            )
            if is_new and len(kept) < MOST_WARNINGS:
                self._changes.update(warnings=(*kept, warning))
                self._changes.note(str(warning))
