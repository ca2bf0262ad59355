"""This process as a node: its identity and its log."""

import contextlib
import functools
import logging
import os
import secrets
import socket
import sys
import time
from pathlib import Path

import psutil

from pdtrain.telemetry.status import Identity, Role

log = logging.getLogger("pdtrain")


def new_identity(role: Role, index: int) -> Identity:
    return Identity(
        role=role,
        index=index,
        incarnation=secrets.token_hex(6),
        started=time.time(),
        host=socket.gethostname(),
        machine=this_machine(),
        pid=os.getpid(),
        cores=usable_cores(),
    )


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def this_machine() -> str:
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def is_alive(identity: Identity) -> bool | None:
    """Say whether a node's process exists, or None where that cannot be seen from here."""
    if identity.machine != this_machine():
        return None
    try:
        process = psutil.Process(identity.pid)
        reused = process.create_time() > identity.started + 2
        return process.status() != psutil.STATUS_ZOMBIE and not reused
    except psutil.Error:
        return False


def is_stopped(identity: Identity) -> bool:
    """Whether a node's process can be seen from here, and is held by a signal or a debugger."""
    with contextlib.suppress(psutil.Error):
        if is_alive(identity):
            held = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            return psutil.Process(identity.pid).status() in held
    return False


def start_log(path: Path, *, echo: bool = True) -> None:
    """Log to the node's file, and with `echo` to standard error unless that is the same file."""
    path.parent.mkdir(exist_ok=True)
    handlers: list[logging.Handler] = [logging.FileHandler(path, errors="backslashreplace")]
    if echo and not os.path.samestat(os.fstat(2), path.stat()):
        handlers.append(logging.StreamHandler(sys.stderr))
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    for handler in handlers:
        handler.setFormatter(formatter)
    log.handlers, log.propagate = handlers, False
    log.setLevel(logging.INFO)
    logging.raiseExceptions = False  # a full disk must not end a node


def log_tail(path: Path, lines: int = 8) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, path.stat().st_size - 8192))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    except OSError:
        return ""
