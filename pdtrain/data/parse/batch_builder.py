"""Which numbers and keys a recipe takes from a row, and how they become a batch."""

import numpy as np

from pdtrain.core.arrays import F32, I32, U64, F32x2
from pdtrain.core.batch import NO_MORE_LABELS, Batch
from pdtrain.core.errors import InputError
from pdtrain.data.parse.column_rules import LABEL, WEIGHT
from pdtrain.data.parse.dense_transform import log_values, scale_dense
from pdtrain.data.parse.key_rule import key, namespace_of, seed_of
from pdtrain.data.parse.labels import label_rules
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.parse.spelling.values import respell
from pdtrain.recipe.data import Data, Spelling
from pdtrain.recipe.schema import Recipe

MAX_CELLS = 1 << 28  # rows × slots, or rows × dense inputs, parsed at once


class BatchBuilder:
    """What the parsers of text and of Arrow share: all that does not depend on a file."""

    def __init__(self, recipe: Recipe, scaling: Scaling | None, labels: bool, groups: bool) -> None:
        data = self._data = recipe.data
        self.weight = data.weight if labels and data.weight else None
        rules, labels = label_rules(recipe), labels and recipe.target.kind.label is not None
        # The kernels that assemble a row read a single label. Several are read beside them.
        self.label = rules[0].column if labels and len(rules) == 1 else None
        self.label_kind, self.label_words = rules[0].kind, rules[0].words
        self.label_rules = rules if labels else []
        self.has_several_labels = len(self.label_rules) > 1

        # A row's numbers: the dense inputs, others that are bucketed, then weight and label.
        weight = [self.weight] if self.weight else []
        self.number_places: dict[str, int] = {}
        self.number_count = 0
        for name in dict.fromkeys([*(data.dense or []), *sorted(data.buckets), *weight]):
            self.number_places[name] = self.number_count
            self.number_count += data.width_of(name)
        self.number_count += 2

        # A row's keys: the sparse columns, then those that only crosses and the group need.
        group = [data.group] if groups and data.group else []
        key_columns = list(dict.fromkeys([*(data.sparse or []), *data.crossed_columns, *group]))
        self.seeds = {name: np.uint64(seed_of(namespace_of(data, name))) for name in key_columns}
        self._group = key_columns.index(group[0]) if group else None
        self._paddings = {
            key_columns.index(name): _padding_key(data, name, spelling)
            for name, spelling in data.spelling.items()
            if spelling.padding is not None and name in key_columns
        }
        self._derive = None
        if key_columns != data.slots:
            from pdtrain.data.parse.derived_slots import DerivedSlots

            self._derive = DerivedSlots(data, key_columns, self.number_places)

        width = data.dense_width
        self._mean = np.array(scaling.mean if scaling else [0] * width, np.float64)
        self._scale = np.array(scaling.scale if scaling else [1] * width, np.float64)

    def allocate(self, rows: int, *, with_keys: bool) -> tuple[F32x2, U64]:
        """Return room for the numbers of some rows and, if asked, for one key in each column."""
        if rows * max(len(self.seeds), self.number_count) > MAX_CELLS:
            raise InputError(
                f"{rows:,} rows this wide are too many at once; lower data.task_slices"
            )
        # One large array gets huge pages, where two smaller ones would fault page by page.
        key_bytes = 8 * rows * len(self.seeds) * with_keys
        memory = np.empty(key_bytes + 4 * rows * self.number_count, np.uint8)
        numbers = memory[key_bytes:].view(np.float32).reshape(rows, self.number_count)
        return numbers, memory[:key_bytes].view(np.uint64)

    def build(
        self, numbers: F32x2, keys: U64, values: F32, offsets: I32, several_labels: F32x2 | None
    ) -> Batch:
        """Make a batch of good rows. Its dense inputs overwrite `numbers`."""
        rows, groups, columns = len(numbers), np.empty(0, np.uint64), len(self.seeds)
        if self._paddings:
            keys, offsets = self._without_padding(keys, offsets)
        if self._group is not None and len(offsets):
            starts = offsets[self._group : -1 : columns]
            present = offsets[self._group + 1 :: columns] > starts
            groups = np.zeros(rows, np.uint64)
            groups[present] = keys[starts[present]]
        elif self._group is not None:
            groups = keys[self._group :: columns].copy()
        if self._data.value_transform:
            log_values(values)
        if self._derive:
            keys, values, offsets = self._derive(numbers, keys, values, offsets)
        if len(offsets) == len(keys) + 1 and (offsets[1:] > offsets[:-1]).all():
            offsets = offsets[:0]
        if (values == 1).all():
            values = values[:0]
        if several_labels is None:
            labels, more = numbers[:, LABEL].copy(), NO_MORE_LABELS
        else:
            labels, more = several_labels[:, 0].copy(), several_labels[:, 1:].copy()
        weights = numbers[: rows if self.weight else 0, WEIGHT].copy()
        width, log = len(self._mean), self._data.dense_transform.startswith("log1p")
        dense = numbers.reshape(-1)[: rows * width].reshape(rows, width)
        scale_dense(numbers, log, self._mean, self._scale, dense)
        return Batch(labels, weights, dense, keys, offsets, values, groups, more_labels=more)

    def _without_padding(self, keys: U64, offsets: I32) -> tuple[U64, I32]:
        columns = (np.arange(len(offsets) - 1) % len(self.seeds)).repeat(np.diff(offsets))
        kept = np.ones(len(keys), np.bool_)
        for column, padding in self._paddings.items():
            kept &= (keys != padding) | (columns != column)
        return keys[kept], np.r_[0, kept.cumsum()][offsets].astype(np.int32)


def _padding_key(data: Data, name: str, spelling: Spelling) -> np.uint64:
    return np.uint64(key(namespace_of(data, name), respell(spelling.padding or "", spelling)))
