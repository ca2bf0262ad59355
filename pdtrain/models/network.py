"""A recipe's model: from a batch and pulled parameters to gradients or predictions."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from pdtrain.core.arrays import F32, F32In, F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.dense_layout import BLOCK, DenseLayout
from pdtrain.core.jit import kernel
from pdtrain.models.layers.graph import PassContext, ScratchMatrix
from pdtrain.models.lookup import Lookup, LookupBuilder
from pdtrain.models.matrix.multiplier import Multiplier
from pdtrain.models.objectives.objective import Objective, Outputs, objectives_of
from pdtrain.models.zoo import build_model, layers_of
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers

if TYPE_CHECKING:
    from pdtrain.models.objectives.module_loss import ModuleLoss

PREDICTED_AT_ONCE = 512  # rows, whose layers' outputs stay in the cache
_LARGEST = np.finfo(np.float32).max


class PulledParameters(msgspec.Struct, gc=False):
    """The parameters that one batch needs: the rows of its keys, and all dense ones."""

    rows: list[F32x2]  # per table, in the order of its keys: embed_w, then embedx
    counts: list[F32x2]  # per table: show and click; empty unless `needs_counts`
    dense: F32


class Gradients(msgspec.Struct, gc=False):
    """A batch's gradients and loss, summed over its rows, with L2 and clipping applied.

    The arrays are valid until the next call of `Network.train`.
    """

    rows: list[F32x2]
    dense: F32
    loss: float  # the weighted sum, without L2
    weight: float  # the sum of the examples' weights
    finite: bool


class Network:
    """A recipe's model as layers, which runs forward and backward on pulled parameters.

    It holds no parameters: results depend on a call's arguments alone. It is not thread-safe.
    """

    def __init__(self, recipe: Recipe, timers: Timers, threads: int = 1) -> None:
        self._recipe, self._timers = recipe, timers
        self.multiply = Multiplier(threads)
        self._lookup_builder = LookupBuilder(recipe)
        self.outputs = build_model(recipe)  # by name: the layers whose sum it is
        self.layers = layers_of(self.outputs)
        self.objectives = objectives_of(recipe)
        self._losses: Sequence[Objective | ModuleLoss] = self.objectives
        if recipe.model.loss:
            from pdtrain.models.objectives import module_loss

            self._losses = [module_loss.ModuleLoss(self.layers[-1], self.objectives)]
        self.prediction_width = sum(each.width for each in self.objectives)
        self.layout = DenseLayout.of(
            (each.name, each.shape, each.kind) for layer in self.layers for each in layer.parameters
        )
        for layer in self.layers:
            layer.time_parts(timers)
        self._forward = [(layer, timers.timed(f"forward/{layer.name}")) for layer in self.layers]
        self._backward = [
            (layer, timers.timed(f"backward/{layer.name}")) for layer in reversed(self.layers)
        ]
        self._dense: F32 | None = None
        self._tensors: dict[str, F32] = {}
        self._sums, self._output_gradients = (
            {name: ScratchMatrix(terms[0].width) for name, terms in self.outputs.items()}
            for _ in range(2)
        )
        self._row_gradients = [ScratchMatrix(table.width) for table in recipe.tables.values()]
        self._averaged_tables = [
            number
            for number, table in enumerate(recipe.tables.values())
            if table.scale_sparse_gradient_with_batch_size is False
        ]
        self.dense_gradient = np.zeros(self.layout.size, np.float32)  # that `train` returns
        self._tensor_gradients = self.layout.views(self.dense_gradient)

    def initial_dense(self) -> F32:
        dense = np.zeros(self.layout.size, np.float32)
        tensors = self.layout.views(dense)
        for layer in self.layers:
            layer.initialize(tensors, self._recipe.job.seed)
        return dense

    def lookup(self, batch: Batch, pservers: int) -> Lookup:
        return self._lookup_builder.lookup(batch, pservers)

    @np.errstate(all="ignore")  # `Gradients.finite` tells of an overflow
    def train(
        self, batch: Batch, lookup: Lookup, pulled: PulledParameters, lane_and_step: tuple[int, int]
    ) -> Gradients:
        """Run forward and backward. `lane_and_step` seeds dropout."""
        row_gradients, examples = [], len(batch)
        for number, scratch in enumerate(self._row_gradients):
            row_gradients.append(scratch.zeros(len(lookup.tables[number].keys)))
        result = Gradients(row_gradients, self.dense_gradient, 0.0, 0.0, True)
        if not examples:
            result.dense.fill(0)
            self._timers.lap("forward")
            self._timers.lap("backward")
            return result

        context = self._context(batch, lookup, pulled)
        context.row_gradients, context.tensor_gradients = row_gradients, self._tensor_gradients
        context.seed = (self._recipe.job.seed, *lane_and_step)
        for layer, span in self._forward:
            with span:
                layer.output, layer.gradient = layer.forward(context), None
        outputs, weights = self._sum_terms(), batch.weights
        gradients = {name: each.rows(examples) for name, each in self._output_gradients.items()}
        for objective in self._losses:
            result.loss += objective.loss(outputs, context, gradients)
        result.weight = float(weights.sum(dtype=np.float64) if len(weights) else examples)
        self._timers.lap("forward")

        for name, terms in self.outputs.items():
            for term in terms:
                term.add_gradient(gradients[name])
        for layer, span in self._backward:
            if layer.gradient is not None:
                with span:
                    layer.backward(context, layer.gradient)
        self._regularize(context, lookup, result)
        for number in self._averaged_tables:
            row_gradients[number] /= examples
        result.finite = math.isfinite(result.loss) and _is_finite(result.dense)
        for rows in row_gradients:
            result.finite &= _is_finite(rows.ravel())
        self._timers.lap("backward")
        return result

    @np.errstate(all="ignore")
    def predict(self, batch: Batch, lookup: Lookup, pulled: PulledParameters) -> F32x2:
        """Return a new array, with the columns of each objective's prediction."""
        if not len(batch):
            return np.empty((0, self.prediction_width), np.float32)
        # Only the bits of a torch model depend on the rows beside it.
        size = len(batch) if self._recipe.model.kind == "torch" else PREDICTED_AT_ONCE
        parts, start = [], 0
        for row in range(0, len(batch), size):
            some = batch.rows(row, row + size) if size < len(batch) else batch
            indexes = [index[start : start + len(some.keys)] for index in lookup.indexes]
            context = self._context(some, Lookup(lookup.tables, indexes), pulled)
            for layer in self.layers:
                layer.output = layer.forward(context)
            parts.append(self.last_predictions())
            start += len(some.keys)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @np.errstate(all="ignore")
    def output(self, name: str, batch: Batch, lookup: Lookup, pulled: PulledParameters) -> F32x2:
        """Return a new array with one output, such as a tower's. Only its own layers run."""
        (last,) = self.outputs[name]
        if not len(batch):
            return np.empty((0, last.width), np.float32)
        context = self._context(batch, lookup, pulled)
        for layer in layers_of({name: [last]}):
            layer.output = layer.forward(context)
        return last.output.copy()

    @np.errstate(all="ignore")
    def last_predictions(self) -> F32x2:
        """Return what `predict` does, from the last pass that had rows. It may have trained."""
        outputs = self._sum_terms()
        parts = [objective.predict(outputs) for objective in self.objectives]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _context(self, batch: Batch, lookup: Lookup, pulled: PulledParameters) -> PassContext:
        # The kernels check no bounds.
        for number, scratch in enumerate(self._row_gradients):
            shape, keys = pulled.rows[number].shape, len(lookup.tables[number].keys)
            if shape != (keys, scratch.width):
                raise ValueError(f"{shape} was pulled for {keys} × {scratch.width}")
        if pulled.dense is not self._dense:  # a trainer joins every pull in the same array
            self._dense, self._tensors = pulled.dense, self.layout.views(pulled.dense)
        tensors = self._tensors
        return PassContext(
            self.multiply, batch, lookup.indexes, pulled.rows, pulled.counts, tensors, [], {}, None
        )

    def _sum_terms(self) -> Outputs:
        outputs = {}
        for name, terms in self.outputs.items():
            total = terms[0].output
            for term in terms[1:]:
                total = np.add(total, term.output, out=self._sums[name].rows(len(total)))
            outputs[name] = total
        return outputs

    def _regularize(self, context: PassContext, lookup: Lookup, result: Gradients) -> None:
        train, examples = self._recipe.train, len(context.batch)
        if train.l2_dense:
            for tensor in self.layout.tensors:
                if tensor.kind == "weight":
                    decay = examples * train.l2_dense * context.tensors[tensor.name]
                    context.tensor_gradients[tensor.name] += decay
        if train.l2_embeddings:
            for gradients, rows, table in zip(
                result.rows, context.rows, lookup.tables, strict=True
            ):
                gradients += train.l2_embeddings * table.counts[:, :1] * rows
        if train.clip_norm:
            for gradients, spec in zip(result.rows, self._recipe.tables.values(), strict=True):
                if spec.frozen:  # they are dropped, and must not shrink the others
                    gradients.fill(0)
            trained = result.dense[: self.layout.trained_blocks * BLOCK]
            squares = np.square(trained, dtype=np.float64).sum()
            for gradients in result.rows:
                # Sorted, so that the order of the keys cannot matter.
                squares += np.sort(np.square(gradients, dtype=np.float64).sum(axis=1)).sum()
            norm = math.sqrt(squares) / examples
            if train.clip_norm < norm < math.inf:
                for gradients in (trained, *result.rows):
                    gradients *= train.clip_norm / norm


@kernel
def _is_finite(numbers: F32In) -> bool:
    finite = True
    for at in range(len(numbers)):
        finite &= abs(numbers[at]) <= _LARGEST
    return finite
