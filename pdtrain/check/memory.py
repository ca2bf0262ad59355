"""What a sample of the data says of a job's size: its keys, its memory and its messages."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

from pdtrain.check.host import check_memory, memory_limit
from pdtrain.check.model import dense_layout
from pdtrain.core.batch import Batch
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError, recipe_error, too_many_bad_rows
from pdtrain.data.input.batches import concatenate
from pdtrain.data.input.readers import AnyDataset
from pdtrain.models.lookup import LookupBuilder
from pdtrain.protocol.step_size import StepSize
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.memory.layout import row_bytes

_SAMPLE_ROWS = 60_000
_SAMPLE_KEYS = 4_000_000


@dataclass(frozen=True)
class MemoryEstimate:
    """The expected size of a job: its rows, its distinct keys, and each pserver's memory."""

    rows: int  # of training data
    keys: dict[str, int]  # by table
    dense_parameters: int
    # On each pserver, beside the process itself: if no vector is admitted that need not be, and
    # if all are.
    least_bytes: int
    most_bytes: int


class SizeSample:
    """The rows that a job trains on first."""

    def __init__(self, recipe: Recipe, train: AnyDataset, vectors: Mapping[str, int] = {}) -> None:
        """`vectors` is the number of pretrained ones, by table."""
        self._vectors = vectors
        if train.plan.rows == 0:
            raise recipe_error("data.train", "these files hold no rows")
        self._recipe, self._rows, self._dense = recipe, train.plan.rows, dense_layout(recipe)
        self._lookups = LookupBuilder(recipe)
        parts: list[Batch] = []
        for part in train.sample():
            parts.append(part)
            keys = sum(len(part.keys) for part in parts)
            if sum(map(len, parts)) >= _SAMPLE_ROWS or keys >= _SAMPLE_KEYS:
                break
        self._batch = concatenate(parts)
        if not len(self._batch):
            self.check_bad_rows()
            raise recipe_error("data.train", "no row is left to train on")
        self._keys = self._count_keys(len(self._batch))

    def check_bad_rows(self) -> None:
        data = self._recipe.data
        if len(bad := self._batch.bad) > (limit := data.bad_row_limit(self._rows)):
            raise InputError(too_many_bad_rows(str(bad[0]), limit, data.max_bad_share))

    def check_fit(self) -> None:
        """Refuse what the sample proves too large, and warn of what is only likely to be."""
        recipe, train, pservers = self._recipe, self._recipe.train, self._recipe.cluster.pservers
        rows = train.batch_size * (train.local_steps if train.mode == "geo" else 1)
        step = self._batch.rows(0, min(rows, -(-self._rows // recipe.lanes), len(self._batch)))
        tables = self._lookups.lookup(step, pservers).tables
        StepSize.for_training(recipe, self._dense).check_batch(
            [table.splits[n + 1] - table.splits[n] for table in tables] for n in range(pservers)
        )
        check_memory(recipe, self._dense, self._table_bytes(self._keys, admitted=()))
        if recipe.cluster.launcher == "local":
            expected, (limit, whose) = self.estimate().least_bytes * pservers, memory_limit()
            if expected > limit:
                warn(
                    "memory",
                    None,
                    f"the model may grow to {expected / 1e9:,.1f} GB, and {whose} "
                    f"{limit / 1e9:,.1f} GB. Bound it with tables.<name>.max_rows, use shorter "
                    "vectors, or use a launcher for several hosts",
                )

    def estimate(self) -> MemoryEstimate:
        """Distinct keys grow as a power of the rows; the sample and its half give the exponent."""
        recipe, sampled, keys = self._recipe, len(self._batch), {}
        in_half = self._count_keys(sampled // 2 or sampled)
        for name, table in recipe.tables.items():
            exponent = min(1.0, math.log2(max(1, self._keys[name]) / max(1, in_half[name])))
            count = round(self._keys[name] * (self._rows / max(1, sampled)) ** exponent)
            count, pretrained = min(count, table.max_rows or count), self._vectors.get(name, 0)
            keys[name] = pretrained if table.frozen else max(count, pretrained)
        dense = self._dense.size * 4 * (1 + recipe.train.optimizer.state_arrays)
        at_once = [name for name, table in recipe.tables.items() if table.admits_at_once]
        least, most = (
            (self._table_bytes(keys, admitted) + dense) // recipe.cluster.pservers
            for admitted in (at_once, recipe.tables)
        )
        parameters = sum(each.size for each in self._dense.tensors)
        return MemoryEstimate(self._rows, keys, parameters, least, most)

    def _count_keys(self, rows: int) -> dict[str, int]:
        tables = self._lookups.lookup(self._batch.rows(0, rows), 1).tables
        return {
            name: len(each.keys) for name, each in zip(self._recipe.tables, tables, strict=True)
        }

    def _table_bytes(self, keys: dict[str, int], admitted: Container[str]) -> int:
        """Return what these keys take if all have their vectors in the tables `admitted`."""
        total = 0
        for name, table in self._recipe.tables.items():
            with_vector, without = row_bytes(table)
            size = with_vector if name in admitted or not table.has_counters else without
            rows = 0 if table.frozen else min(keys[name], table.max_rows or keys[name])
            pretrained = self._vectors.get(name, 0)
            total += with_vector * pretrained + size * max(0, rows - pretrained)
        return total
