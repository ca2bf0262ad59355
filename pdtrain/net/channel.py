"""Lines between nodes. They never block, and never raise for what a peer sends.

Any frame may be lost on the way. Whoever needs an answer asks again.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import zmq

from pdtrain.net.frames import OWN_VERSION, Array, Malformed, OtherVersion, Packet, unpack
from pdtrain.net.messages import AnyMessage
from pdtrain.telemetry.process import log

# Plain integers, since arithmetic on pyzmq's enums costs a microsecond.
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_MOST_AT_ONCE = range(1024)  # so that a flood leaves the node time for its other work


class Traffic:
    bytes_in = 0
    bytes_out = 0


class Received(NamedTuple):
    peer: bytes  # who sent it, on a listening channel
    message: AnyMessage
    arrays: list[Array]
    frame: zmq.Frame | None  # where ZeroMQ carried it


class Line:
    """A way to one peer or, on a listening one, to many. For one thread."""

    socket: Any  # readable when `receive` has something

    def __init__(self, traffic: Traffic, address: str) -> None:
        self.address = address
        self._traffic = traffic
        self._complained = False

    def send(self, packet: Packet, peer: bytes = b"") -> None:
        raise NotImplementedError

    def receive(self) -> Iterator[Received]:
        """Yield messages that have arrived. A poll says whether there are more."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def complain(self, fault: Malformed) -> None:
        if not self._complained:
            why = str(fault)[:200]
            log.warning("ignoring a message on %s, and any more like it: %s", self.address, why)
            self._complained = True


class Channel(Line):
    """A line that is a ZeroMQ socket."""

    def __init__(self, traffic: Traffic, zmq_socket: zmq.Socket[bytes], address: str) -> None:
        super().__init__(traffic, address)
        self.socket: zmq.Socket[bytes] = zmq_socket
        self.other_version: OtherVersion | None = None  # the server's, if it has said so
        self._listens = zmq_socket.type == zmq.ROUTER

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
            self._traffic.bytes_out += len(packet.data)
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
                    raise Malformed("it has several frames")
                message, arrays = unpack(frame.buffer)
            except OtherVersion as fault:
                if self._listens:
                    self.send(OWN_VERSION, peer)
                else:
                    self.other_version = fault
                self.complain(fault)
            except Malformed as fault:
                self.complain(fault)
            else:
                yield Received(peer, message, arrays, frame)

    def close(self) -> None:
        self.socket.close(linger=0)
