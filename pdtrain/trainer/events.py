"""The events that the trainer's machine takes, and the instructions that it gives."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from pdtrain.core.batch import BadRow
from pdtrain.core.progress import Progress, Window
from pdtrain.node.failure import Failure
from pdtrain.node.machine import Log, OrdersReceived, Publish, Started, Tick
from pdtrain.protocol.frames import Payload
from pdtrain.protocol.messages import Answer, Exit, Request
from pdtrain.recipe.schema import Recipe

ByPserver = Sequence[Payload]


class WindowId(NamedTuple):
    """One window of the training or eval data. A generation may bring another recipe."""

    generation: int
    part: Literal["train", "eval", "items"]
    epoch: int
    task: int
    window: Window | None = None  # None for the task's first


class LoadedWindow(Protocol):
    """A window's rows in memory."""

    window: Window | None  # what a cursor must hold to load it again
    following: Window | None  # None if the task ends with it
    covered: float  # its share of the bytes of an epoch; 0 where progress goes by rows
    tasks: int  # of a stream's entry, which no node knows before it reads the log
    days: int  # by which that entry ages the tables

    def __len__(self) -> int:
        """Count its positions, those of bad rows included."""

    def take(self, start: int, stop: int) -> Any: ...


class PreparedBatch(msgspec.Struct, gc=False):
    """The good rows of a batch, with their distinct keys."""

    rows: int
    bad: Sequence[BadRow]
    content: Any  # for the model
    pulls: int = 1  # in an evaluation: how many requests it takes for the rows to fit in frames


class ComputedPush(msgspec.Struct, gc=False):
    """The gradients of a batch, and its loss."""

    content: Any  # for the model, and valid until the next computation
    loss: float
    weight: float
    scored: bytes = b""  # see `StepRequest`


class TrainerModel(Protocol):
    """The model as the machine sees it. It computes in memory, and never blocks."""

    @property
    def threads(self) -> int: ...

    def prepare(self, parts: list[Any], *, training: bool) -> PreparedBatch:
        """Join what was taken from windows into one batch."""

    def compute(
        self, lane: int, at: Progress, batch: PreparedBatch, pulled: ByPserver
    ) -> ComputedPush: ...

    def encode(self, push: ComputedPush | None, pull: PreparedBatch | None) -> ByPserver:
        """Write the payloads of a step. They never change afterwards."""

    def encode_eval_pull(self, batch: PreparedBatch, part: int) -> ByPserver:
        """Write the payloads of one of `batch.pulls` requests."""

    def score(self, batch: PreparedBatch, pulled: Sequence[ByPserver], tally: Any) -> None:
        """Add a batch's predictions to a `Tally`. `pulled` has the answers to each request."""

    def embed_items(self, batch: PreparedBatch, pulled: Sequence[ByPserver]) -> Any:
        """For `two_tower`: return the vectors of a batch of items."""

    def rank(
        self, batch: PreparedBatch, pulled: Sequence[ByPserver], corpus: Any, tally: Any
    ) -> None:
        """For `two_tower`, in place of `score`: find each row's item in a `Corpus`."""


class AnswerReceived(msgspec.Struct, frozen=True):
    """A pserver has answered."""

    pserver: int
    answer: Answer
    payload: Payload


class ModelBuilt(msgspec.Struct, frozen=True):
    """The data is open, and the model is ready for this recipe."""

    recipe: Recipe
    model: TrainerModel


class BuildFailed(msgspec.Struct, frozen=True):
    """The data could not be opened, or the model could not be built."""

    failure: Failure


class WindowLoaded(msgspec.Struct, frozen=True):
    """A window has been read and parsed."""

    window: WindowId
    rows: LoadedWindow


class WindowLoadFailed(msgspec.Struct, frozen=True):
    """A window could not be read."""

    window: WindowId
    failure: Failure


class SendFailed(msgspec.Struct, frozen=True):
    """A pserver has been unreachable for `cluster.join_timeout`."""

    failure: Failure


class BuildModel(msgspec.Struct, frozen=True):
    """Open the data, and build the model. Gives `ModelBuilt` or `BuildFailed`."""

    recipe: Recipe


class Connect(msgspec.Struct, frozen=True):
    """Close the channels to the pservers, and open one to each of these addresses."""

    pservers: tuple[str, ...]


class ShareCores(msgspec.Struct, frozen=True):
    """Leave the host's other trainers their share of its cores."""

    trainers: int


class LoadWindow(msgspec.Struct, frozen=True):
    """Read and parse a window in the background. Gives `WindowLoaded` or `WindowLoadFailed`."""

    window: WindowId
    previous: LoadedWindow | None = None  # the task's window before it, whose files are still open


class SendRequest(msgspec.Struct, frozen=True):
    """Send a request to each of these pservers, with its payload. It may give `SendFailed`."""

    requests: list[Request]  # by pserver
    payloads: dict[int, Payload]
    is_new_step: bool = False  # the `send` timer counts these


class ListBadRows(msgspec.Struct, frozen=True):
    """Add rows to the job's list of those that could not be read."""

    rows: Sequence[BadRow]


TrainerEvent = (
    AnswerReceived
    | Tick
    | OrdersReceived
    | WindowLoaded
    | WindowLoadFailed
    | ModelBuilt
    | BuildFailed
    | SendFailed
    | Started
)
TrainerInstruction = (
    SendRequest
    | Publish
    | LoadWindow
    | ListBadRows
    | Log
    | BuildModel
    | Connect
    | ShareCores
    | Exit
)
