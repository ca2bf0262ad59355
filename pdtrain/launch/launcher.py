"""The interface of a launcher, and the table of launchers."""

import importlib
import sys
from typing import ClassVar

from pdtrain.recipe.schema import Recipe
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.status import Role

_LAUNCHERS = {
    "local": ("pdtrain.launch.local", "LocalLauncher"),
    "manual": ("pdtrain.launch.manual", "ManualLauncher"),
}


class Launcher:
    """Starts a prepared job's nodes somewhere, and keeps them there."""

    # The nodes depend on this process, so `--detach` leaves it running in the background.
    supervises: ClassVar[bool] = False
    # `launch` follows the job once it has started it.
    is_followed: ClassVar[bool] = True

    def __init__(self, job: JobDir, recipe: Recipe) -> None:
        self.job, self.recipe = job, recipe

    def describe(self) -> str:
        """Return what `start` would submit. The job need not exist."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def tend(self, seconds: float) -> bool:
        """Look after the nodes for up to this long. Return whether the run goes on."""
        raise NotImplementedError

    def close(self) -> None:
        """End whatever is left of the run."""


def launcher_for(job: JobDir, recipe: Recipe) -> Launcher:
    module, name = _LAUNCHERS[recipe.cluster.launcher]
    launcher: Launcher = getattr(importlib.import_module(module), name)(job, recipe)
    return launcher


def wanted_nodes(recipe: Recipe) -> list[tuple[Role, int]]:
    nodes: list[tuple[Role, int]] = [("master", 0)]
    nodes += [("pserver", index) for index in range(recipe.cluster.pservers)]
    nodes += [("trainer", index) for index in range(recipe.cluster.trainers)]
    return nodes


def node_arguments(job: JobDir, role: Role, index: int) -> list[str]:
    return [role, str(job.path), *([] if role == "master" else ["--index", str(index)])]


def own_command() -> list[str]:
    """Return a command that runs this very pdtrain."""
    return [sys.executable, "-m", "pdtrain"]
