"""The pserver's side of the step protocol: leases, pushes, pulls and replays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pdtrain.core.progress import Progress, days_of, ended_epoch, entries_learnt, step_of
from pdtrain.protocol.frames import NO_PAYLOAD, MalformedFrame, Payload
from pdtrain.protocol.messages import Answer, Claim, StepRequest
from pdtrain.pserver.events import ModelShard, SendAnswer, StreamTally
from pdtrain.recipe.train import Mode
from pdtrain.telemetry.vitals import Wait


class _Pull(Struct, gc=False):
    pulled: Any
    payload: Payload
    updates: int  # how many the model had seen


class _Request(Struct, gc=False):
    peer: bytes
    step: StepRequest
    push: Any
    keys: Any


@dataclass(slots=True)
class _Lane:
    lease: int = 0
    ticket: int = 0  # of the newest request under this lease
    answer: SendAnswer | None = None  # to that request, once there is one
    # By the lane's watermark at the pull. A trainer may die having reached only some pservers, so
    # the pull before the last push stays: the lane's next holder replays from it.
    pulls: dict[int, _Pull] = field(default_factory=dict)


class StepProtocol:
    """Decides, in one generation, when a push is applied and when a pull is answered."""

    def __init__(
        self,
        shard: ModelShard,
        progress: Sequence[Progress],
        mode: Mode,
        staleness: int,
        tally: StreamTally | None = None,
    ) -> None:
        self.tally = tally
        self.progress = list(progress)
        self.step = step_of(progress)
        self.lacks_room = False  # a push is due, and waits for a snapshot's writer
        self.updates_applied = 0  # in this generation
        self._stale_updates = self._applied_pushes = 0
        self.shard = shard
        self._sync = mode == "sync"
        self._staleness = staleness if mode == "ssp" else None
        self._batches = sum(lane.batches for lane in progress)
        self._lanes = [_Lane() for _ in progress]
        self._pushes: dict[int, _Request] = {}  # by lane, in order of arrival: still to be applied
        self._pulls: dict[int, _Request] = {}  # applied, and still to be answered
        self._cut: Sequence[int] | None = None
        self._pause_at: int | None = None

    def limit(self, cut: Sequence[int] | None, pause_at: int | None) -> None:
        """Apply each lane's pushes up to `cut` or, without one, until the step `pause_at`."""
        self._cut, self._pause_at = cut, pause_at

    @property
    def watermarks(self) -> tuple[int, ...]:
        return tuple(lane.pushes for lane in self.progress)

    @property
    def is_paused(self) -> bool:
        return self._pause_at is not None and self.step >= self._pause_at

    @property
    def mean_staleness(self) -> float | None:
        """The mean number of updates between a lane's pull and its push."""
        return self._stale_updates / self._applied_pushes if self._applied_pushes else None

    def check_invariants(self) -> None:
        assert self.step == step_of(self.progress)
        assert not self._pushes.keys() & self._pulls.keys(), "a lane has two requests here"
        assert not self._sync or len(set(self.watermarks)) == 1, "a sync step was applied in part"
        for lane, progress in zip(self._lanes, self.progress, strict=True):
            assert lane.pulls.keys() <= {progress.pushes - 1, progress.pushes}, (
                "an old pull is kept"
            )
        for number, request in (self._pushes | self._pulls).items():
            assert request.step.lease == self._lanes[number].lease, "it waits with an old lease"

    def claim(self, peer: bytes, claim: Claim) -> list[SendAnswer]:
        lane = self._lane(claim.lane)
        if claim.lease < lane.lease:
            return []
        if claim.lease > lane.lease:
            lane.lease, lane.ticket, lane.answer = claim.lease, claim.ticket, None
            self._pushes.pop(claim.lane, None)
            self._pulls.pop(claim.lane, None)
        progress = self.progress[claim.lane]
        return [SendAnswer(peer, Answer(claim.ticket, self._has_ended(claim.lane), progress))]

    def receive(self, peer: bytes, step: StepRequest, payload: Payload) -> list[SendAnswer]:
        """Take a step in. `advance` then does what it allows."""
        lane = self._lane(step.lane)
        if step.lease != lane.lease or step.ticket < lane.ticket:
            return []
        if step.ticket == lane.ticket:
            # After a reconnection the same trainer is another peer.
            if waiting := self._pushes.get(step.lane) or self._pulls.get(step.lane):
                waiting.peer = peer
            return [replace(lane.answer, peer=peer)] if lane.answer else []
        behind = self.progress[step.lane].pushes - step.pushes_before
        preceding_pull = lane.pulls.get(step.pushes_before)
        replays_pull = behind == 1 and step.pull and step.after is None and self._sync
        if behind not in (0, 1) or (preceding_pull is None and (step.examples or replays_pull)):
            raise MalformedFrame(f"lane {step.lane} is out of step")
        push, keys = self.shard.decode(
            payload, preceding_pull and preceding_pull.pulled, step.examples, step.pull
        )
        lane.ticket, lane.answer = step.ticket, None
        is_new_push = step.after is not None and behind == 0
        queue = self._pushes if is_new_push else self._pulls
        queue[step.lane] = _Request(peer, step, push, keys)
        return []

    def advance(self, has_room: Callable[[bool], bool]) -> list[SendAnswer]:
        """Apply the pushes that may be applied, and answer the pulls that may be answered.

        `has_room` is told whether the update is an ageing, which changes every row.
        """
        updates: list[Sequence[int]] = []  # the lanes of each
        if not self._sync:
            updates = [[lane] for lane in self._pushes]
        elif len(self._pushes) == len(self._lanes):
            updates = [range(len(self._lanes))]
        self.lacks_room = False
        for lanes in updates:
            if not self._is_within_limits(lanes[0]):
                continue
            after = self._pushes[lanes[0]].step.after
            ages = after is not None and after.days > self.progress[lanes[0]].days
            if has_room(ages):
                days = days_of(self.progress) if ages else 0
                self._apply(lanes)
                if ages and days_of(self.progress) > days:
                    self.shard.age()
            else:
                self.lacks_room = True
        if self._staleness is None:
            return list(map(self._answer, list(self._pulls)))
        return [self._answer(lane) for lane in list(self._pulls) if not self._too_far_ahead(lane)]

    def wait(self, seconds: float) -> Wait | None:
        """Say why requests lie here unanswered."""
        pushes, pulls = set(self._pushes.copy()), self._pulls.copy()
        if pushes and (self._cut is not None or self.is_paused):
            return Wait("a checkpoint to begin", seconds)
        if pushes:
            missing = tuple(lane for lane in range(len(self._lanes)) if lane not in pushes)
            return Wait(f"the gradients of step {self.step + 1}", seconds, lanes=missing)
        if pulls:
            active = (n for n, lane in enumerate(self.progress) if not lane.cursor.done)
            return Wait(
                "the slowest lane", seconds, lanes=tuple(n for n in active if n not in pulls)
            )
        return None

    def _lane(self, number: int) -> _Lane:
        if not 0 <= number < len(self._lanes):
            raise MalformedFrame(f"there is no lane {number}")
        return self._lanes[number]

    def _is_within_limits(self, lane: int) -> bool:
        if self._cut is not None:
            return self.progress[lane].pushes < self._cut[lane]
        return not self.is_paused

    @property
    def _updates(self) -> int:
        return self.step if self._sync else self._batches

    def _apply(self, lanes: Sequence[int]) -> None:
        requests = [self._pushes.pop(lane) for lane in lanes]
        updates = self._updates
        if pushes := [request.push for request in requests if request.step.examples]:
            self.shard.apply(pushes, self.step, updates)
        for lane, request in zip(lanes, requests, strict=True):
            step, pulls = request.step, self._lanes[lane].pulls
            assert step.after is not None
            if step.examples:
                self._stale_updates += updates - pulls[step.pushes_before].updates
                self._applied_pushes += 1
                if self.tally:
                    self.tally.add(step.scored, step.examples)
            pulls.pop(step.pushes_before - 1, None)
            self._batches += step.after.batches - self.progress[lane].batches
            self.progress[lane] = step.after
            request.push = None
            self._pulls[lane] = request
        self.step = -(-self._batches // len(self._lanes))
        self.updates_applied += 1

    def _too_far_ahead(self, number: int) -> bool:
        """`ssp`: a lane gets no rows while it is more than `staleness` batches ahead."""
        step, own = self._pulls[number].step, self.progress[number]
        assert self._staleness is not None
        if not step.pull:
            return False
        if step.after is None and step.pushes_before < own.pushes:
            return False  # it completes a half-sent push, which the others may be waiting for
        if own.cursor.done:  # no master holds lanes back between the entries of a stream
            return entries_learnt(self.progress) <= own.cursor.epoch
        slowest = min(
            lane.batches - lane.epoch_start if lane.cursor.epoch == own.cursor.epoch else 0
            for lane in self.progress
            if lane.cursor.epoch <= own.cursor.epoch
            and not (lane.cursor.done and lane.cursor.epoch == own.cursor.epoch)
        )
        return own.batches - own.epoch_start - slowest > self._staleness

    def _answer(self, number: int) -> SendAnswer:
        request, lane = self._pulls.pop(number), self._lanes[number]
        step, payload = request.step, NO_PAYLOAD
        at = step.pushes_before if step.after is None else step.pushes_before + 1
        if step.pull:
            if not (self._sync and at < self.progress[number].pushes):
                lane.pulls[at] = _Pull(*self.shard.pull(request.keys, request.peer), self._updates)
            payload = lane.pulls[at].payload
        answer = Answer(step.ticket, self._has_ended(number))
        lane.answer = SendAnswer(request.peer, answer, payload)
        return lane.answer

    def _has_ended(self, lane: int) -> bool:
        done = self.progress[lane].cursor.done
        return done and (not self._sync or ended_epoch(self.progress) is not None)
