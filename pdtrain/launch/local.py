"""`cluster.launcher = "local"`: nodes are this process's children, and it restarts them."""

import contextlib
import gc
import shutil
import signal
from dataclasses import dataclass
from multiprocessing import connection
from multiprocessing.process import BaseProcess

import psutil

from pdtrain.core.clock import AwakeClock
from pdtrain.launch.forking import fork_node
from pdtrain.launch.launcher import Launcher, wanted_nodes
from pdtrain.launch.node import warm_up
from pdtrain.launch.restarts import RestartBudget
from pdtrain.master.ending import end_from_outside
from pdtrain.master.record import read_record
from pdtrain.net.posted import read_status
from pdtrain.net.registry import last_sign_of_life
from pdtrain.net.transport import private_folder
from pdtrain.recipe.keys import seconds
from pdtrain.recipe.load import load_recipe, to_toml
from pdtrain.recipe.schema import Recipe
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.process import log_tail
from pdtrain.telemetry.status import Role, node_name

_CHECK_SECONDS = 0.5
_EXIT_SECONDS = 4.0  # for nodes to leave by themselves once the job has ended

NodeId = tuple[Role, int]


@dataclass
class _Child:
    process: BaseProcess
    started: float
    seen_awake: float
    was_frozen: bool = False


class LocalLauncher(Launcher):
    supervises = True

    def __init__(self, job: JobDir, recipe: Recipe) -> None:
        super().__init__(job, recipe)
        self._clock, self._budget = AwakeClock(), RestartBudget()
        self._children: dict[NodeId, _Child] = {}
        self._not_before: dict[NodeId, float] = {}
        self._recipe_stamp = 0
        self._master_sign = self._check_due = 0.0
        self._leave_by: float | None = None

    def describe(self) -> str:
        return to_toml(self.recipe).rstrip()

    def start(self) -> None:
        warm_up(self.recipe)
        gc.freeze()  # the children's collector then leaves the shared pages alone
        self._match_recipe()

    def tend(self, seconds: float) -> bool:
        now = self._clock.now()
        due = min([seconds, *(time - now for time in self._not_before.values() if time > now)])
        connection.wait([child.process.sentinel for child in self._children.values()], due)
        for node, child in list(self._children.items()):
            if connection.wait([child.process.sentinel], 0) or not child.process.is_alive():
                del self._children[node]
                if not self._bury(node, child):
                    return False
        if self._leave_by is None and self.job.result.exists():
            self._leave_by = now + _EXIT_SECONDS
        if self._leave_by is not None:
            return bool(self._children) and now < self._leave_by
        self._match_recipe()
        if now >= self._check_due:
            self._check_due = now + _CHECK_SECONDS
            self._kill_frozen(now)
        return True

    def close(self) -> None:
        for child in self._children.values():
            child.process.kill()
        while self._children:
            self._children.popitem()[1].process.join()
        shutil.rmtree(private_folder(self.job), ignore_errors=True)

    def _refresh_recipe(self) -> None:
        """A scale or a restore changes the job's recipe."""
        if (stamp := self.job.recipe.stat().st_mtime_ns) != self._recipe_stamp:
            self._recipe_stamp, self.recipe = stamp, load_recipe(self.job.recipe)

    def _match_recipe(self) -> None:
        self._refresh_recipe()
        wanted, now = wanted_nodes(self.recipe), self._clock.now()
        for node in wanted:
            if node not in self._children and now >= self._not_before.get(node, 0.0):
                self._children[node] = _Child(fork_node(self.job, *node), now, now)
        for node in self._children.keys() - set(wanted):
            # The master sends the others home, but not one that it has yet to hear of.
            status = read_status(self.job)
            seated = {each.identity.pid for each in status.nodes} if status else set()
            if self._children[node].process.pid not in seated:
                self._children[node].process.kill()

    def _bury(self, node: NodeId, child: _Child) -> bool:
        """Return whether the job can go on."""
        child.process.join()
        name, now, code = node_name(*node), self._clock.now(), child.process.exitcode or 0
        if self._leave_by is None and read_record(self.job.ledger()).ending:
            self._leave_by = now + _EXIT_SECONDS
        self._refresh_recipe()
        if self._leave_by is not None or node not in wanted_nodes(self.recipe) or code == 0:
            return True
        cluster = self.recipe.cluster
        if (delay := self._budget.delay(name, child.started, now, cluster)) is not None:
            self._not_before[node] = now + delay
            return True
        self.close()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        how = f"was frozen for {cluster.failure_timeout}" if child.was_frozen else how
        end_from_outside(
            self.job,
            "failed",
            f"{name} {how}, and has used up its restarts (cluster.max_restarts = "
            f"{cluster.max_restarts} within {cluster.restart_window}). "
            f"The end of {self.job}/logs/{name}.log:\n{log_tail(self.job.log(name))}",
        )
        return False

    def _kill_frozen(self, now: float) -> None:
        """A node that the master no longer hears is replaced like a dead one."""
        timeout, status = seconds(self.recipe.cluster.failure_timeout), read_status(self.job)
        silence = {each.identity.pid: each.silent_s for each in status.nodes} if status else {}
        sign = last_sign_of_life(self.job)
        for (role, _), child in self._children.items():
            pid = child.process.pid or 0
            with contextlib.suppress(psutil.Error):
                is_awake = psutil.Process(pid).status() != psutil.STATUS_STOPPED
                if role == "master" and pid in silence:
                    is_awake = sign != self._master_sign
                elif pid in silence:
                    is_awake = is_awake or sign != self._master_sign
                child.seen_awake = now if is_awake else child.seen_awake
            if max(now - child.seen_awake, silence.get(pid, 0.0)) > timeout:
                child.was_frozen = True
                child.process.kill()
        self._master_sign = sign
