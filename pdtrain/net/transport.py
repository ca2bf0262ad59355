"""ZeroMQ sockets that never block and never raise for what a peer sends.

Any frame may be lost on the way. Whoever needs an answer asks again.
"""

import contextlib
import hashlib
import os
import secrets
import socket
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import zmq

from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.net.frames import MAX_FRAME_BYTES, Array, Malformed, Packet, unpack
from pdtrain.net.messages import AnyMessage
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.process import log

# Plain integers, since arithmetic on pyzmq's enums costs a microsecond.
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_LINGER_MS = 200


@dataclass(frozen=True)
class Endpoint:
    """Where a node listens, and what it tells the others. Without `bind` it is on one host."""

    bind: str | None = None
    advertise: str | None = None


class Received(NamedTuple):
    peer: bytes  # who sent it, on a listening channel
    message: AnyMessage
    arrays: list[Array]
    frame: zmq.Frame


class Channel:
    """One socket, for one thread."""

    def __init__(self, transport: "Transport", zmq_socket: zmq.Socket[bytes], address: str) -> None:
        self.socket = zmq_socket
        self.address = address
        self._transport = transport
        self._listens = zmq_socket.type == zmq.ROUTER
        self._complained = False

    def send(self, packet: Packet, peer: bytes = b"") -> None:
        try:
            if self._listens:
                self.socket.send(peer, _NOBLOCK | _MORE)
            if packet.sends is None:
                self.socket.send(packet.data, _NOBLOCK)
            else:
                frame = zmq.Frame(packet.data, track=True, copy=False)
                assert frame.tracker is not None
                packet.sends.append(frame.tracker)
                self.socket.send(frame, _NOBLOCK, copy=False)
            self._transport.bytes_out += len(packet.data)
        except zmq.Again:
            pass  # the peer's queue is full

    def receive(self) -> Iterator[Received]:
        """Yield the messages that have arrived."""
        while self.socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
            peer = self.socket.recv(_NOBLOCK) if self._listens else b""
            frame = self.socket.recv(_NOBLOCK, copy=False)
            self._transport.bytes_in += len(frame)
            try:
                if frame.more:
                    while self.socket.recv(_NOBLOCK, copy=False).more:
                        pass
                    raise Malformed("it has several frames")
                message, arrays = unpack(frame.buffer)
            except Malformed as fault:
                self.complain(fault)
                continue
            yield Received(peer, message, arrays, frame)

    def complain(self, fault: Malformed) -> None:
        if not self._complained:
            log.warning("ignoring a message on %s, and any more like it: %s", self.address, fault)
            self._complained = True

    def close(self) -> None:
        self.socket.close(linger=0)


class Transport:
    """A process's sockets. Make it after any fork."""

    def __init__(self, job: JobDir) -> None:
        self.bytes_in = self.bytes_out = 0
        self._job = job
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 4096)
        self._socket_files: list[Path] = []

    def listen(self, endpoint: Endpoint) -> Channel:
        listener = self._socket(zmq.ROUTER)
        if endpoint.bind is None:
            path = private_folder(self._job) / secrets.token_hex(4)
            self._socket_files.append(path)
            listener.bind(f"ipc://{path}")
            return Channel(self, listener, f"ipc://{path}")
        host, port = _split(endpoint.bind, "--bind")
        try:
            listener.bind(f"tcp://{socket.gethostbyname(host)}:{port or '*'}")
        except (OSError, zmq.ZMQError) as error:
            raise InputError(f"cannot listen on {endpoint.bind}: {error.strerror}") from None
        port = listener.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        host = socket.gethostname() if host == "0.0.0.0" else host
        public_host, public_port = _split(endpoint.advertise or host, "--advertise")
        return Channel(self, listener, f"tcp://{public_host}:{public_port or port}")

    def connect(self, address: str) -> Channel:
        dealer = self._socket(zmq.DEALER)
        dealer.connect(address)
        return Channel(self, dealer, address)

    def close(self) -> None:
        """Call this once no other thread uses a channel."""
        self._context.destroy(linger=_LINGER_MS)
        for path in self._socket_files:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                path.parent.rmdir()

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


def _split(address: str, option: str) -> tuple[str, str]:
    host, _, port = address.removeprefix("tcp://").partition(":")
    port = "" if port in ("0", "*") else port
    if not host or (port and not (port.isdigit() and int(port) < 65536)):
        raise InputError(f"{option} {address}: expected HOST or HOST:PORT")
    return "0.0.0.0" if host == "*" else host, port
