"""Finding a column that gives the label away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import F32, I64
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.objectives import Target
from pdtrain.core.data_warning import warn
from pdtrain.data.input.batches import spread_over
from pdtrain.data.profile.columns import Columns
from pdtrain.recipe.schema import Recipe

_MOST_ROWS = 1024  # of the most common label, and of all others
_MOST_VALUES = 400_000
_LEAST_ROWS = 10  # likewise
_ERRORS_LEFT = 0.05  # of those that always guessing the most common label makes
_CORRELATION = 0.999


def warn_of_leaks(recipe: Recipe, target: Target, sample: Batch) -> None:
    """`sample` is unscaled, and has the target's label as its first."""
    columns, is_regression = Columns(recipe.data), target.is_number
    _, classes, counts = np.unique(sample.labels, return_inverse=True, return_counts=True)
    groups = [np.flatnonzero((classes == counts.argmax()) == each) for each in (True, False)]
    if len(groups[1]) < _LEAST_ROWS or (len(groups[0]) < _LEAST_ROWS and not is_regression):
        return
    width = max(1, (len(sample.keys) + sample.dense.size) // len(sample))
    most = max(100, min(_MOST_ROWS, _MOST_VALUES // width))
    rows = np.sort(np.concatenate([each[spread_over(len(each), most)] for each in groups]))
    batch, test = columns.some_rows(sample, rows), _LeakTest(classes[rows], int(counts.argmax()))
    # A regression's label is told by a column that says which rows have its usual value, such as 0.
    if is_regression and len(groups[0]) >= len(sample) / 10:
        test = _LeakTest((classes[rows] != counts.argmax()).astype(np.int64), 0)

    found = {}
    for name, numbers in columns.numbers(batch).items():
        if len(numbers) > 1:
            continue
        if is_regression and _are_in_line(numbers[0], batch.labels):
            found[name] = "it rises or falls in step with"
        elif test.by_value(numbers[0] != 0):
            found[name] = "whether it is empty or 0 nearly always tells"
        elif how := test.by_number(numbers[0]):
            found[name] = how
    for name, keys, filled in zip(
        columns.of_slot.values(), *columns.first_keys(batch), strict=True
    ):
        if test.by_value(filled):
            found[name] = "whether it is filled nearly always tells"
        elif test.by_value(keys):
            found.setdefault(name, "its value nearly always tells")
    for name, how in found.items():
        warn(
            "label_leak",
            name,
            f'"{name}" gives the label away: {how} "{target.label}". If it is not known when '
            "a prediction is made, the metrics will be false; take it out of the model's inputs",
        )


class _LeakTest:
    """Tells whether a simple rule on one column makes almost no errors."""

    def __init__(self, classes: I64, commonest: int) -> None:
        self._classes, self._is_other = classes, classes != commonest
        others = int(self._is_other.sum())
        self._allowed = _ERRORS_LEFT * min(others, len(classes) - others)
        self._class_count = int(classes.max()) + 1
        if np.count_nonzero(np.bincount(classes)) > 2:
            self._allowed = _ERRORS_LEFT * others

    def by_value(self, values: NDArray[Any]) -> bool:
        """Guess each value's most common label. A value that occurs once has taught nothing."""
        distinct = np.sort(values)
        distinct = distinct[np.r_[True, distinct[1:] != distinct[:-1]]]
        if not 1 < len(distinct) <= len(values) / 4:
            return False
        groups = distinct.searchsorted(values)
        pairs, counts = np.unique(groups * self._class_count + self._classes, return_counts=True)
        starts = np.flatnonzero(np.diff(pairs // self._class_count, prepend=-1))
        best = np.maximum.reduceat(counts, starts)
        is_single = best[groups] == 1
        errors = len(values) - best.sum() + np.count_nonzero(is_single & self._is_other)
        return bool(errors <= self._allowed)

    def by_number(self, numbers: F32) -> str | None:
        """Return in words how a threshold or the value tells the label, if one does."""
        if self._class_count == 2:
            order = numbers.argsort()
            ordered, ones = numbers[order], self._classes[order].cumsum()
            cuts = np.flatnonzero(ordered[1:] != ordered[:-1])
            # Of the rule that all above the cut are 1. Its opposite errs on all other rows.
            errors = 2 * ones[cuts] + (len(numbers) - 1 - cuts) - ones[-1]
            errors = np.minimum(errors, len(numbers) - errors)
            if len(cuts) and errors.min() <= self._allowed:
                return (
                    f"whether it is above {ordered[cuts[errors.argmin()]]:.4g} nearly always tells"
                )
        return "its value nearly always tells" if self.by_value(numbers) else None


def _are_in_line(numbers: F32, labels: F32) -> bool:
    x, y = (each.astype(np.float64) - each.mean(dtype=np.float64) for each in (numbers, labels))
    return bool((x * y).sum() ** 2 > _CORRELATION**2 * (x * x).sum() * (y * y).sum())
