"""Values that no node of this job would send, though their types are right.

A node checks what comes to its TCP port, so its state machine need not.
"""

import math
import time
from collections.abc import Callable

from pdtrain.protocol.frames import MalformedFrame
from pdtrain.protocol.messages import (
    AnyMessage,
    Claim,
    Heartbeat,
    PserverState,
    Restore,
    StepRequest,
    TrainerState,
)
from pdtrain.recipe.cluster import MAX_NODES
from pdtrain.recipe.schema import Recipe

_MAX_COUNT = 1 << 48  # a million a second for eight years
_MAX_NAME = 256
_MAX_CLOCK_SKEW_SECONDS = 366 * 86400


class Validator:
    """Checks the values in messages against a job's recipe."""

    def __init__(self, recipe: Recipe, is_dialable: Callable[[str], bool]) -> None:
        self._is_dialable = is_dialable
        self._lanes = recipe.lanes

    def check(self, message: AnyMessage) -> None:
        match message:
            case StepRequest():
                _check_counts(
                    message.ticket, message.lease, message.pushes_before, message.examples
                )
                if after := message.after:
                    _check_counts(after.pushes, after.batches, after.examples, after.cursor.epoch)
            case Claim():
                _check_counts(message.ticket, message.lease)
            case Heartbeat():
                self._check_heartbeat(message)
            case Restore():
                _check_counts(message.number, message.eval_tasks, message.train_seconds)

    def _check_heartbeat(self, heartbeat: Heartbeat) -> None:
        identity, state = heartbeat.identity, heartbeat.state
        _check_counts(
            heartbeat.serial, heartbeat.generation, identity.pid, identity.cores, identity.started
        )
        names = (identity.incarnation, identity.host, identity.machine)
        if (
            identity.role == "master"
            or not 0 <= identity.index < MAX_NODES
            or identity.started > time.time() + _MAX_CLOCK_SKEW_SECONDS
            or max(map(len, names)) > _MAX_NAME
        ):
            raise MalformedFrame("it reports on a node that cannot exist")
        is_pserver = identity.role == "pserver"
        if not self._is_dialable(heartbeat.address) if is_pserver else heartbeat.address:
            raise MalformedFrame("it reports an address that cannot exist")
        if state is not None and isinstance(state, PserverState) != is_pserver:
            raise MalformedFrame("it reports another role's state")
        if isinstance(state, PserverState):
            if len(state.lanes) not in (0, self._lanes):
                raise MalformedFrame("it reports on lanes that the job does not have")
            for lane in state.lanes:
                _check_counts(
                    lane.pushes, lane.batches, lane.examples, lane.bad_rows, lane.cursor.epoch
                )
        elif isinstance(state, TrainerState) and not state.wants.keys() <= set(range(self._lanes)):
            raise MalformedFrame("it reports on lanes that the job does not have")
        if vitals := heartbeat.vitals:
            _check_counts(vitals.memory_bytes, vitals.requests, abs(vitals.uptime_s), vitals.cpu_s)
            if vitals.wait and not math.isfinite(vitals.wait.seconds):
                raise MalformedFrame("it reports a waiting time that is not a finite number")


def _check_counts(*values: float) -> None:
    for value in values:
        if not 0 <= value < _MAX_COUNT:
            raise MalformedFrame(f"it reports a count of {value}, which is out of range")
