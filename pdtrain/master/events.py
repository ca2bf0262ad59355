"""The events that the master's machine takes, and the instructions that it gives.

Instructions are carried out in order, each to its end. So what follows a `WriteRecord` happens only
once that record is durable, and never if another master has taken over.
"""

import msgspec

from pdtrain.checkpoint.manifest import Manifest
from pdtrain.core.stream import Backlog, StreamFigures
from pdtrain.job.catalog import Catalog
from pdtrain.job.record import Record
from pdtrain.job.status import Status
from pdtrain.node.machine import Log, Started, Tick
from pdtrain.protocol.messages import Command, Exit, Heartbeat, Orders, Reply
from pdtrain.recipe.schema import Recipe


class HeartbeatReceived(msgspec.Struct, frozen=True):
    """A pserver or a trainer has sent its state."""

    peer: bytes
    heartbeat: Heartbeat


class CommandReceived(msgspec.Struct, frozen=True):
    """A user has asked for a save, a stop, a scale, a restore or a deletion."""

    peer: bytes
    command: Command


class ConnectionClosed(msgspec.Struct, frozen=True):
    """A peer's connection has closed. For a killed node, that is long before its timeout."""

    peer: bytes


class ManifestWritten(msgspec.Struct, frozen=True):
    """The checkpoint is whole. It counts once the record lists it."""

    manifest: Manifest


class ManifestWriteFailed(msgspec.Struct, frozen=True):
    """The manifest could not be written."""

    reason: str


class ChainChecked(msgspec.Struct, frozen=True):
    """Whether a checkpoint, with all that it builds on, is still there."""

    number: int
    missing: str | None  # what is not


class LogChanged(msgspec.Struct, frozen=True):
    """What a stream's log holds, durably, and what input waits to be logged."""

    figures: StreamFigures
    logged: tuple[Backlog, ...]  # its last entries, from the first that may not be learnt
    unlogged: Backlog
    looks: int  # how often the input has been listed, and what was found has been logged
    notices: tuple[str, ...] = ()
    failure: str | None = None  # the stream cannot go on after these entries


class FollowLog(msgspec.Struct, frozen=True):
    """Log a stream's input in the background, and trim the log. Gives `LogChanged`, many times."""

    term: int
    learnt: int  # entries; only so many more are logged
    start: int  # the first entry to keep
    recipe: Recipe


class CheckChain(msgspec.Struct, frozen=True):
    """Look for a checkpoint's files before anything relies on them. Gives `ChainChecked`."""

    number: int


class WriteRecord(msgspec.Struct, frozen=True):
    """Make the record durable. If another master has taken over, this one ends here."""

    record: Record


class CheckLeadership(msgspec.Struct, frozen=True):
    """If another master has taken over, this one ends here."""


class Announce(msgspec.Struct, frozen=True):
    """Make this master's address known."""

    term: int


class WriteRecipe(msgspec.Struct, frozen=True):
    """Store a recipe that a command has changed, unless another master has taken over."""

    recipe: Recipe


class WriteManifest(msgspec.Struct, frozen=True):
    """Commit a checkpoint on a whole chain. Gives `ManifestWritten` or `ManifestWriteFailed`."""

    manifest: Manifest


class RemoveCheckpoint(msgspec.Struct, frozen=True):
    """Delete a checkpoint that no durable record lists."""

    number: int
    was_listed: bool = True  # or its save has failed, and the folder may be another job's


class RemoveUncommitted(msgspec.Struct, frozen=True):
    """Delete the folders of all saves that this catalog has issued and does not list."""

    catalog: Catalog


class SendMessage(msgspec.Struct, frozen=True):
    """Send orders to a node, or a reply to a command."""

    peer: bytes
    message: Orders | Reply


class WriteStatus(msgspec.Struct, frozen=True):
    """Add the master's own vitals to a status, and pass it to the exporters."""

    status: Status


class WriteResult(msgspec.Struct, frozen=True):
    """Write `result.json` for a record that has an ending."""

    record: Record


MasterEvent = (
    HeartbeatReceived
    | CommandReceived
    | ConnectionClosed
    | Tick
    | ManifestWritten
    | ManifestWriteFailed
    | ChainChecked
    | LogChanged
    | Started
)
MasterInstruction = (
    WriteRecord
    | CheckLeadership
    | Announce
    | WriteRecipe
    | FollowLog
    | CheckChain
    | WriteManifest
    | RemoveCheckpoint
    | RemoveUncommitted
    | SendMessage
    | WriteStatus
    | WriteResult
    | Log
    | Exit
)
