"""A channel that is a ZeroMQ socket."""

import struct
from collections.abc import Iterator

import zmq

from pdtrain.protocol.frames import OWN_VERSION, MalformedFrame, Packet, VersionMismatch, unpack
from pdtrain.transport.channel import Channel, Received, Traffic
from pdtrain.transport.socket_file import SocketFile

# Plain integers, since arithmetic on pyzmq's enums costs a microsecond.
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_MOST_AT_ONCE = range(1024)  # so that a flood leaves the node time for its other work


def next_event(monitor: zmq.Socket[bytes]) -> tuple[int, int]:
    """Return a monitored event and its value. pyzmq's own reader imports asyncio, of 2 MB."""
    event, value = struct.unpack("=HI", monitor.recv_multipart()[0])
    return event, value


class ZmqChannel(Channel):
    """A channel that is a ZeroMQ socket."""

    def __init__(self, traffic: Traffic, zmq_socket: zmq.Socket[bytes], address: str) -> None:
        super().__init__(traffic, address)
        self.socket: zmq.Socket[bytes] = zmq_socket
        self.other_version: VersionMismatch | None = None  # the server's, if it has said so
        self._listens = zmq_socket.type == zmq.ROUTER

    def send(self, packet: Packet, peer: bytes = b"") -> None:
        data = packet.data
        try:
            if self._listens:
                self.socket.send(peer, _NOBLOCK | _MORE)
            if packet.sends is None:
                self.socket.send(data, _NOBLOCK)
            else:
                frame = zmq.Frame(data, track=True, copy=False)
                assert frame.tracker is not None
                packet.sends.append(frame.tracker)
                self.socket.send(frame, _NOBLOCK, copy=False)
            self._traffic.bytes_out += len(data)
        except zmq.Again:
            pass  # the peer's queue is full

    def receive(self) -> Iterator[Received]:
        for _ in _MOST_AT_ONCE:
            if not self.socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                return
            peer = self.socket.recv(_NOBLOCK) if self._listens else b""
            frame = self.socket.recv(_NOBLOCK, copy=False)
            self._traffic.bytes_in += len(frame)
            try:
                if frame.more:
                    while self.socket.recv(_NOBLOCK, copy=False).more:
                        pass
                    raise MalformedFrame("it has several frames")
                message, arrays = unpack(frame.buffer)
            except VersionMismatch as fault:
                if self._listens:
                    self.send(OWN_VERSION, peer)
                else:
                    self.other_version = fault
                self.log_malformed(fault)
            except MalformedFrame as fault:
                self.log_malformed(fault)
            else:
                yield Received(peer, message, arrays, frame)

    def close(self) -> None:
        self.socket.close(linger=0)


class IpcListener(ZmqChannel):
    """The server's end of a channel on one host."""

    def __init__(self, traffic: Traffic, router: zmq.Socket[bytes], file: SocketFile) -> None:
        super().__init__(traffic, router, f"ipc://{file.path}")
        self._file = file
        self._bind()

    def receive(self) -> Iterator[Received]:
        self._file.keep(self._bind)
        return super().receive()

    def _bind(self) -> None:
        """An earlier binding stays, since to unbind it would end its connections."""
        self.socket.bind(self.address)
