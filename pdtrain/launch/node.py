"""Running one node in this process. Every launcher starts exactly this."""

import contextlib
import hashlib
import importlib
import signal
from types import FrameType
from typing import NoReturn

import msgspec

from pdtrain.checkpoint.spec import JobSpec, read_spec
from pdtrain.core import jit
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.net.link import Node
from pdtrain.net.posted import read_result
from pdtrain.net.registry import open_registry
from pdtrain.net.transport import Endpoint, Transport
from pdtrain.net.wire import codec_for
from pdtrain.recipe.changes import without_changeable
from pdtrain.recipe.load import load_recipe
from pdtrain.recipe.schema import Recipe
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.process import log, new_identity, start_log
from pdtrain.telemetry.status import Role

_ROLES: dict[Role, tuple[str, str]] = {
    "master": ("pdtrain.master.node", "MasterNode"),
    "pserver": ("pdtrain.pserver.node", "PserverNode"),
    "trainer": ("pdtrain.trainer.node", "TrainerNode"),
}


def warm_up(recipe: Recipe) -> None:
    """Import the roles and load their kernels, once, before any node needs them."""
    for module, _ in _ROLES.values():
        importlib.import_module(module)
    codec_for(recipe.cluster.wire)
    jit.load_all()


def run_node(role: Role, job: JobDir, index: int | None, endpoint: Endpoint) -> int:
    """Return the status to exit with: 0 once the job has finished."""
    recipe, spec = load_recipe(job.recipe), read_spec(job)
    if result := read_result(job):
        if result.state == "finished":
            return 0
        raise InputError(f"the job {job} has {result.state}; `pdtrain launch` resumes it")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _leave)
    module, name = _ROLES[role]
    kind = getattr(importlib.import_module(module), name)
    with contextlib.ExitStack() as stack:
        registry = stack.enter_context(contextlib.closing(open_registry(job, recipe)))
        identity = new_identity(role, 0 if role == "master" else registry.claim_index(role, index))
        start_log(job.log(identity.name))
        log.info("%s starts as pid %d on %s", identity.name, identity.pid, identity.host)
        transport = stack.enter_context(contextlib.closing(Transport(job)))
        node = Node(
            job, recipe, identity, _fingerprint(spec, recipe), endpoint, transport, registry
        )
        try:
            end = stack.enter_context(contextlib.closing(kind(node, spec))).run()
        except PdtrainError as error:
            log.error("%s exits: %s", identity.name, error)
            return error.exit_status
        except Exception:
            log.exception("%s crashed", identity.name)
            return 1
        log.info("%s exits: %s", identity.name, end.reason)
        return int(end.status)


def _fingerprint(spec: JobSpec, recipe: Recipe) -> str:
    settings = msgspec.json.encode(without_changeable(recipe))
    return f"{spec.id}/{hashlib.sha256(settings).hexdigest()[:16]}"


def _leave(number: int, _: FrameType | None) -> NoReturn:
    """A signal ends this node only. On its way out it tells the master."""
    signal.signal(number, signal.SIG_DFL)
    log.info("exiting on %s", signal.Signals(number).name)
    raise SystemExit(128 + number)
