"""Making a profile from a sample of the training data."""

from collections.abc import Iterator

import numpy as np

from pdtrain.core.arrays import F32, U64
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.objectives import Target
from pdtrain.data.input.batches import spread_over
from pdtrain.data.profile.columns import Columns
from pdtrain.data.profile.stored import LabelProfile, NumberProfile, Profile, SlotProfile
from pdtrain.recipe.schema import Recipe

_MOST_ROWS = 8192
_MOST_VALUES = 400_000
_LEAST_MATCHES = 20  # from which the share of unseen keys is extrapolated


def measure_profile(recipe: Recipe, sample: Batch, total_rows: int) -> Profile:
    """`sample` is unscaled, and in the order of the files."""
    columns = Columns(recipe.data)
    values = len(sample.keys) + sample.dense.size
    most = min(_MOST_ROWS, 1 + _MOST_VALUES * len(sample) // max(1, values))
    batch = columns.some_rows(sample, spread_over(len(sample), most))
    filled = columns.first_keys(batch)[1].mean(axis=1).tolist()
    growth = total_rows / len(batch)
    slots = {
        name: SlotProfile(round(filled[at], 4), _expected_unseen(columns.keys(batch, at), growth))
        for at, name in enumerate(columns.of_slot)
    }
    dense = {name: _profile_of(numbers) for name, numbers in columns.numbers(batch).items()}
    labels = {
        name: LabelProfile(
            mean=float(values.mean(dtype=np.float64)),
            commonest=int(np.unique(values, return_counts=True)[1].max()) / len(values),
            size=_profile_of(values) if target.is_number else None,
        )
        for name, target, values in labels_in(recipe, sample)
    }
    return Profile(slots, dense, labels)


def labels_in(recipe: Recipe, batch: Batch) -> Iterator[tuple[str, Target, F32]]:
    """Yield each label that counts in some of the rows, with its values in those."""
    for number, target in enumerate(recipe.targets):
        values = batch.label(number)
        values = values if target.given is None else values[batch.label(target.given) != 0]
        if target.label and len(values):
            yield target.label, target, values


class NumberSums:
    """Adds up numbers, piece by piece, for their `NumberProfile`."""

    def __init__(self) -> None:
        self._size, self._count, self._sum, self._squares = 0, 0, 0.0, 0.0

    def add(self, numbers: F32) -> None:
        logs = np.log10(np.abs(numbers[numbers != 0])).astype(np.float64)
        self._size += numbers.size
        self._count += len(logs)
        self._sum += float(logs.sum())
        self._squares += float(np.square(logs).sum())

    def profile(self) -> NumberProfile:
        mean, square = (each / max(1, self._count) for each in (self._sum, self._squares))
        spread, filled = max(0.0, square - mean**2) ** 0.5, self._count / max(1, self._size)
        return NumberProfile(round(filled, 4), self._count, round(mean, 4), round(spread, 4))


def _profile_of(numbers: F32) -> NumberProfile:
    sums = NumberSums()
    sums.add(numbers)
    return sums.profile()


def _expected_unseen(keys: U64, growth: float) -> float:
    """Estimate the share of later keys that a model of `growth` times these rows will not have.

    The later rows are looked up in the earlier ones, so that the ids of requests, sessions and days
    come out as new, however often neighbouring rows repeat them.
    """
    runs = 1 + np.count_nonzero(keys[1:] != keys[:-1])
    earlier, counts = np.unique(keys[: len(keys) // 2], return_counts=True)
    later, repeats = np.unique(keys[len(keys) * 5 // 8 :], return_counts=True)
    if not len(earlier):
        return 1.0
    at = earlier.searchsorted(later).clip(max=len(earlier) - 1)
    is_known = earlier[at] == later
    unseen = int(repeats[~is_known].sum())
    distinct = len(earlier) + np.count_nonzero(~is_known)
    if runs <= 2 * distinct + min(16, len(keys) // 50) and 8 * runs <= len(keys):
        return 1.0  # each value has its turn and is gone, as a date is
    # Where keys that were met once come back, more rows would have met more of the others too.
    matches = np.count_nonzero(is_known & (counts[at] == 1))
    gain = matches / max(1, unseen) * max(0.0, 2 * growth - 1) * (matches >= _LEAST_MATCHES)
    return round(float(unseen / repeats.sum() / (1 + gain)), 4)
