"""95% intervals for any metric, and for its difference between two models on the same rows.

This is the delete-a-group jackknife: the rows are dealt into folds, and the metric is computed
without each fold in turn. It needs only tallies, so its memory does not grow with the rows.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pdtrain.core.arrays import F64, I64, U64
from pdtrain.core.buckets import SPREAD
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.analysis.labels import Figure, figures_of

FOLDS = 32
_LEAST_FOLDS = 5
_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A metric's value on all rows, and without each fold. An undefined value is NaN."""

    value: float
    replicates: F64

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.replicates - other.replicates)

    @property
    def margin(self) -> float:
        """Half of the 95% interval's width; NaN where the rows are too few to tell."""
        folds = len(self.replicates)
        if folds < _LEAST_FOLDS:
            return math.nan
        return _student_quantile(folds - 1) * math.sqrt((folds - 1) * self.replicates.var())


def folds_of(units: U64) -> I64:
    """Deal rows by their number or their group. A plain remainder would follow a file's cycles."""
    mixed = (units + SPREAD) * SPREAD
    mixed = (mixed ^ (mixed >> np.uint64(32))) * SPREAD
    return np.asarray((mixed >> np.uint64(32)) % np.uint64(FOLDS), np.int64)


def estimates_of(recipe: Recipe, whole: Tally, folds: Sequence[Tally]) -> dict[Figure, Estimate]:
    parts = [fold.to_bytes() for fold in folds]
    replicates = [
        figures_of(recipe, tally.result()) for tally in _without_each(recipe, parts, Tally(recipe))
    ]
    return {
        figure: Estimate(
            math.nan if value is None else value,
            np.array([each.get(figure) for each in replicates], np.float64),
        )
        for figure, value in figures_of(recipe, whole.result()).items()
    }


def _without_each(recipe: Recipe, parts: list[bytes], others: Tally) -> Iterator[Tally]:
    """Yield `others` with all parts but one. By halves, n parts take n log n merges, not n²."""
    if len(parts) <= 1:
        yield others
        return
    outside, half = others.to_bytes(), len(parts) // 2
    for left_out, added in ((parts[:half], parts[half:]), (parts[half:], parts[:half])):
        tally = Tally(recipe)
        for part in (outside, *added):
            tally.merge(part)
        yield from _without_each(recipe, left_out, tally)


def _student_quantile(freedom: int) -> float:
    """Return the 97.5% point of Student's t, by its series in 1 / freedom. From 4 on, ±0.01."""
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return sum(term / float(freedom**power) for power, term in enumerate(terms))
