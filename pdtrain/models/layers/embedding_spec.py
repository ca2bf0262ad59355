"""A resolved recipe's embeddings, in the terms of the kernels."""

from dataclasses import dataclass

import numpy as np

from pdtrain.core.arrays import I64
from pdtrain.models.layers.graph import PassContext
from pdtrain.models.layers.pooling import SlotKeys
from pdtrain.models.lookup import ANY_LENGTH
from pdtrain.recipe.schema import Recipe

EXTRA_COLUMNS = {"vector": 0, "with_w": 1, "cvm": 3}
_ATTENTION_WIDTH = 32


@dataclass(frozen=True, slots=True)
class EmbeddingSpec:
    """One embedding of a resolved recipe, with its table and slots as indexes."""

    name: str
    table: int
    row_width: int  # of its table
    dim: int
    output: str
    width: int  # of one slot's output
    pooling: str
    max_length: int
    slots: I64  # rising indexes into `data.slots`
    slot_count: int  # of the whole batch
    query: tuple[int, str] | None  # under attention: the slot, and the embedding that pools it
    attention_width: int

    @property
    def key_width(self) -> int:
        """The width of one key's output. Attention gives a slot two vectors of that width."""
        return self.dim + EXTRA_COLUMNS[self.output]

    def kernel_arguments(self, context: PassContext) -> SlotKeys:
        """Return the arguments that every pooling kernel starts with.

        Attention is for the deep part. To the wide part and the pairs, such a slot is a mean.
        """
        batch = context.batch
        return (
            context.indexes[self.table], batch.offsets, batch.values, self.slot_count, self.slots,
            self.pooling != "sum", self.max_length, context.rows[self.table],
        )  # fmt: skip


def embedding_specs(recipe: Recipe) -> list[EmbeddingSpec]:
    numbers = {name: number for number, name in enumerate(recipe.data.slots)}
    specs = []
    for name, each in recipe.model.embeddings.items():
        dim, output, query = each.dim or 0, each.output or "vector", None
        width = dim + EXTRA_COLUMNS[output]
        if each.query is not None:
            query = numbers[each.query], recipe.model.query_embeddings(name)[0]
            width += 0 if recipe.model.kind == "dlrm" else dim  # which has products of its own
        specs.append(
            EmbeddingSpec(
                name=name,
                table=list(recipe.tables).index(each.table or name),
                row_width=recipe.tables[each.table or name].width,
                dim=dim,
                output=output,
                width=width,
                pooling=each.pooling,
                max_length=each.max_length or ANY_LENGTH,
                slots=np.array(sorted(numbers[slot] for slot in each.slots), np.int64),
                slot_count=len(numbers),
                query=query,
                attention_width=each.attention_width or _ATTENTION_WIDTH,
            )
        )
    return specs
