"""A process's sockets: ipc on one host, TCP between hosts."""

import contextlib
import functools
from collections.abc import Iterator

import zmq

from pdtrain.core.host.descriptors import EXHAUSTED, OutOfDescriptors
from pdtrain.job.directory import JobDir
from pdtrain.job.recipe import read_recipe
from pdtrain.protocol.frames import MAX_FRAME_BYTES
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.units import seconds
from pdtrain.transport.addresses import Endpoint, is_tcp
from pdtrain.transport.authentication import CurveKey, key_for
from pdtrain.transport.channel import Traffic
from pdtrain.transport.connection_guard import ConnectionGuard
from pdtrain.transport.shared_memory import step_channels
from pdtrain.transport.socket_file import SocketFile
from pdtrain.transport.step_channel import FramedSteps, StepChannel
from pdtrain.transport.tcp import Dialer, Listener, silence_timeout
from pdtrain.transport.zeromq import IpcListener, ZmqChannel

_LINGER_MS = 200
_MAX_SOCKETS = 8192  # a dialer takes three, and a trainer may have 1,024 pservers


@contextlib.contextmanager
def _naming_descriptors() -> Iterator[None]:
    try:
        yield
    except (OSError, zmq.ZMQError) as error:
        if error.errno in EXHAUSTED:
            raise OutOfDescriptors(error.errno) from None
        raise


class Transport(Traffic):
    """The maker and owner of a process's channels. Create it after any fork."""

    def __init__(self, job: JobDir) -> None:
        self._job = job
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, _MAX_SOCKETS)
        self._socket_files: list[SocketFile] = []
        self._dialers: set[Dialer] = set()  # that are open
        self._guard: ConnectionGuard | None = None

    @functools.cached_property
    def key(self) -> CurveKey | None:
        """None where the recipe asks for plain TCP."""
        return key_for(self._job, self._recipe)

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return read_recipe(self._job)

    @_naming_descriptors()
    def listen(self, endpoint: Endpoint) -> ZmqChannel:
        router = self._socket(zmq.ROUTER)
        if endpoint.bind is None:
            return IpcListener(self, router, self._new_file())
        self._guard = self._guard or ConnectionGuard(
            self._context, self.key, silence_timeout(self._recipe)
        )
        return Listener(
            self, router, self._recipe, self.key, self._guard, endpoint.bind, endpoint.advertise
        )

    @_naming_descriptors()
    def connect(self, address: str, patience: float | None = None) -> ZmqChannel:
        """Over TCP, a send fails after `patience` seconds without a connection.

        The default is `cluster.join_timeout`.
        """
        dealer = self._socket(zmq.DEALER)
        if not is_tcp(address):
            dealer.connect(address)
            return ZmqChannel(self, dealer, address)
        patience = patience or seconds(self._recipe.cluster.join_timeout)
        dialer = Dialer(
            self, dealer, self._recipe, self.key, address, patience, self._dialers.discard
        )
        self._dialers.add(dialer)
        return dialer

    @_naming_descriptors()
    def listen_for_steps(self, endpoint: Endpoint) -> StepChannel:
        if endpoint.bind is None and step_channels.IS_AVAILABLE:
            return step_channels.SharedListener(self, self._new_file())
        return FramedSteps(self.listen(endpoint))

    @_naming_descriptors()
    def connect_for_steps(self, address: str) -> StepChannel:
        if address.startswith(step_channels.SCHEME):
            return step_channels.SharedDialer(self, address)
        return FramedSteps(self.connect(address))

    def close(self) -> None:
        """Call this once no other thread uses a channel."""
        if self._guard:
            self._guard.close()
        for dialer in self._dialers:
            dialer.stop_watching()
        self._context.destroy(linger=_LINGER_MS)
        for file in self._socket_files:
            file.remove()

    def _new_file(self) -> SocketFile:
        self._socket_files.append(SocketFile(self._job))
        return self._socket_files[-1]

    def _socket(self, kind: int) -> zmq.Socket[bytes]:
        made = self._context.socket(kind)
        made.set(zmq.LINGER, 0)
        made.set(zmq.MAXMSGSIZE, MAX_FRAME_BYTES)
        return made
