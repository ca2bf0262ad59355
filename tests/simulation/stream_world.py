"""A simulated stream: its entries arrive at random times, and its user stops it after the last."""

import itertools

from pdtrain.core.stream import Backlog, StreamFigures
from pdtrain.data.input.tasks import TaskPlan
from pdtrain.master.events import LogChanged
from pdtrain.master.stream.policy import learnt
from tests.simulation import faults, toy
from tests.simulation.world import World

MOST_AHEAD = 3
LONG_PAUSE = 28.0  # beyond cluster.stall_timeout


class StreamWorld(World):
    def __init__(self, job, seed=None):
        super().__init__(job, seed)
        self.job, self.logged, self.trimmed, self.log_of = job, 0, 0, self.disk
        pauses = [self.random.choice([0, 0, 0.05, 0.4]) if seed else 0 for _ in job.entries]
        if seed and self.random.random() < 0.1:
            pauses[self.random.randrange(len(pauses))] = LONG_PAUSE
            self.fired["long pause"] += 1
        self.arrivals = list(itertools.accumulate(pauses))

    def is_complete(self, ending):
        head = self.disk.record.catalog.head_entry
        return ending.state == "stopped" and head and head.stream.entries == len(self.job.entries)

    def run_once(self):
        if self.log_of is not self.disk:  # it starts afresh
            self.logged, self.trimmed, self.log_of = 0, 0, self.disk
        self.wanted = {}
        return super().run_once()

    def follow(self, master, wanted):
        if master not in self.wanted:
            self.later(self.random.uniform(0, 0.3), master, lambda: self.take_turn(master, 1))
        self.wanted[master] = wanted

    def take_turn(self, master, looks):
        """Do what the master's follower does."""
        self.later(0.1, master, lambda: self.take_turn(master, looks + 1))
        wanted, record = self.wanted[master], self.disk.record
        if wanted.term != record.term or "listing" in self.hangs:
            return
        assert wanted.start <= record.log_start, "the log is trimmed before the record says so"
        self.fired["trimmed"] += wanted.start > self.trimmed
        self.trimmed = max(self.trimmed, wanted.start)
        arrived = sum(at <= self.now for at in self.arrivals)
        self.logged = max(self.logged, min(arrived, wanted.learnt + MOST_AHEAD))
        master.dispatch(LogChanged(StreamFigures(entries=self.logged), (), Backlog(0.0), looks))
        if learnt(master.machine.state) == len(self.job.entries) and not self.stop_began:
            faults.stop(self)

    def rows_of(self, window):
        assert window.epoch < self.logged, "an entry is read before it is logged"
        is_stale = window.generation < self.disk.record.generation
        assert window.epoch >= self.trimmed or is_stale or self.was_learnt(window.epoch)
        size = self.job.entries[window.epoch]
        first = sum(filter(None, self.job.entries[: window.epoch]))
        plan = TaskPlan(size or 0, self.job.lanes * (1 + (size or 0) // 20))
        rows = toy.Rows(plan, window, self.recipe, first)
        rows.days = int(size is None)
        return rows

    def was_learnt(self, entry):
        """Only a trainer that has lost its lane may ask for an entry that has been trimmed."""
        return entry < self.disk.record.catalog.head_entry.stream.entries

    def check_staleness(self, steps):
        """Lanes that have finished an entry wait for the others before they pull again."""
        for _, lanes in itertools.groupby(sorted(steps.progress, key=entry_of), entry_of):
            active = [each.batches - each.epoch_start for each in lanes if not each.cursor.done]
            gap = max(active, default=0) - min(active, default=0)
            assert gap <= self.recipe.train.staleness + 1, "a lane has run too far ahead"
        reached = [each.cursor.epoch + each.cursor.done for each in steps.progress]
        for lane in steps.progress:
            assert lane.cursor.done or lane.cursor.epoch == min(reached), (
                "it left the others behind"
            )


def entry_of(lane):
    return lane.cursor.epoch


def hang_the_listing(world):
    world.hangs.add("listing")
    world.excuses.add("a listing of")
    return "hung listing"
