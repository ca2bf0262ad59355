"""The events that the pserver's machine takes, and the instructions that it gives."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from pdtrain.core.progress import Progress
from pdtrain.node.failure import Failure
from pdtrain.node.machine import OrdersReceived, Publish, Tick
from pdtrain.protocol.frames import NO_PAYLOAD, MalformedFrame, Payload
from pdtrain.protocol.messages import Answer, Exit, Request, SaveResult
from pdtrain.recipe.train import Train
from pdtrain.telemetry.vitals import TableSize


class ShardSnapshot(Protocol):
    """A shard as it was at a cut. Rows that change before they are written out are copied."""

    @property
    def is_full(self) -> bool:
        """So many rows have been copied that pushes must wait for the writer."""

    def abandon(self) -> None:
        """Free the copies. The writer then fails."""

    def write(self, number: int, location: str) -> SaveResult:
        """Write the shard's files. Only the process calls this, on a thread of its own."""

    def close(self, committed: bool) -> None:
        """Unless the checkpoint was committed, the next delta holds this one's changes too."""


class ModelShard(Protocol):
    """A pserver's part of the model, as the machine sees it. It is in memory and never blocks."""

    def decode(self, payload: Payload, pulled: Any, examples: int, pull: bool) -> tuple[Any, Any]:
        """Split a step into its push and its keys. `pulled` is the pull that the push follows."""

    def pull(self, keys: Any, peer: bytes) -> tuple[Any, Payload]:
        """Return what the push will need of this pull, and the answer's payload."""

    def pull_for_evaluation(self, payload: Payload, peer: bytes) -> Payload: ...

    def apply(self, pushes: list[Any], step: int, updates: int) -> None:
        """Make one update from these pushes, added in this order."""

    def age(self) -> None:
        """Age the tables by a day. The next snapshot is a full one."""

    def snapshot(self, delta: bool) -> ShardSnapshot: ...

    def table_sizes(self) -> dict[str, TableSize]: ...


class StreamTally(Protocol):
    """A stream's evaluation, which the first pserver keeps."""

    def add(self, scored: bytes, rows: int) -> None: ...

    def to_bytes(self) -> bytes: ...

    def metrics(self) -> dict[str, Any]: ...


class RequestReceived(msgspec.Struct, frozen=True):
    """A trainer has sent a request."""

    peer: bytes
    request: Request
    payload: Payload


class ShardLoaded(msgspec.Struct, frozen=True):
    """The shard is in memory, with each lane's progress at that point."""

    shard: ModelShard
    lanes: Sequence[Progress]
    train: Train
    tally: StreamTally | None = None


class HeadIsCorrupt(msgspec.Struct, frozen=True):
    """The head can never be loaded, so the job should fall back to its parent."""

    reason: str


class LoadFailed(msgspec.Struct, frozen=True):
    """The shard could not be loaded, and an earlier checkpoint would do no better."""

    failure: Failure


class SnapshotWritten(msgspec.Struct, frozen=True):
    """The writer has finished, with its files or an error."""

    result: SaveResult


class SnapshotDiverged(msgspec.Struct, frozen=True):
    """The writer has met a value that is not finite."""

    number: int
    failure: Failure


class SendAnswer(msgspec.Struct, frozen=True):
    """Answer a trainer."""

    peer: bytes
    answer: Answer
    payload: Payload = NO_PAYLOAD


class RejectRequest(msgspec.Struct, frozen=True):
    """Log that a request is one that no trainer would send."""

    fault: MalformedFrame


class LoadShard(msgspec.Struct, frozen=True):
    """Build the shard from a checkpoint. Gives `ShardLoaded`, `HeadIsCorrupt` or `LoadFailed`."""

    generation: int
    recipe: dict[str, Any]
    head: int | None


class WriteSnapshot(msgspec.Struct, frozen=True):
    """Write a snapshot in the background. Gives `SnapshotWritten` or `SnapshotDiverged`."""

    number: int
    snapshot: ShardSnapshot
    held_since: float  # when pushes began to be held for it


class AwaitWriter(msgspec.Struct, frozen=True):
    """Pushes wait for a full snapshot's writer: give it a moment, then send a `Tick`."""


PserverEvent = (
    RequestReceived
    | OrdersReceived
    | ShardLoaded
    | HeadIsCorrupt
    | LoadFailed
    | SnapshotWritten
    | SnapshotDiverged
    | Tick
)
PserverInstruction = (
    SendAnswer | RejectRequest | LoadShard | WriteSnapshot | AwaitWriter | Publish | Exit
)
