"""Steps between a trainer and a pserver on one Linux host: a `StepChannel` in shared memory.

ZeroMQ passes each frame through two more threads, which costs a small model a third of its time.
Here kernels write a payload into a buffer that both ends have mapped (`buffers.py`), and
read it from there.
"""

import contextlib
import errno
import itertools
import os
import select
import socket

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.core.errors import TransientError
from pdtrain.core.host.descriptors import EXHAUSTED, HOW_TO_RAISE, OutOfDescriptors
from pdtrain.protocol.messages import Message
from pdtrain.telemetry.log import log
from pdtrain.transport.channel import ChannelBase, Traffic
from pdtrain.transport.shared_memory.buffers import BufferConnection
from pdtrain.transport.socket_file import SocketFile
from pdtrain.transport.step_channel import StepMessage

SCHEME = "shm://"
IS_AVAILABLE = hasattr(os, "memfd_create") and hasattr(select, "epoll")
_MOST_AT_ONCE = 16  # under load there is always another request


def _own_fault(error: OSError) -> OutOfDescriptors | TransientError:
    """Word an error that says nothing about the peer."""
    if error.errno in EXHAUSTED:
        return OutOfDescriptors(error.errno)
    return TransientError(f"cannot pass a message through shared memory: {error.strerror}")


class _SharedChannel(ChannelBase):
    def __init__(self, traffic: Traffic, address: str) -> None:
        super().__init__(traffic, address)
        self._events = select.epoll()
        self._has_been_throttled = False
        self._connections: dict[bytes, BufferConnection] = {}
        self._peers: dict[int, bytes] = {}  # by descriptor
        self.socket = self._events.fileno()

    def allocate(self, words: int, peer: bytes = b"") -> F32:
        connection = self._connections.get(peer)
        return connection.allocate(words) if connection else np.empty(words, np.float32)

    def send(self, message: Message, payload: F32, peer: bytes = b"") -> None:
        if connection := self._connections.get(peer) or self._connect():
            try:
                self._traffic.bytes_out += connection.send(message, payload)
            except ConnectionError:
                self._drop(peer)
            except OSError as error:
                if error.errno != errno.ETOOMANYREFS:
                    raise _own_fault(error) from None
                self._log_throttled()

    def _receive_from(self, peer: bytes) -> list[StepMessage]:
        try:
            message, payload, size = self._connections[peer].receive()
        except BlockingIOError:
            return []
        except ConnectionError:
            self._drop(peer)
            return []
        except OSError as error:
            raise _own_fault(error) from None
        self._traffic.bytes_in += size
        return [(peer, message, payload)]

    def close(self) -> None:
        for peer in list(self._connections):
            self._drop(peer)
        self._events.close()

    def _connect(self) -> BufferConnection | None:
        return None

    def _log_throttled(self) -> None:
        """Linux counts a user's descriptors in transit against the limit. It passes by itself."""
        if not self._has_been_throttled:
            text = "too many file descriptors are in transit, so a message must be sent again. %s"
            log.warning(text, HOW_TO_RAISE)
            self._has_been_throttled = True

    def _add(self, peer: bytes, unix_socket: socket.socket) -> None:
        unix_socket.setblocking(False)
        self._connections[peer], self._peers[unix_socket.fileno()] = (
            BufferConnection(unix_socket),
            peer,
        )
        self._events.register(unix_socket, select.EPOLLIN)

    def _drop(self, peer: bytes) -> None:
        unix_socket = self._connections.pop(peer).socket
        del self._peers[unix_socket.fileno()]
        unix_socket.close()


class SharedListener(_SharedChannel):
    """The pserver's end of a shared-memory channel, which many trainers connect to."""

    def __init__(self, traffic: Traffic, file: SocketFile) -> None:
        super().__init__(traffic, f"{SCHEME}{file.path}")
        self._names = (str(number).encode() for number in itertools.count())
        self._file = file
        self._server = self._listen()

    def receive(self) -> list[StepMessage]:
        self._file.keep(self._listen_again)
        messages = []
        for descriptor, _ in self._events.poll(0, _MOST_AT_ONCE):
            if (peer := self._peers.get(descriptor)) is None:
                self._accept()
            else:
                messages += self._receive_from(peer)
        return messages

    def close(self) -> None:
        super().close()
        self._server.close()

    def _listen(self) -> socket.socket:
        with contextlib.ExitStack() as on_error:
            server = on_error.enter_context(_new_socket())
            server.bind(str(self._file.path))
            server.listen(socket.SOMAXCONN)
            self._events.register(server, select.EPOLLIN)
            on_error.pop_all()
        return server

    def _listen_again(self) -> None:
        old, self._server = self._server, self._listen()
        old.close()

    def _accept(self) -> None:
        try:
            self._add(next(self._names), self._server.accept()[0])
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:
            raise _own_fault(error) from None


class SharedDialer(_SharedChannel):
    """A trainer's end of a shared-memory channel. It connects at the first send."""

    def receive(self) -> list[StepMessage]:
        return self._receive_from(b"") if self._connections else []

    def _connect(self) -> BufferConnection | None:
        attempt = _new_socket()
        if attempt.connect_ex(self.address.removeprefix(SCHEME)):
            attempt.close()
            return None
        self._add(b"", attempt)
        return self._connections[b""]


def _new_socket() -> socket.socket:
    try:
        return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    except OSError as error:
        raise _own_fault(error) from None
