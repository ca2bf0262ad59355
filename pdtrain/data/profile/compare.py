"""Comparing new data with the profile of a model's training data."""

import math

import numpy as np

from pdtrain.core.arrays import F32, I64
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.objectives import Target
from pdtrain.core.data_warning import warn
from pdtrain.data.input.batches import spread_over
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.profile.columns import Columns
from pdtrain.data.profile.measure import NumberSums, labels_in
from pdtrain.data.profile.stored import LabelProfile, NumberProfile, Profile
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

LEAST_ROWS = 20
_ROWS_OF_A_BATCH = 512  # whose columns are looked at
_CHANCE = 1e-4  # what is likelier than this by chance draws no warning
NEARLY_ALL_UNSEEN = 0.9
USUALLY_SEEN = 0.5
_LEAST_FILLED = 0.1
_LEAST_FACTOR = 8


class Comparison:
    """Adds up new data batch by batch, and warns of what differs grossly from the training data."""

    def __init__(self, recipe: Recipe, profile: Profile | None, scaling: Scaling | None) -> None:
        """`scaling` is that of the batches. Without a profile, unseen keys are only counted."""
        self._recipe, self._profile, self._scaling = recipe, profile, scaling
        self._columns = Columns(recipe.data)
        self._keys, self._unseen = np.zeros((2, len(recipe.data.slots)), np.int64)
        self._rows, self._filled = 0, np.zeros(len(self._columns.of_slot), np.int64)
        self._numbers = {name: NumberSums() for name in recipe.data.dense or ()}
        self._labels: dict[str, _LabelSums] = {}

    def add_rows(self, batch: Batch, *, labels: bool, most: int = _ROWS_OF_A_BATCH) -> None:
        if self._profile is None or not len(batch):
            return
        for name, target, values in labels_in(self._recipe, batch) if labels else ():
            self._labels.setdefault(name, _LabelSums(target)).add(values)
        batch = self._columns.some_rows(batch, spread_over(len(batch), most))
        self._rows += len(batch)
        self._filled += self._columns.first_keys(batch)[1].sum(axis=1)
        for name, numbers in self._columns.numbers(batch, self._scaling).items():
            self._numbers[name].add(numbers)

    def add_keys(self, keys: I64, unseen: I64) -> None:
        """Take each slot's number of keys, and how many of them the model does not have."""
        self._keys += keys
        self._unseen += unseen

    def unseen(self) -> dict[str, float]:
        shares = self._unseen / np.maximum(self._keys, 1)
        return dict(zip(self._recipe.data.slots, shares.tolist(), strict=True))

    def warn(self) -> None:
        if (profile := self._profile) is None or self._rows < LEAST_ROWS:
            return
        for name, sums in self._numbers.items():
            if then := profile.dense.get(name):
                now = sums.profile()
                self._warn_if_emptied(name, "empty or 0", then.filled, now.filled)
                _warn_if_rescaled(name, then, now)
        unseen = self.unseen()
        for at, (slot, column) in enumerate(self._columns.of_slot.items()):
            if (was := profile.slots.get(slot)) is None:
                continue
            if self._warn_if_emptied(column, "empty", was.filled, self._filled[at] / self._rows):
                continue
            is_new = unseen[slot] >= NEARLY_ALL_UNSEEN and self._keys[at] >= LEAST_ROWS
            # A missing value's key may be unseen too, which says nothing of the ids.
            is_filled = self._filled[at] >= LEAST_ROWS
            if is_new and is_filled and slot == column and was.unseen <= USUALLY_SEEN:
                warn(
                    "unseen_keys",
                    column,
                    f'the model has never seen {unseen[slot]:.0%} of the ids in "{column}", where '
                    f"its training data suggests about {was.unseen:.0%}. Check that they are "
                    "written as they were then, and that no columns have changed places",
                )
        for name, label in self._labels.items():
            if name in profile.labels:
                label.warn(self._recipe.data, profile.labels[name])

    def _warn_if_emptied(self, column: str, empty: str, then: float, now: float) -> bool:
        if then < _LEAST_FILLED or now > then / 20 or (1 - then) ** self._rows > _CHANCE:
            return False
        warn(
            "empty_column",
            column,
            f'"{column}" is {empty} in {1 - now:.0%} of the rows, against {1 - then:.0%} in the '
            "model's training data. Check what wrote this column",
        )
        return True


class _LabelSums:
    """Adds up one label of the new data."""

    def __init__(self, target: Target) -> None:
        self._target, self._rows, self._sum, self._size = target, 0, 0.0, NumberSums()
        self._lowest, self._highest = math.inf, -math.inf

    def add(self, values: F32) -> None:
        self._rows += len(values)
        self._sum += float(values.sum(dtype=np.float64))
        self._size.add(values)
        self._lowest = min(self._lowest, float(values.min()))
        self._highest = max(self._highest, float(values.max()))

    def warn(self, data: Data, profile: LabelProfile) -> None:
        name, is_binary = self._target.label or "", self._target.is_flag
        rate, then = self._sum / self._rows, profile.mean
        noise = 2 / math.sqrt(self._rows)  # four standard errors of a rate, at most
        # As it was before negatives were dropped; the new rows may be of either kind.
        natural = then / (then + (1 - then) / data.negative_rate) if is_binary else then
        if self._lowest == self._highest:
            share = (then if rate else 1 - natural) if is_binary else profile.commonest
            if self._rows >= LEAST_ROWS and share**self._rows < _CHANCE:
                warn_of_one_label(data, self._target, rate, self._rows)
        elif profile.size:
            _warn_if_rescaled(name, profile.size, self._size.profile())
        elif is_binary and max(natural - rate, 0) + max(rate - then, 0) > 0.4 + noise:
            warn(
                "label_rate",
                name,
                f'the label "{name}" is 1 in {rate:.0%} of the rows, against '
                f"{then:.0%} in the model's training data. Check that it still means the same",
            )


def warn_of_one_label(data: Data, target: Target, label: float, rows: int) -> None:
    value = f'"{data.class_names[round(label)]}"' if data.class_names else f"{label:g}"
    key = f"model.labels.{target.label}" if data.labels[1:] else "data"
    warn(
        "one_label",
        target.label,
        f'the label "{target.label}" counts as {value} in all {rows:,} rows that were looked at. '
        "Check what wrote this column" + f", and {key}.positive" * (target.positive is not None),
    )


def _warn_if_rescaled(column: str, then: NumberProfile, now: NumberProfile) -> None:
    if min(then.count, now.count) < LEAST_ROWS // 2:
        return
    shift = now.log_mean - then.log_mean
    error = math.sqrt(sum(each.log_spread**2 / each.count for each in (then, now)))
    if abs(shift) >= max(math.log10(_LEAST_FACTOR), 5 * error):
        factor = float(f"{10 ** abs(shift):.2g}")
        warn(
            "rescaled_column",
            column,
            f'the numbers in "{column}" are about {factor:,.0f} times '
            f"{'larger' if shift > 0 else 'smaller'} than in the model's training data (typically "
            f"{10**now.log_mean:.3g}, against {10**then.log_mean:.3g}). Check their unit",
        )
