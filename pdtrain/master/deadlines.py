"""What the job waits for, in words, and how long it may."""

from pdtrain.data.io.paths import as_list
from pdtrain.job.result import EndState
from pdtrain.master.state import MasterState
from pdtrain.master.stream.policy import is_idle
from pdtrain.recipe.units import seconds
from pdtrain.telemetry.identity import node_name


class Deadlines:
    """Notices a job that stands still, lacks a node, or does not stop, for too long."""

    def __init__(self) -> None:
        self._absent_since: dict[str, float] = {}
        self._generation = self._epochs = self._pushes = self._merged = self._windows = 0
        self._looks, self._moved_at = 0, 0.0

    def missed(self, state: MasterState) -> tuple[EndState, str | None] | None:
        """Return how the run should end, if it should."""
        cluster, now = state.recipe.cluster, state.now
        self._absent_since = {name: self._absent_since.get(name, now) for name in _absent(state)}
        if self._has_moved(state) or self._waits_for_input(state):
            self._moved_at = now

        if state.stop_by is not None and not state.record.may_have_trained:
            return "stopped", None  # there is nothing to save
        if state.stop_by is not None and now > state.stop_by:
            if state.generation.save_error:
                return "failed", state.generation.save_error
            why = f"no checkpoint was saved within {cluster.stop_timeout} (cluster.stop_timeout)"
            return "stopped", f"{why}: the job was waiting for {_waiting_for(state)}"
        limit = seconds(cluster.join_timeout)
        if late := [name for name, since in self._absent_since.items() if now - since > limit]:
            what = "; ".join(_describe_absence(state, name) for name in late[:5])
            return "failed", f"gave up after {cluster.join_timeout} (cluster.join_timeout): {what}"
        if now - self._moved_at > seconds(cluster.stall_timeout):
            why = (
                f"the job has made no progress for {cluster.stall_timeout} (cluster.stall_timeout)"
            )
            return "failed", f"{why}: the job was waiting for {_waiting_for(state)}"
        return None

    def _waits_for_input(self, state: MasterState) -> bool:
        """A stream without new input has not stalled, for as long as its input can be listed."""
        before, self._looks = self._looks, state.log.looks if state.log else 0
        return self._looks != before and is_idle(state)

    def _has_moved(self, state: MasterState) -> bool:
        """Only training and evaluation count: no save, retry, restart or rollback does."""
        generation = state.generation
        if not generation.lanes:
            return False
        pushes, epochs = sum(lane.pushes for lane in generation.lanes), len(state.record.history)
        merged = generation.evaluation.merged if generation.evaluation else 0
        # One eval task may be a whole large file.
        windows = sum(trainer.eval_windows for trainer in state.trainer_states())
        has_moved = generation.number == self._generation and (
            pushes > self._pushes
            or epochs > self._epochs
            or merged > self._merged
            or windows > self._windows
        )
        self._generation, self._pushes = generation.number, pushes
        self._epochs, self._merged, self._windows = epochs, merged, windows
        return has_moved


def has_lost_a_pserver(state: MasterState) -> bool:
    return any(name.startswith("pserver") for name in _absent(state))


def why_not_saved(state: MasterState, is_serving: bool) -> str | None:
    """For a job that is failing: say why it should wait no longer for its model to be saved."""
    cluster, waited, save = (
        state.recipe.cluster,
        state.now - state.failing_since,
        state.generation.save,
    )
    if not is_serving and waited > seconds(cluster.failure_timeout):
        return f"it was waiting for {blocked_on(state)}"
    if waited > seconds(cluster.stop_timeout):
        return f"that took over {cluster.stop_timeout} (cluster.stop_timeout)"
    if save and save.position and waited > seconds(cluster.failure_timeout):
        cut = sum(lane.pushes for lane in save.position.lanes)
        if sum(lane.pushes for lane in state.generation.lanes) < cut:
            return "a trainer's last step had reached only some of the pservers"
    return None


def _absent(state: MasterState) -> list[str]:
    """Return the nodes that the job cannot do without, and does not have."""
    members, record = state.members, state.record
    names = [node_name("pserver", n) for n in range(state.recipe.cluster.pservers)]
    holders = {name: members.holder_of(record, name) for name in names}
    missing = [name for name, member in holders.items() if not (member and member.is_alive)]
    has_trainer = any(m.identity.role == "trainer" and m.is_alive for m in members)
    return missing + ([] if has_trainer else ["a trainer"])


def blocked_on(state: MasterState) -> str:
    """Say what keeps the job from training; nothing if it trains."""
    if missing := _absent(state):
        return ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if missing[5:] else "")
    if loading := [name for name, each in state.pservers().items() if not (each and each.lanes)]:
        return f"{', '.join(loading[:5])} to load the model"
    if not state.record.leases:
        return "a trainer to open the data"
    return ""


def _waiting_for(state: MasterState) -> str:
    """Name the nodes that others wait for, from what those say."""
    reads = [
        f"{wait.what} (at {member.identity.name})"
        for member in state.members
        if member.is_alive and (wait := member.vitals.wait) and wait.file
    ]
    if reason := "; ".join(reads[:6]) or blocked_on(state):
        return reason
    if state.recipe.data.follow and (state.log is None or is_idle(state)):
        fault = state.log and state.log.figures.fault
        return f"a listing of {', '.join(as_list(state.recipe.data.train))}" + f": {fault}" * bool(
            fault
        )
    names = {member.identity.incarnation: member.identity.name for member in state.members}
    holders = {lane: names.get(lease.holder, "?") for lane, lease in state.record.leases.items()}
    waits = []
    for member in state.members:
        if (wait := member.vitals.wait) and member.is_alive:
            others = wait.awaited(holders)
            source = f" from {', '.join(others[:3])}" if others else ""
            waits.append(f"{wait.what}{source} (at {member.identity.name})")
    if save := state.generation.save:
        waits.append(f"checkpoint {save.number:06d} to be written")
    return "; ".join(waits[:6]) or "its trainers"


def _describe_absence(state: MasterState, name: str) -> str:
    if name == "a trainer":
        names = [each for each in state.record.nodes if each.startswith("trainer")]
        text = "there is no trainer"
    elif node := state.record.nodes.get(name):
        names = [name]
        text = f"{name} (pid {node.identity.pid} on {node.identity.host}) is gone or silent"
    else:
        return f"{name} has not joined"
    for each in names:
        if (member := state.members.holder_of(state.record, each)) and member.last_error:
            return f"{text}. {each} exited with: {member.last_error}"
    return text
