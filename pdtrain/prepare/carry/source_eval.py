"""Scoring the source of `--from` on the new job's eval data, with only the rows that this needs."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import U64
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.data_warning import warn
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
from pdtrain.prepare.carry.labels import kept_labels, meaning_of
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.analysis.labels import figures_of, of_label
from pdtrain.serving.loaded.distinct_keys import DistinctKeys
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.saved_model import recorded_metrics

MOST_ROWS = 10_000_000  # one process scores them before the first step
_BATCH_ROWS = 4096
# The keys of [data] that turn a row into a model's inputs.
_OF_THE_INPUTS = (
    "dense", "sparse", "lists", "widths", "buckets", "crosses", "namespaces", "raw_keys",
    "zero_is_padding", "spelling", "dense_transform", "value_transform",
)  # fmt: skip


def score_source(
    source: Checkpoint, recipe: Recipe, evaluation: AnyDataset, say: Say
) -> dict[str, Any] | None:
    """Return the metrics of the source as it was saved, or None with the reason why not."""
    rows = round(evaluation.plan.rows * (_held_out_share(recipe) or 1))
    if not rows:
        return None
    if rows > MOST_ROWS:
        say(f"the source is not scored on over {MOST_ROWS:,} eval rows; `pdtrain eval` does that")
        return None
    try:
        if not (labels := _labels_alike(source.recipe, recipe)):
            raise InputError("it predicts something else")
        (runnable := copy.copy(source)).recipe = _as_runnable(source.recipe, recipe)
        say("scoring the source on the eval data")
        metrics = _evaluate(runnable, recipe, labels, evaluation.stamps)
    except InputError as error:
        say(f"the source is not scored: {error}")
        return None
    _warn_of_reversed_labels(source, recipe, labels, metrics)
    return metrics


def _warn_of_reversed_labels(
    source: Checkpoint, recipe: Recipe, labels: dict[int, int], metrics: dict[str, Any]
) -> None:
    """The new job would learn them, and do well on eval rows that are as wrong."""
    recorded = figures_of(source.recipe, recorded_metrics(source))
    for number, earlier in labels.items():
        label = recipe.targets[number].label
        now = of_label(metrics, label)
        before = recorded.get((source.recipe.targets[earlier].label or "", "auc"))
        if before is None or now.get("auc") is None:
            continue
        if min(before - 0.5, 0.5 - now["auc"]) > max(0.05, 1.5 / math.sqrt(now["rows"])):
            warn(
                "labels_reversed",
                label,
                f'the label "{label}" looks reversed: the source\'s AUC was {before:.4f}, and on '
                f"this eval data it is {now['auc']:.4f}. Check the data before you use this model",
            )


def _held_out_share(recipe: Recipe) -> float:
    """The `direct` reader's plan counts all the rows that it passes over."""
    return recipe.data.eval_fraction if recipe.data.reader == "direct" else 0


def _labels_alike(old: Recipe, new: Recipe) -> dict[int, int]:
    return {
        number: earlier
        for number, earlier in kept_labels(old, new).items()
        if meaning_of(old, earlier) == meaning_of(new, number)
        and old.data.class_names == new.data.class_names
    }


def _as_runnable(old: Recipe, new: Recipe) -> Recipe:
    """Only a file that the new recipe names is run, and on one thread: this process will fork."""
    if old.model.kind != "torch":
        return old
    if (new.model.kind, new.model.module) != ("torch", old.model.module):
        raise InputError("it is a torch module, whose file this recipe does not name")
    model = replace(old.model, file=new.model.file)
    return replace(old, model=model, cluster=replace(old.cluster, blas_threads=1))


def _evaluate(
    source: Checkpoint, recipe: Recipe, labels: dict[int, int], stamps: Sequence[FileStamp]
) -> dict[str, Any]:
    """The rows are read for the source's inputs, and for the new job's labels."""
    old, scaling = source.recipe, source.manifest.scaling
    inputs = {key: getattr(old.data, key) for key in _OF_THE_INPUTS}
    recipe = replace(recipe, data=DataWithAbsentColumns(**asdict(recipe.data) | inputs))
    if old.model.item:
        return _rank(source, recipe, stamps)
    keys = _keys_of(recipe, scaling, stamps)
    model, tally = Predictor(source, old.model.file, only_keys=keys), Tally(recipe)
    columns = [labels.get(number, min(labels.values())) for number in range(len(recipe.targets))]
    for batch in _batches(recipe, scaling, stamps):
        predictions = model.predict_batch(batch)
        tally.add(predictions if old.target.is_class else predictions[:, columns], batch)
    return _without_new_labels(tally.result(), recipe, labels)


def _rank(source: Checkpoint, recipe: Recipe, stamps: Sequence[FileStamp]) -> dict[str, Any]:
    """A `two_tower` source ranks the new job's items."""
    from pdtrain.serving.retrieval.ranker import Ranker, ranking_recipe  # it has kernels to compile

    data, old, saved = recipe.data, source.recipe, copy.copy(source)
    train = replace(recipe.train, optimizer=old.train.optimizer)
    saved.recipe = replace(recipe, model=old.model, tables=old.tables, train=train)
    items, scaling = as_list(data.items or data.eval), source.manifest.scaling
    keys = _keys_of(ranking_recipe(saved.recipe, items, data.exclude), scaling, stamps)
    model, tally = Ranker(saved, items, data.exclude, keys), Tally(recipe)
    for batch in _batches(model.recipe, scaling, stamps):
        tally.add(model.predict_batch(batch), batch)
    return tally.result()


def _without_new_labels(
    metrics: dict[str, Any], recipe: Recipe, labels: dict[int, int]
) -> dict[str, Any]:
    for number, target in enumerate(recipe.targets):
        if number not in labels:
            del metrics["labels"][target.label]
    if 0 not in labels:
        metrics |= dict.fromkeys(metrics.keys() & METRICS.keys())
    return metrics


def _keys_of(recipe: Recipe, scaling: Scaling, stamps: Sequence[FileStamp]) -> U64:
    keys = DistinctKeys()
    for batch in _batches(recipe, scaling, stamps):
        keys.add(batch.keys)
    return keys.sorted()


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
