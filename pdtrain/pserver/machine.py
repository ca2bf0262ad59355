"""The pserver's decisions: generations, cuts and snapshots. `steps.py` has the step protocol."""

from msgspec.structs import replace

from pdtrain.core.progress import StoredTally, ended_epoch
from pdtrain.node.failure import Failure
from pdtrain.node.machine import OrdersReceived, Publish
from pdtrain.protocol.frames import MalformedFrame
from pdtrain.protocol.messages import (
    Answer,
    Claim,
    Exit,
    Orders,
    PserverOrders,
    PserverState,
    SaveResult,
    StepRequest,
)
from pdtrain.pserver.events import (
    AwaitWriter,
    HeadIsCorrupt,
    LoadFailed,
    LoadShard,
    PserverEvent,
    PserverInstruction,
    RejectRequest,
    RequestReceived,
    SendAnswer,
    ShardLoaded,
    ShardSnapshot,
    SnapshotDiverged,
    SnapshotWritten,
    WriteSnapshot,
)
from pdtrain.pserver.steps import StepProtocol
from pdtrain.telemetry.vitals import Wait

WRITER_TIMEOUT_SECONDS = 600.0  # then the save is given up, and training goes on


class Pserver:
    """The machine that serves one shard of the model, and saves it when the master says so."""

    def __init__(self) -> None:
        self.generation = 0  # 0 while it stands by
        self.steps: StepProtocol | None = None  # None until the generation's shard is loaded
        self._orders = PserverOrders(head=None)
        self._corruption: str | None = None
        self._failure: Failure | None = None
        self._snapshot: ShardSnapshot | None = None  # until its save commits or is given up
        self._snapshot_number = 0
        self._snapshot_tally: StoredTally | None = None
        self._saved: SaveResult | None = None
        self._held_since = self._answered_at = 0.0
        self._awaits_writer_since: float | None = None
        self._last_milestone: object = None

    def handle(self, event: PserverEvent, now: float) -> list[PserverInstruction]:
        match event:
            case RequestReceived():
                return self._serve(event, now)
            case OrdersReceived(Orders(desired=Exit() as exit)):
                return [exit]
            case OrdersReceived(orders):
                if load := self._obey(orders, now):
                    return [self._publish(), load]
            case ShardLoaded(shard, lanes, train, tally):
                self.steps = StepProtocol(shard, lanes, train.mode, train.staleness, tally)
                self._set_limits()
            case HeadIsCorrupt(reason):
                self._corruption = reason
            case LoadFailed(failure):
                self._failure = failure
                return [self._publish(), *failure.exit()]
            case SnapshotWritten(result) if self._is_writing(result.number):
                self._saved = replace(result, progressive=self._snapshot_tally)
            case SnapshotDiverged(number, failure) if self._is_writing(number):
                self._failure = failure
        return [*self._advance(now), self._publish()]

    def check_invariants(self) -> None:
        save = self._orders.save
        assert self.generation or not self.steps, "it serves while it stands by"
        assert not (self.steps and self._corruption)
        if self._snapshot:
            assert self.steps, "a snapshot has outlived its shard"
            assert save is not None
            assert save.number == self._snapshot_number, "a snapshot has outlived its save"
        else:
            assert self._saved is None
        if self.steps:
            self.steps.check_invariants()

    def wait(self, now: float) -> Wait | None:
        """Say why requests lie here unanswered. Any thread may call this."""
        if (since := self._awaits_writer_since) is not None:
            return Wait(f"checkpoint {self._snapshot_number:06d} to be written", now - since)
        steps = self.steps
        return steps.wait(now - self._answered_at) if steps else None

    def _serve(self, event: RequestReceived, now: float) -> list[PserverInstruction]:
        steps, request = self.steps, event.request
        if steps is None or request.generation != self.generation:
            return []
        instructions: list[PserverInstruction]
        try:
            if isinstance(request, StepRequest):
                instructions = [*steps.receive(event.peer, request, event.payload)]
            elif isinstance(request, Claim):
                instructions = [*steps.claim(event.peer, request)]
            else:
                payload = steps.shard.pull_for_evaluation(event.payload, event.peer)
                instructions = [SendAnswer(event.peer, Answer(request.ticket), payload)]
        except MalformedFrame as fault:
            return [RejectRequest(MalformedFrame(str(fault)))]  # a traceback would keep the frame
        if instructions:
            self._answered_at = now
        applied = steps.updates_applied
        instructions += self._advance(now)
        if steps.updates_applied != applied:
            instructions.append(self._publish())
        return instructions

    def _obey(self, orders: Orders, now: float) -> LoadShard | None:
        desired = orders.desired
        if not isinstance(desired, PserverOrders):
            self._begin_generation(0)
        elif orders.generation == self.generation:
            self._orders = desired
            if not (desired.save and desired.save.number == self._snapshot_number):
                self._close_snapshot(committed=desired.head == self._snapshot_number)
            if desired.save and desired.save.cut is None:
                self._held_since = now
            self._set_limits()
        elif orders.recipe is not None:  # without one, the master takes it to be in that generation
            self._begin_generation(orders.generation)
            self._orders, self._held_since = desired, now
            return LoadShard(orders.generation, orders.recipe, desired.head)
        return None

    def _advance(self, now: float) -> list[PserverInstruction]:
        """Apply and answer what may be, and take the snapshot once the cut has been reached."""
        if (steps := self.steps) is None:
            return []
        since = self._awaits_writer_since
        if self._snapshot and since is not None and now - since > WRITER_TIMEOUT_SECONDS:
            self._snapshot.abandon()
        instructions: list[PserverInstruction] = [*steps.advance(self._has_room)]
        save = self._orders.save
        if save and not self._snapshot and save.cut == steps.watermarks:
            self._snapshot, self._snapshot_number = steps.shard.snapshot(save.delta), save.number
            if tally := steps.tally:
                self._snapshot_tally = StoredTally(tally.metrics(), tally.to_bytes())
            self._set_limits()
            instructions.append(WriteSnapshot(save.number, self._snapshot, self._held_since))
            instructions += steps.advance(self._has_room)
        if instructions:
            self._answered_at = now
        self._awaits_writer_since = None
        if steps.lacks_room:
            self._awaits_writer_since = now if since is None else since
            instructions.append(AwaitWriter())
        return instructions

    def _has_room(self, for_all_rows: bool) -> bool:
        snapshot = self._snapshot
        return not (snapshot and (snapshot.is_full or (for_all_rows and self._saved is None)))

    def _publish(self) -> Publish:
        """The master hears of a milestone at once, and of other progress in due course."""
        steps, save = self.steps, self._orders.save
        state = PserverState(
            lanes=tuple(steps.progress) if steps else (),
            corruption=self._corruption,
            holding=save.number if steps and save and save.cut is None else None,
            saved=self._saved,
        )
        milestone = (
            (self.generation, self._corruption, self._failure, save, self._saved is None),
            steps and (ended_epoch(steps.progress), steps.is_paused and steps.step),
        )
        is_urgent, self._last_milestone = milestone != self._last_milestone, milestone
        return Publish(self.generation, state, self._failure, is_urgent)

    def _set_limits(self) -> None:
        if self.steps:
            save, cut = self._orders.save, None
            if save and not (self._snapshot and save.resume):
                cut = self.steps.watermarks if save.cut is None else save.cut
            self.steps.limit(cut, self._orders.pause_at)

    def _is_writing(self, number: int) -> bool:
        return self._snapshot is not None and self._snapshot_number == number

    def _close_snapshot(self, *, committed: bool) -> None:
        if self._snapshot:
            self._snapshot.close(committed)
        self._snapshot = self._saved = self._awaits_writer_since = None

    def _begin_generation(self, generation: int) -> None:
        self._close_snapshot(committed=False)
        self.generation = generation
        self.steps = self._corruption = self._failure = None
