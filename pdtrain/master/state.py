"""All that the master knows. The other modules read it, and only `machine/` changes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pdtrain.core.progress import Position, Progress, examples_of, step_of
from pdtrain.job.catalog import SaveReason
from pdtrain.job.record import Record
from pdtrain.job.spec import JobSpec
from pdtrain.master.evaluation import Evaluation, is_trained
from pdtrain.master.events import LogChanged
from pdtrain.master.membership import Membership
from pdtrain.protocol.messages import PserverState, TrainerState
from pdtrain.recipe.schema import Recipe


@dataclass
class SaveInProgress:
    """A save, from the order to hold pushes until its manifest is written."""

    number: int
    reason: SaveReason
    delta: bool
    requesters: list[bytes]  # the `checkpoint save` commands that wait for it
    began_at: float = 0.0
    position: Position | None = None  # the cut, which is known once every pserver holds


@dataclass
class Generation:
    """What a rollback wipes out. A new master also starts without it."""

    number: int
    cut_step: int  # of the last save that was tried, or of the head
    saved_at: float
    lanes: Sequence[Progress] = ()  # as the pserver that is furthest behind last had them
    loaded_at: float | None = None
    save: SaveInProgress | None = None
    failed_saves: int = 0  # in a row, of those that a result depends on
    retry_save_at: float = 0.0
    save_error: str | None = None  # of the last of those
    evaluation: Evaluation | None = None

    @classmethod
    def of(cls, record: Record, now: float) -> "Generation":
        return cls(record.generation, cut_step=record.catalog.head_counts[0], saved_at=now)


@dataclass
class MasterState:
    """The record as it will next be written, and all that a new master can do without."""

    spec: JobSpec
    job_dir: str
    recipe: Recipe
    record: Record
    members: Membership
    generation: Generation
    train_seconds: float
    now: float = 0.0  # on a clock that only deadlines use
    wall: float = 0.0  # Unix time
    save_requesters: list[bytes] = field(default_factory=list)  # of a save that is yet to begin
    rotating_requesters: set[bytes] = field(default_factory=set)  # see `Save.rotate`
    scale_to: int | None = None  # pservers
    scale_requesters: list[bytes] = field(default_factory=list)
    stop_by: float | None = None
    failure: str | None = None  # the job fails with this, once it has saved its model
    failing_since: float = 0.0
    log: LogChanged | None = None  # of a stream, as it was last reported

    def pservers(self) -> dict[str, PserverState | None]:
        return self.members.pservers(self.record, self.recipe.cluster.pservers)

    def trainer_states(self) -> list[TrainerState]:
        """Return what the ready trainers say of the epoch that is being trained or evaluated."""
        record, epoch = self.record, len(self.record.history)
        states = (each.state_in(record.generation) for each in self.members.ready_trainers(record))
        return [each for each in states if isinstance(each, TrainerState) and each.epoch == epoch]

    @property
    def is_trained(self) -> bool:
        return is_trained(self.record.history, self.recipe)

    @property
    def awaits_best(self) -> bool:
        return bool(self.record.history) and self.record.history[-1].awaits_best

    @property
    def epoch(self) -> int:
        """The epoch that lanes may train. They stay at the end of the last while it is saved.

        In a stream it is the last entry that is logged.
        """
        if self.recipe.data.follow:
            return self.log.figures.entries - 1 if self.log else -1
        return len(self.record.history) - (self.is_trained or self.awaits_best)

    @property
    def counts(self) -> tuple[int, int]:
        """The model's step and examples."""
        if lanes := self.generation.lanes:
            return step_of(lanes), examples_of(lanes)
        return self.record.catalog.head_counts

    @property
    def bad_rows(self) -> int:
        return sum(lane.bad_rows for lane in self.generation.lanes)

    @property
    def head_is_current(self) -> bool:
        head, lanes = self.record.catalog.head_entry, self.generation.lanes
        if head and head.stream and lanes:  # outside `sync` an ageing need not complete a step
            return head.stream.pushes == sum(lane.pushes for lane in lanes)
        return self.counts == self.record.catalog.head_counts

    def check_invariants(self) -> None:
        record, catalog, save = self.record, self.record.catalog, self.generation.save
        assert self.generation.number == record.generation
        assert catalog.head is None or catalog.head in catalog.entries
        for entry in catalog.entries.values():
            assert entry.number <= catalog.issued
            assert entry.parent is None or entry.parent in catalog.entries
            assert entry.parent is not None or not entry.is_delta, "a delta has lost its parent"
        if save:
            assert save.number == catalog.issued
            assert save.number not in catalog.entries, "a checkpoint is written again"
            assert not record.ending, "a save has outlived the run"
        if (head := catalog.head_entry) and head.stream:
            assert record.log_start <= head.stream.entries, "the head's input has been trimmed"
        assert sorted(record.leases) in ([], list(range(self.recipe.lanes)))
        leases = {lease.number for lease in record.leases.values()}
        assert len(leases) == len(record.leases)
        assert max(leases, default=0) <= record.leases_issued
        granted = [task for tasks in record.queue.granted.values() for task in tasks]
        assert len(set(granted)) == len(granted), "two lanes have the same task"
        assert max(granted, default=-1) < record.queue.issued <= self.spec.plan.tasks
        assert not {node.identity.incarnation for node in record.nodes.values()} & {*record.retired}
