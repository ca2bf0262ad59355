"""How large the messages of a step or an evaluation are, and whether they fit in a frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pdtrain.core.buckets import partition
from pdtrain.core.dense_layout import BLOCK, DenseLayout
from pdtrain.core.errors import recipe_error
from pdtrain.protocol import frames
from pdtrain.recipe.cluster import MAX_NODES, Wire
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.memory.layout import RowLayout

_KEY_BYTES = _COUNTS_BYTES = 8
_FLAG_BYTES = 1
_HEADER_BYTES = 8 << 10  # the message, and what encryption adds
_TABLE_HEADER_BYTES = 192  # the header and the padding of a table's rows
_LEAST_ROOM_BYTES = 1 << 20  # for rows, beside the dense parameters
_ADVISED_SHARE = 0.75  # of the limit, since batches and pservers differ in their keys


@dataclass(frozen=True)
class StepSize:
    """An upper bound on a request to a pserver and on its answer. See `step_layout`."""

    key_bytes: list[int]  # by table: what each distinct key adds
    block_bytes: int  # what each dense block adds
    blocks: int  # of all pservers
    pservers: int

    @classmethod
    def for_training(cls, recipe: Recipe, dense: DenseLayout) -> "StepSize":
        """A request is the larger one: it has a push, and the keys of the next pull."""
        wire, tables = recipe.cluster.wire, recipe.tables.values()
        if recipe.train.mode == "geo":
            widths = [RowLayout.of(table).state_width for table in tables]
            rows = [_row_bytes(wire, width) for width in widths]
            block = BLOCK * (1 + recipe.train.optimizer.state_arrays)
        else:
            rows, block = [_split_row_bytes(wire, table.width) for table in tables], BLOCK
        keys = [row + _COUNTS_BYTES + _KEY_BYTES for row in rows]
        return cls(keys, _row_bytes(wire, block), dense.blocks, recipe.cluster.pservers)

    @classmethod
    def for_evaluation(cls, recipe: Recipe, dense: DenseLayout) -> "StepSize":
        rows = [_split_row_bytes("fp32", table.width) for table in recipe.tables.values()]
        keys = [row + _COUNTS_BYTES for row in rows]
        return cls(keys, _row_bytes("fp32", BLOCK), dense.blocks, recipe.cluster.pservers)

    @property
    def room(self) -> int:
        """The bytes that a frame has left for keys and rows."""
        return frames.MAX_FRAME_BYTES - self._fixed_bytes(self.pservers)

    def bytes_of(self, keys: Sequence[int]) -> int:
        """`keys` counts one pserver's distinct keys, by table."""
        return self._fixed_bytes(self.pservers) + self._bytes_for(keys)

    def requests_for(self, keys: Iterable[Sequence[int]]) -> int:
        """Return into how many equal parts a pull must be cut. `keys` is by pserver."""
        room = max(1, self.room - sum(self.key_bytes))  # a part may have one key more of each table
        return max(1, -(-max(map(self._bytes_for, keys)) // room))

    def check_dense(self) -> None:
        """Refuse a model whose dense parameters leave a frame no room for rows."""
        if self.room < _LEAST_ROOM_BYTES:
            self._refuse("the dense parameters need", 0, "narrower layers")

    def check_batch(self, keys: Iterable[Sequence[int]]) -> None:
        """Refuse a batch with too many distinct keys. They are counted by pserver and table."""
        if (most := max(map(self._bytes_for, keys))) > self.room:
            self._refuse("the keys of one step need", most, "a lower train.batch_size")

    def _fixed_bytes(self, pservers: int) -> int:
        dense = len(partition(self.blocks, 0, pservers)) * self.block_bytes  # the first has most
        return _HEADER_BYTES + _TABLE_HEADER_BYTES * len(self.key_bytes) + dense

    def _bytes_for(self, keys: Sequence[int]) -> int:
        return sum(count * each for count, each in zip(keys, self.key_bytes, strict=True))

    def _refuse(self, what: str, rows: int, otherwise: str) -> None:
        limit, size = frames.MAX_FRAME_BYTES, self._fixed_bytes(self.pservers) + rows
        fix = f"Use {otherwise}"
        for count in range(self.pservers + 1, MAX_NODES + 1):
            if self._fixed_bytes(count) + rows * self.pservers / count <= _ADVISED_SHARE * limit:
                fix = f"Use {count} or more (--set cluster.pservers={count}), or {otherwise}"
                break
        raise recipe_error(
            "cluster.pservers",
            f"with {self.pservers}, {what} a message of {-(-size >> 20):,} MiB to a pserver, and "
            f"the limit is {limit >> 20} MiB. {fix}",
        )


def check_dense_size(recipe: Recipe, dense: DenseLayout) -> None:
    """Refuse a number of pservers among which the dense parameters cannot travel."""
    sizes = [StepSize.for_training(recipe, dense)]
    if recipe.data.eval or recipe.data.eval_fraction:
        sizes.append(StepSize.for_evaluation(recipe, dense))
    min(sizes, key=lambda size: size.room).check_dense()


def _split_row_bytes(wire: Wire, width: int) -> int:
    """Those of a row that is admitted, as every row may be."""
    return _row_bytes(wire, 1) + (_FLAG_BYTES + _row_bytes(wire, width - 1) if width > 1 else 0)


def _row_bytes(wire: Wire, width: int) -> int:
    """fp16 has a byte of exponent for each row."""
    return {"fp32": 4 * width, "bf16": 2 * width, "fp16": 2 * width + 1}[wire]
