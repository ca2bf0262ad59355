"""The master's state as a status for people and scripts."""

import collections
from typing import Any

from msgspec.structs import replace

from pdtrain.core.stream import StreamFigures
from pdtrain.job.record import Record
from pdtrain.job.status import NodeStatus, Status
from pdtrain.master.deadlines import blocked_on
from pdtrain.master.membership import Member
from pdtrain.master.state import MasterState
from pdtrain.master.stream import policy
from pdtrain.node.link import HEARTBEAT_SECONDS
from pdtrain.protocol.messages import PserverState
from pdtrain.telemetry.timers import RECENT_SECONDS
from pdtrain.telemetry.vitals import Vitals

_ROLE_ORDER = ("master", "pserver", "trainer")


class StatusBuilder:
    """Builds a status twice a second, and whenever the record has news, with recent rates."""

    def __init__(self) -> None:
        self._generation = 0
        self._due_at = 0.0
        # When the examples last changed: the time, then the examples, loss and weight so far.
        self._samples: collections.deque[tuple[float, int, float, float]] = collections.deque()

    def _sample(self, state: MasterState) -> None:
        lanes, samples = state.generation.lanes, self._samples
        if self._generation != state.generation.number or not state.record.leases:
            self._generation = state.generation.number
            samples.clear()
        examples = state.counts[1]
        if lanes and not (samples and samples[-1][1] == examples):
            loss, weight = sum(lane.loss for lane in lanes), sum(lane.weight for lane in lanes)
            samples.append((state.now, examples, loss, weight))
        while len(samples) > 2 and samples[1][0] < state.now - RECENT_SECONDS:
            samples.popleft()

    def is_due(self, state: MasterState) -> bool:
        return state.now >= self._due_at

    def update(self, state: MasterState, before: Record) -> Status | None:
        """Call this after each decision, with the record as it was before."""
        self._sample(state)
        return self.build(state) if self.is_due(state) or _has_news(before, state.record) else None

    def build(self, state: MasterState) -> Status:
        self._due_at = state.now + HEARTBEAT_SECONDS
        record, ending, head = state.record, state.record.ending, state.record.catalog.head_entry
        step, examples = (ending.steps, ending.examples) if ending else state.counts
        rate, loss = 0.0, record.history[-1].loss if record.history else None
        if len(self._samples) > 1:
            first, last = self._samples[0], self._samples[-1]
            # Heartbeats come about twice a second, so only a longer silence means a slower job.
            rate = (last[1] - first[1]) / max(1e-3, max(last[0], state.now - 1) - first[0])
            loss = (last[2] - first[2]) / (last[3] - first[3]) if last[3] > first[3] else loss
        if ending:
            rate = examples / state.train_seconds if state.train_seconds else 0.0
        epochs, save = state.recipe.train.epochs, state.generation.save
        total, covered = state.spec.plan.rows * epochs, None
        stream = None
        if state.recipe.data.follow:
            stream = state.log.figures if state.log else StreamFigures()
            total, rate = examples, rate if ending or not policy.is_idle(state) else 0.0
        elif state.recipe.data.reader == "direct":
            lanes = state.generation.lanes  # none until the pservers have loaded the head
            covered = sum(lane.covered for lane in lanes) / epochs if lanes else examples / total
        return Status(
            time=state.wall,
            name=state.recipe.job.name or "",
            state=_phase(state),
            waiting_for="" if ending else blocked_on(state),
            evaluating=state.generation.evaluation is not None and not ending,
            generation=record.generation,
            epoch=1 if stream else state.epoch + 1,
            epochs=epochs,
            step=step,
            examples=examples,
            total_examples=total,
            covered=covered,
            examples_per_s=round(rate, 1),
            loss=loss,
            train_seconds=round(state.train_seconds, 3),
            bad_rows=state.bad_rows,
            recoveries=record.recoveries,
            history=record.history,
            checkpoint=record.catalog.head,
            checkpoint_step=head.step if head else None,
            saving=save.number if save else None,
            nodes=_nodes(state),
            notices=record.notices,
            stream=stream,
            lag=policy.lag(state),
            progressive=policy.progressive(state) if stream else None,
            warnings=policy.warnings(state) if stream else (),
        )


def _has_news(before: Record, after: Record) -> bool:
    """Tasks are granted all the time, and are not in the status."""
    return after is not before and before != replace(
        after, queue=before.queue, train_seconds=before.train_seconds
    )


def _phase(state: MasterState) -> Any:
    if state.record.ending:
        return state.record.ending.state
    if state.stop_by is not None or state.failure:
        return "stopping"
    if blocked_on(state):
        return "recovering" if state.record.recoveries and state.counts[0] else "starting"
    return "running"


def _nodes(state: MasterState) -> tuple[NodeStatus, ...]:
    record, nodes = state.record, []
    held = collections.defaultdict(list)
    for lane, lease in sorted(record.leases.items()):
        held[lease.holder].append(lane)
    for name, registered in record.nodes.items():
        member = state.members.holder_of(record, name)
        lanes = tuple(held[registered.identity.incarnation])
        nodes.append(
            NodeStatus(
                identity=registered.identity,
                state=_node_state(state, member, lanes),
                silent_s=round(state.now - member.heard_at, 2) if member else 0.0,
                restarts=registered.restarts,
                lanes=lanes,
                vitals=member.vitals if member else Vitals(),
            )
        )
    nodes.sort(key=lambda node: (_ROLE_ORDER.index(node.identity.role), node.identity.index))
    return tuple(nodes)


def _node_state(state: MasterState, member: Member | None, lanes: tuple[int, ...]) -> Any:
    if state.record.ending:
        return "exited"
    if member is None:
        return "running"  # the master itself
    if not member.is_alive:
        return "lost"
    if member.identity.role == "trainer":
        return "running" if lanes else "spare" if state.record.leases else "starting"
    if member.identity.index >= state.recipe.cluster.pservers:
        return "spare"
    own = member.state_in(state.record.generation)
    return "running" if isinstance(own, PserverState) and own.lanes else "loading"
