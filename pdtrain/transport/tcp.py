"""Channels between hosts: encrypted, guarded, and never stuck on a dead connection."""

import math
import os
import socket
import time
from collections.abc import Callable, Iterator

import zmq

from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.core.host.descriptors import EXHAUSTED, OutOfDescriptors
from pdtrain.protocol.frames import MalformedFrame, Packet
from pdtrain.protocol.validate import Validator
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.units import seconds
from pdtrain.telemetry.log import log
from pdtrain.transport.addresses import is_dialable, is_wildcard, split
from pdtrain.transport.authentication import CurveKey
from pdtrain.transport.channel import Received, Traffic
from pdtrain.transport.connection_guard import ConnectionGuard
from pdtrain.transport.tcp_info import tcp_connections
from pdtrain.transport.zeromq import ZmqChannel, next_event

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_CONNECT_MS = 2000  # the kernel's own attempts soon lie a minute apart
_RECONNECT_MAX_MS = 1000
_BACKLOG = 4096
_INSPECT_SECONDS = 0.5
_UNREAD_MESSAGES = 16  # of one peer; then it has to wait
_REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


class Unreachable(PdtrainError):
    """There has been no TCP connection to a peer for too long."""


class Listener(ZmqChannel):
    """The server's end of a TCP channel. It drops messages that fail validation."""

    def __init__(
        self,
        traffic: Traffic,
        router: zmq.Socket[bytes],
        recipe: Recipe,
        key: CurveKey | None,
        guard: ConnectionGuard,
        bind: str,
        advertise: str | None,
    ) -> None:
        host, port = split(bind, "--bind")
        _keep_alive(router, recipe)
        router.set(zmq.BACKLOG, _BACKLOG)
        router.set(zmq.RCVHWM, _UNREAD_MESSAGES)
        router.set(zmq.SNDHWM, 32 + 4 * recipe.lanes)  # a trainer asks once for each of its lanes
        router.set(zmq.IPV6, is_ipv6 := host.startswith("["))
        if key:
            router.set(zmq.CURVE_SERVER, True)
            router.set(zmq.CURVE_SECRETKEY, key.secret)
            router.set(zmq.ZAP_DOMAIN, b"pdtrain")
        try:
            router.bind(f"tcp://{host if is_ipv6 else socket.gethostbyname(host)}:{port or '*'}")
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            if getattr(error, "errno", None) in EXHAUSTED:
                raise
            why = getattr(error, "strerror", error)
            raise InputError(f"cannot listen on {bind} (--bind): {why}") from None
        bound = router.get_string(zmq.LAST_ENDPOINT)
        port = int(bound.rpartition(":")[2])
        guard.ports.add(port)
        own = socket.gethostname() if is_wildcard(host) else host
        public_host, public_port = split(advertise or own, "--advertise")
        super().__init__(traffic, router, f"tcp://{public_host}:{public_port or port}")
        if bound != self.address:
            self.listening_on = f"{bound}, advertised as {self.address}"
        self._guard, self._validator = guard, Validator(recipe, is_dialable)

    def receive(self) -> Iterator[Received]:
        if self._guard.fault:
            raise self._guard.fault
        for received in super().receive():
            self._guard.delivering.add(int(received.frame.get(zmq.SRCFD)))
            try:
                self._validator.check(received.message)
            except MalformedFrame as fault:
                self.log_malformed(fault)
            else:
                yield received


class Dialer(ZmqChannel):
    """A client's end of a TCP channel.

    `send` raises Unreachable once there has been no connection for `patience` seconds.
    """

    def __init__(
        self,
        traffic: Traffic,
        dealer: zmq.Socket[bytes],
        recipe: Recipe,
        key: CurveKey | None,
        address: str,
        patience: float,
        on_close: Callable[["Dialer"], None],
    ) -> None:
        super().__init__(traffic, dealer, address)
        self.handshakes = 0  # that succeeded
        self.is_refused = False  # something listens there, and the last handshake with it failed
        self._patience, self._redial_after = patience, seconds(recipe.cluster.failure_timeout)
        self._on_close, self._silence_timeout = on_close, silence_timeout(recipe)
        self._descriptor, self._inspect_at = -1, 0.0  # of the connection
        self._is_connected = False
        self._down_since: float | None = None
        self._dialed = time.monotonic()
        _keep_alive(dealer, recipe)
        dealer.set(zmq.CONNECT_TIMEOUT, _CONNECT_MS)
        dealer.set(zmq.RECONNECT_IVL_MAX, _RECONNECT_MAX_MS)
        dealer.set(zmq.IPV6, "[" in address)
        if key:
            dealer.set(zmq.CURVE_SERVERKEY, key.public)
            dealer.set(zmq.CURVE_PUBLICKEY, key.public)
            dealer.set(zmq.CURVE_SECRETKEY, key.secret)
        # Its queue has no limit: ZeroMQ's one I/O thread would block on a full one.
        events = f"inproc://events-{id(self)}-{time.monotonic_ns()}"
        changes = zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        dealer.monitor(events, changes | _REFUSALS)
        self._events = dealer.context.socket(zmq.PAIR)
        self._events.set(zmq.RCVHWM, 0)
        self._events.connect(events)
        dealer.connect(address)

    def send(self, packet: Packet, peer: bytes = b"") -> None:
        self.check_connection()
        super().send(packet)

    def check_connection(self) -> None:
        """Read the connection's events, and dial again if it stays down."""
        while self._events.get(_EVENTS) & _POLLIN:
            event, value = next_event(self._events)
            if event == zmq.EVENT_CONNECTED:
                self._descriptor = value
            self._is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            if self._is_connected:
                self.handshakes += 1
                self.is_refused, self._down_since = False, None
            elif event & _REFUSALS:
                self.is_refused = True
        now = time.monotonic()
        if self._is_connected:
            if now > self._inspect_at:
                self._inspect_at = now + _INSPECT_SECONDS
                for connection in tcp_connections(self._descriptor):
                    if connection.is_dead(self._silence_timeout):
                        connection.cut()
            return
        if self._down_since is None:
            self._down_since = self._dialed = now
        if now - self._down_since > self._patience:
            _check_for_a_free_descriptor()
            raise Unreachable(f"{self._problem} for {self._patience:g} s; {self._advice}")
        if now - self._dialed > self._redial_after:
            _check_for_a_free_descriptor()
            if self._dialed == self._down_since:
                log.warning("%s for %.0f s; still trying", self._problem, now - self._down_since)
            # After an error of protocol, ZeroMQ never tries again by itself.
            self._dialed = now
            self.socket.disconnect(self.address)
            self.socket.connect(self.address)

    @property
    def _problem(self) -> str:
        what = "refused the handshake" if self.is_refused else "been unreachable"
        return f"{self.address} has {what}"

    @property
    def _advice(self) -> str:
        if self.is_refused:
            return "what listens there is frozen, or has another key or another cluster.security"
        return "check that node's --bind and --advertise, and any firewall between the hosts"

    def stop_watching(self) -> None:
        """The I/O thread would block on an event that has no reader."""
        if not self._events.closed:
            self.socket.disable_monitor()
            self._events.close(linger=0)

    def close(self) -> None:
        self.stop_watching()
        super().close()
        self._on_close(self)


def silence_timeout(recipe: Recipe) -> float:
    """Return for how long the other host of a connection may be silent."""
    return min(max(seconds(recipe.cluster.failure_timeout), 2.0), 3600.0)


def _check_for_a_free_descriptor() -> None:
    """Without one ZeroMQ dials on in silence, and the peer would get the blame."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in EXHAUSTED:
            raise OutOfDescriptors(error.errno) from None


def _keep_alive(zmq_socket: zmq.Socket[bytes], recipe: Recipe) -> None:
    """Have the kernel end an idle connection whose other host has been silent for too long.

    One with data under way is cut by its dialer and by the guard. ZMTP's heartbeats and TCP_MAXRT
    would do that too, but also to a node which is only busy and has a full queue.
    """
    timeout = silence_timeout(recipe)
    zmq_socket.set(zmq.TCP_KEEPALIVE, 1)
    zmq_socket.set(zmq.TCP_KEEPALIVE_IDLE, math.ceil(timeout / 2))
    zmq_socket.set(zmq.TCP_KEEPALIVE_INTVL, math.ceil(timeout / 6))
    zmq_socket.set(zmq.TCP_KEEPALIVE_CNT, 3)
    zmq_socket.set(zmq.HANDSHAKE_IVL, int(max(timeout, 10.0) * 1e3))
