"""Which job a command means, and whether it is running."""

import time
from collections.abc import Callable
from pathlib import Path

from pdtrain.core.errors import InputError
from pdtrain.net.registry import master_is_at_work
from pdtrain.recipe.keys import seconds
from pdtrain.recipe.load import load_recipe
from pdtrain.storage import locks
from pdtrain.storage.job_dir import JOBS, JobDir, describe_nearby, jobs_in

# A node outlives its job's result, or its killed launcher, by a moment.
_EXIT_SECONDS = 4.0


def newest_job(argument: Path | None) -> JobDir:
    """For commands that only look."""
    if argument is not None:
        return JobDir.open(argument)
    if jobs := jobs_in(JOBS):
        return jobs[-1]
    raise InputError(f"there is no job under {JOBS}/; {describe_nearby(Path())}")


def job_to_change(argument: Path | None) -> JobDir:
    """For commands that change a job: it may be left out only where no other could be meant."""
    if argument is not None:
        return JobDir.open(argument)
    running = [job for job in jobs_in(JOBS) if is_running(job)]
    if len(running) == 1:
        return running[0]
    if running:
        raise InputError(f"several jobs are running; name one: {', '.join(map(str, running))}")
    raise InputError(f"no job is running under {JOBS}/; {describe_nearby(Path())}")


def is_running(job: JobDir) -> bool:
    return not job.result.exists() and has_processes(job)


def has_processes(job: JobDir) -> bool:
    return any(map(locks.is_locked, job.run.glob("*.lock"))) or _has_master(job)


def await_end(job: JobDir, on_tick: Callable[[], None] = lambda: None) -> None:
    """Return once the job has no processes, or has its result and time for them to leave."""
    leave_by = None
    while has_processes(job) and (leave_by is None or time.monotonic() < leave_by):
        if leave_by is None and job.result.exists():
            leave_by = time.monotonic() + 2 * _EXIT_SECONDS
        on_tick()
        time.sleep(0.05 if leave_by else 0.2)
    on_tick()


def take_charge(job: JobDir) -> locks.Lock:
    """Become the one process that may start this job or change it while it does not run."""
    lock = locks.try_lock(job.run / "launch.lock", _EXIT_SECONDS if job.result.exists() else 0.3)
    deadline = time.monotonic() + _EXIT_SECONDS
    while lock and time.monotonic() < deadline:
        nodes = (path for path in job.run.glob("*.lock") if path.name != "launch.lock")
        if not any(map(locks.is_locked, nodes)) and not _has_master(job):
            return lock
        time.sleep(0.05)
    if lock and job.result.exists():  # whatever is left of its nodes is fenced
        return lock
    if lock:
        lock.release()
    raise InputError(
        f"the job {job} is already running. Follow it with `pdtrain stat` or `pdtrain wait`, "
        "end it with `pdtrain stop`, or choose another --job-dir"
    )


def _has_master(job: JobDir) -> bool:
    return master_is_at_work(job, seconds(load_recipe(job.recipe).cluster.failure_timeout))
