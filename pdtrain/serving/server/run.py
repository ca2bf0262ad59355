"""Starting a server: its port, its token, its model, and its workers."""

import ipaddress
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

import pdtrain
from pdtrain.checkpoint.reader import NoCheckpointYet
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.serving.loaded.newer import has_versions
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.saved_model import open_model
from pdtrain.serving.server.app import TOKEN_VARIABLE
from pdtrain.serving.server.metrics import SharedFigures
from pdtrain.serving.server.service import warm_up
from pdtrain.serving.server.worker import END_SIGNALS, WorkerSettings, run_worker

_BACKLOG = 2048
_WAIT_SECONDS = 0.2
_RESTART_SECONDS = 1.0


def listen(host: str, port: int, *, is_open_to_others: bool) -> socket.socket:
    """Open the port: on loopback, unless there is a token or the user has waived it."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not is_open_to_others and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"on --host {host}, other machines could use the model. Set {TOKEN_VARIABLE} to a "
                "secret that clients must send, or add --no-auth"
            )
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        is_known = isinstance(error, OSError) and (error.errno or 0) > 0
        reason = os.strerror(getattr(error, "errno", 0)) if is_known else "there is no such host"
        raise InputError(
            f"cannot listen on {host}, port {port}: {reason}; choose another --host or --port"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def wait_for_model(location: str, say: Callable[[str], None]) -> None:
    """Return once there is a model to follow. A job may have yet to save its first."""
    is_said = False
    while True:
        try:
            saved = open_model(location)
            break
        except NoCheckpointYet as error:
            if not is_said:
                say(f"{error}; waiting for its first (see checkpoint.every)")
            is_said = True
            time.sleep(_WAIT_SECONDS)
    if not has_versions(saved):
        raise InputError(
            f"{location} is one fixed model, so there is nothing to follow. "
            "Name a job or a published folder, or leave out --follow"
        )


def serve(
    location: str,
    model_file: Path | None,
    listener: socket.socket,
    *,
    workers: int,
    token: str | None,
    follow: bool,
    say: Callable[[str], None],
    on_ready: Callable[[int], None],
) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the model's step."""

    def load() -> Predictor:
        warm_up(model := pdtrain.load(location, model_file=model_file))
        return model

    if follow:
        wait_for_model(location, say)
    settings = WorkerSettings(listener, SharedFigures(workers), token, follow, say)
    if workers == 1:
        model = load()
        run_worker(model, settings, on_ready=lambda: on_ready(model.step))
    else:
        _WorkerPool(load, settings).run(workers, on_ready)


class _WorkerPool:
    """Forks the workers, which share the model's memory until it changes, and replaces the dead."""

    def __init__(self, load: Callable[[], Predictor], settings: WorkerSettings) -> None:
        self._load, self._settings, self._is_ending = load, settings, False
        self._model: Predictor | None = load()

    def run(self, count: int, on_ready: Callable[[int], None]) -> None:
        assert self._model
        for number in END_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_is_ending", True))
        workers = [self._fork(index) for index in range(count)]
        on_ready(self._model.step)
        if self._settings.follow:
            self._model = None  # it would soon be stale, and one more copy
        while not self._is_ending:
            multiprocessing.connection.wait([each.sentinel for each in workers], _WAIT_SECONDS)
            dead = [index for index, each in enumerate(workers) if not each.is_alive()]
            if dead:
                time.sleep(_RESTART_SECONDS)
            for index in () if self._is_ending else dead:
                status = workers[index].exitcode
                self._settings.say(f"worker {index} ended with status {status}; starting another")
                workers[index] = self._fork(index)
        self._settings.listener.close()
        for each in workers:
            each.terminate()
        for each in workers:
            each.join()

    def _fork(self, index: int) -> BaseProcess:
        worker = multiprocessing.get_context("fork").Process(
            target=self._work, args=(index, os.getpid())
        )
        signal.pthread_sigmask(signal.SIG_BLOCK, END_SIGNALS)  # until it has handlers of its own
        worker.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, END_SIGNALS)
        return worker

    def _work(self, index: int, parent: int) -> None:
        os.setsid()  # Ctrl-C is for the parent
        if self._model is None:
            for number in END_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, END_SIGNALS)
        try:
            model = self._model or self._load()
        except (PdtrainError, OSError) as error:
            self._settings.say(f"worker {index} cannot load the model: {error}")
            sys.exit(1)
        run_worker(model, self._settings, index, parent=parent)
