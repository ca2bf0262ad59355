"""The gate: whether a model is fit to take the place of a published folder's current one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.builtin.objectives import Target
from pdtrain.core.errors import InputError
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.analysis.intervals import Estimate
from pdtrain.serving.analysis.labels import (
    Figure,
    Metrics,
    figures_of,
    gain,
    main_figure,
    other_labels,
    shared_labels,
)
from pdtrain.serving.analysis.reliability import Bias
from pdtrain.serving.analysis.same_rows import EvalRows, Score, score_on_same_rows
from pdtrain.serving.exported_model import ExportedModel
from pdtrain.serving.publishing.limits import Drop, drop_limits
from pdtrain.serving.saved_model import SavedModel, recorded_metrics, recorded_source_metrics

_STANDARD_ERRORS = 3  # by which a bias must exceed what chance explains
_MARGIN_WITHOUT_ROWS = 0.05  # stands in for the interval of a recorded metric
_LOST_POSITIVES = 5.0  # a factor by which no label's rate falls between two publications
_NEW, _CURRENT = "the new model", "the current model"


class MetricChange(msgspec.Struct, frozen=True, kw_only=True):
    """One metric of the new model and of the current one, on the same rows."""

    label: str
    metric: str
    new: float | None
    current: float | None
    margin: float | None  # half of the width of their difference's paired 95% interval
    max_drop: float | None


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """What the gate found. The model passes if there are no `failures`."""

    eval: Metrics | None  # the new model's: on the rows of --eval, or else as its job recorded
    changes: list[MetricChange]
    failures: list[str]


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The rows that a model is judged on, and the limits."""

    rows: EvalRows
    max_drops: Sequence[str] = ()
    max_miscalibration: float = 1.5
    any_label: bool = False

    def check_options(self, new: SavedModel) -> None:
        drop_limits(new.recipe, self.max_drops)
        if not self.max_miscalibration > 1:
            raise InputError("--max-miscalibration must be a factor above 1, such as 1.2")

    def check_labels(self, new: SavedModel, current: ExportedModel) -> None:
        if not self.any_label and (labels := other_labels(new.recipe, current.recipe)):
            raise InputError(
                f"{_NEW} predicts {labels[0]}, and {_CURRENT} predicts {labels[1]}. Publish it in "
                "another folder or, if all who read this one expect the change, add --any-label"
            )

    def judge(
        self, new: SavedModel, current: ExportedModel | None, published_with: Metrics | None
    ) -> Verdict:
        """`published_with` are the metrics by which the current model passed."""
        scores = self._scores(new, current) if self.rows.paths else _recorded_scores(new, current)
        if self.max_drops and not self.rows.paths and _CURRENT not in scores:
            raise InputError("--max-drop needs rows to compare the models on; add --eval FILE")
        if not scores:
            return Verdict(eval=None, changes=[], failures=[])
        score, before = scores[_NEW], scores.get(_CURRENT)
        changes = list(_changes(score, before, drop_limits(new.recipe, self.max_drops)))
        failures = [text for change in changes if (text := _too_far(change, new.recipe))]
        for target in new.recipe.targets:
            failures += self._faults(new.recipe, target, score)
        if current and before:
            failures += _reversed_labels(current.recipe, before, published_with)
            failures += self._lost_positives(current.recipe, before, published_with)
        return Verdict(eval=score.metrics, changes=changes, failures=failures)

    def _scores(self, new: SavedModel, current: ExportedModel | None) -> dict[str, Score]:
        models: dict[str, SavedModel] = {_NEW: new}
        if current and _shares_a_label(new.recipe, current.recipe):
            models[_CURRENT] = current
        return score_on_same_rows(models, self.rows, [_CURRENT], only_labels_of_first=True)

    def _faults(self, recipe: Recipe, target: Target, score: Score) -> Iterator[str]:
        """What is wrong with a model, whatever the current one does."""
        label, metric = figure = main_figure(target)
        if (estimate := score.estimates.get(figure)) is None:
            return
        name, bias = _name(figure, recipe), score.biases.get(label)
        if math.isnan(estimate.value) and target == recipe.target and self.rows.paths:
            yield (
                f"its {name} is undefined: the rows have only one value of the label, or its "
                "predictions are not numbers"
            )
        chance = _chance_level(recipe, target, bias)
        if chance is not None and _is_clearly_worse(metric, estimate, chance):
            yield (
                f"its {name} is {estimate.value:.4f}, which is worse than guessing ({chance:.4f}); "
                "check the labels that it was trained on"
            )
        if bias and (text := self._miscalibration(target, bias)):
            yield f"it is badly calibrated{f' for {label}' * (len(recipe.targets) > 1)}: {text}"

    def _lost_positives(
        self, recipe: Recipe, now: Score, published_with: Metrics | None
    ) -> Iterator[str]:
        """After a failed join, the model that has learnt from it is calibrated on such rows."""
        then = figures_of(recipe, published_with)
        factor = max(_LOST_POSITIVES, self.max_miscalibration)
        for label in (target.label or "" for target in recipe.targets if target.is_flag):
            earlier, bias = then.get((label, "calibration")), now.biases.get(label)
            if earlier is None or (label, "calibration") not in now.estimates:
                continue
            # A job's record has no bias for rows without a positive.
            if bias is None or not bias.observed:
                found = "they have none"
            elif bias.predicted > factor * max(1, earlier) * bias.observed:
                found = f"{_CURRENT} expects {bias.predicted / bias.observed:.1f} times as many"
            else:
                continue
            if bias is None or bias.predicted - bias.observed > _STANDARD_ERRORS * bias.error:
                yield (
                    f'these rows seem to have lost positives of "{label}": {found}, and its '
                    f"calibration was {earlier:.2f} when {_CURRENT} was published"
                )

    def _miscalibration(self, target: Target, bias: Bias) -> str | None:
        factor, offset = self.max_miscalibration, abs(bias.predicted - bias.observed)
        if offset <= _STANDARD_ERRORS * bias.error:
            return None
        if target.is_number:
            if not offset > (factor - 1) * bias.spread:
                return None
            return (
                f"its mean prediction is {bias.predicted:.4g} and the mean label "
                f"{bias.observed:.4g}, more than {factor - 1:g} standard deviations apart"
            )
        if not (bias.predicted > factor * bias.observed or bias.observed > factor * bias.predicted):
            return None
        ratio = f"{bias.predicted / bias.observed:.2f}" if bias.observed else "many"
        what = "right answers" if target.is_class else "positives"
        return (
            f"it expects {ratio} times as many {what} as there are, and {1 / factor:.2f} to "
            f"{factor:g} is allowed"
        )


def _shares_a_label(new: Recipe, current: Recipe) -> bool:
    """An export of 0.1.0 counts: scoring it says why it cannot be."""
    return bool(shared_labels(new, current)) or not other_labels(new, current)


def _recorded_scores(new: SavedModel, current: ExportedModel | None) -> dict[str, Score]:
    """A job that began from the current model has scored both on its eval data."""
    found = {_NEW: recorded_metrics(new)}
    if found[_NEW] and current and not other_labels(new.recipe, current.recipe):
        found[_CURRENT] = recorded_source_metrics(new, current.digest())
    return {name: _recorded_score(new.recipe, each) for name, each in found.items() if each}


def _recorded_score(recipe: Recipe, metrics: Metrics) -> Score:
    """A job's record has no intervals, and of the bias only the ratio."""
    figures = figures_of(recipe, metrics)
    estimates = {
        figure: Estimate(math.nan if value is None else value, np.empty(0))
        for figure, value in figures.items()
    }
    biases: dict[str, Bias | None] = {
        label: Bias(value, 1.0, 0.0, 0.0)
        for (label, metric), value in figures.items()
        if metric == "calibration" and value is not None
    }
    return Score(metrics, estimates, biases)


def _changes(
    score: Score, before: Score | None, limits: dict[Figure, Drop]
) -> Iterator[MetricChange]:
    for figure, new in score.estimates.items():
        current = before.estimates.get(figure) if before else None
        limit = limits.get(figure)
        yield MetricChange(
            label=figure[0],
            metric=figure[1],
            new=_defined(new.value),
            current=_defined(current.value) if current else None,
            margin=_defined((new - current).margin) if current else None,
            max_drop=_defined(limit.allowed(current.value)) if limit and current else None,
        )


def _too_far(change: MetricChange, recipe: Recipe) -> str | None:
    name = _name((change.label, change.metric), recipe)
    if change.current is None or change.max_drop is None:
        return None
    if change.new is None:
        return f"its {name} is undefined, and {_CURRENT}'s is {change.current:.4f}"
    if (drop := gain(change.metric, change.current - change.new)) <= change.max_drop:
        return None
    return (
        f"its {name} is {change.new:.4f}, against {_CURRENT}'s {change.current:.4f}: worse by "
        f"{drop:.4f}, where {change.max_drop:.4g} is allowed"
    )


def _reversed_labels(recipe: Recipe, now: Score, published_with: Metrics | None) -> Iterator[str]:
    """Broken labels are often in the eval rows too, where the model that learnt them wins."""
    then = figures_of(recipe, published_with)
    for target in recipe.targets:
        label, metric = figure = main_figure(target)
        chance = _chance_level(recipe, target, now.biases.get(label))
        earlier, estimate = then.get(figure), now.estimates.get(figure)
        if target.is_number or chance is None or earlier is None or estimate is None:
            continue
        if earlier > chance and _is_clearly_worse(metric, estimate, chance):
            yield (
                f"the labels of these rows look reversed: {_CURRENT}'s {_name(figure, recipe)} was "
                f"{earlier:.4f} when it was published, and is now {estimate.value:.4f}"
            )


def _chance_level(recipe: Recipe, target: Target, bias: Bias | None) -> float | None:
    """Return the main metric of a model that knows nothing of a row."""
    if target.is_number:
        return bias.spread if bias else None
    if target.is_class:
        return 1 / recipe.logit_count
    return 0.5 if target.is_flag else None


def _is_clearly_worse(metric: str, estimate: Estimate, level: float) -> bool:
    margin = estimate.margin if math.isfinite(estimate.margin) else _MARGIN_WITHOUT_ROWS
    return gain(metric, estimate.value - level) < -margin


def _name(figure: Figure, recipe: Recipe) -> str:
    label, metric = figure
    return METRICS[metric].label + (f" of {label}" if len(recipe.targets) > 1 else "")


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None
