"""The trainer's I/O: it connects the machine to the pservers, the data and the master."""

import functools
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import threadpoolctl

from pdtrain.core.errors import PdtrainError
from pdtrain.data.profile.stream_watch import StreamWatch
from pdtrain.job.bad_rows import append_bad_rows
from pdtrain.job.spec import JobSpec
from pdtrain.node.context import NodeContext
from pdtrain.node.failure import Failure
from pdtrain.node.inbox import Inbox
from pdtrain.node.link_thread import LinkThread
from pdtrain.node.machine import Driver, Log, Publish, Started, Tick
from pdtrain.node.vitals_meter import VitalsMeter
from pdtrain.protocol.frames import Payload
from pdtrain.protocol.messages import Answer, Exit
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.log import log
from pdtrain.telemetry.vitals import Vitals
from pdtrain.trainer.compute import GradientModel
from pdtrain.trainer.datasets import ReadWindow, open_datasets
from pdtrain.trainer.events import (
    AnswerReceived,
    BuildFailed,
    BuildModel,
    Connect,
    ListBadRows,
    LoadWindow,
    ModelBuilt,
    SendFailed,
    SendRequest,
    ShareCores,
    TrainerEvent,
    TrainerInstruction,
    WindowLoaded,
    WindowLoadFailed,
)
from pdtrain.trainer.geo import GeoModel
from pdtrain.trainer.machine import Trainer
from pdtrain.transport.step_channel import StepChannel
from pdtrain.transport.wakeup import Poller

_TICK_MS = 250
_TICK = Tick()


class TrainerProcess:
    """Runs a `Trainer` on real sockets and files."""

    def __init__(self, node: NodeContext, spec: JobSpec) -> None:
        self._node, self._spec = node, spec
        self._meter = VitalsMeter(node.identity, node.job, node.recipe.timers.enabled)
        self._timers = self._meter.timers
        self._machine = Trainer(spec.plan.tasks, node.recipe)
        self._driver = Driver(self._machine, self._carry_out, time.monotonic)
        self._inbox: Inbox[TrainerEvent] = Inbox()
        self._channels: list[StepChannel] = []  # by pserver
        self._pserver_of: dict[Any, int] = {}  # by its channel's socket
        self._poller = Poller([self._inbox.descriptor])
        self._read_window: ReadWindow | None = None
        is_stream = node.recipe.data.follow
        self._watch = StreamWatch(node.recipe, spec.profile, spec.scaling) if is_stream else None
        self._built: tuple[Recipe, GradientModel] | None = None
        self._trainers_on_host = 1
        self._exit: Exit | None = None
        # A read can block for good, so it has a thread of its own, and the trainer still obeys.
        self._loads: queue.SimpleQueue[Callable[[], TrainerEvent]] = queue.SimpleQueue()
        self._link = LinkThread(node, "", self._vitals, self._inbox.put)

    def run(self) -> Exit:
        reader = threading.Thread(target=self._load_windows, name="reader", daemon=True)
        reader.start()
        self._meter.workers.append(reader)
        dispatch = self._driver.dispatch
        dispatch(Started())
        while self._exit is None:
            dispatch(_TICK)
            for event in self._wait_for_events():
                dispatch(event)
        return self._exit

    def close(self) -> None:
        self._link.close()
        self._meter.close()

    def _wait_for_events(self) -> list[TrainerEvent]:
        """Return once a request has all its answers, the inbox has something, or a tick is up."""
        machine, inbox, answered_at = self._machine, self._inbox, 0.0
        events: list[TrainerEvent] = []
        while not events and (ready := self._poller.wait(_TICK_MS)):
            for source in ready:
                if (pserver := self._pserver_of.get(source)) is not None:
                    events += (last_answers := self._receive(pserver))
                    before, answered_at = answered_at, time.monotonic()
                    if last_answers and before:  # the others' answers were in, and this one was not
                        self._meter.lags[pserver] += answered_at - before
            if inbox.descriptor in ready:  # last, since new orders may renumber the pservers
                events += inbox.take_all()
        if machine.is_loading:
            self._timers.lap("wait/evaluate" if machine.is_evaluating else "read")
        else:
            self._timers.lap("wait/pservers" if machine.requests.by_ticket else "wait/idle")
        return events

    def _receive(self, pserver: int) -> list[AnswerReceived]:
        """Pass a pserver's answers on. Those that set a computation off are returned instead."""
        last_answers = []
        for _, message, payload in self._channels[pserver].receive():
            if isinstance(message, Answer):
                event = AnswerReceived(pserver, message, payload)
                if self._machine.requests.lacks_only(pserver, message.ticket):
                    last_answers.append(event)
                else:
                    self._driver.dispatch(event)
        return last_answers

    def _carry_out(self, instruction: TrainerInstruction) -> TrainerEvent | None:
        match instruction:
            case SendRequest():
                try:
                    for pserver, payload in instruction.payloads.items():
                        self._channels[pserver].send(instruction.requests[pserver], payload)
                except PdtrainError as error:
                    return SendFailed(Failure.of(error))
                if instruction.is_new_step:
                    self._timers.lap("send")
            case Publish():
                self._link.publish(instruction)
            case LoadWindow():
                assert self._read_window is not None
                self._loads.put(functools.partial(_load, self._read_window, instruction))
            case ListBadRows(rows):
                append_bad_rows(self._node.job, rows)
            case Log(text):
                log.info("%s", text)
            case Connect(addresses):
                self._connect(addresses)
            case ShareCores(trainers):
                self._trainers_on_host = trainers
                self._set_threads()
            case BuildModel(recipe):
                self._built = None
                try:
                    return ModelBuilt(recipe, self._build(recipe))
                except PdtrainError as error:
                    return BuildFailed(Failure.of(error))
            case Exit():
                self._exit = instruction
        return None

    def _build(self, recipe: Recipe) -> GradientModel:
        self._read_window = open_datasets(self._node.job, self._spec, recipe, self._watch)
        model = (
            GeoModel(recipe, self._timers, self._spec.first_step, self._allocate)
            if recipe.train.mode == "geo"
            else GradientModel(recipe, self._timers, self._allocate)
        )
        self._built = recipe, model
        self._set_threads()
        if recipe.model.device == "cuda":
            from pdtrain.models.layers.torch_module import choose_gpu

            choose_gpu(self._node.identity.index)
        threadpoolctl.threadpool_limits(recipe.cluster.blas_threads)
        self._timers.lap("wait/start")
        return model

    def _set_threads(self) -> None:
        cores, is_local = self._node.identity.cores, self._node.endpoint.bind is None
        if not is_local:  # a trainer that is pinned to its share keeps it
            cores = min(cores, (os.cpu_count() or 1) // self._trainers_on_host)
        if self._built:
            recipe, model = self._built
            model.threads = recipe.threads_of_trainer(cores, is_whole_job_here=is_local)
            log.info("threads for matrix products: %d", model.threads)

    def _connect(self, addresses: tuple[str, ...]) -> None:
        for channel in self._channels:
            channel.close()
        self._channels = list(map(self._node.transport.connect_for_steps, addresses))
        self._pserver_of = {channel.socket: n for n, channel in enumerate(self._channels)}
        self._poller = Poller([self._inbox.descriptor, *self._pserver_of])

    def _allocate(self, words: int, pserver: int) -> Payload:
        """A generation's first request is a claim, so the channels are open by now."""
        return self._channels[pserver].allocate(words)

    def _load_windows(self) -> None:
        while True:
            self._inbox.put_outcome(self._loads.get())

    def _vitals(self) -> Vitals:
        transport = self._node.transport
        return self._meter.vitals(
            bytes_in=transport.bytes_in,
            bytes_out=transport.bytes_out,
            requests=self._machine.requests.sent,
            warnings=self._watch.warnings() if self._watch else (),
            wait=self._machine.wait(time.monotonic()),
        )


def _load(read: ReadWindow, load: LoadWindow) -> TrainerEvent:
    try:
        return WindowLoaded(load.window, read(load))
    except PdtrainError as error:
        return WindowLoadFailed(load.window, Failure.of(error))
