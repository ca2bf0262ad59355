"""A saved `two_tower` model together with the items that it ranks."""

import copy
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import I64, U64, F32x2, I64x2
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.items import read_items
from pdtrain.data.input.tower_inputs import TowerInputs
from pdtrain.data.parse.key_rule import namespace_of
from pdtrain.data.profile.compare import Comparison
from pdtrain.models.corpus import Corpus, Excluded
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import Tower, tower_columns
from pdtrain.serving.loaded.distinct_keys import DistinctKeys
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.saved_model import SavedModel, scaling_of
from pdtrain.serving.unseen import KeyTally

_LEAST_EXCLUDED = 20  # ids, of which some should be items


class TowerReader:
    """Turns batches of one tower's columns into vectors, and warns of data that looks wrong."""

    def __init__(self, predictor: Predictor, tower: Tower) -> None:
        self._predictor, self._tower = predictor, tower
        self.inputs = TowerInputs(predictor.recipe, predictor.scaling, tower)
        self.comparison = Comparison(self.inputs.recipe, predictor.profile, self.inputs.scaling)

    def vectors(self, batch: Batch) -> F32x2:
        self.comparison.add_rows(batch, labels=False)
        return self._predictor.embed_batch(self.inputs.widen(batch), self._tower, self)

    def add_keys(self, keys: I64, unseen: I64) -> None:
        self.comparison.add_keys(keys[self.inputs.places], unseen[self.inputs.places])


class Ranker(Predictor):
    """A model that has embedded the items of some files. What it predicts is a row's rank."""

    def __init__(
        self,
        saved: SavedModel,
        items: Sequence[str],
        exclude: str | None,
        query_keys: U64 | None = None,
    ) -> None:
        """With `query_keys`, only their rows and those of the items are loaded."""
        saved = copy.copy(saved)
        saved.recipe = ranking_recipe(saved.recipe, items, exclude)
        keys = None if query_keys is None else _with_item_keys(query_keys, saved)
        super().__init__(saved, only_keys=keys)
        reader, parts = TowerReader(self, "item"), []
        self.names: list[str] = []
        for some in read_items(reader.inputs):
            parts.append((reader.vectors(some.batch), some.identities, some.excluded_as))
            self.names += some.names
        reader.comparison.warn()
        self._corpus = Corpus(*map(np.concatenate, zip(*parts, strict=True)))
        self._has_checked_exclusion = False

    def predict_batch(self, batch: Batch, comparison: KeyTally | None = None) -> F32x2:
        """Return what a `Tally` needs, as `Corpus.hits` does."""
        self._check_exclusion(batch, self.recipe)
        return self.hits(self.embed_batch(batch, "query", comparison), batch)

    def hits(self, queries: F32x2, batch: Batch) -> F32x2:
        """The batch has each query's own item, and those to exclude."""
        return self._corpus.hits(self._network.multiply, queries, batch, self.recipe)

    def best(self, reader: TowerReader, batch: Batch, count: int) -> I64x2:
        """Return the places in `names` of the best items for the reader's queries, and then -1."""
        self._check_exclusion(batch, reader.inputs.recipe)
        excluded = Excluded.of(batch, reader.inputs.recipe.data)
        count = min(count, len(self.names))
        return self._corpus.best(self._network.multiply, reader.vectors(batch), count, excluded)

    def _check_exclusion(self, batch: Batch, recipe: Recipe) -> None:
        if (column := recipe.data.exclude) is None or self._has_checked_exclusion:
            return
        slots = recipe.data.slots
        keys = batch.keys[batch.last_keys(slots.index(column), len(slots))[1]]
        self._has_checked_exclusion = len(keys) >= _LEAST_EXCLUDED
        if self._has_checked_exclusion and not self._corpus.can_exclude(keys):
            separator = (recipe.data.lists or {}).get(column)
            warn(
                "nothing_excluded",
                column,
                f'the ids in "{column}" match no item, so nothing is excluded. Check that they are '
                "written as the items' are"
                + f', with "{separator}" between them'
                * bool(separator),
            )


def _with_item_keys(others: U64, saved: SavedModel) -> U64:
    keys = DistinctKeys()
    keys.add(others)
    for some in read_items(TowerInputs(saved.recipe, scaling_of(saved), "item")):
        keys.add(some.batch.keys)
    return keys.sorted()


def ranking_recipe(recipe: Recipe, items: Sequence[str], exclude: str | None) -> Recipe:
    """Return a model's recipe with these items, and with the column to exclude among its slots."""
    data, identity = replace(recipe.data, items=list(items), exclude=exclude), recipe.model.item[0]
    if exclude is None:
        return replace(recipe, data=data)
    if exclude not in data.input_columns:
        separator = next(iter((data.lists or {}).values()), "|")
        as_item = {exclude: data.spelling[identity]} if identity in data.spelling else {}
        data = replace(
            data,
            sparse=[*(data.sparse or ()), exclude],
            lists=(data.lists or {}) | {exclude: separator}
            if is_tabular(data.format or "csv")
            else {},
            namespaces=data.namespaces | {exclude: namespace_of(data, identity)},
            spelling=data.spelling | as_item,
        )
    elif exclude not in (data.sparse or ()) or exclude in tower_columns(recipe, "item"):
        raise InputError(
            f'cannot exclude "{exclude}": it must be a column of the query that lists items, such '
            "as its history"
        )
    return replace(recipe, data=data)
