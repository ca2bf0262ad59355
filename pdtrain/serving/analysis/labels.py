"""A model's labels: their metrics by name, and whether another model predicts the same."""

from typing import Any

from pdtrain.core.builtin.metrics import METRICS
from pdtrain.core.builtin.objectives import Target
from pdtrain.core.errors import InputError
from pdtrain.data.parse.labels import are_other_positives, positives
from pdtrain.recipe.schema import Recipe

Metrics = dict[str, Any]  # as `eval` in `result.json`
Figure = tuple[str, str]  # a label's name, and a metric's


def targets_by_name(recipe: Recipe) -> dict[str, Target]:
    """A model without a label has one target, with an empty name."""
    return {target.label or "": target for target in recipe.targets}


def of_label(metrics: Metrics, label: str | None) -> Metrics:
    own: Metrics = metrics["labels"][label] if "labels" in metrics else metrics
    return own


def figures_of(recipe: Recipe, metrics: Metrics | None) -> dict[Figure, float | None]:
    """Return every metric of every label."""
    return {
        (label, name): value
        for label in targets_by_name(recipe)
        for name, value in of_label(metrics or {}, label).items()
        if name in METRICS
    }


def main_figure(target: Target) -> Figure:
    return target.label or "", target.kind.metrics[0]


def gain(metric: str, change: float) -> float:
    """Return a change of a metric with the sign that makes an improvement positive."""
    return change if METRICS[metric].better == "higher" else -change


def require_label_names(recipe: Recipe, location: str) -> None:
    if recipe.target.kind.label and recipe.target.label is None:
        raise InputError(
            f"{location} is an export of pdtrain 0.1.0, which did not store the name of the "
            "label. Evaluate its checkpoint, or export that again"
        )


def other_labels(one: Recipe, other: Recipe) -> tuple[str, str] | None:
    """If two models' predictions mean different things, say what each one predicts."""
    described = _describe_all(one), _describe_all(other)
    if None in (one.target.label, other.target.label):  # an export of 0.1.0 does not name it
        tasks = [[target.objective for target in each.targets] for each in (one, other)]
        return None if tasks[0] == tasks[1] else described
    if described[0] != described[1]:
        return described
    for pair in zip(one.targets, other.targets, strict=True):
        if are_other_positives(*pair):
            first, second = (" or ".join(map(str, positives(each) or [1])) for each in pair)
            return f"whether {pair[0].label} is {first}", f"whether it is {second}"
    return None


def shared_labels(one: Recipe, other: Recipe) -> list[str]:
    """Return the labels whose predictions mean the same in two models."""
    theirs = targets_by_name(other)
    return [
        name
        for name, target in targets_by_name(one).items()
        if name in theirs
        and _describe(one, target) == _describe(other, theirs[name])
        and not are_other_positives(target, theirs[name])
    ]


def _describe_all(recipe: Recipe) -> str:
    return " and ".join(_describe(recipe, target) for target in recipe.targets)


def _describe(recipe: Recipe, target: Target) -> str:
    classes = f": {', '.join(recipe.data.class_names or ())}" if target.is_class else ""
    given = "" if target.given is None else f", given {recipe.data.labels[target.given]}"
    unnamed = "an unnamed label" if target.kind.label else "items"
    return f"{target.label or unnamed} ({target.task}{classes}{given})"
