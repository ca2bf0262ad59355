"""The table of roles: running one in this process, and loading all of them ahead of time."""

import functools
import pkgutil

from pdtrain.core import jit
from pdtrain.job.directory import JobDir
from pdtrain.launch.master_sidecar import master_sidecar
from pdtrain.node.startup import run_node
from pdtrain.protocol.codecs import codec_for
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.identity import Role
from pdtrain.transport.addresses import Endpoint

# A node imports only its own role.
_ROLE_CLASSES: dict[Role, str] = {
    "master": "pdtrain.master.process:MasterProcess",
    "pserver": "pdtrain.pserver.process:PserverProcess",
    "trainer": "pdtrain.trainer.process:TrainerProcess",
}


def run_role(
    role: Role, job: JobDir, index: int | None, endpoint: Endpoint, *, with_master: bool = False
) -> int:
    """Run one node, and return its exit status. Every launcher ends up calling this."""
    import_role = functools.partial(pkgutil.resolve_name, _ROLE_CLASSES[role])
    sidecar = functools.partial(master_sidecar, job, endpoint) if with_master else None
    return run_node(role, import_role, job, index, endpoint, sidecar)


def import_roles() -> None:
    for name in _ROLE_CLASSES.values():
        pkgutil.resolve_name(name)


def warm_up(recipe: Recipe) -> None:
    """Import the roles and load their kernels, once, before any node needs them."""
    from pdtrain.models.objectives.objective import objectives_of
    from pdtrain.tables.table import import_kernels

    import_roles()
    codec_for(recipe.cluster.wire)
    import_kernels(recipe)
    objectives_of(recipe)
    jit.load_all()
