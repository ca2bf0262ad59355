"""A job's checkpoints: which one is the head, and which may go. Part of the master's record."""

from collections import Counter
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.core.progress import TaskQueue
from pdtrain.job.directory import JobDir

SaveReason = Literal[
    "periodic",
    "manual",
    "final",
    "best",
    "stop",
    "scale",
    "requeue",
    "failure",
    "from",
    "fork",
    "import",
    "init",
    "forget",
]
_ROTATED: tuple[SaveReason, ...] = ("periodic", "stop", "scale", "requeue", "failure")


class StreamPlace(msgspec.Struct, frozen=True, kw_only=True):
    """What the master must know of a stream's checkpoint beside."""

    entries: int  # that every lane has finished
    pushes: int
    days: int
    bytes: int
    progressive: dict[str, Any] | None = None


class CatalogEntry(msgspec.Struct, frozen=True, kw_only=True):
    """What the master must know of one checkpoint to go back to it."""

    number: int
    reason: SaveReason
    is_delta: bool
    parent: int | None  # the nearest ancestor that still exists
    step: int
    examples: int
    loss: float | None
    loss_sums: tuple[float, float]  # all lanes' loss and weight
    epochs: int  # the length of its history
    queue: TaskQueue
    restored: bool = False
    stream: StreamPlace | None = None


class Catalog(msgspec.Struct, frozen=True):
    """A job's checkpoints, with their ancestry and the head."""

    entries: dict[int, CatalogEntry] = {}  # by number, oldest first
    head: int | None = None
    issued: int = 0  # the highest number that a save has been given

    @property
    def head_entry(self) -> CatalogEntry | None:
        return None if self.head is None else self.entries[self.head]

    @property
    def head_counts(self) -> tuple[int, int]:
        """The head's step and examples; zeros before the first checkpoint."""
        head = self.head_entry
        return (head.step, head.examples) if head else (0, 0)

    @property
    def head_progressive(self) -> dict[str, Any] | None:
        head = self.head_entry
        return head.stream.progressive if head and head.stream else None

    def lineage(self) -> list[CatalogEntry]:
        """Return the head and its ancestors, newest first. All others are abandoned."""
        lineage, number = [], self.head
        while number is not None:
            lineage.append(self.entries[number])
            number = lineage[-1].parent
        return lineage

    def deltas_in_chain(self) -> int:
        return next((at for at, entry in enumerate(self.lineage()) if not entry.is_delta), 0)

    def with_head(self, entry: CatalogEntry) -> "Catalog":
        entries = self.entries | {entry.number: entry}
        return Catalog(entries, entry.number, max(self.issued, entry.number))

    def restored(self, number: int) -> "Catalog":
        if number not in self.entries:
            raise InputError(
                f"checkpoint {number:06d} is not one of this job's; "
                "add --job-dir to restore it into a new job"
            )
        return self.with_head(replace(self.entries[number], restored=True))

    def without(self, number: int) -> "Catalog":
        """Forget a checkpoint that nothing needs."""
        if number == self.head:
            raise InputError(
                f"checkpoint {number:06d} is the job's head; restore or save another one first"
            )
        if number not in self.entries:
            return self
        children = [entry for entry in self.entries.values() if entry.parent == number]
        if needing := [f"{child.number:06d}" for child in children if child.is_delta]:
            raise InputError(
                f"checkpoint {number:06d} is needed by the delta {', '.join(needing)}; "
                "delete that first"
            )
        entries = dict(self.entries)
        gone = entries.pop(number)
        entries |= {child.number: replace(child, parent=gone.parent) for child in children}
        return replace(self, entries=entries)

    def rotated(self, keep: int) -> "Catalog":
        """Forget the head's ancestors beyond the newest `keep`, unless something needs them."""
        rotating = [entry for entry in self.lineage() if entry.reason in _ROTATED]
        catalog = self
        deltas_on = Counter(entry.parent for entry in self.entries.values() if entry.is_delta)
        for entry in rotating[keep:]:  # newest first, so a delta goes before its parent
            if not deltas_on[entry.number] and not entry.restored:
                catalog = catalog.without(entry.number)
                deltas_on[entry.parent] -= entry.is_delta
        return catalog

    def kept_by_rotation(self, keep: int) -> list[CatalogEntry]:
        """Return the head and the newest `keep` that rotate, with all that those build on."""
        kept, is_needed = [], True
        for entry in self.lineage():
            rotates = entry.reason in _ROTATED and keep > 0
            if is_needed := is_needed or rotates:
                kept.append(entry)
            keep, is_needed = keep - rotates, is_needed and entry.is_delta
        return kept


class _WithCatalog(msgspec.Struct):
    catalog: Catalog


def read_catalog(job: JobDir) -> Catalog:
    try:
        return msgspec.json.decode(job.record_file().read(), type=_WithCatalog).catalog
    except msgspec.DecodeError as error:
        raise PdtrainError(f"the record in {job}/record is damaged: {error}") from None
