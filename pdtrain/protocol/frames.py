"""A message as one frame: a prefix, a typed header, then raw arrays.

A large frame is sent without a copy, so ZeroMQ reads its buffer long after `send` has returned.
`Packer` is the one place that writes to such buffers and decides when one may be written again.
"""

import math
import struct
import weakref
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import zmq
from numpy.typing import NDArray

from pdtrain.core.errors import PdtrainError
from pdtrain.protocol.messages import PROTOCOL_VERSION, AnyMessage, Message

Array = NDArray[Any]
Payload = NDArray[np.float32]  # of a step: see `step_layout`
NO_PAYLOAD: Payload = np.empty(0, np.float32)

MAX_FRAME_BYTES = 256 << 20
MAX_HEADER_BYTES = 64 << 20
ZERO_COPY_BYTES = 64 << 10
_SPARE_BUFFERS = 64
_HEADER_ROOM = 64 << 10  # in front of a payload; a longer header costs a copy of the payload

_PREFIX = struct.Struct("<4sII")  # the same in every protocol version: magic, version, header size
_MAGIC = b"pdtr"
_DTYPES: dict[str, np.dtype[Any]] = {
    np.dtype(code).char: np.dtype(code) for code in ("f4", "u8", "u2", "i1")
}
_MAX_DIMENSIONS = 4
_SMALL_HEADER_BYTES = 256 << 10
_MAX_HEADER_VALUES = 500_000  # decoded, a value of one byte can take a hundred
_Shape = Annotated[
    tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=_MAX_DIMENSIONS)
]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[AnyMessage, list[tuple[str, _Shape]]]).decode


class MalformedFrame(Exception):
    """A frame that no node of this protocol version sends."""


class FrameTooLarge(PdtrainError):
    """A message that no frame can hold."""


class VersionMismatch(MalformedFrame):
    """A frame of another protocol version."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"it speaks protocol version {version}, and this pdtrain version {PROTOCOL_VERSION}; "
            "install the same pdtrain on every host"
        )


class Packet:
    """A frame that is ready to be sent, any number of times."""

    __slots__ = ("__weakref__", "data", "sends")

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        # For a frame that is sent without a copy: one tracker per send.
        self.sends: list[zmq.MessageTracker] | None = None


# The answer to a frame of another version. Every version can read it, and none answers it again.
OWN_VERSION = Packet(_PREFIX.pack(_MAGIC, PROTOCOL_VERSION, 0))


class _Buffer:
    def __init__(self, size: int) -> None:
        self.memory = np.empty(size, np.uint8).data
        self.sends: list[zmq.MessageTracker] = []
        self._packet: weakref.ref[Packet] | None = None

    def is_free(self) -> bool:
        """Nobody can send it again, and every send has completed."""
        return (self._packet is None or self._packet() is None) and self.sends_completed()

    def sends_completed(self) -> bool:
        return all(tracker.done for tracker in self.sends)

    def lend(self, size: int) -> Packet:
        packet = Packet(self.memory[:size])
        self.sends = packet.sends = []
        self._packet = weakref.ref(packet)
        return packet


class Packer:
    """Packs messages into buffers that it uses again. For one thread."""

    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []
        self._unpacked: weakref.WeakValueDictionary[int, Payload] = weakref.WeakValueDictionary()

    def allocate(self, words: int) -> Payload:
        """Return memory for a payload that must not change once it has been packed.

        Its first frame, or that of its beginning, is made around it, and is never written again.
        """
        memory = np.empty(_HEADER_ROOM // 4 + words, np.float32)
        self._unpacked[id(memory)] = memory
        return memory[_HEADER_ROOM // 4 :]

    def pack(self, message: Message, arrays: Sequence[Array] = ()) -> Packet:
        """Copy the arrays into a frame, unless `allocate` gave the only one."""
        header = _encode((message, [(array.dtype.char, array.shape) for array in arrays]))
        pieces: list[Any] = [_PREFIX.pack(_MAGIC, PROTOCOL_VERSION, len(header)), header]
        size = _PREFIX.size + len(header)
        for array in arrays:
            if length := array.nbytes:
                pieces += (bytes(-size % 16), array)
                size += -size % 16 + length
        if size > MAX_FRAME_BYTES:
            raise FrameTooLarge(
                f"a message of {size >> 20} MiB is over the limit of {MAX_FRAME_BYTES >> 20} MiB; "
                "launch again with more cluster.pservers, or use a lower train.batch_size"
            )
        if size < ZERO_COPY_BYTES:
            return Packet(b"".join(pieces))
        if len(arrays) == 1 and (packet := self._around(arrays[0], b"".join(pieces[:-1]))):
            return packet
        buffer, at = self._free_buffer(size), 0
        for piece in pieces:
            raw = memoryview(piece).cast("B")
            buffer.memory[at : at + len(raw)] = raw
            at += len(raw)
        return buffer.lend(size)

    def _around(self, payload: Array, head: bytes) -> Packet | None:
        memory = self._unpacked.pop(id(payload.base), None)
        if memory is None or len(head) > _HEADER_ROOM:
            return None
        data = memory.data.cast("B")[_HEADER_ROOM - len(head) : _HEADER_ROOM + payload.nbytes]
        data[: len(head)] = head
        packet = Packet(data)
        packet.sends = []
        return packet

    def _free_buffer(self, size: int) -> _Buffer:
        """Never waits for a send, since its peer may be frozen: it takes another buffer."""
        for buffer in self._buffers:
            if len(buffer.memory) >= size and buffer.is_free():
                return buffer
        self._buffers.append(_Buffer(size + size // 4))
        del self._buffers[:-_SPARE_BUFFERS]
        return self._buffers[-1]


def unpack(frame: bytes | memoryview) -> tuple[AnyMessage, list[Array]]:
    """Return a frame's message, and its arrays as views. No length in it is taken on trust."""
    try:
        magic, version, header_size = _PREFIX.unpack_from(frame)
        if magic != _MAGIC:
            raise MalformedFrame("it is not a pdtrain message")
        if version != PROTOCOL_VERSION:
            raise VersionMismatch(version)
        at = _PREFIX.size + header_size
        if header_size > _SMALL_HEADER_BYTES:
            _check_large_header(frame[_PREFIX.size : at])
        message, shapes = _decode(frame[_PREFIX.size : at])
        arrays = []
        for code, shape in shapes:
            dtype = _DTYPES[code]
            if math.prod(shape):
                at += -at % 16
                array = np.ndarray(shape, dtype, frame, at)
                at += array.nbytes
            else:
                array = np.empty(shape, dtype)
            # ZeroMQ leaves a small frame wherever it lay in the stream.
            arrays.append(array if array.flags.behaved else array.copy())
        if at != len(frame):
            raise MalformedFrame("its length does not match its contents")
    except (
        struct.error,
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
    ) as error:
        raise MalformedFrame(str(error)) from None
    except msgspec.DecodeError as error:
        raise MalformedFrame(str(error)) from None
    return message, arrays


# MessagePack, by first byte: how many bytes give the length of a string, or how many follow.
_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}
_FOLLOWING_BYTES = (
    {0xA0 + length: length for length in range(32)}
    | dict(zip(range(0xCA, 0xD4), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8), strict=True))
    | {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
)
_EXTENSIONS = {0xC7, 0xC8, 0xC9, *range(0xD4, 0xD9)}


def _check_large_header(header: bytes | memoryview) -> None:
    """A valid header is large for its strings. Count its values without building them."""
    if len(header) > MAX_HEADER_BYTES:
        raise MalformedFrame(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")
    at = 0
    for _ in range(_MAX_HEADER_VALUES):
        if at >= len(header):
            return
        first, at = header[at], at + 1
        if first in _EXTENSIONS:
            raise MalformedFrame("its header has an extension type")
        if size := _LENGTH_BYTES.get(first):
            at += size + int.from_bytes(header[at : at + size], "big")
        at += _FOLLOWING_BYTES.get(first, 0)
    raise MalformedFrame(f"its header has over {_MAX_HEADER_VALUES:,} values")
