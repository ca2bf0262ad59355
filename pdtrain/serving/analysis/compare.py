"""`pdtrain compare`: several models' metrics, and the settings in which they differ."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError
from pdtrain.recipe.load import to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.analysis.labels import (
    Metrics,
    figures_of,
    gain,
    main_figure,
    other_labels,
    shared_labels,
    targets_by_name,
)
from pdtrain.serving.analysis.same_rows import EvalRows, Score, score_on_same_rows
from pdtrain.serving.exported_model import is_of_the_job
from pdtrain.serving.saved_model import SavedModel, open_model, recorded_metrics

# The table, embedding, label or spelling that a key is of. Not every model has each.
_PART = re.compile(r"(tables|model\.embeddings|model\.labels|data\.spelling)\.[^.]+\.")


class MetricDifference(msgspec.Struct, frozen=True):
    """A model's metric minus the baseline's, with its paired 95% interval where there is one."""

    label: str
    metric: str
    difference: float | None
    low: float | None
    high: float | None


class ComparedModel(msgspec.Struct, frozen=True, kw_only=True):
    """One model of a comparison."""

    model: str  # as it was named
    labels: list[str]
    eval: Metrics | None
    settings: dict[str, Any]  # those in which the models differ; an export lacks its job's
    differences: list[MetricDifference]  # only on the same rows, and not for the baseline


class ModelComparison(msgspec.Struct, frozen=True, kw_only=True):
    """What `compare --json` prints."""

    baseline: str  # the model that was named first
    same_rows: bool  # otherwise the metrics are those that the jobs recorded
    models: list[ComparedModel]  # best first


def compare_models(names: Sequence[str], rows: EvalRows, *, any_label: bool) -> ModelComparison:
    models = {name: open_model(name) for name in names}
    baseline, first = names[0], models[names[0]]
    for name, saved in models.items():
        labels = other_labels(first.recipe, saved.recipe)
        if labels and not any_label and not _is_reordered(first.recipe, saved.recipe):
            raise InputError(
                f"{baseline} predicts {labels[0]}, and {name} predicts {labels[1]}. To list them "
                "side by side all the same, add --any-label"
            )
    scores = score_on_same_rows(models, rows, may_lack_inputs=names) if rows.paths else {}
    if not scores and len({_eval_data(name, saved) for name, saved in models.items()}) > 1:
        warn("other_rows", None, "these metrics may not be of the same rows; add --eval FILE")
    settings = _settings_that_differ(models)
    compared = [
        ComparedModel(
            model=name,
            labels=list(targets_by_name(saved.recipe)),
            eval=scores[name].metrics if scores else recorded_metrics(saved),
            settings=settings[name],
            differences=list(_differences(scores[name], scores[baseline]))
            if scores and name != baseline
            else [],
        )
        for name, saved in models.items()
    ]
    label, metric = main_figure(first.recipe.target)

    def rank(each: ComparedModel) -> float:
        value = figures_of(models[each.model].recipe, each.eval).get((label, metric))
        return math.inf if value is None else -gain(metric, value)

    return ModelComparison(
        baseline=baseline, same_rows=bool(scores), models=sorted(compared, key=rank)
    )


def _is_reordered(one: Recipe, other: Recipe) -> bool:
    return len(shared_labels(one, other)) == len(one.targets) == len(other.targets) > 1


def _eval_data(name: str, saved: SavedModel) -> str:
    """Return a text that jobs share if they evaluate alike. An export does not say on what."""
    if not isinstance(saved, Checkpoint):
        return name
    data, rows = saved.recipe.data, (recorded_metrics(saved) or {}).get("rows")
    return repr((data.eval or data.train, data.eval_fraction, data.weight, rows))


def _differences(score: Score, baseline: Score) -> Iterator[MetricDifference]:
    for figure, estimate in score.estimates.items():
        if figure in baseline.estimates:
            change = estimate - baseline.estimates[figure]
            values = (change.value, change.value - change.margin, change.value + change.margin)
            yield MetricDifference(*figure, *(v if math.isfinite(v) else None for v in values))


def _settings_that_differ(models: dict[str, SavedModel]) -> dict[str, dict[str, Any]]:
    """A key is compared among the models that have its part of the recipe."""
    settings = {name: _settings_of(saved.recipe) for name, saved in models.items()}
    parts = {name: set(map(_part_of, each)) for name, each in settings.items()}
    differing: dict[str, dict[str, Any]] = {name: {} for name in models}
    for key in dict.fromkeys(key for each in settings.values() for key in each):
        values = {
            name: settings[name].get(key)
            for name, saved in models.items()
            if (isinstance(saved, Checkpoint) or not is_of_the_job(key))
            and _part_of(key) in parts[name]
        }
        one = next(iter(values.values()), None)
        if any(value != one for value in values.values()):
            for name, value in values.items():
                differing[name][key] = value
    return differing


def _part_of(key: str) -> str | None:
    return found[0] if (found := _PART.match(key)) else None


def _settings_of(recipe: Recipe) -> dict[str, Any]:
    """Return the keys by their dotted names, without those that only repeat others."""
    settings = dict(_flattened(to_tree(recipe)))
    settings.pop("job.name", None)
    settings |= {"model.embeddings": list(recipe.model.embeddings), "tables": list(recipe.tables)}
    for name, embedding in recipe.model.embeddings.items():
        if embedding.slots == recipe.data.slots:
            settings[f"model.embeddings.{name}.slots"] = "all"
        settings.pop(f"tables.{embedding.table}.dim", None)
    return settings


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
