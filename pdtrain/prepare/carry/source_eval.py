"""Scoring the source of `--from` on the new job's eval data, with only the rows that this needs."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.batch import Batch
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import DataWithAbsentColumns
from pdtrain.data.input.direct.planner import plan_evaluation
from pdtrain.data.input.direct.windows import WindowReader
from pdtrain.data.input.indexed.dataset import IndexedDataset
from pdtrain.data.input.readers import AnyDataset
from pdtrain.data.input.window_rows import WindowRows
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.parse.scaling import Scaling
from pdtrain.models.objectives.tally import Tally
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.loaded.distinct_keys import DistinctKeys
from pdtrain.serving.predictor import Predictor

MOST_ROWS = 10_000_000  # one process scores them before the first step
_BATCH_ROWS = 4096
# The keys of [data] that turn a row into a model's inputs, and its outputs into predictions.
_OF_THE_MODEL = (
    "dense", "sparse", "lists", "widths", "buckets", "crosses", "namespaces", "raw_keys",
    "zero_is_padding", "spelling", "dense_transform", "value_transform", "class_names",
    "label_scaling", "negative_rate",
)  # fmt: skip


def score_source(
    source: Checkpoint, recipe: Recipe, evaluation: AnyDataset, say: Say
) -> dict[str, float | None] | None:
    """Return the metrics of the source as it was saved, or None with the reason why not."""
    rows = round(evaluation.plan.rows * (_held_out_share(recipe) or 1))
    if not rows:
        return None
    if rows > MOST_ROWS:
        say(f"the source is not scored on over {MOST_ROWS:,} eval rows; `pdtrain eval` does that")
        return None
    try:
        scored = _source_on_new_data(source.recipe, recipe)
        say("scoring the source on the eval data")
        return _evaluate(source, scored, evaluation.stamps)
    except InputError as error:
        say(f"the source is not scored: {error}")
        return None


def _held_out_share(recipe: Recipe) -> float:
    """The `direct` reader's plan counts all the rows that it passes over."""
    return recipe.data.eval_fraction if recipe.data.reader == "direct" else 0


def _source_on_new_data(old: Recipe, new: Recipe) -> Recipe:
    meanings = [
        (each.target.objective, each.data.class_names, [*each.model.labels]) for each in (old, new)
    ]
    if meanings[0] != meanings[1]:
        raise InputError("it predicts something else")
    model, inputs = old.model, {key: getattr(old.data, key) for key in _OF_THE_MODEL}
    if model.kind == "torch":
        if (new.model.kind, new.model.module) != ("torch", model.module):
            raise InputError("it is a torch module, whose file this recipe does not name")
        model = replace(model, file=new.model.file)
    data = DataWithAbsentColumns(**asdict(new.data) | inputs)
    cluster = replace(new.cluster, blas_threads=1)  # this process will fork
    train = replace(new.train, optimizer=old.train.optimizer)
    return replace(new, data=data, model=model, tables=old.tables, train=train, cluster=cluster)


def _evaluate(source: Checkpoint, recipe: Recipe, stamps: Sequence[FileStamp]) -> dict[str, Any]:
    scaling, keys = source.manifest.scaling, DistinctKeys()
    (saved := copy.copy(source)).recipe = recipe
    if recipe.model.item:
        from pdtrain.serving.retrieval.ranker import Ranker  # it has kernels to compile

        data = recipe.data
        model: Predictor = Ranker(saved, as_list(data.items or data.eval), data.exclude)
    else:
        for batch in _batches(recipe, scaling, stamps):
            keys.add(batch.keys)
        model = Predictor(saved, recipe.model.file, only_keys=keys.sorted())
    tally = Tally(recipe)
    for batch in _batches(model.recipe, scaling, stamps):
        tally.add(model.predict_batch(batch), batch)
    return tally.result()


def _batches(recipe: Recipe, scaling: Scaling, stamps: Sequence[FileStamp]) -> Iterator[Batch]:
    for rows in _windows(recipe, scaling, stamps):
        for start in range(0, len(rows), _BATCH_ROWS):
            yield rows.take(start, start + _BATCH_ROWS)


def _windows(recipe: Recipe, scaling: Scaling, stamps: Sequence[FileStamp]) -> Iterator[WindowRows]:
    """Yield the rows that the job's trainers will evaluate."""
    if recipe.data.reader != "direct":
        dataset = IndexedDataset(recipe, "eval", scaling, None, stamps)
        yield from (dataset.read(0, task) for task in range(dataset.plan.tasks))
        return
    reader = WindowReader(recipe, "eval", stamps, scaling)
    for task in plan_evaluation(stamps, recipe):
        yield (rows := reader.read(task, None, None, None))
        while rows.following:
            yield (rows := reader.read(task, rows.following, rows, None))
