"""Streams under the faults of `test_schedules.py`. PDTRAIN_SEEDS picks schedules here too."""

import collections
import functools
import os
import random

import pytest

from tests.simulation.stream_world import StreamWorld, hang_the_listing
from tests.simulation.test_schedules import MODES, ROLES
from tests.simulation.world import Job

FAULTS = [
    *("drop", "delay", "repeat", "kill several", "fenced master", "during a save", "stop"),
    *(f"{what} {role}" for what in ("kill", "freeze", "replace") for role in ROLES),
    *("command Restore", "command Scale", "trimmed", "long pause", "ageing waits for a save"),
    "ended by a listing of",
]
LOGS = [(7, 1, None, 25, 0, 4, None, None, 9), (None, 30, 2, 2, 2, 2, None), (1,)]


@functools.cache
def undisturbed(job):
    return StreamWorld(job).run()


def run_schedule(seed):
    draw = random.Random(seed)
    job = Job(MODES[seed % len(MODES)], draw.randint(1, 3), 1, 1, 0, "direct", draw.choice(LOGS))
    world = StreamWorld(job, seed + 1)
    if draw.random() < 0.05:
        world.faults[draw.randrange(10, 100)] = hang_the_listing
    try:
        check_promises(job, world.run())
    except Exception as error:
        error.add_note(f"run it again with PDTRAIN_SEEDS={seed}")
        raise
    return world


def check_promises(job, world):
    head = world.disk.record.catalog.head
    if head in world.disk.removed_by_hand:  # once the job had ended
        return
    rows, position = (
        list(range(sum(filter(None, job.entries)))),
        world.disk.manifests[head].position,
    )
    assert sorted(row for _, seen in world.model.values() for row in seen) == rows
    assert sorted(position.progressive.tally) == rows, "not every row was scored exactly once"
    assert {lane.days for lane in position.lanes} == {job.entries.count(None)}
    if job.mode == "sync":
        assert world.model == undisturbed(job).model, "another model"


def test_the_first_schedules_of_streams_keep_the_promises():
    first, _, end = os.environ.get("PDTRAIN_SEEDS", "0:24").partition(":")
    for seed in range(int(first), int(end or int(first) + 1)):
        run_schedule(seed)


@pytest.mark.slow
def test_more_schedules_of_streams_keep_the_promises_and_meet_every_fault():
    fired = sum((run_schedule(seed).fired for seed in range(24, 180)), collections.Counter())
    assert {fault: fired[fault] for fault in FAULTS if fired[fault] < 2} == {}
