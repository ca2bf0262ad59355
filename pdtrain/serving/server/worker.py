"""One process that answers requests until it is told to end, and then drains."""

import asyncio
import gc
import itertools
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

import uvicorn

from pdtrain.serving.predictor import Predictor
from pdtrain.serving.server.app import Application
from pdtrain.serving.server.connection import TICK_SECONDS, LimitedConnection
from pdtrain.serving.server.limits import IDLE_SECONDS, REQUEST_SECONDS
from pdtrain.serving.server.metrics import SharedFigures
from pdtrain.serving.server.service import ModelService

END_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 0.5  # for a request that is on its way when the end begins
_TICKS_PER_SHARING = 4
# A request gives up the GIL in each kernel, and may wait this long for the follower to return it.
_SWITCH_SECONDS = 0.0001


class WorkerSettings(NamedTuple):
    """What all the workers of a server have in common."""

    listener: socket.socket
    figures: SharedFigures
    token: str | None
    follow: bool
    say: Callable[[str], None]


def run_worker(
    model: Predictor,
    settings: WorkerSettings,
    index: int = 0,
    *,
    parent: int | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Serve until SIGTERM or SIGINT comes, or the `parent` process is gone."""
    service = ModelService(model, settings.figures, index, settings.say)
    server = _Server(Application(service, settings.token, settings.say), service, parent)
    for number in END_SIGNALS:  # also for before and after uvicorn's own, which signals again
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, END_SIGNALS)
    stopped = threading.Event()
    follower = threading.Thread(target=service.follow, args=[stopped], name="follow", daemon=True)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # a collection of all that numba has made would hold up a request
    if settings.follow:
        follower.start()
    on_ready()
    server.run([settings.listener])
    stopped.set()
    if settings.follow:
        follower.join(_GRACE_SECONDS)
    if follower.is_alive():  # in mid-read, where Python's own exit could crash it
        os._exit(0)


class _Server(uvicorn.Server):
    def __init__(self, app: Application, service: ModelService, parent: int | None) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                loop="uvloop",
                http=LimitedConnection,
                ws="none",
                lifespan="off",
                workers=1,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=IDLE_SECONDS,
                timeout_graceful_shutdown=2 * REQUEST_SECONDS,
            )
        )
        self._app, self._service, self._parent = app, service, parent

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ticker = asyncio.create_task(self._tick())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Take no new connection, and have each open one closed by its next answer."""
        self._app.is_draining = True
        for server in self.servers:
            server.close()
        if self.server_state.connections:
            await asyncio.sleep(_GRACE_SECONDS)
        await super().shutdown(sockets)

    async def _tick(self) -> None:
        for count in itertools.count():
            if count % _TICKS_PER_SHARING == 0:
                self._service.share_figures()
            for connection in list(self.server_state.connections):
                assert isinstance(connection, LimitedConnection)
                connection.tick()
            self.should_exit |= self._parent not in (None, os.getppid())
            await asyncio.sleep(TICK_SECONDS)
