"""The master's I/O: it connects the machine to a socket, the job directory and the checkpoints."""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Iterator

import zmq
from msgspec.structs import replace

from pdtrain.checkpoint.chain import GrowingChain, missing_from_chain
from pdtrain.checkpoint.cleanup import remove_checkpoint, remove_leftovers, remove_unlisted
from pdtrain.checkpoint.commit import commit_checkpoint
from pdtrain.checkpoint.manifest import Manifest
from pdtrain.core.errors import PdtrainError, TransientError
from pdtrain.core.host.clock import AwakeClock, polling
from pdtrain.core.progress import entries_begun, entries_learnt
from pdtrain.data.input.direct.planner import plan_epoch
from pdtrain.job.lifecycle import write_result
from pdtrain.job.recipe import discard_recipe_drafts, read_recipe, replace_recipe
from pdtrain.job.record import read_record, write_record
from pdtrain.job.run.reserve import free_reserve, write_reserve
from pdtrain.job.spec import JobSpec, checkpoint_at, checkpoints_folder
from pdtrain.job.status import Status, touch_status
from pdtrain.job.task_log import append_entry, has_entry
from pdtrain.master.connections import Connections
from pdtrain.master.events import (
    Announce,
    ChainChecked,
    CheckChain,
    CheckLeadership,
    CommandReceived,
    ConnectionClosed,
    FollowLog,
    HeartbeatReceived,
    ManifestWriteFailed,
    ManifestWritten,
    MasterEvent,
    MasterInstruction,
    RemoveCheckpoint,
    RemoveUncommitted,
    SendMessage,
    WriteManifest,
    WriteRecipe,
    WriteRecord,
    WriteResult,
    WriteStatus,
)
from pdtrain.master.exporters.outputs import Outputs
from pdtrain.master.machine.master import TICK_SECONDS, Master
from pdtrain.master.stream.follower import Follower
from pdtrain.node.context import NodeContext
from pdtrain.node.inbox import Inbox
from pdtrain.node.link import HEARTBEAT_SECONDS
from pdtrain.node.machine import Driver, Log, Started, Tick
from pdtrain.node.vitals_meter import VitalsMeter
from pdtrain.protocol.frames import Packer
from pdtrain.protocol.messages import Command, Exit, Heartbeat
from pdtrain.recipe.units import seconds
from pdtrain.storage.versioned_file import Superseded
from pdtrain.telemetry.log import log
from pdtrain.transport.wakeup import readable
from pdtrain.transport.zeromq import next_event

_OBJECTS_PER_COLLECTION = 2000  # the command's own limit would let megabytes of garbage pile up


class MasterProcess:
    """Runs a `Master` on real sockets and files."""

    def __init__(self, node: NodeContext, spec: JobSpec) -> None:
        self._node, self._job, self._spec = node, node.job, spec
        self._folder = checkpoints_folder(node.job, spec)
        self._record_file = node.job.record_file()
        self._meter = VitalsMeter(node.identity, node.job, node.recipe.timers.enabled)
        self._outputs: Outputs | None = None  # once this master leads
        self._packer = Packer()
        self._connections = Connections()
        self._exit: Exit | None = None
        self._is_closed = threading.Event()
        self._chain = GrowingChain(self._folder) if node.recipe.data.follow else None
        self._inbox: Inbox[MasterEvent] = Inbox()
        self._follower: Follower | None = None  # of a stream, once this master leads
        self._channel = node.transport.listen(node.endpoint)
        self._disconnects = self._channel.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)

    def run(self) -> Exit:
        dispatch, timers = self._take_over().dispatch, self._meter.timers
        with contextlib.suppress(OSError):
            write_reserve(self._job)
        threading.Thread(target=self._keep_touching_status, daemon=True).start()
        if self._first_recipe.data.follow:
            gc.set_threshold(_OBJECTS_PER_COLLECTION)
            self._follower = Follower(self._job, self._first_recipe, self._inbox.put)
        dispatch(Tick(time.time()))
        sources = [self._channel.socket, self._disconnects, self._inbox.descriptor]
        while self._exit is None:
            readable(sources, int(TICK_SECONDS * 1e3))
            timers.lap("idle")
            for event in self._inbox.take_all():
                dispatch(event)
            for peer, message, _, frame in self._channel.receive():
                if isinstance(message, Heartbeat) and frame is not None:
                    self._connections.add(frame.get(zmq.SRCFD), peer)
                    dispatch(HeartbeatReceived(peer, message))
                elif isinstance(message, Command):
                    dispatch(CommandReceived(peer, message))
            for peer in self._connections.end_turn(self._closed_descriptors()):
                dispatch(ConnectionClosed(peer))
            dispatch(Tick(time.time()))
            timers.lap("decide")
        return self._exit

    def close(self) -> None:
        self._is_closed.set()
        self._meter.close()
        if self._follower:
            self._follower.close()
        if self._outputs:
            self._outputs.close()

    def _closed_descriptors(self) -> Iterator[int]:
        while self._disconnects.poll(0):
            yield next_event(self._disconnects)[1]

    def _take_over(self) -> Driver[MasterEvent, MasterInstruction]:
        node, path = self._node, str(self._job.path)
        while True:
            node.registry.await_lead()
            record = read_record(self._record_file)
            self._first_recipe = recipe = read_recipe(self._job)
            machine = Master(self._spec, path, recipe, record, node.identity, node.fingerprint)
            driver = Driver(machine, self._carry_out, AwakeClock().now)
            with contextlib.suppress(Superseded):
                driver.dispatch(Started())
                return driver

    def _carry_out(self, instruction: MasterInstruction) -> MasterEvent | None:
        match instruction:
            case SendMessage(peer, message):
                self._channel.send(self._packer.pack(message), peer)
            case CheckLeadership():
                self._check_leadership()
            case WriteRecord(record):
                self._write_with_retries(lambda: self._log_tasks(len(record.history)))
                self._write_with_retries(lambda: write_record(self._record_file, record))
            case WriteRecipe(recipe):
                self._write_with_retries(
                    lambda: replace_recipe(self._job, recipe, self._check_leadership)
                )
            case FollowLog() if self._follower:
                self._follower.follow(instruction)
            case CheckChain(number):
                return self._check_chain(number)
            case WriteManifest(manifest):
                return self._write_manifest(manifest)
            case RemoveCheckpoint(number, was_listed):
                try:
                    if was_listed:
                        remove_checkpoint(self._folder, number)
                    else:
                        remove_unlisted(self._job, self._spec, number)
                except OSError as error:
                    log.warning("cannot remove checkpoint %06d: %s", number, error)
            case RemoveUncommitted(catalog):
                remove_leftovers(self._job, self._spec, catalog)
            case WriteStatus(status):
                self._write_status(status)
            case WriteResult(record):
                self._write_with_retries(lambda: write_result(self._job, self._spec, record))
            case Announce(term):
                discard_recipe_drafts(self._job)
                if read_recipe(self._job) != self._first_recipe:
                    raise Superseded("the last master changed the recipe as this one took over")
                self._node.registry.announce(self._node.identity, self._channel.address)
                log.info("master of term %d, listening on %s", term, self._channel.listening_on)
            case Log(text):
                log.info("%s", text)
            case Exit():
                self._exit = instruction
        return None

    def _log_tasks(self, epoch: int) -> None:
        """Orders follow from the record, so an epoch's tasks are durable before it is."""
        recipe, spec = self._node.recipe, self._spec
        has_epochs = recipe.data.reader == "direct" and not recipe.data.follow
        if has_epochs and not has_entry(self._job, epoch):
            self._check_leadership()  # or the job may have started afresh, with other files
            append_entry(self._job, epoch, plan_epoch(spec.files, recipe, epoch, spec.plan.tasks))

    def _check_leadership(self) -> None:
        if not self._record_file.is_current():
            raise Superseded("another master has taken over")

    def _check_chain(self, number: int) -> ChainChecked:
        try:
            if self._chain:
                return ChainChecked(number, self._chain.missing(number))
            return ChainChecked(number, missing_from_chain(checkpoint_at(self._folder, number)))
        except (OSError, TransientError) as error:  # a full checkpoint is then the safe choice
            return ChainChecked(number, str(error))

    def _write_manifest(self, manifest: Manifest) -> MasterEvent:
        location = checkpoint_at(self._folder, manifest.number)
        parent = manifest.parent if manifest.kind == "delta" else None
        if parent is not None and (missing := self._check_chain(parent).missing):
            return ManifestWriteFailed(f"it builds on earlier checkpoints, and {missing}")
        if self._follower:
            lanes = manifest.position.lanes
            start, stop = entries_learnt(lanes), entries_begun(lanes)
            excerpt = self._follower.excerpt(start, stop, manifest.number, parent)
            manifest = replace(manifest, stream=excerpt)
        try:
            commit_checkpoint(location, manifest)
        except OSError as error:
            return ManifestWriteFailed(f"cannot write to {location}: {error.strerror or error}")
        return ManifestWritten(manifest)

    def _write_with_retries(self, write: Callable[[], None]) -> None:
        """The job cannot go on without this write, so wait for room on the disk."""
        why = ""
        for _ in polling(seconds(self._node.recipe.cluster.join_timeout), 0.5):
            try:
                return write()
            except OSError as error:
                why = f"cannot write to {self._job.path}: {error.strerror}"
                if not self._job.exists():
                    break
                log.warning("%s; trying again", why)
                with contextlib.suppress(OSError):
                    free_reserve(self._job)
        raise PdtrainError(why)

    def _write_status(self, status: Status) -> None:
        transport = self._node.transport
        own = self._meter.vitals(bytes_in=transport.bytes_in, bytes_out=transport.bytes_out)
        nodes = tuple(
            replace(node, vitals=own) if node.identity.role == "master" else node
            for node in status.nodes
        )
        self._outputs = self._outputs or Outputs(self._job, self._node.recipe.metrics)
        self._outputs.export(replace(status, nodes=nodes))

    def _keep_touching_status(self) -> None:
        """So a master that is busy with slow storage is not taken for a dead one."""
        while not self._is_closed.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                touch_status(self._job)
