"""What the master's machine concludes from a stream's log and its lanes' progress."""

import collections
import math
from typing import Any

from pdtrain.core.data_warning import MOST_WARNINGS, DataWarning
from pdtrain.core.errors import too_many_in_stream
from pdtrain.core.progress import entries_learnt
from pdtrain.core.stream import Lag, lag_of
from pdtrain.job.catalog import Catalog
from pdtrain.master.state import MasterState

MOST_DELTAS = 300  # in a chain, however small they are: each is a manifest to read
_SLOW_SAVE_BYTES = 128 << 20  # which take about a second to write
BAD_ROWS_WINDOW = 1_000_000
_LEAST_BAD_ROWS = 10  # that a share allows, however few rows there have been


def learnt(state: MasterState) -> int:
    """Count the entries that every lane has finished."""
    if lanes := state.generation.lanes:
        return entries_learnt(lanes)
    head = state.record.catalog.head_entry
    return head.stream.entries if head and head.stream else 0


def is_idle(state: MasterState) -> bool:
    """Whether the job is a stream that has learnt all that its log has."""
    return state.log is not None and learnt(state) >= state.log.figures.entries


def lag(state: MasterState) -> Lag | None:
    if (log := state.log) is None:
        return None
    unlearnt = max(0, log.figures.entries - learnt(state))
    return lag_of([*log.logged[max(0, len(log.logged) - unlearnt) :], log.unlogged], state.wall)


def progressive(state: MasterState) -> dict[str, Any] | None:
    """Return the first pserver's figures or, once the model is what the head holds, its."""
    member = state.members.holder_of(state.record, "pserver-0")
    is_live = state.generation.lanes and not (state.record.ending or state.head_is_current)
    live = member.vitals.progressive if member and is_live else None
    return live or state.record.catalog.head_progressive


def warnings(state: MasterState) -> tuple[DataWarning, ...]:
    """Return what the trainers say of the rows that they have lately read, each thing once."""
    given = (each for member in state.members for each in member.vitals.warnings)
    return tuple({(each.kind, each.column): each for each in given}.values())[:MOST_WARNINGS]


def chain_has_room(catalog: Catalog, share: float) -> bool:
    """A full checkpoint is due once the deltas since the last have grown to a share of its size."""
    chain = catalog.lineage()[: catalog.deltas_in_chain() + 1]
    sizes = [entry.stream.bytes for entry in chain if entry.stream]
    return 0 < len(sizes) <= MOST_DELTAS and sum(sizes[:-1]) < share * sizes[-1]


def interval_start(catalog: Catalog, share: float, began_at: float) -> float:
    """Return from when `checkpoint.every` counts, after a save that began then.

    No delta is saved while a full checkpoint is written. So a slow one follows its last delta at
    once, and holds up only what is learnt after that.
    """
    full = catalog.lineage()[deltas := catalog.deltas_in_chain()].stream
    is_slow = full is not None and full.bytes >= _SLOW_SAVE_BYTES
    return -math.inf if is_slow and deltas and not chain_has_room(catalog, share) else began_at


def first_needed_entry(catalog: Catalog, keep: int) -> int:
    """Return where the oldest of the checkpoints that rotation keeps would go on."""
    kept = catalog.kept_by_rotation(keep)
    return min((entry.stream.entries for entry in kept if entry.stream), default=0)


class RecentBadRows:
    """Counts the bad rows among the last million rows, since a stream's total only grows."""

    def __init__(self) -> None:
        self._generation = 0
        self._samples: collections.deque[tuple[int, int]] = collections.deque()  # rows, bad rows

    def excess(self, state: MasterState) -> str | None:
        """Take the lanes' progress in, and say so if the bad rows are too many."""
        samples, data, bad = self._samples, state.recipe.data, state.bad_rows
        rows = state.counts[1] + bad
        if self._generation != state.generation.number:
            self._generation = state.generation.number
            samples.clear()
        if not samples or rows >= samples[-1][0] + BAD_ROWS_WINDOW // 100:
            samples.append((rows, bad))
        while len(samples) > 1 and samples[1][0] <= rows - BAD_ROWS_WINDOW:
            samples.popleft()
        rows, bad = rows - samples[0][0], bad - samples[0][1]
        if bad <= max(data.bad_row_limit(rows), _LEAST_BAD_ROWS * bool(data.max_bad_share)):
            return None
        example = max(state.generation.lanes, key=lambda lane: lane.bad_rows).last_bad_row
        return too_many_in_stream(example, bad, rows, has_files=not data.is_kafka)
