"""`cluster.launcher = "manual"`: the user starts the nodes."""

import shlex

from pdtrain.launch.launcher import Launcher, node_arguments, wanted_nodes
from pdtrain.launch.node import warm_up


class ManualLauncher(Launcher):
    is_followed = False

    def describe(self) -> str:
        commands = (node_arguments(self.job, *node) for node in wanted_nodes(self.recipe))
        return "\n".join(shlex.join(["pdtrain", *command]) for command in commands)

    def start(self) -> None:
        warm_up(self.recipe)  # so that nodes which share this cache compile nothing
