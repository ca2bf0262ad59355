"""Every message between nodes.

With the master, nodes exchange whole states, not changes: a `Heartbeat` says all that a node is,
and `Orders` all that it should be. So a message may be lost or repeated, and a new master needs
nothing but its record and one heartbeat from each node.

Tags and field names travel. Where one is given explicitly, it is the name that protocol version 1
has for it. To change one, raise PROTOCOL_VERSION.
"""

from typing import Any, Literal

import msgspec

from pdtrain.core.progress import Epoch, Progress, StoredTally
from pdtrain.storage.shard_file import ShardFile
from pdtrain.telemetry.identity import Identity
from pdtrain.telemetry.vitals import Vitals

PROTOCOL_VERSION = 1
# Of the payloads in `step_layout`. Only a job's nodes must agree on it, and not its commands.
STEP_LAYOUT_VERSION = 3

FailureKind = Literal["transient", "permanent", "diverged"]  # see node/failure.py


class Message(msgspec.Struct, frozen=True, tag=True):
    """The typed header of a frame."""


# Between a trainer and a pserver. A ticket is unique within a trainer process, and only grows.


class Claim(Message, frozen=True):
    """A request to install a lane's lease. The pserver then ignores every older lease."""

    ticket: int
    generation: int
    lane: int
    lease: int


class StepRequest(Message, frozen=True, tag="Step"):
    """A request to push gradients, to pull rows, or both. `step_layout` has its payload."""

    ticket: int
    generation: int
    lane: int
    lease: int
    pushes_before: int = msgspec.field(name="at")  # the lane's watermark before this message
    after: Progress | None  # the lane's progress with this push; None for a pull alone
    examples: int = msgspec.field(name="rows")  # in the push, which is left out without any
    pull: bool
    # Of a stream, to the first pserver: what was predicted for the push's rows, with their labels.
    scored: bytes = b""


class EvalPull(Message, frozen=True, tag="Lookup"):
    """A request for rows and dense blocks to evaluate with. It changes nothing on the pserver."""

    ticket: int
    generation: int


class Answer(Message, frozen=True):
    """A pserver's answer to the request with this ticket."""

    ticket: int
    ended: bool = False  # the lane has nothing more to push in this epoch
    progress: Progress | None = None  # to a claim


# Between a node and the master.


class SaveResult(msgspec.Struct, frozen=True):
    """The files that a pserver has written for a checkpoint, or why it could not."""

    number: int
    files: tuple[ShardFile, ...] = ()
    tables: dict[str, int] = {}  # rows at the cut
    error: str | None = None
    progressive: StoredTally | None = None  # of a stream, from the first pserver


class PserverState(msgspec.Struct, frozen=True, tag=True):
    """How far a pserver has come in its generation."""

    lanes: tuple[Progress, ...] = ()  # empty until the generation's checkpoint is loaded
    corruption: str | None = msgspec.field(default=None, name="unsound")  # of that checkpoint
    holding: int | None = None  # the save for which `lanes` stand still
    saved: SaveResult | None = None


class TrainerState(msgspec.Struct, frozen=True, tag=True):
    """What a trainer needs from the master, and what it has for it."""

    epoch: int = 0
    wants: dict[int, int | None] = {}  # lanes that need a task, each with its last one
    # The eval tasks that it has done, each with its metrics' sums.
    eval_results: dict[int, bytes] = msgspec.field(default_factory=dict, name="scored")
    eval_windows: int = 0  # scored so far, of the eval task that is under way


class Heartbeat(Message, frozen=True, kw_only=True, tag="Report"):
    """A node's whole state. It is sent twice a second, and at once when something happens."""

    identity: Identity
    job: str  # the fingerprint: the job's id and a hash of its recipe
    serial: int
    address: str = ""
    generation: int = 0  # that `state` is about; 0 before the first orders
    state: PserverState | TrainerState | None = None  # None while the node starts
    failure: str | None = None
    failure_kind: FailureKind = "permanent"
    leaving: bool = False
    vitals: Vitals | None = None


class SaveOrder(msgspec.Struct, frozen=True):
    """An order to hold pushes until there is a cut, apply up to it, and take a snapshot."""

    number: int
    delta: bool  # against the head
    cut: tuple[int, ...] | None = msgspec.field(name="target")  # each lane's watermark
    resume: bool  # train on after the snapshot


class PserverOrders(msgspec.Struct, frozen=True, tag=True):
    """What a pserver should load, where it should pause, and what it should save."""

    head: int | None
    pause_at: int | None = None  # the step of the next periodic checkpoint
    save: SaveOrder | None = None


class LaneOrder(msgspec.Struct, frozen=True):
    """A lane that is leased to a trainer."""

    lane: int
    lease: int
    tasks: tuple[int, ...] = ()  # outside `sync`: the tasks granted to it
    drained: bool = False  # there will be no others in this epoch


class TrainerOrders(msgspec.Struct, frozen=True, tag=True):
    """The lanes that a trainer should train, and the eval tasks that it should do."""

    pservers: tuple[str, ...]  # their addresses
    epoch: int
    lanes: tuple[LaneOrder, ...] = ()
    eval_tasks: tuple[int, ...] = msgspec.field(default=(), name="score")
    trainers_on_host: int = 1  # those with lanes, which share its cores


class Exit(msgspec.Struct, frozen=True, tag="End"):
    """An order to end the process."""

    status: int
    reason: str


DesiredState = PserverOrders | TrainerOrders | Exit | None  # None: stand by


class Orders(Message, frozen=True):
    """The master's answer to a heartbeat: the whole state that the node should be in."""

    serial: tuple[int, int]  # the master's term, then a count; lower ones are ignored
    generation: int
    desired: DesiredState = msgspec.field(name="duty")
    recipe: dict[str, Any] | None = None  # for a node that is not yet in this generation


# Between a command and the master. Each may be sent again without harm.


class Save(Message, frozen=True):
    """A command to save a checkpoint."""

    rotate: bool = False  # it counts towards `checkpoint.keep`, unlike one that a user asks for


class Stop(Message, frozen=True):
    """A command to end the run, by default after a checkpoint."""

    checkpoint: bool = True
    error: str | None = None  # with one, the job fails


class Scale(Message, frozen=True):
    """A command to change the number of trainers or pservers."""

    trainers: int | None = None
    pservers: int | None = None


class Restore(Message, frozen=True):
    """A command to make a checkpoint the head, and go on from it under this recipe."""

    number: int
    history: tuple[Epoch, ...]
    train_seconds: float
    recipe: dict[str, Any]
    eval_tasks: int
    eval_digest: str = ""


class Delete(Message, frozen=True):
    """A command to delete a checkpoint."""

    number: int


class Reply(Message, frozen=True):
    """The master's answer to a command, sent once its effect is durable."""

    checkpoint: int | None = None
    error: str | None = None
    status: int = 0  # to exit with


Request = Claim | StepRequest | EvalPull
Command = Save | Stop | Scale | Restore | Delete
AnyMessage = Request | Answer | Heartbeat | Orders | Command | Reply
