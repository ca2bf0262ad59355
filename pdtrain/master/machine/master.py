"""The master's decisions: what each event means, and what follows from the state as a whole."""

from collections.abc import Sequence

from msgspec.structs import replace

from pdtrain.core.errors import PdtrainError, too_many_bad_rows
from pdtrain.core.progress import Epoch, TaskQueue, ended_epoch, loss_of, step_of
from pdtrain.job.record import Ending, Record
from pdtrain.job.spec import JobSpec
from pdtrain.master import commands, leases
from pdtrain.master.deadlines import Deadlines, has_lost_a_pserver, why_not_saved
from pdtrain.master.evaluation import Evaluation, best_epoch
from pdtrain.master.events import (
    Announce,
    ChainChecked,
    CheckLeadership,
    CommandReceived,
    ConnectionClosed,
    HeartbeatReceived,
    LogChanged,
    ManifestWriteFailed,
    ManifestWritten,
    MasterEvent,
    MasterInstruction,
    RemoveUncommitted,
    WriteResult,
    WriteStatus,
)
from pdtrain.master.machine.changes import Changes
from pdtrain.master.machine.saver import Saver
from pdtrain.master.machine.stream import StreamKeeper
from pdtrain.master.membership import Membership, with_node
from pdtrain.master.orders import OrderSender, exit_for
from pdtrain.master.state import Generation, MasterState
from pdtrain.master.status import StatusBuilder
from pdtrain.master.stream.policy import is_idle
from pdtrain.node.machine import Started, Tick
from pdtrain.protocol.messages import (
    Command,
    Delete,
    Heartbeat,
    PserverState,
    Reply,
    Restore,
    Save,
    Scale,
    Stop,
)
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.units import seconds
from pdtrain.telemetry.identity import Identity

TICK_SECONDS = 0.125  # between two decisions, unless something urgent comes
_EXIT_SECONDS = 3.0  # after the end, for the nodes to get their orders to exit
_Outcome = ManifestWritten | ManifestWriteFailed | ChainChecked


class Master:
    """The machine that registers nodes, leases lanes, ends epochs and commits checkpoints."""

    def __init__(
        self,
        spec: JobSpec,
        job_dir: str,
        recipe: Recipe,
        record: Record,
        identity: Identity,
        fingerprint: str,
    ) -> None:
        """Time starts at 0."""
        durable, record = record, replace(record, term=record.term + 1)
        if not record.ending:
            record = with_node(record.with_recipe(recipe), identity, "", identity.started)
        members, generation = Membership(record), Generation.of(record, 0.0)
        self.state = MasterState(
            spec, job_dir, recipe, record, members, generation, record.train_seconds
        )
        self._changes = Changes(self.state, durable)
        self._saver = Saver(self._changes)
        self._stream = StreamKeeper(self._changes) if recipe.data.follow else None
        self._fingerprint = fingerprint
        self._deadlines, self._status = Deadlines(), StatusBuilder()
        self._orders = OrderSender(record.term)
        self._decision_due = 0.0
        self._timed_until: float | None = None  # up to when `train_seconds` has been counted
        self._exit_by: float | None = None

    def handle(self, event: MasterEvent, now: float) -> list[MasterInstruction]:
        """Messages are only taken in. The next tick decides on all of them together."""
        state = self.state
        if not isinstance(event, _Outcome):  # or a slow write would count as the nodes' silence
            state.now = now
        match event:
            case HeartbeatReceived(peer, heartbeat):
                self._take_heartbeat(peer, heartbeat)
            case CommandReceived(peer, command):
                self._take_command(peer, command)
            case ConnectionClosed(peer):
                state.members.disconnect(peer)
                self._decision_due = now
            case LogChanged() if self._stream:
                self._leave_waiting_untimed()
                if self._stream.take_log(event):
                    self._decision_due = now
            case Tick(wall) if now >= self._decision_due:
                state.wall, self._decision_due = wall, now + TICK_SECONDS
                return self._decide()
            case ManifestWritten(manifest):
                self._saver.make_head(manifest)
                return self._decide()
            case ManifestWriteFailed(reason):
                self._saver.fail(reason)
                return self._decide()
            case ChainChecked():
                self._saver.take_chain_check(event)
                return self._decide()
            case Started():  # the first write of the record fences the master before
                record = state.record
                return [
                    *self._changes.flush(),
                    Announce(record.term),
                    RemoveUncommitted(record.catalog),
                ]
        return []

    def check_invariants(self) -> None:
        self.state.check_invariants()

    def _take_heartbeat(self, peer: bytes, heartbeat: Heartbeat) -> None:
        state, identity = self.state, heartbeat.identity
        is_periodic = heartbeat.vitals and not heartbeat.leaving
        if not (is_periodic and state.members.is_connected(identity, peer)):
            self._decision_due = state.now
        if heartbeat.job != self._fingerprint:
            theirs, own = heartbeat.job.split("/"), self._fingerprint.split("/")
            if theirs[0] != own[0]:
                fault = "belongs to a different job"
            elif theirs[2:] != own[2:]:
                fault = "runs a different version of pdtrain"
            else:
                fault = "has a different recipe"
            reason = f"refused: this node {fault} from the master of {state.job_dir}"
            self._changes.after_record.append(self._orders.refusal(peer, reason))
        elif state.members.add_heartbeat(peer, heartbeat, state.now):
            self._orders.owe_answer(identity)

    def _take_command(self, peer: bytes, command: Command) -> None:
        state = self.state
        self._decision_due = state.now
        try:
            if (state.record.ending or state.failure) and not isinstance(command, Stop):
                how = state.record.ending.state if state.record.ending else "failed"
                raise PdtrainError(f"the job has {how}")
            match command:
                case Save(rotate):
                    state.rotating_requesters |= {peer} if rotate else set()
                    state.save_requesters.append(peer)
                    return
                case Scale(trainers, pservers):
                    commands.check_scale(state, command)
                    if trainers:
                        self._changes.adopt(*commands.with_trainers(state, trainers))
                    if pservers and pservers != state.recipe.cluster.pservers:  # it takes a save
                        state.scale_to = pservers
                        state.scale_requesters.append(peer)
                        return
                case Stop(error=str(error)):
                    self._changes.fail(error)
                case Stop(checkpoint=False):
                    self._changes.end("stopped")
                case Stop() if state.stop_by is None:
                    state.stop_by = state.now + seconds(state.recipe.cluster.stop_timeout)
                case Restore():
                    self._changes.adopt(*commands.restored(state, command))
                    state.train_seconds = command.train_seconds
                case Delete(number):
                    self._changes.set_catalog(state.record.catalog.without(number))
            self._changes.reply([peer], Reply())
        except PdtrainError as error:
            self._changes.reply([peer], Reply(error=str(error), status=error.exit_status))

    def _decide(self) -> list[MasterInstruction]:
        state, before = self.state, self._changes.durable
        timeout = seconds(state.recipe.cluster.failure_timeout)
        state.members.detect_failures(state.now, timeout)
        settled = None
        while (
            settled is not state.record
            and not state.record.ending
            and not self._saver.awaits_outcome
        ):
            settled, pservers = state.record, state.recipe.cluster.pservers
            self._changes.set_record(
                state.members.with_nodes_updated(settled, pservers, timeout, state.wall)
            )
            self._advance()
        self._saver.end_decision()
        state.members.forget_silent(state.record, state.now - 2 * timeout)
        instructions = [*self._changes.flush(), *self._orders.due(state)]
        if self._status.is_due(state):
            instructions.insert(0, CheckLeadership())
        if state.record.ending:
            instructions += self._wind_down(state.record.ending)
        elif status := self._status.update(state, before):
            instructions.append(WriteStatus(status))
        return instructions

    def _advance(self) -> None:
        state = self.state
        self._handle_failures()
        pservers = [each for each in state.pservers().values() if each and each.lanes]
        is_serving = len(pservers) == state.recipe.cluster.pservers
        if is_serving and not state.record.ending:
            self._take_progress(pservers)
        if self._stream and not state.record.ending:
            self._stream.advance()
        self._enforce_deadlines(is_serving)
        if not state.record.ending and not state.failure:
            self._changes.set_record(leases.with_lanes_leased(state, is_serving))
            self._changes.set_record(leases.with_tasks_granted(state))
            if state.record.leases and self._timed_until is None:
                self._timed_until = state.now
        if is_serving and not (state.record.ending or state.failure or self._stream):
            self._evaluate(pservers)
        if is_serving and not state.record.ending:
            self._saver.advance(pservers)

    def _handle_failures(self) -> None:
        state, record = self.state, self.state.record
        for member in state.members:
            heartbeat = member.heartbeat
            if not (
                heartbeat and heartbeat.failure and state.members.is_registered(record, member)
            ):
                continue
            if heartbeat.generation in (0, record.generation):
                error = f"{member.identity.name}: {heartbeat.failure}"
                if heartbeat.failure_kind == "permanent":
                    self._changes.fail(error)
                elif heartbeat.failure_kind == "diverged":
                    self._changes.end("failed", error)
                    return
        head = record.catalog.head_entry
        faults = [each.corruption for each in state.pservers().values() if each and each.corruption]
        if faults and head and head.parent is not None and record.can_go_on_from(head.parent):
            self._changes.note(f"{faults[0]}; falling back to checkpoint {head.parent:06d}")
            self._changes.set_record(
                state.record.rolled_back(replace(record.catalog, head=head.parent))
            )
        elif faults:
            self._changes.end(
                "failed", f"{faults[0]}, and there is no earlier checkpoint to fall back to"
            )

    def _enforce_deadlines(self, is_serving: bool) -> None:
        state = self.state
        if not state.failure and (missed := self._deadlines.missed(state)):
            how, error = missed
            if how == "failed" and error and not state.generation.save_error:
                self._changes.fail(error)
            else:
                self._changes.end(how, error)
        if state.failure and (not state.record.may_have_trained or has_lost_a_pserver(state)):
            self._changes.end("failed")
        elif state.failure and (why := why_not_saved(state, is_serving)):
            self._changes.end("failed", f"The model could not be saved first: {why}")

    def _take_progress(self, pservers: Sequence[PserverState]) -> None:
        state, generation = self.state, self.state.generation
        by_lane = zip(*(pserver.lanes for pserver in pservers), strict=True)
        lanes = [min(lane, key=lambda progress: progress.pushes) for lane in by_lane]
        if lanes != generation.lanes and generation.lanes and self._timed_until is not None:
            state.train_seconds += state.now - self._timed_until
            self._timed_until = state.now
        generation.lanes = lanes
        if generation.loaded_at is None:
            generation.loaded_at = state.now
        data = state.recipe.data
        if self._stream:
            self._stream.check_bad_rows()
        elif state.bad_rows > (limit := data.bad_row_limit(state.spec.plan.rows)):
            example = next(lane.last_bad_row for lane in lanes if lane.bad_rows)
            self._changes.fail(too_many_bad_rows(example, limit, data.max_bad_share))

    def _leave_waiting_untimed(self) -> None:
        if self._timed_until is not None and (self.state.log is None or is_idle(self.state)):
            self._timed_until = self.state.now

    def _evaluate(self, pservers: Sequence[PserverState]) -> None:
        state, record, generation = self.state, self.state.record, self.state.generation
        if any(ended_epoch(pserver.lanes) != len(record.history) for pserver in pservers):
            return
        if generation.evaluation is None:
            generation.evaluation = Evaluation(record.eval_tasks, state.recipe)
        for trainer in state.trainer_states():
            for task, tally in trainer.eval_results.items():
                generation.evaluation.accept(task, tally)
        trainers = state.members.ready_trainers(record)
        generation.evaluation.assign([member.identity.incarnation for member in trainers])
        if (metrics := generation.evaluation.metrics()) is None:
            return
        generation.evaluation = None
        data, bad = state.recipe.data, int(metrics.get("bad_rows") or 0)
        if bad > (limit := data.bad_row_limit(bad + int(metrics.get("rows") or 0))):
            example = f"the eval data has {bad} bad rows; see bad_rows.txt"
            self._changes.fail(too_many_bad_rows(example, limit, data.max_bad_share))
            return
        lanes = generation.lanes
        epoch = Epoch(step_of(lanes), loss_of(lanes), metrics, weight=sum(n.weight for n in lanes))
        is_best = best_epoch([*record.history, epoch], state.recipe) == len(record.history)
        epoch = replace(epoch, awaits_best=is_best, eval_digest=record.eval_digest)
        history = (*record.history, epoch)
        self._changes.update(history=history, queue=TaskQueue(), train_seconds=state.train_seconds)

    def _wind_down(self, ending: Ending) -> list[MasterInstruction]:
        state, instructions = self.state, list[MasterInstruction]()
        if self._exit_by is None:
            self._exit_by = state.now + _EXIT_SECONDS
            instructions.append(RemoveUncommitted(state.record.catalog))
            instructions += [WriteStatus(self._status.build(state)), WriteResult(state.record)]
        if state.now >= self._exit_by or not any(member.is_alive for member in state.members):
            # This status has each node's last timers.
            instructions += [WriteStatus(self._status.build(state)), exit_for(ending)]
        return instructions
