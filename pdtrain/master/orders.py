"""What each node is told: the state that it should be in, which follows from the master's own."""

import itertools
from collections import Counter

from pdtrain.job.record import Ending, Record
from pdtrain.job.result import EXIT_STATUS
from pdtrain.master import saving
from pdtrain.master.events import SendMessage
from pdtrain.master.membership import Member
from pdtrain.master.state import MasterState
from pdtrain.protocol.messages import (
    DesiredState,
    Exit,
    LaneOrder,
    Orders,
    PserverOrders,
    TrainerOrders,
)
from pdtrain.recipe.load import to_tree
from pdtrain.telemetry.identity import Identity, node_name


class OrderSender:
    """Sends a node its orders in answer to each heartbeat, and whenever they change."""

    def __init__(self, term: int) -> None:
        self._term, self._serials = term, itertools.count(1)
        self._last_sent: dict[str, tuple[int, DesiredState]] = {}  # by incarnation

    def owe_answer(self, identity: Identity) -> None:
        self._last_sent.pop(identity.incarnation, None)

    def refusal(self, peer: bytes, reason: str) -> SendMessage:
        return SendMessage(peer, Orders((self._term, next(self._serials)), 0, Exit(2, reason)))

    def due(self, state: MasterState) -> list[SendMessage]:
        generation, before, messages = state.record.generation, self._last_sent, []
        self._last_sent, by_host = {}, _trainers_by_host(state.record)
        for member in state.members:
            if member.heartbeat is None or member.has_left:
                continue
            desired = _desired_state(state, member, by_host)
            incarnation = member.identity.incarnation
            self._last_sent[incarnation] = (generation, desired)
            if before.get(incarnation) != (generation, desired):
                is_behind = member.heartbeat.generation != generation
                recipe = to_tree(state.recipe) if is_behind else None
                orders = Orders((self._term, next(self._serials)), generation, desired, recipe)
                messages.append(SendMessage(member.peer, orders))
        return messages


def _trainers_by_host(record: Record) -> Counter[str]:
    holders = {lease.holder for lease in record.leases.values()}
    identities = (node.identity for node in record.nodes.values())
    return Counter(each.host for each in identities if each.incarnation in holders)


def _desired_state(state: MasterState, member: Member, by_host: Counter[str]) -> DesiredState:
    record, identity = state.record, member.identity
    if identity.incarnation in record.retired:
        return Exit(0, "the job has scaled down")
    if record.ending:
        return exit_for(record.ending)
    if not state.members.is_registered(record, member):
        return None
    if identity.role == "trainer":
        on_host = by_host[identity.host] or 1
        return _trainer_orders(state, identity.incarnation, on_host) if record.leases else None
    if identity.index >= state.recipe.cluster.pservers:
        return None
    return PserverOrders(record.catalog.head, saving.pause_at(state), saving.save_order(state))


def exit_for(ending: Ending) -> Exit:
    return Exit(EXIT_STATUS[ending.state], ending.error or f"the job has {ending.state}")


def _trainer_orders(state: MasterState, incarnation: str, trainers_on_host: int) -> TrainerOrders:
    record, evaluation = state.record, state.generation.evaluation
    drained = record.queue.issued >= state.spec.plan.tasks
    lanes = tuple(
        LaneOrder(lane, lease.number, record.queue.granted.get(lane, ()), drained)
        for lane, lease in sorted(record.leases.items())
        if lease.holder == incarnation
    )
    pservers = (node_name("pserver", n) for n in range(state.recipe.cluster.pservers))
    addresses = tuple(record.nodes[name].address for name in pservers)
    eval_tasks = evaluation.tasks_of(incarnation) if evaluation else ()
    return TrainerOrders(addresses, state.epoch, lanes, eval_tasks, trainers_on_host)
