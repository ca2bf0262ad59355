"""The buffers that two processes have both mapped, and who may write to one when.

A buffer has a flag, then a payload, then its message. The sender sets the flag and sends the
buffer's number on a Unix socket. The receiver uses the payload in place, and clears the flag once
it has let go of it. The sender writes again only then, and once it has let go of the payload too.
"""

import contextlib
import ctypes
import mmap
import os
import socket
import struct
import threading
import weakref
from collections.abc import Callable

import msgspec
import numpy as np

from pdtrain.core.arrays import F32
from pdtrain.core.host.descriptors import OutOfDescriptors
from pdtrain.protocol.messages import Answer, Message, Request

_NOTIFICATION = struct.Struct("<IQI")  # a buffer's number, its payload's words, its message's bytes
_PAYLOAD_AT = 64
_MESSAGE_ROOM = 4096  # a longer message costs a copy of the payload
_MAX_BUFFERS = 4096  # a trainer has a few messages under way for each of its lanes
_DESCRIPTOR = struct.Struct("i")
_ROOM_FOR_DESCRIPTOR = socket.CMSG_SPACE(_DESCRIPTOR.size)
_MAP_FIXED = 0x10
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_mmap.restype = ctypes.c_void_p
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Request | Answer).decode
_FLOAT = np.dtype(np.float32)


class Buffer(mmap.mmap):
    """Memory that both ends of a connection have mapped."""

    __slots__ = ("is_unsent", "number", "payload", "socket")
    number: int
    socket: socket.socket  # of its connection
    payload: Callable[[], F32 | None]  # a weak reference, which every view of it keeps alive
    is_unsent: bool  # since its payload was allocated

    def is_free(self) -> bool:
        return not self[0] and self.payload() is None

    def release(self, _: object) -> None:
        """Hand the buffer back, once every read of its payload has completed.

        Arm may let a plain store overtake earlier loads. Python has no fence, but on every
        processor nothing passes an unlock that is followed by a lock of the same mutex.
        """
        barrier = threading.Lock()
        barrier.acquire()
        barrier.release()
        barrier.acquire()
        self[0] = 0


class BufferConnection:
    """A Unix socket and the buffers of both directions. ConnectionError: the peer is gone."""

    def __init__(self, unix_socket: socket.socket) -> None:
        self.socket = unix_socket
        self._send_buffers: list[Buffer] = []
        self._receive_buffers: dict[int, Buffer] = {}

    def allocate(self, words: int) -> F32:
        """Return a free buffer's payload or, if there is none, memory that `send` will copy."""
        end = _PAYLOAD_AT + 4 * words + _MESSAGE_ROOM
        for buffer in self._send_buffers:
            if buffer.is_free() and len(buffer) >= end:
                payload: F32 = np.ndarray(words, _FLOAT, buffer, _PAYLOAD_AT)
                buffer.payload, buffer.is_unsent = weakref.ref(payload), True
                return payload
        return np.empty(words, _FLOAT)

    def send(self, message: Message, payload: F32) -> int:
        """Return its bytes. Only the first send of what `allocate` gave needs no copy."""
        encoded, message_at = _encode(message), _PAYLOAD_AT + payload.nbytes
        end = message_at + len(encoded)
        whole = payload if payload.base is None else payload.base
        buffer = getattr(whole, "base", whole)
        if (
            type(buffer) is Buffer
            and buffer.socket is self.socket
            and buffer.is_unsent
            and end <= len(buffer)
        ):
            buffer.is_unsent = False
            buffer[message_at:end] = encoded
            self._notify(buffer, len(payload), len(encoded))
        else:
            self._send_copy(payload, encoded, _PAYLOAD_AT + getattr(whole, "nbytes", 0))
        return end - _PAYLOAD_AT

    def receive(self) -> tuple[Request | Answer, F32, int]:
        """Return a message, its payload, and their bytes."""
        note, passed, flags, _ = self.socket.recvmsg(_NOTIFICATION.size, _ROOM_FOR_DESCRIPTOR)
        if flags and not passed and flags & socket.MSG_CTRUNC:  # the kernel has dropped it
            raise OutOfDescriptors
        try:
            number, words, size = _NOTIFICATION.unpack(note)
            for _, _, raw in passed:
                with open(_DESCRIPTOR.unpack_from(raw)[0], "r+b", buffering=0) as file:
                    self._receive_buffers[number % _MAX_BUFFERS] = self._map(file.fileno(), number)
            buffer, message_at = self._receive_buffers[number], _PAYLOAD_AT + 4 * words
            payload: F32 = np.ndarray(words, _FLOAT, buffer, _PAYLOAD_AT)
            message = _decode(buffer[message_at : message_at + size])
        except (struct.error, KeyError, TypeError, ValueError, msgspec.DecodeError):
            raise ConnectionError("the other end has closed, or is not a pdtrain process") from None
        buffer.payload = weakref.ref(payload, buffer.release)
        return message, payload, 4 * words + size

    def _notify(self, buffer: Buffer, words: int, size: int) -> None:
        buffer[0] = 1
        try:
            self.socket.send(_NOTIFICATION.pack(buffer.number, words, size))
        except BlockingIOError:
            buffer[0] = 0

    def _send_copy(self, payload: F32, encoded: bytes, allocated: int) -> None:
        """A new buffer is large enough for the next payload like this one to be allocated in it."""
        end = max(allocated + _MESSAGE_ROOM, _PAYLOAD_AT + payload.nbytes + len(encoded))
        free = [buffer for buffer in self._send_buffers if buffer.is_free()]
        for buffer in free:
            if len(buffer) >= end:
                _fill(buffer, payload, encoded)
                self._notify(buffer, len(payload), len(encoded))
                return
        if (number := free[0].number if free else len(self._send_buffers)) >= _MAX_BUFFERS:
            return
        descriptor = os.memfd_create("pdtrain")
        try:
            os.ftruncate(descriptor, max(end + end // 4, 1 << 16))
            buffer = self._map(descriptor, number)
            _fill(buffer, payload, encoded)
            note, buffer[0] = _NOTIFICATION.pack(number, len(payload), len(encoded)), 1
            with contextlib.suppress(BlockingIOError):
                socket.send_fds(self.socket, [note], [descriptor])
                self._send_buffers[number : number + 1] = [buffer]
        finally:
            os.close(descriptor)

    def _map(self, descriptor: int, number: int) -> Buffer:
        """Map a whole file over anonymous memory: `mmap.mmap` would keep a descriptor open."""
        buffer = Buffer(-1, size := os.fstat(descriptor).st_size, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        if _mmap(address, size, access, flags, descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        buffer.number, buffer.socket, buffer.is_unsent = number, self.socket, False
        buffer.payload = lambda: None
        return buffer


def _fill(buffer: Buffer, payload: F32, encoded: bytes) -> None:
    buffer.seek(_PAYLOAD_AT)
    buffer.write(payload)  # type: ignore[arg-type]
    buffer.write(encoded)
