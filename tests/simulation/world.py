"""One seeded schedule: a job, a network that delays, drops and repeats, and faults at random.

A run that stops or fails is launched again, until the job has finished.
"""

import collections
import functools
import heapq
import itertools
import random
from typing import NamedTuple

from pdtrain.core.dense_layout import DenseLayout
from pdtrain.core.progress import examples_of
from pdtrain.data.input.tasks import TaskPlan
from pdtrain.data.parse.scaling import Scaling
from pdtrain.job.record import Record
from pdtrain.job.spec import JobSpec
from pdtrain.launch.nodes import wanted_nodes
from pdtrain.recipe.load import from_tree
from tests.simulation import faults, toy
from tests.simulation.disk import Disk
from tests.simulation.processes import Killed, MasterProcess, PserverProcess, TrainerProcess

EVAL_TASKS = 3
LONGEST_RUN_SECONDS = 120  # far beyond every timeout
MAX_EVENTS = 50_000  # in a run: a livelock fails, and does not hang
TIMEOUTS = {
    "failure_timeout": "2s",
    "join_timeout": "60s",
    "stall_timeout": "25s",
    "stop_timeout": "15s",
}


class Job(NamedTuple):
    """All that the model depends on."""

    mode: str
    lanes: int
    epochs: int
    rows: int
    patience: int = 0
    reader: str = "indexed"
    entries: tuple = ()  # of a stream: the rows of each, or None for an ageing


@functools.cache
def _recipe(job, pservers, trainers, every, keep):
    train = {"mode": job.mode, "lanes": job.lanes, "epochs": job.epochs, "batch_size": 3}
    train |= {"staleness": 1, "local_steps": 2, "early_stopping": {"patience": job.patience}}
    return from_tree(
        {
            "data": {"train": "toy", "reader": job.reader, "follow": bool(job.entries)},
            "model": {"task": "regression"},
            "cluster": {"pservers": pservers, "trainers": trainers} | TIMEOUTS,
            "train": train,
            "checkpoint": {"every": every, "keep": keep, "max_deltas": 2, "delta_share": 2},
        }
    )


class World:
    def __init__(self, job, seed=None):
        """Without a seed, it is an undisturbed run on one pserver and one trainer."""
        self.random = draw = random.Random(seed or 0)
        self.fired = collections.Counter()
        settings, self.network_fault_rate, self.faults = (1, 1, 0, 1), 0, {}
        if seed is not None:
            every = draw.choice([0, 2, 3, 5, "50ms"])
            settings = (draw.randint(1, 3), draw.randint(1, 3), every, draw.randint(1, 2))
            self.network_fault_rate = draw.choice([0, 0.01, 0.04])
            # Faults fall on messages, not times, so that they hit while something is going on.
            chosen = draw.choices(list(faults.WEIGHTS), faults.WEIGHTS.values(), k=6)
            self.faults = {draw.randrange(10, 400): fault for fault in chosen}
        self.recipe = _recipe(job, *settings)
        self.spec = JobSpec(
            id="job",
            launched={},
            files=(),
            plan=TaskPlan(job.rows, 2 * job.lanes),
            scaling=Scaling((), ()),
            layout=DenseLayout.of([]),
            checkpoints=None,
        )
        self.disk = Disk(self.recipe, Record(eval_tasks=EVAL_TASKS))
        self.now, self.deliveries, self.endings = 0.0, 0, []
        self.read_seconds = (0, 0.02)
        self.order, self.pids = itertools.count(), itertools.count()

    def run(self):
        while not self.is_complete(ending := self.run_once()):
            disk = self.disk
            if "no earlier checkpoint" in (ending.error or ""):
                self.disk = Disk(disk.recipe, Record(eval_tasks=EVAL_TASKS))
            else:
                disk.write_record(disk.record.for_new_run(EVAL_TASKS))
                disk.master_address = disk.result = None
        return self

    def is_complete(self, ending):
        return ending.state == "finished"

    def rows_of(self, window):
        return toy.Rows(self.spec.plan, window, self.recipe)

    def run_once(self):
        self.events, self.processes, self.starting, self.master = [], {}, set(), None
        self.excuses, self.hangs, self.stop_began, self.disk_is_full_until = set(), set(), None, 0.0
        began = self.now
        self.supervise()
        for _ in range(MAX_EVENTS):
            if ending := self.disk.result:
                self.endings.append(ending)
                self.check_ending(ending)
                return ending
            self.now, _, process, action = heapq.heappop(self.events)
            assert self.now < began + LONGEST_RUN_SECONDS, "the job hangs"
            if process and process.frozen_until > self.now:
                self.later(process.frozen_until - self.now + 1e-6, process, action)
            elif process is None or process.is_alive:
                try:
                    action()
                except Killed:
                    self.kill(process)
                self.check_pservers()
            if (fault := self.faults.pop(self.deliveries, None)) and self.processes:
                self.inject(fault)
        raise AssertionError("the job makes no progress")

    def inject(self, fault):
        record = self.disk.record
        self.fired["during a save"] += bool(self.master and self.master.save)
        self.fired["during a recovery"] += bool(record.recoveries and not record.leases)
        self.fired[fault(self)] += 1

    def later(self, delay, process, action):
        heapq.heappush(self.events, (self.now + delay, next(self.order), process, action))

    def send(self, sender, address, message, arrays=()):
        if (receiver := self.processes.get(address)) is None:
            return
        delays = [self.random.uniform(0.001, 0.01)]
        if self.random.random() < self.network_fault_rate:
            fault = self.random.choice(["drop", "delay", "repeat"])
            late = self.random.expovariate(3)
            delays = {"drop": [], "delay": [late], "repeat": [*delays, late]}[fault]
            self.fired[fault] += 1
        source = sender.address if sender else "user"
        for delay in delays:
            self.later(delay, receiver, lambda: self.deliver(receiver, source, message, arrays))

    def deliver(self, receiver, *what):
        self.deliveries += 1
        receiver.receive(*what)

    def save_fails(self, reason):
        is_full = self.now < self.disk_is_full_until
        if fails := is_full or self.random.random() < 2 * self.network_fault_rate:
            self.fired[f"failed {reason} save"] += 1
            self.excuses.add("disk full")
        return fails

    def supervise(self):
        """Start the nodes that the recipe asks for, as a launcher does."""
        self.later(0.3, None, self.supervise)
        alive = {(each.identity.role, each.identity.index) for each in self.processes.values()}
        for node in wanted_nodes(self.disk.recipe):
            if node not in alive | self.starting:
                self.starting.add(node)
                self.later(self.random.uniform(0, 0.2), None, functools.partial(self.start, *node))

    def start(self, role, index):
        self.starting.discard((role, index))
        if role == "master":
            process = self.master = MasterProcess(self)
        else:
            process = (PserverProcess if role == "pserver" else TrainerProcess)(self, index)
        self.processes[process.address] = process
        self.later(0.0, process, process.start)

    def pick(self, role=None):
        those = [each for each in self.processes.values() if role in (None, each.identity.role)]
        return self.random.choice(those) if those else None

    def kill(self, process):
        process.is_alive = False
        self.processes.pop(process.address, None)
        if (master := self.master) and self.random.random() < 0.5:
            self.later(0.01, master, lambda: master.see_connection_close(process.address))

    def serving(self):
        """Return the step protocol of each pserver that has loaded the current generation."""
        return [
            each.machine.steps
            for each in self.processes.values()
            if isinstance(each, PserverProcess)
            and each.machine.generation == self.disk.record.generation
            and each.machine.steps
        ]

    def examples_held(self):
        return min((examples_of(steps.progress) for steps in self.serving()), default=0)

    def check_pservers(self):
        protocols = self.serving()
        for marks in zip(*(steps.watermarks for steps in protocols), strict=True):
            assert max(marks) - min(marks) <= 1, "pservers are more than one push apart"
        for steps in protocols if self.recipe.train.mode == "ssp" else ():
            self.check_staleness(steps)

    def check_staleness(self, steps):
        epoch = max(lane.cursor.epoch for lane in steps.progress)
        active = [
            lane.batches - lane.epoch_start if lane.cursor.epoch == epoch else 0
            for lane in steps.progress
            if not (lane.cursor.done and lane.cursor.epoch == epoch)
        ]
        gap = max(active, default=0) - min(active, default=0)
        assert gap <= self.recipe.train.staleness + 1, "a lane has run too far ahead"

    def check_ending(self, ending):
        record, error = self.disk.record, ending.error
        if error:
            excuses = self.excuses | (
                {"no earlier checkpoint"} if self.disk.removed_by_hand else set()
            )
            causes = [each for each in excuses if each in error]
            assert causes, f"for no cause: {error}"
            assert "transient" not in error, "a restart would have cured it"
            self.fired.update(f"ended by {cause}" for cause in causes)
        elif ending.state == "stopped" and self.stop_began[0] == record.generation:
            assert record.catalog.head_counts[1] >= self.stop_began[1], "a stop lost training"
        if (head := record.catalog.head_entry) and head.reason == "failure":
            self.fired["saved by its failure"] += 1

    @property
    def model(self):
        return self.disk.rows(self.disk.record.catalog.head)
