"""The nodes that a recipe asks for, what each needs, and the command that runs one."""

import ctypes
import signal
import sys

from msgspec.structs import replace

from pdtrain.job.directory import JobDir
from pdtrain.recipe.placement import NodeResources
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.identity import Role

NodeId = tuple[Role, int]

ROLES: tuple[Role, ...] = ("master", "pserver", "trainer")
_PR_SET_PDEATHSIG = 1


def count_of(recipe: Recipe, role: Role) -> int:
    cluster = recipe.cluster
    return {"master": 1, "pserver": cluster.pservers, "trainer": cluster.trainers}[role]


def wanted_nodes(recipe: Recipe) -> list[NodeId]:
    return [(role, index) for role in ROLES for index in range(count_of(recipe, role))]


def resources_of(recipe: Recipe, role: Role) -> NodeResources:
    """Return what one node asks for, with `cpus` filled in."""
    cluster = recipe.cluster
    asked: NodeResources = getattr(cluster.resources, role)
    of_trainer = max(cluster.trainer_threads or 1, cluster.blas_threads)
    threads = {"master": 1, "pserver": cluster.pserver_threads, "trainer": of_trainer}
    return replace(asked, cpus=asked.cpus or threads[role] or 1)


def node_arguments(job: JobDir, role: Role, index: int) -> list[str]:
    return [role, str(job.path), *([] if role == "master" else ["--index", str(index)])]


def own_command() -> list[str]:
    """Return a command that runs this very pdtrain."""
    return [sys.executable, "-m", "pdtrain"]


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Have Linux kill this process, even if it is frozen, when the thread that made it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
