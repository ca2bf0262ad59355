"""Evaluating an epoch, and judging it against those before."""

import collections
from collections.abc import Sequence

from pdtrain.core.builtin.metrics import METRICS, split_metric
from pdtrain.core.progress import Epoch
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.schema import Recipe

_TASKS_PER_TRAINER = 2  # so that a trainer has its next task when it has finished one


class Evaluation:
    """Hands out an epoch's eval tasks, and merges their tallies in task order, whoever did them."""

    def __init__(self, tasks: int, recipe: Recipe) -> None:
        self.merged = 0
        self._tasks = tasks
        self._tally = Tally(recipe)
        self._waiting = collections.deque(range(tasks))
        self._holders: dict[int, str] = {}
        self._early: dict[int, bytes] = {}

    def accept(self, task: int, tally: bytes) -> None:
        if self._holders.pop(task, None) is not None:
            self._early[task] = tally
        while self.merged in self._early:
            self._tally.merge(self._early.pop(self.merged))
            self.merged += 1

    def assign(self, trainers: Sequence[str]) -> None:
        for task in sorted(self._holders, reverse=True):
            if self._holders[task] not in trainers:
                del self._holders[task]
                self._waiting.appendleft(task)
        held = collections.Counter(self._holders.values())
        for count in range(_TASKS_PER_TRAINER):
            for trainer in trainers:
                if self._waiting and held[trainer] == count:
                    self._holders[self._waiting.popleft()] = trainer
                    held[trainer] += 1

    def tasks_of(self, trainer: str) -> tuple[int, ...]:
        return tuple(sorted(task for task, holder in self._holders.items() if holder == trainer))

    def metrics(self) -> dict[str, int | float | None] | None:
        """Return the result once every task is in."""
        if self.merged < self._tasks:
            return None
        return self._tally.figures() if self._tasks else {}


def best_epoch(history: Sequence[Epoch], recipe: Recipe) -> int | None:
    """Return the index of the best epoch, if early stopping is on and there is one."""
    rule = recipe.train.early_stopping
    metric = rule.metric or recipe.target.kind.metrics[0]
    best, best_value = None, float("-inf")
    for index, epoch in enumerate(history if rule.patience else ()):
        if (value := epoch.metrics.get(metric)) is not None:
            value = -value if METRICS[split_metric(metric)[1]].better == "lower" else value
            if value > best_value + rule.min_delta:
                best, best_value = index, value
    return best


def is_trained(history: Sequence[Epoch], recipe: Recipe) -> bool:
    best = best_epoch(history, recipe)
    out_of_patience = (
        best is not None and len(history) - 1 - best >= recipe.train.early_stopping.patience
    )
    return len(history) >= recipe.train.epochs or out_of_patience
