"""Carrying dense parameters and their optimizer state over to a model with other inputs.

Every column of a layer's output gets a name that does not depend on its place. A weight is then
known by the names of the column that it reads and of the one that it writes.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import I64, F32x2
from pdtrain.core.dense_layout import DenseLayout
from pdtrain.core.errors import InputError
from pdtrain.models.layers.cross import Cross
from pdtrain.models.layers.dense import Concat, Linear
from pdtrain.models.layers.graph import Layer
from pdtrain.models.layers.pairwise_dots import PairwiseDots
from pdtrain.models.layers.sparse import DenseColumns, DenseInputs, Embeddings
from pdtrain.models.objectives.objective import LOGITS
from pdtrain.models.zoo import build_model, layers_of
from pdtrain.prepare.carry.inputs import slot_input
from pdtrain.prepare.carry.labels import kept_labels, label_names
from pdtrain.prepare.carry.refusals import ONLY_TABLES
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import TOWERS, with_embeddings_of

Names = Sequence[Hashable]

# With several labels, these weigh what a model of one label simply adds to its logit.
_HEADS_OF_SUMS = ("first_order_head", "pairs_head")


def carry_layers(source: Checkpoint, recipe: Recipe, layout: DenseLayout, dense: F32x2) -> None:
    """Overwrite a new model's parameters and state with all that the source has of them.

    The weights that read a new input become zero. A layer that is new keeps its first values.
    """
    if recipe.model.kind == "torch":  # the source's file is not run, so its layers are not known
        if layout != source.manifest.layout:
            raise InputError(
                f"the module's tensors are not those of {source.location}. Use the module that it "
                f"was trained with, or {ONLY_TABLES}"
            )
        dense[...] = source.dense()
        return
    old, new = (_NamedModel(each, label_names(each, recipe)) for each in (source.recipe, recipe))
    saved, saved_tensors = (
        source.dense(),
        {each.name: each for each in source.manifest.layout.tensors},
    )
    for tensor in layout.tensors:
        axes, old_axes = new.axes[tensor.name], old.axes.get(tensor.name)
        if new.linear_of.get(tensor.name) in old.linear_names:
            known = set(old_axes[0] if old_axes else ())
            tensor.view(dense[0])[[name not in known for name in axes[0]]] = 0
        if tensor.name.partition(".")[0] in _HEADS_OF_SUMS and source.recipe.logit_count == 1:
            labels = list(kept_labels(source.recipe, recipe))
            tensor.view(dense[0])[..., labels] = tensor.kind == "weight"
        if old_axes:
            here, there = zip(*map(_places_in_both, axes, old_axes), strict=True)
            for array, saved_array in zip(dense, saved, strict=True):
                values = saved_tensors[tensor.name].view(saved_array)[np.ix_(*there)]
                tensor.view(array)[np.ix_(*here)] = values


class _NamedModel:
    """The names along each axis of each tensor of a built-in model."""

    def __init__(self, recipe: Recipe, labels: Names) -> None:
        layers = layers_of(outputs := build_model(recipe))
        self._recipe = with_embeddings_of(recipe, *TOWERS) if recipe.model.item else recipe
        self._labels, self._by_label = labels, _layers_by_label(outputs.get(LOGITS, []))
        self._columns: dict[Layer, Names] = {}
        # A cross layer multiplies its first input, column by column, with its second.
        self._aligned = {
            each.inputs[1]: each.inputs[0] for each in layers if isinstance(each, Cross)
        }
        self.axes: dict[str, list[Names]] = {}
        linear = [each for each in layers if isinstance(each, Linear)]
        self.linear_names = {each.name for each in linear}
        self.linear_of = {each.weight: each.name for each in linear}
        for layer in layers:
            columns = self._columns[layer] = _distinct(self._output_names(layer))
            for each in layer.parameters:
                axes: list[Names] = [range(size) for size in each.shape]
                if isinstance(layer, Linear):
                    axes = [self._columns[layer.inputs[0]], columns][-len(each.shape) :]
                elif layer in self._by_label:  # a tensor has its columns, or begins with groups
                    axes[0] = columns if len(axes) == 1 else labels
                self.axes[each.name] = axes
            for part in layer.attentions if isinstance(layer, Embeddings) else ():
                owner = slot_input(recipe, part.spec.name, recipe.data.slots[part.slot])
                for each in part.parameters:
                    self.axes[each.name] = [[(owner, at) for at in range(n)] for n in each.shape]

    def _output_names(self, layer: Layer) -> Iterable[Hashable]:
        recipe, inputs = self._recipe, [self._columns[each] for each in layer.inputs]
        if layer in self._by_label:
            return itertools.product(self._labels, range(layer.width // len(self._labels)))
        if layer in self._aligned:
            return self._columns[self._aligned[layer]]
        if isinstance(layer, Embeddings):
            fields = [
                (slot_input(recipe, spec.name, recipe.data.slots[slot]), column)
                for slot, spec in layer.fields
                for column in range(spec.width)
            ]
            return [*fields, *recipe.data.dense_inputs][: layer.width]
        if isinstance(layer, DenseInputs):
            return recipe.data.dense_inputs
        if isinstance(layer, DenseColumns):
            return [recipe.data.dense_inputs[at] for at in layer.columns]
        if isinstance(layer, Concat):
            return itertools.chain(*inputs)
        if isinstance(layer, Cross):
            return inputs[0]
        if isinstance(layer, PairwiseDots):
            return map(frozenset, itertools.combinations(inputs[0][:: layer.dim], 2))
        return [(layer.name, "output", column) for column in range(layer.width)]


def _layers_by_label(terms: Sequence[Layer]) -> set[Layer]:
    """Return the layers of which each label has its own columns, from the logits downward."""
    found, waiting = set[Layer](), list(terms)
    while waiting:
        found.add(layer := waiting.pop())
        if not isinstance(layer, Linear):
            waiting += layer.inputs[-1:]  # of a mixture that is the gates, and not the experts
    return found


def _distinct(names: Iterable[Hashable]) -> Names:
    """Two embeddings may read a slot alike. The second one's columns are then numbered."""
    seen, distinct = Counter[Hashable](), []
    for name in names:
        distinct.append((name, seen[name]) if seen[name] else name)
        seen[name] += 1
    return distinct


def _places_in_both(names: Names, others: Names) -> tuple[I64, I64]:
    place_of = {name: place for place, name in enumerate(others)}
    pairs = [(place, place_of[name]) for place, name in enumerate(names) if name in place_of]
    here, there = np.array(pairs, np.int64).reshape(-1, 2).T
    return here, there
