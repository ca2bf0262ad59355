"""A process's sockets: ipc on one host, TCP between hosts."""

import contextlib
import functools
import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import zmq

from pdtrain.core.errors import PdtrainError
from pdtrain.net import shared
from pdtrain.net.addresses import Endpoint, is_tcp
from pdtrain.net.channel import Channel, Line, Traffic
from pdtrain.net.frames import MAX_FRAME_BYTES
from pdtrain.net.gate import Gate
from pdtrain.net.keys import Key, key_for
from pdtrain.net.tcp import Dialer, Listener
from pdtrain.recipe.keys import seconds
from pdtrain.recipe.load import load_recipe
from pdtrain.recipe.schema import Recipe
from pdtrain.storage.job_dir import JobDir

__all__ = ["Bell", "Channel", "Endpoint", "Line", "Transport", "private_folder", "readable"]

_POLLIN = int(zmq.POLLIN)
_LINGER_MS = 200
_MAX_SOCKETS = 8192  # a dialer takes three, and a trainer may have 1,024 pservers


class Transport(Traffic):
    """Make it after any fork."""

    def __init__(self, job: JobDir) -> None:
        self._job = job
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, _MAX_SOCKETS)
        self._socket_files: list[Path] = []
        self._dialers: list[Dialer] = []
        self._gate: Gate | None = None

    @functools.cached_property
    def key(self) -> Key | None:
        """None where the recipe asks for plain TCP."""
        return key_for(self._job, self._recipe)

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return load_recipe(self._job.recipe)

    def listen(self, endpoint: Endpoint) -> Channel:
        router = self._socket(zmq.ROUTER)
        if endpoint.bind is None:
            router.bind(address := f"ipc://{self._new_path()}")
            return Channel(self, router, address)
        self._gate = self._gate or Gate(self._context, self.key)
        return Listener(
            self, router, self._recipe, self.key, self._gate, endpoint.bind, endpoint.advertise
        )

    def connect(self, address: str, patience: float | None = None) -> Channel:
        """Over TCP, a send fails after `patience` seconds without a connection.

        The default is `cluster.join_timeout`.
        """
        dealer = self._socket(zmq.DEALER)
        if not is_tcp(address):
            dealer.connect(address)
            return Channel(self, dealer, address)
        patience = patience or seconds(self._recipe.cluster.join_timeout)
        dialer = Dialer(self, dealer, self._recipe, self.key, address, patience)
        self._dialers.append(dialer)
        return dialer

    def listen_for_steps(self, endpoint: Endpoint) -> Line:
        if endpoint.bind is None and shared.IS_AVAILABLE:
            return shared.SharedListener(self, self._new_path())
        return self.listen(endpoint)

    def connect_for_steps(self, address: str) -> Line:
        if address.startswith(shared.SCHEME):
            return shared.SharedDialer(self, address)
        return self.connect(address)

    def close(self) -> None:
        """Call this once no other thread uses a channel."""
        if self._gate:
            self._gate.close()
        for dialer in self._dialers:
            dialer.stop_watching()
        self._context.destroy(linger=_LINGER_MS)
        for path in self._socket_files:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                path.parent.rmdir()

    def _new_path(self) -> Path:
        self._socket_files.append(private_folder(self._job) / secrets.token_hex(4))
        return self._socket_files[-1]

    def _socket(self, kind: int) -> zmq.Socket[bytes]:
        made = self._context.socket(kind)
        made.set(zmq.LINGER, 0)
        made.set(zmq.MAXMSGSIZE, MAX_FRAME_BYTES)
        return made


class Bell:
    """Wakes a thread that polls sockets."""

    def __init__(self) -> None:
        self.descriptor, self._rope = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._rope, False)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._rope, b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.descriptor, 4096)


def readable(sources: Iterable[Any], timeout_ms: int) -> list[Any]:
    """Wait for sockets or file descriptors, and return those that can be read."""
    return [each for each, _ in zmq.zmq_poll([(each, _POLLIN) for each in sources], timeout_ms)]


def private_folder(job: JobDir) -> Path:
    """Return the folder for a job's ipc sockets. Their paths are limited to 107 bytes."""
    base = tempfile.gettempdir()
    job_id = hashlib.sha256(os.fsencode(job.path)).hexdigest()[:12]
    folder = Path(
        base if len(os.fsencode(base)) < 50 else "/tmp", f"pdtrain-{os.getuid()}-{job_id}"
    )
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PdtrainError(f"{folder} is open to other users; remove it")
    return folder
