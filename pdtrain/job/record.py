"""The master's record: all that must be durable before it is used."""

import hashlib

import msgspec
from msgspec.structs import replace

from pdtrain.core.data_warning import DataWarning
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.core.progress import Epoch, TaskQueue
from pdtrain.job.catalog import Catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.result import EndState
from pdtrain.job.status import Notice
from pdtrain.recipe.load import to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage.versioned_file import VersionedFile
from pdtrain.telemetry.identity import Identity, Role

_KEPT_NOTICES = 50


class Registration(msgspec.Struct, frozen=True):
    """The process that a node's name stands for."""

    identity: Identity
    address: str = ""
    restarts: int = 0
    lost: bool = False  # its loss has been counted as a recovery


class Lease(msgspec.Struct, frozen=True):
    """A trainer's right to a lane. Of two leases of a lane, the higher number counts."""

    number: int
    holder: str  # an incarnation


class Ending(msgspec.Struct, frozen=True):
    """How a run has ended."""

    state: EndState
    steps: int
    examples: int
    bad_rows: int
    error: str | None = None
    best_epoch: int | None = None


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """The master's durable state. Its successor needs only this and the nodes' heartbeats."""

    term: int = 0  # how many masters there have been
    generation: int = 1
    settings: str = ""  # a hash of the recipe that this generation runs on
    catalog: Catalog = Catalog()
    history: tuple[Epoch, ...] = ()
    queue: TaskQueue = TaskQueue()
    log_start: int = 0  # a stream's entries before this one may have been trimmed
    eval_tasks: int = 0
    eval_digest: str = ""  # of the eval data that this run is pinned to; see job/eval_stamps.py
    nodes: dict[str, Registration] = msgspec.field(default_factory=dict, name="seats")  # by name
    # The incarnations that a scale-down has removed.
    retired: tuple[str, ...] = msgspec.field(default=(), name="dismissed")
    leases: dict[int, Lease] = {}  # by lane
    leases_issued: int = 0
    leased_generation: int = 0  # the last one in which a lane was leased
    recoveries: int = 0
    train_seconds: float = 0.0
    notices: tuple[Notice, ...] = ()
    warnings: tuple[DataWarning, ...] = ()  # the first that a stream's trainers gave in this run
    ending: Ending | None = None

    @property
    def may_have_trained(self) -> bool:
        """Whether the pservers may hold more than the head does."""
        return bool(self.leases) or self.leased_generation == self.generation

    def can_go_on_from(self, number: int) -> bool:
        """A stream's log is trimmed behind the periodic checkpoints, whatever others there are."""
        place = self.catalog.entries[number].stream
        return place is None or place.entries >= self.log_start

    def rolled_back(self, catalog: Catalog) -> "Record":
        """Start a new generation from this catalog's head."""
        head = catalog.head_entry
        return replace(
            self,
            generation=self.generation + 1,
            catalog=catalog,
            history=self.history[: head.epochs if head else 0],
            queue=head.queue if head else TaskQueue(),
            leases={},
        )

    def restored(
        self, number: int, history: tuple[Epoch, ...], train_seconds: float, epochs: int
    ) -> "Record":
        """Make a checkpoint the head. With nothing left to train, it is evaluated again."""
        record = replace(self, history=history[: epochs - 1], train_seconds=train_seconds)
        catalog = self.catalog.restored(number)
        if not self.can_go_on_from(number):
            raise InputError(
                f"checkpoint {number:06d} needs input from before entry {self.log_start:,}, where "
                "the stream's log begins, and that may have been deleted. Add --job-dir to restore "
                "it into a new job, on the input that is left"
            )
        return record.rolled_back(catalog)

    def for_new_run(self, eval_tasks: int) -> "Record":
        """Forget the nodes and the end of the last run."""
        fresh = replace(self, nodes={}, retired=(), notices=(), ending=None, eval_tasks=eval_tasks)
        return replace(fresh, warnings=()).rolled_back(self.catalog)

    def with_recipe(self, recipe: Recipe) -> "Record":
        """Any change of the recipe but the number of trainers takes a new generation.

        The recipe is stored before the record, so a new master may find that it has changed.
        """
        tree = to_tree(recipe)
        del tree["cluster"]["trainers"]
        settings = hashlib.sha256(msgspec.json.encode(tree)).hexdigest()[:16]
        if settings == self.settings:
            return self
        record = replace(self, settings=settings).scaled_down("pserver", recipe.cluster.pservers)
        return record.rolled_back(record.catalog)

    def scaled_down(self, role: Role, count: int) -> "Record":
        """Retire the nodes of a role from index `count` on."""
        leaving = {
            name: node.identity.incarnation
            for name, node in self.nodes.items()
            if node.identity.role == role and node.identity.index >= count
        }
        nodes = {name: node for name, node in self.nodes.items() if name not in leaving}
        return replace(self, nodes=nodes, retired=(*self.retired, *leaving.values()))

    def with_notice(self, time: float, text: str) -> "Record":
        return replace(self, notices=(*self.notices[1 - _KEPT_NOTICES :], Notice(time, text)))

    def notices_since(self, earlier: "Record") -> tuple[Notice, ...]:
        last = earlier.notices[-1] if earlier.notices else None
        known = max((at for at, notice in enumerate(self.notices) if notice is last), default=-1)
        return self.notices[known + 1 :]


def read_record(file: VersionedFile) -> Record:
    try:
        return msgspec.json.decode(file.read(), type=Record)
    except msgspec.DecodeError as error:
        raise PdtrainError(f"the job's record is damaged: {error}") from None


class _WithTerm(msgspec.Struct):
    term: int


def read_term(job: JobDir) -> int:
    return msgspec.json.decode(job.record_file().read(), type=_WithTerm).term


def write_record(file: VersionedFile, record: Record) -> None:
    file.write(msgspec.json.encode(record))
