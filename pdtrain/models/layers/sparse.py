"""The layers that read a batch: its dense inputs, and the rows that were pulled for its keys."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pdtrain.core.arrays import F32x2
from pdtrain.models.layers import pooling
from pdtrain.models.layers.embedding_spec import EXTRA_COLUMNS, EmbeddingSpec, embedding_specs
from pdtrain.models.layers.graph import EMPTY, Layer, PassContext, ScratchMatrix
from pdtrain.recipe.schema import Recipe

if TYPE_CHECKING:
    from pdtrain.models.layers.histories.attention import Attention


class DenseInputs(Layer):
    """The batch's dense inputs, as a layer."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__("dense", [], recipe.data.dense_width, gradient_width=0)

    def forward(self, context: PassContext) -> F32x2:
        return context.batch.dense


class DenseColumns(Layer):
    """Some of the batch's dense inputs."""

    def __init__(self, name: str, columns: list[int], dense_width: int) -> None:
        super().__init__(name, [], len(columns), gradient_width=0)
        self.columns, self.dense_width = np.array(columns), dense_width

    def forward(self, context: PassContext) -> F32x2:
        return context.batch.dense.take(self.columns, axis=1)


class Embeddings(Layer):
    """Each slot's pooled output, in the order of the slots, and then the dense inputs if asked."""

    def __init__(self, recipe: Recipe, *, with_dense: bool) -> None:
        self.specs = [
            spec for spec in embedding_specs(recipe) if spec.width and spec.pooling != "none"
        ]
        # (slot, spec): a slot in several embeddings has a field for each, in the recipe's order.
        self.fields = sorted(
            ((int(slot), spec) for spec in self.specs for slot in spec.slots),
            key=lambda field: field[0],
        )
        columns: dict[str, list[int]] = {spec.name: [] for spec in self.specs}
        width = 0
        for _, spec in self.fields:
            columns[spec.name].append(width)
            width += spec.width
        self.columns = [np.array(each, np.int64) for each in columns.values()]
        dense_width = recipe.data.dense_width if with_dense else 0
        super().__init__("embeddings", [], width + dense_width, gradient_width=width)
        placed = zip(self.specs, self.columns, strict=True)
        self._sums = [(spec, starts) for spec, starts in placed if not spec.query]
        self.attentions = list(self._attentions(recipe.data.slots))
        self.parameters = [each for part in self.attentions for each in part.parameters]

    def _attentions(self, slots: list[str]) -> Iterator["Attention"]:
        starts, vectors, width = {}, {}, 0
        for slot, spec in self.fields:
            starts[slot, spec.name] = width
            vectors[slot, spec.name] = width + EXTRA_COLUMNS[spec.output]
            width += spec.width
        for slot, spec in self.fields:
            if spec.query:
                from pdtrain.models.layers.histories.attention import Attention

                name = f"attention.{spec.name}.{slots[slot]}"
                yield Attention(name, spec, slot, starts[slot, spec.name], vectors[spec.query])

    def forward(self, context: PassContext) -> F32x2:
        pooled = self._output.rows(len(context.batch))
        for spec, columns in self._sums:
            keys, counts = spec.kernel_arguments(context), context.counts[spec.table]
            pooling.pool_rows(keys, counts, spec.output, EMPTY, columns, pooled)
        for attention in self.attentions:
            attention.forward(context, pooled)
        if self.width > self.gradient_width:
            pooled[:, self.gradient_width :] = context.batch.dense
        return pooled

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        for attention in self.attentions:
            attention.backward(context, gradient)
        for spec, columns in self._sums:
            keys, of_rows = spec.kernel_arguments(context), context.row_gradients[spec.table]
            pooling.pool_rows(keys, None, spec.output, of_rows, columns, gradient)


class FirstOrder(Layer):
    """The sum of value × `embed_w` over an example's keys."""

    def __init__(self, specs: list[EmbeddingSpec]) -> None:
        super().__init__("first_order", [], 1)
        self.specs = specs

    def forward(self, context: PassContext) -> F32x2:
        sums = self._output.zeros(len(context.batch))
        for spec in self.specs:
            pooling.first_order(*spec.kernel_arguments(context), EMPTY, sums)
        return sums

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        for spec in self.specs:
            pooling.first_order(
                *spec.kernel_arguments(context), context.row_gradients[spec.table], gradient
            )


class SecondOrder(Layer):
    """The products of value × `embedx` over all pairs of an example's keys, within a slot too.

    They are `summed` into one column, or left as one column per dimension.
    """

    def __init__(self, specs: list[EmbeddingSpec], *, summed: bool) -> None:
        specs = [spec for spec in specs if spec.dim]  # the kernel checks no bounds
        dim = specs[0].dim
        super().__init__("second_order", [], 1 if summed else dim)
        self.specs, self.summed = specs, summed
        self._sums, self._pairs = ScratchMatrix(dim), ScratchMatrix(dim)

    def forward(self, context: PassContext) -> F32x2:
        sums, pairs = self._sums.zeros(len(context.batch)), self._pairs.zeros(len(context.batch))
        for spec in self.specs:
            pooling.second_order(*spec.kernel_arguments(context), EMPTY, sums, pairs)
        if self.summed:
            return pairs.sum(axis=1, keepdims=True, out=self._output.rows(len(pairs)))
        return pairs

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        sums, pairs = self._sums.rows(len(gradient)), self._pairs.rows(len(gradient))
        pairs[...] = gradient
        for spec in self.specs:
            pooling.second_order(
                *spec.kernel_arguments(context), context.row_gradients[spec.table], sums, pairs
            )
