"""The trainer, by events and instructions."""

import errno

import pytest

from pdtrain.core.errors import UnreadableInput
from pdtrain.core.progress import Cursor, Progress, Window
from pdtrain.data.input.tasks import TaskPlan
from pdtrain.node.failure import Failure
from pdtrain.node.machine import OrdersReceived, Publish, Started, Tick
from pdtrain.protocol.messages import (
    Answer,
    Claim,
    Exit,
    LaneOrder,
    Orders,
    StepRequest,
    TrainerOrders,
)
from pdtrain.recipe.load import from_tree, to_tree
from pdtrain.telemetry.vitals import Wait
from pdtrain.trainer.events import (
    AnswerReceived,
    BuildModel,
    LoadWindow,
    ModelBuilt,
    SendRequest,
    WindowId,
    WindowLoaded,
    WindowLoadFailed,
)
from pdtrain.trainer.machine import Trainer
from tests.simulation import toy

RECIPE = from_tree(
    {
        "data": {"train": "toy"},
        "cluster": {"pservers": 1, "trainers": 1},
        "train": {"batch_size": 2},
    }
)
PLAN = TaskPlan(rows=8, tasks=1)
TASK = WindowId(1, "train", 0, 0)


def orders(serial, *lanes):
    return OrdersReceived(Orders((1, serial), 1, TrainerOrders(("p",), 0, lanes), to_tree(RECIPE)))


def requests(instructions):
    return [each.requests[0] for each in instructions if isinstance(each, SendRequest)]


@pytest.fixture
def trainer():
    """It has claimed a lane, and waits for that lane's task."""
    trainer = Trainer(PLAN.tasks, RECIPE)
    assert trainer.handle(Started(), 0.0) == [BuildModel(RECIPE)]
    trainer.handle(ModelBuilt(RECIPE, toy.Model(1)), 0.0)
    assert requests(trainer.handle(orders(1, LaneOrder(0, 5)), 0.0)) == [Claim(1, 1, 0, 5)]
    claimed = AnswerReceived(0, Answer(1, progress=Progress()), [])
    assert trainer.handle(claimed, 0.0) == [LoadWindow(TASK)]
    yield trainer
    trainer.check_invariants()


def test_a_lane_pulls_and_then_sends_each_push_with_the_next_pull(trainer):
    [pull] = requests(trainer.handle(WindowLoaded(TASK, toy.Rows(PLAN, TASK, RECIPE)), 0.0))
    assert pull == StepRequest(2, 1, 0, 5, pushes_before=0, after=None, examples=0, pull=True)
    [step] = requests(trainer.handle(AnswerReceived(0, Answer(2), [[(0, 0), (1, 0)]]), 0.0))
    assert (step.pushes_before, step.after.examples, step.examples, step.pull) == (0, 2, 2, True)


def test_a_request_is_sent_again_a_second_after_it_left_however_long_it_took_to_make(trainer):
    [pull] = requests(trainer.handle(WindowLoaded(TASK, toy.Rows(PLAN, TASK, RECIPE)), 0.0))
    assert [requests(trainer.handle(Tick(), now)) for now in (5.0, 5.9, 6.0)] == [[], [], [pull]]


def test_it_obeys_while_a_read_blocks(trainer):
    assert trainer.is_loading
    trainer.handle(orders(2), 1.0)
    assert trainer.handle(WindowLoaded(TASK, toy.Rows(PLAN, TASK, RECIPE)), 2.0) == []
    exit = Exit(3, "stopped")
    assert trainer.handle(OrdersReceived(Orders((1, 3), 1, exit)), 3.0) == [exit]


def test_a_task_that_cannot_be_read_is_a_failure_for_the_master_to_hear_of(trainer):
    publish = trainer.handle(WindowLoadFailed(TASK, Failure("it has changed")), 1.0)[-1]
    assert isinstance(publish, Publish)
    assert (publish.generation, publish.failure.reason, publish.is_urgent) == (
        1,
        "it has changed",
        True,
    )


def test_a_passing_read_error_ends_only_the_trainer(trainer):
    failure = Failure.of(UnreadableInput("a.csv", OSError(errno.EIO, "Input/output error")))
    *_, publish, exit = trainer.handle(WindowLoadFailed(TASK, failure), 1.0)
    assert publish.failure.kind == "transient"
    assert exit == Exit(1, "cannot read a.csv: Input/output error")


def test_the_wait_for_a_grant_grows_from_tick_to_tick():
    recipe = from_tree(to_tree(RECIPE) | {"train": {"mode": "async"}})
    trainer = Trainer(PLAN.tasks, recipe)
    trainer.handle(ModelBuilt(recipe, toy.Model(1)), 0.0)
    desired = TrainerOrders(("p",), 0, (LaneOrder(0, 5),))
    trainer.handle(OrdersReceived(Orders((1, 1), 1, desired, to_tree(recipe))), 0.0)
    trainer.handle(AnswerReceived(0, Answer(1, progress=Progress()), []), 0.0)
    for now in (1.0, 2.0, 3.0):
        trainer.handle(Tick(), now)
    assert trainer.wait(3.5) == Wait("a task from the master", 2.5)


def loads(instructions):
    return [each for each in instructions if isinstance(each, LoadWindow)]


def test_a_direct_lane_loads_ahead_once_it_has_pushed_and_its_cursor_holds_the_window():
    tree = to_tree(RECIPE)
    tree["data"]["reader"], tree["train"]["batch_size"] = "direct", 1
    recipe, first = from_tree(tree), WindowId(1, "train", 0, 3)
    plan = TaskPlan(rows=32, tasks=4)  # task 3 begins with a window of four rows
    trainer = Trainer(plan.tasks, recipe)
    trainer.handle(ModelBuilt(recipe, toy.Model(1)), 0.0)
    desired = TrainerOrders(("p",), 0, (LaneOrder(0, 5),))
    trainer.handle(OrdersReceived(Orders((1, 1), 1, desired, tree)), 0.0)
    claimed = Answer(1, progress=Progress(Cursor(task=3)))
    assert loads(trainer.handle(AnswerReceived(0, claimed, []), 0.0)) == [LoadWindow(first)]
    rows = toy.Rows(plan, first, recipe)
    assert loads(trainer.handle(WindowLoaded(first, rows), 0.0)) == []
    pushed = trainer.handle(AnswerReceived(0, Answer(2), [[(3, 0)]]), 0.0)
    assert loads(pushed) == []
    assert requests(pushed)[0].after.cursor == Cursor(0, 3, 1, window=Window(0, (0,), (4,), (4,)))
    [ahead] = loads(trainer.handle(AnswerReceived(0, Answer(3), [[(4, 0)]]), 0.0))
    assert ahead == LoadWindow(first._replace(window=Window(1, (4,))), rows)
    assert not trainer.is_loading


@pytest.mark.parametrize(("threads", "tasks"), [(1, []), (2, [1])])
def test_an_indexed_lane_loads_its_next_task_ahead_only_with_a_spare_thread(threads, tasks):
    plan = TaskPlan(rows=32, tasks=2)
    trainer = Trainer(plan.tasks, RECIPE)
    trainer.handle(ModelBuilt(RECIPE, toy.Model(1, threads=threads)), 0.0)
    trainer.handle(orders(1, LaneOrder(0, 5)), 0.0)
    trainer.handle(AnswerReceived(0, Answer(1, progress=Progress()), []), 0.0)
    rows = toy.Rows(plan, TASK, RECIPE)
    trainer.handle(WindowLoaded(TASK, rows), 0.0)
    pulled = [[(key, 0) for key in range(toy.KEYS)]]
    trainer.handle(AnswerReceived(0, Answer(2), pulled), 0.0)
    ahead = loads(trainer.handle(AnswerReceived(0, Answer(3), pulled), 0.0))
    assert [each.window.task for each in ahead] == tasks
