"""An entry of a stream's task log, and what a source of entries does."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import msgspec
import numpy as np
import xxhash

from pdtrain.core.stream import Backlog, Deletable
from pdtrain.data.input.direct.planner import count_tasks, plan_epoch
from pdtrain.data.input.direct.splits import Task
from pdtrain.data.io.stamp import FileStamp
from pdtrain.recipe.schema import Recipe


class Mark(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a stream stands between two entries."""

    last: str = ""  # of all files so far, the last by name
    offsets: dict[int, int] = {}  # Kafka: each partition's next
    files: int = 0
    late_files: int = 0  # that came after one with a later name
    lost_messages: int = 0  # that were gone before they were logged
    days: int = 0
    aged_at: float = 0.0  # Unix time; 0 before the first entry


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file, the files that a done-file closes, ranges of Kafka's partitions, or an ageing."""

    stamps: tuple[FileStamp, ...] = ()
    tasks: tuple[Task, ...]  # equally many for each lane. Task t is that of lane t % lanes
    days: int = 0  # by which the tables age
    arrival: Backlog
    after: Mark


class LogExcerpt(msgspec.Struct, frozen=True, kw_only=True):
    """What a checkpoint holds of the log: enough for a fork to go on where it was taken."""

    start: int  # the first entry that some lane has not finished
    before: Mark
    entries: tuple[Entry, ...]  # from that one on, those that some lane has begun
    # The files before `start` that were still there, by `pack_sizes`. A delta may leave out those
    # that its parents have.
    earlier: bytes = b""


class LoggedInput(Protocol):
    """What a source needs to know of the log."""

    @property
    def mark(self) -> Mark:
        """Where the stream stands after the last entry."""

    @property
    def start_mark(self) -> Mark:
        """Where it stood before the first entry that is kept."""

    # The size of each file that has been logged, by `name_hash`.
    trimmed_files: dict[int, int]
    kept_files: dict[int, int]


class StreamSource(Protocol):
    """Finds a stream's new input. Only `look` and `next_entry` may block."""

    most_ahead: int  # entries that may be logged and not yet learnt
    notices: list[str]  # news for the user, which the caller takes out
    incomplete: str | None

    def look(self, log: LoggedInput, wall: float) -> None:
        """Find out what has arrived."""

    def next_entry(self, log: LoggedInput, number: int) -> Entry | None:
        """Take the next entry out of what the last look has found."""

    def backlog(self) -> Backlog:
        """Describe what has arrived and is in no entry."""

    def deletable(self, log: LoggedInput) -> Deletable: ...

    def gone_files(self) -> set[int]:
        """Return the trimmed files that have been deleted, which the log may forget."""


def name_hash(path: str) -> int:
    return xxhash.xxh3_64_intdigest(path.encode(errors="surrogateescape"))


def pack_sizes(sizes: Mapping[int, int]) -> bytes:
    """Return pairs of 64-bit numbers: a name's hash, and the file's size."""
    return np.array(list(sizes.items()), "<u8").tobytes()


def unpack_sizes(packed: bytes) -> dict[int, int]:
    return dict(np.frombuffer(packed, "<u8").reshape(-1, 2).tolist())


def plan_entry(stamps: Sequence[FileStamp], recipe: Recipe, number: int) -> tuple[Task, ...]:
    """Cut an entry evenly among the lanes. Each gets at least one task, which may be empty."""
    tasks: list[Task] = []
    if any(stamp.size for stamp in stamps):
        tasks = plan_epoch(stamps, recipe, number, count_tasks(stamps, recipe))
    return (*tasks, *[()] * (-len(tasks) % recipe.lanes if tasks else recipe.lanes))
