"""Channels between trainers and pservers, whose messages have one payload of 4-byte words."""

from typing import Any, Protocol

import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.protocol.frames import NO_PAYLOAD, MalformedFrame, Packer
from pdtrain.protocol.messages import AnyMessage, Message
from pdtrain.transport.channel import Channel

# Who sent it (on a listening channel), the message, and its payload.
StepMessage = tuple[bytes, AnyMessage, F32]


class StepChannel(Protocol):
    """Like a `Channel`, it never blocks, may lose any message, and is for one thread."""

    socket: Any  # readable when `receive` has something
    address: str
    listening_on: str

    def allocate(self, words: int, peer: bytes = b"") -> F32:
        """Return memory in which to write a payload for this peer. It does no I/O.

        The memory is the caller's for as long as it keeps a view of it.
        """

    def send(self, message: Message, payload: F32, peer: bytes = b"") -> None:
        """Send an array or its beginning, any number of times. It must not change afterwards."""

    def receive(self) -> list[StepMessage]:
        """Return messages that have arrived. A poll says whether there are more."""

    def close(self) -> None: ...

    def log_malformed(self, fault: MalformedFrame) -> None: ...


class FramedSteps:
    """A `StepChannel` through ZeroMQ. A payload is the one array of its frame."""

    _MOST_AT_ONCE = 16  # under load there is always another request

    def __init__(self, channel: Channel) -> None:
        self._channel, self._packer = channel, Packer()
        self.socket, self.address = channel.socket, channel.address
        self.listening_on = channel.listening_on

    def allocate(self, words: int, peer: bytes = b"") -> F32:
        return self._packer.allocate(words)

    def send(self, message: Message, payload: F32, peer: bytes = b"") -> None:
        self._channel.send(self._packer.pack(message, [payload] if len(payload) else ()), peer)

    def receive(self) -> list[StepMessage]:
        messages: list[StepMessage] = []
        for peer, message, arrays, _ in self._channel.receive():
            payload = arrays[0] if arrays else NO_PAYLOAD
            if len(arrays) > 1 or payload.dtype != np.float32 or payload.ndim != 1:
                self.log_malformed(MalformedFrame("its arrays are not a step's payload"))
            else:
                messages.append((peer, message, payload))
            if len(messages) == self._MOST_AT_ONCE:
                break
        return messages

    def close(self) -> None:
        self._channel.close()

    def log_malformed(self, fault: MalformedFrame) -> None:
        self._channel.log_malformed(fault)
