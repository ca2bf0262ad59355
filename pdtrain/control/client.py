"""Asking a running job's master to do something."""

import contextlib
import time

from pdtrain.control.jobs import await_end, has_processes
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.net.frames import Packer
from pdtrain.net.messages import Command, Reply, Stop
from pdtrain.net.posted import read_result
from pdtrain.net.registry import open_registry
from pdtrain.net.transport import Channel, Transport
from pdtrain.recipe.keys import seconds
from pdtrain.recipe.load import load_recipe
from pdtrain.storage.job_dir import JobDir


class NoAnswer(PdtrainError):
    pass


class NotRunning(InputError):
    pass


def ask(job: JobDir, command: Command, timeout: float | None = None) -> Reply:
    """Return the reply once the command has taken effect. A new master is asked again.

    By default it waits for as long as the job itself would wait for anything.
    """
    recipe = load_recipe(job.recipe)
    timeout = timeout or seconds(recipe.cluster.stall_timeout)
    deadline = time.monotonic() + timeout
    channel: Channel | None = None
    with (
        contextlib.closing(open_registry(job, recipe)) as registry,
        contextlib.closing(Transport(job)) as transport,
    ):
        while time.monotonic() < deadline:
            if result := read_result(job):
                raise NotRunning(f"the job {job} is not running: it has {result.state}")
            if not has_processes(job):
                raise NotRunning(f"the job {job} is not running")
            address = registry.find_master()
            if address and (channel is None or channel.address != address):
                channel = transport.connect(address)
                channel.send(Packer().pack(command))
            if channel is None:
                time.sleep(0.05)
            elif channel.socket.poll(250):
                for received in channel.receive():
                    if isinstance(received.message, Reply):
                        return _checked(received.message)
    where = f" at {channel.address}" if channel else ""
    raise NoAnswer(f"the master of {job}{where} has not answered within {timeout:g} s")


def stop_job(job: JobDir, *, checkpoint: bool) -> bool:
    """Return once the job has ended, or False if it was not running."""
    cluster = load_recipe(job.recipe).cluster
    limit = seconds(cluster.stop_timeout) + seconds(cluster.failure_timeout)
    deadline, is_asked = time.monotonic() + limit, False
    while time.monotonic() < deadline:
        try:  # again and again, since a new master does not know of it
            is_asked = bool(ask(job, Stop(checkpoint), timeout=limit))
        except NotRunning:
            await_end(job)
            return is_asked
        time.sleep(0.2)
    raise PdtrainError(f"the job {job} has not stopped within {limit:g} s; see `pdtrain stat`")


def _checked(reply: Reply) -> Reply:
    if reply.error is not None:
        raise (InputError if reply.status == InputError.exit_status else PdtrainError)(reply.error)
    return reply
