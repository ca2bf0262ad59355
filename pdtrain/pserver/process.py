"""The pserver's I/O: it connects the machine to trainers, checkpoints and the master."""

import functools
import threading
import time

from pdtrain.checkpoint.manifest import CorruptCheckpoint
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import Diverged, PdtrainError, TransientError
from pdtrain.core.progress import Progress
from pdtrain.job.spec import JobSpec, checkpoint_at, checkpoints_folder
from pdtrain.models.objectives.progressive import ProgressiveTally
from pdtrain.node.context import NodeContext
from pdtrain.node.failure import Failure
from pdtrain.node.inbox import Inbox
from pdtrain.node.link_thread import LinkThread
from pdtrain.node.machine import Driver, Publish, Tick
from pdtrain.node.vitals_meter import VitalsMeter
from pdtrain.protocol.frames import FrameTooLarge, MalformedFrame
from pdtrain.protocol.messages import Exit, Request, SaveResult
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
    SnapshotDiverged,
    SnapshotWritten,
    WriteSnapshot,
)
from pdtrain.pserver.machine import Pserver
from pdtrain.pserver.shard import GeoShard, GradientShard
from pdtrain.recipe.load import from_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files
from pdtrain.telemetry.log import log
from pdtrain.telemetry.vitals import Vitals
from pdtrain.transport.wakeup import Poller

_IDLE_MS = 1000
_WRITER_POLL_MS = 1


class PserverProcess:
    """Runs a `Pserver` on real sockets and files."""

    def __init__(self, node: NodeContext, spec: JobSpec) -> None:
        self._node, self._spec = node, spec
        self._folder = checkpoints_folder(node.job, spec)
        self._meter = VitalsMeter(node.identity, node.job, node.recipe.timers.enabled)
        self._timers = self._meter.timers
        self._machine = Pserver()
        self._driver = Driver(self._machine, self._carry_out, time.monotonic)
        self._inbox: Inbox[PserverEvent] = Inbox()
        self._awaits_writer = False
        self._exit: Exit | None = None
        self._channel = node.transport.listen_for_steps(node.endpoint)
        self._link = LinkThread(node, self._channel.address, self._vitals, self._inbox.put)
        log.info("listening on %s", self._channel.listening_on)

    def run(self) -> Exit:
        dispatch, channel, inbox = self._driver.dispatch, self._channel, self._inbox
        poller = Poller([channel.socket, inbox.descriptor])
        dispatch(Tick())
        while self._exit is None:
            awaits_writer, self._awaits_writer = self._awaits_writer, False
            ready = poller.wait(_WRITER_POLL_MS if awaits_writer else _IDLE_MS)
            self._timers.lap("snapshot" if awaits_writer else "idle")
            if inbox.descriptor in ready:
                for event in inbox.take_all():
                    dispatch(event)
            for peer, message, payload in channel.receive():
                if isinstance(message, Request):
                    dispatch(RequestReceived(peer, message, payload))
            if awaits_writer:
                dispatch(Tick())
            self._timers.lap("receive")
        return self._exit

    def close(self) -> None:
        self._link.close()
        self._meter.close()

    def _carry_out(self, instruction: PserverInstruction) -> PserverEvent | None:
        match instruction:
            case SendAnswer():
                try:
                    self._channel.send(instruction.answer, instruction.payload, instruction.peer)
                except FrameTooLarge as error:
                    # A trainer checks its requests, so this one is no trainer's.
                    self._channel.log_malformed(MalformedFrame(f"to answer it: {error}"))
                self._timers.lap("send")
            case Publish():
                self._link.publish(instruction)
            case AwaitWriter():
                self._awaits_writer = True
            case RejectRequest(fault):
                self._channel.log_malformed(fault)
            case LoadShard():
                outcome = self._load(instruction)
                self._timers.lap("load")
                return outcome
            case WriteSnapshot(number, _, held_since):
                held = time.monotonic() - held_since
                log.info("checkpoint %06d held pushes for %.4f s", number, held)
                write = functools.partial(self._write, instruction)
                threading.Thread(target=self._inbox.put_outcome, args=[write], daemon=True).start()
            case Exit():
                self._exit = instruction
        return None

    def _load(self, load: LoadShard) -> PserverEvent:
        recipe = from_tree(load.recipe)
        try:
            if load.head is not None and not files.names_in(self._folder):
                # Falling back would abandon one checkpoint after another.
                raise TransientError(f"{self._folder} is empty or missing; is its storage mounted?")
            head = None if load.head is None else Checkpoint(checkpoint_at(self._folder, load.head))
            origin = head.location if head else "the start"
            log.info("generation %d, from %s", load.generation, origin)
            kind = GeoShard if recipe.train.mode == "geo" else GradientShard
            index, threads = self._node.identity.index, self._threads(recipe)
            layout, first_step = self._spec.layout, self._spec.first_step
            allocate = self._channel.allocate
            shard = kind(recipe, layout, first_step, index, head, threads, self._timers, allocate)
        except CorruptCheckpoint as fault:
            log.error("%s", fault)
            return HeadIsCorrupt(str(fault))
        except (PdtrainError, OSError) as error:
            return LoadFailed(Failure.of(error))
        lanes = head.manifest.position.lanes if head else [Progress()] * recipe.lanes
        tally = None
        if recipe.data.follow and index == 0:
            stored = head.manifest.position.progressive if head else None
            tally = ProgressiveTally(recipe, stored.tally if stored else None)
        return ShardLoaded(shard, lanes, recipe.train, tally)

    def _threads(self, recipe: Recipe) -> int:
        cores, is_local = self._node.identity.cores, self._node.endpoint.bind is None
        return recipe.cluster.threads_of_pserver(cores, is_whole_job_here=is_local)

    def _write(self, write: WriteSnapshot) -> PserverEvent:
        location, began = checkpoint_at(self._folder, write.number), time.monotonic()
        try:
            result = write.snapshot.write(write.number, location)
        except Diverged as error:
            return SnapshotDiverged(write.number, Failure.of(error))
        except Exception as error:
            why = f"cannot write to {location}: {getattr(error, 'strerror', None) or error}"
            log.error("%s", why)
            return SnapshotWritten(SaveResult(write.number, error=why))
        size, seconds = sum(file.bytes for file in result.files), time.monotonic() - began
        log.info("wrote %d bytes to %s in %.3f s", size, location, seconds)
        return SnapshotWritten(result)

    def _vitals(self) -> Vitals:
        steps, transport = self._machine.steps, self._node.transport
        return self._meter.vitals(
            bytes_in=transport.bytes_in,
            bytes_out=transport.bytes_out,
            staleness=steps.mean_staleness if steps else None,
            tables=steps.shard.table_sizes() if steps else {},
            progressive=steps.tally.metrics() if steps and steps.tally else None,
            wait=self._machine.wait(time.monotonic()),
        )
