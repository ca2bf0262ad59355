"""Channels between nodes. They never block, and never raise for what a peer sends.

Any frame may be lost on the way. Whoever needs an answer asks again.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import zmq

from pdtrain.protocol.frames import Array, MalformedFrame, Packet
from pdtrain.protocol.messages import AnyMessage
from pdtrain.telemetry.log import log


class Traffic:
    """The bytes that a process's channels have received and sent."""

    bytes_in = 0
    bytes_out = 0


class Received(NamedTuple):
    """One decoded message, with its arrays and its sender."""

    peer: bytes  # who sent it, on a listening channel
    message: AnyMessage
    arrays: list[Array]
    frame: zmq.Frame


class ChannelBase:
    """What every channel has: its address, its count of bytes, and one warning."""

    socket: Any  # readable when `receive` has something

    def __init__(self, traffic: Traffic, address: str) -> None:
        self.address = address
        self.listening_on = (
            address  # for the log: what is bound, which peers may know by another name
        )
        self._traffic = traffic
        self._has_warned = False

    def log_malformed(self, fault: MalformedFrame) -> None:
        if not self._has_warned:
            why = str(fault)[:200]
            log.warning("ignoring a message on %s, and any more like it: %s", self.address, why)
            self._has_warned = True


class Channel(ChannelBase):
    """A connection to one peer or, if it listens, to many. For one thread."""

    def send(self, packet: Packet, peer: bytes = b"") -> None:
        raise NotImplementedError

    def receive(self) -> Iterator[Received]:
        """Yield messages that have arrived. A poll says whether there are more."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
