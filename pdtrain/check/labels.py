"""`data.label` and [model.labels] against each other and the model, before any data is read."""

import collections
from collections.abc import Iterator

from msgspec.structs import replace

from pdtrain.core.builtin.metrics import split_metric
from pdtrain.core.builtin.models import MODELS
from pdtrain.core.builtin.objectives import OBJECTIVES
from pdtrain.core.errors import Problem, RecipeError, did_you_mean
from pdtrain.data.formats.column_names import fold_name
from pdtrain.recipe.model import Label
from pdtrain.recipe.schema import Recipe

MAX_LABELS = 64

# The keys of a model with one label, and what stands for each in [model.labels.NAME].
_OF_ONE_LABEL = {"positive": "positive", "negative": "positive", "label_scaling": "scaling"}


def resolve_labels(recipe: Recipe, earlier: Recipe | None) -> Recipe:
    """Give each of several labels its whole table, in their order, or raise what is wrong.

    What the recipe leaves out is taken from `earlier`, the recipe of the model that it continues.
    """
    data, known = recipe.data, earlier.model.labels if earlier else {}
    if data.label is None and known and recipe.target.kind.label:
        data = replace(data, label=list(known))
    elif isinstance(data.label, list) and len(data.label) == 1:
        data = replace(data, label=data.label[0])
    recipe = replace(recipe, data=data)
    if problems := list(_several_problems(recipe) if data.labels[1:] else _one_problems(recipe)):
        raise RecipeError(problems)
    labels, targets = {}, earlier.targets if earlier else []
    scalings = {each.label: each.units or (0.0, 1.0) for each in targets if each.is_number}
    for name, target in zip(data.labels, recipe.targets, strict=True) if data.labels[1:] else ():
        label = recipe.model.labels.get(name, Label())
        label = replace(label, task=label.task or recipe.model.task)
        if target.is_number and label.scaling in (None, "auto"):
            label = replace(label, scaling=scalings.get(name, "auto"))
        labels[name] = label
    return replace(recipe, model=replace(recipe.model, labels=labels))


def stopping_problems(recipe: Recipe) -> Iterator[Problem]:
    """Check the metric that early stopping watches."""
    if (asked := recipe.train.early_stopping.metric) is None:
        return
    key, (name, metric) = "train.early_stopping.metric", split_metric(asked)
    targets = {None: recipe.target} | {each.label: each for each in recipe.targets}
    if name is not None and len(recipe.targets) == 1:
        yield Problem(key, f'the model has one label, so write just "{metric}"')
    elif name not in targets:
        yield Problem(key, _not_a_label(name or "", recipe))
    elif metric not in (metrics := targets[name].stopping_metrics):
        yield Problem(key, f"a {targets[name].task} task has {', '.join(metrics)}, not {metric}")
    if metric == "group_auc" and recipe.data.group is None:
        yield Problem(key, "group_auc needs data.group")


def _one_problems(recipe: Recipe) -> Iterator[Problem]:
    several = 'list them as in data.label = ["click", "buy"]'
    if MODELS[kind := recipe.model.kind].several_labels:
        yield Problem("data.label", f'{kind} is for two or more labels: {several}. Or use "dnn"')
    elif recipe.model.labels:
        text = f"it is for several labels: {several}. For one, use model.task and data.positive"
        yield Problem("model.labels", text)


def _several_problems(recipe: Recipe) -> Iterator[Problem]:
    data, model, names = recipe.data, recipe.model, recipe.data.labels
    if len(names) > MAX_LABELS:
        yield Problem("data.label", f"there are {len(names):,} labels; the limit is {MAX_LABELS}")
        return
    if MODELS[model.kind].objective:
        yield Problem("data.label", f'{model.kind} cannot learn several labels; use "mmoe"')
    for name, count in collections.Counter(map(fold_name, names)).items():
        if count > 1:
            yield Problem("data.label", f'"{name}" is listed {count} times')
    tasks: dict[str, str | None] = {"model.task": model.task}
    tasks |= {f"model.labels.{name}.task": each.task for name, each in model.labels.items()}
    if keys := [key for key, task in tasks.items() if task and OBJECTIVES[task].label == "class"]:
        text = "each of several labels is binary or a regression. Train a multiclass one alone"
        yield Problem(keys[0], text)
        return
    for key, instead in _OF_ONE_LABEL.items():
        if getattr(data, key) is not None:
            text = f"it is for one label. With several, set {instead} in [model.labels.NAME]"
            yield Problem(f"data.{key}", text)
    if data.negative_rate != 1:
        text = "it cannot correct several labels. Remove it, and weigh the rows with data.weight"
        yield Problem("data.negative_rate", text)
    for name in model.labels:
        if name not in names:
            yield Problem(f"model.labels.{name}", _not_a_label(name, recipe))
    if not any(each.weight for each in recipe.targets):
        yield Problem("model.labels", "every label has weight 0, so nothing would be learnt")
    for number, name in enumerate(names):
        yield from _label_problems(recipe, number, model.labels.get(name, Label()))


def _label_problems(recipe: Recipe, number: int, label: Label) -> Iterator[Problem]:
    model, names = recipe.model, recipe.data.labels
    where, task = f"model.labels.{names[number]}", label.task or model.task
    holds = OBJECTIVES[task].label
    if holds != "flag" and MODELS[model.kind].later_objective:
        text = f'the labels of {model.kind} are all binary. For a regression among them use "mmoe"'
        yield Problem(f"{where}.task", text)
    if label.positive is not None and holds != "flag":
        yield Problem(f"{where}.positive", f'it has no meaning for the task "{task}"')
    if label.scaling is not None and holds != "number":
        yield Problem(f"{where}.scaling", 'it needs task = "regression"')
    if (given := label.given) is None:
        return
    if given not in names:
        yield Problem(f"{where}.given", _not_a_label(given, recipe))
    elif given == names[number]:
        yield Problem(f"{where}.given", "a label cannot be given itself; name another")
    elif given not in names[:number]:
        yield Problem(f"{where}.given", f'list "{given}" before "{names[number]}" in data.label')
    elif not recipe.targets[names.index(given)].is_flag:
        yield Problem(f"{where}.given", f'"{given}" is a regression; name a binary label')


def _not_a_label(name: str, recipe: Recipe) -> str:
    names = recipe.data.labels
    return f'"{name}" is not in data.label{did_you_mean(name, names)}, which has {", ".join(names)}'
