"""Discovery: where the master is, when a master may lead, and who has which index.

A registry only saves time. What keeps two masters, or two pservers with one index, from doing
harm is the record's compare-and-swap and the generations.
"""

import itertools
import os
import time
from typing import Protocol

import msgspec

from pdtrain.recipe.keys import seconds
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files, locks
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.process import is_alive, log
from pdtrain.telemetry.status import Identity, Role, node_name


class Registry(Protocol):
    def await_lead(self) -> None:
        """Return once no other master is at work, or the job has ended."""

    def announce(self, identity: Identity, address: str) -> None:
        """Make this master's address known."""

    def find_master(self) -> str | None: ...

    def claim_index(self, role: Role, wanted: int | None) -> int:
        """Mark an index as taken while this process lives. Default: the first free one."""

    def close(self) -> None: ...


class Announcement(msgspec.Struct, frozen=True):
    identity: Identity
    address: str


class DirectoryRegistry:
    """Discovery through the job directory."""

    def __init__(self, job: JobDir, failure_timeout: float) -> None:
        self._job = job
        self._failure_timeout = failure_timeout
        self._lock: locks.Lock | None = None

    def await_lead(self) -> None:
        if not master_is_at_work(self._job, self._failure_timeout):
            return
        log.info("another master is at work; standing by")
        seen, deadline = None, 0.0
        while not self._job.result.exists():
            # Signs of life are timed by this host's clock: the other's may differ.
            master = read_announcement(self._job)
            if (sign := (master, last_sign_of_life(self._job))) != seen:
                seen, deadline = sign, time.monotonic() + self._failure_timeout
            if master is None or is_alive(master.identity) is False or time.monotonic() > deadline:
                return
            time.sleep(0.1)

    def announce(self, identity: Identity, address: str) -> None:
        self._job.run.mkdir(exist_ok=True)
        raw = msgspec.json.encode(Announcement(identity, address))
        files.write(self._job.run / "master.json", raw, durable=False)

    def find_master(self) -> str | None:
        master = read_announcement(self._job)
        return master.address if master else None

    def claim_index(self, role: Role, wanted: int | None) -> int:
        for index in itertools.count() if wanted is None else [wanted]:
            self._lock = locks.try_lock(self._job.run / f"{node_name(role, index)}.lock")
            if self._lock:
                break
        return index

    def close(self) -> None:
        if self._lock:
            self._lock.release()


def open_registry(job: JobDir, recipe: Recipe) -> Registry:
    return DirectoryRegistry(job, seconds(recipe.cluster.failure_timeout))


def read_announcement(job: JobDir) -> Announcement | None:
    try:
        return msgspec.json.decode((job.run / "master.json").read_bytes(), type=Announcement)
    except (OSError, msgspec.DecodeError):
        return None


def master_is_at_work(job: JobDir, failure_timeout: float) -> bool:
    """Whether the last master's process exists or, on another host, has written lately."""
    master = read_announcement(job)
    if master is None:
        return False
    if (alive := is_alive(master.identity)) is not None:
        return alive
    return time.time() - max(last_sign_of_life(job), master.identity.started) < failure_timeout


def last_sign_of_life(job: JobDir) -> float:
    """Return the Unix time at which a master last touched the status file."""
    try:
        with open(job.status, "rb") as file:  # opening makes a network file system look afresh
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return 0.0
