"""Permutation importance: how far the main metric falls when one input column is shuffled."""

import copy
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import F64, I64, F32x2
from pdtrain.core.batch import Batch
from pdtrain.data.input.batches import concatenate, reorder, take_cells
from pdtrain.models.objectives.tally import Tally
from pdtrain.recipe.data import bucket_slot
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import columns_of_slots, tower_columns
from pdtrain.serving.analysis.labels import (
    Figure,
    Metrics,
    figures_of,
    gain,
    main_figure,
    targets_by_name,
)
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.retrieval.ranker import Ranker

MOST_ROWS = 500_000
_MOST_VALUES = 1 << 24  # keys and dense inputs in the sample
_BATCH_ROWS = 4096


class Importance:
    """Keeps a seeded sample of the rows, parsed once, and scores it again for each column.

    A column is shuffled over the whole sample, with its bins, and its crosses are made anew. So
    the rows are read by `self.recipe`, which has the crosses' parts in place of the crosses.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._model_recipe, data = recipe, recipe.data
        sparse = list(dict.fromkeys([*(data.sparse or []), *data.crossed_columns]))
        self.recipe = replace(recipe, data=replace(data, sparse=sparse, crosses=[]))
        self._slots = self.recipe.data.slots
        self._derive = None
        if data.crosses:
            from pdtrain.data.parse.derived_slots import DerivedSlots

            uncrossed = data.slots[: -len(data.crosses)]
            self._derive = DerivedSlots(
                replace(data, sparse=uncrossed, buckets={}), self._slots, {}
            )
        self._random = np.random.default_rng(0)
        self._batches: list[Batch] = []
        self._draws: list[F64] = []  # one for each row; the sample is the rows with the lowest
        self._threshold, self._rows, self._values = 1.0, 0, 0

    def crossed(self, batch: Batch) -> Batch:
        """Return a batch of `self.recipe` as the model takes it."""
        if self._derive is None or not len(batch):
            return batch
        keys, values, offsets = self._derive(batch.dense, batch.keys, batch.values, batch.offsets)
        if len(offsets) == len(keys) + 1 and (offsets[1:] > offsets[:-1]).all():
            offsets = offsets[:0]
        return dataclasses.replace(batch, keys=keys, values=values, offsets=offsets)

    def add(self, batch: Batch) -> None:
        draws = self._random.random(len(batch))
        if len(chosen := np.flatnonzero(draws < self._threshold)):
            self._keep(reorder(batch, chosen, len(self._slots)), draws[chosen])
        if self._excess() > 1.25:
            self._shrink()

    def measure(
        self, predictor: Predictor, whole: Metrics, advance: Callable[[int, int], None]
    ) -> tuple[dict[str, dict[str, float | None]], int]:
        """Return each label's fall by column, largest first, and the number of rows in the sample.

        `whole` are the metrics of all rows. `advance` is told how many columns of all are done.
        """
        recipe, columns = self._model_recipe, _columns_to_shuffle(self._model_recipe)
        if not self._batches:
            return {label: {} for label in targets_by_name(recipe)}, 0
        self._shrink()
        sample = self._batches[0]
        order = self._random.permutation(len(sample))

        def score(column: str | None) -> dict[Figure, float | None]:
            tally = Tally(recipe)
            for shuffled, rows in self._shuffled(sample, column, order):
                tally.add(self._predict(predictor, shuffled, rows), rows)
            return figures_of(recipe, tally.result())

        before, after = figures_of(recipe, whole) if self._threshold == 1 else score(None), {}
        for column in columns:
            after[column] = score(column)
            advance(len(after), len(columns))
        falls = {}
        for figure in map(main_figure, recipe.targets):
            found = {name: _fall(figure, before, each) for name, each in after.items()}
            falls[figure[0]] = dict(sorted(found.items(), key=lambda each: -(each[1] or 0)))
        return falls, len(sample)

    def _predict(self, predictor: Predictor, shuffled: Batch, rows: Batch) -> F32x2:
        """What a row excludes from its ranking is not shuffled, though it may be an input too."""
        if isinstance(predictor, Ranker):
            queries = predictor.embed_batch(self.crossed(shuffled), "query")
            return predictor.hits(queries, self.crossed(rows))
        return predictor.predict_batch(self.crossed(shuffled))

    def _keep(self, batch: Batch, draws: F64) -> None:
        self._batches.append(batch)
        self._draws.append(draws)
        self._rows += len(batch)
        self._values += len(batch.keys) + batch.dense.size

    def _excess(self) -> float:
        return max(self._rows / MOST_ROWS, self._values / _MOST_VALUES)

    def _shrink(self) -> None:
        """Join the batches into one, of no more rows than are allowed."""
        batch, draws = concatenate(self._batches), np.concatenate(self._draws)
        wanted = max(1, round(self._rows / max(1.0, self._excess())))
        self._batches, self._draws, self._rows, self._values = [], [], 0, 0
        if wanted < len(batch):
            self._threshold = float(np.partition(draws, wanted)[wanted])
            chosen = np.flatnonzero(draws < self._threshold)
            batch, draws = reorder(batch, chosen, len(self._slots)), draws[chosen]
        self._keep(batch, draws)

    def _shuffled(
        self, sample: Batch, column: str | None, order: I64
    ) -> Iterator[tuple[Batch, Batch]]:
        """Yield each batch where row r has row `order[r]`'s value in the column, and as it is."""
        data, width = self.recipe.data, len(self._slots)
        names = [column, *([bucket_slot(column)] if column in data.buckets else [])]
        slots = np.flatnonzero([slot in names for slot in self._slots])
        owners = [name for name in data.dense or () for _ in range(data.width_of(name))]
        numbers = np.flatnonzero([name == column for name in owners])
        for start in range(0, len(sample), _BATCH_ROWS):
            batch = copy.copy(rows := sample.rows(start, start + _BATCH_ROWS))
            donors = order[start : start + _BATCH_ROWS, None]
            if len(numbers):
                batch.dense = batch.dense.copy()
                batch.dense[:, numbers] = sample.dense[donors, numbers]
            if len(slots):
                cells = np.arange(start * width, (start + len(batch)) * width).reshape(-1, width)
                cells[:, slots] = donors * width + slots
                batch.keys, batch.offsets, batch.values = take_cells(sample, cells.ravel())
            yield batch, rows


def _columns_to_shuffle(recipe: Recipe) -> list[str]:
    """Of a `two_tower` model only the query's, since the items come from files of their own."""
    if not recipe.model.item:
        return recipe.data.input_columns
    of_slots, embeddings = columns_of_slots(recipe.data), recipe.model.embeddings.values()
    read = {name for each in embeddings for slot in each.slots for name in of_slots[slot]}
    exclude = recipe.data.exclude
    return [name for name in tower_columns(recipe, "query") if name in read or name != exclude]


def _fall(
    figure: Figure, before: dict[Figure, float | None], after: dict[Figure, float | None]
) -> float | None:
    old, new = before[figure], after[figure]
    return None if old is None or new is None else gain(figure[1], old) - gain(figure[1], new)
