"""Which of a model's labels stay, come and go between two recipes."""

from collections.abc import Iterator

from pdtrain.core.builtin.models import MODELS
from pdtrain.core.builtin.objectives import Target
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import Problem
from pdtrain.data.parse.labels import are_other_positives
from pdtrain.recipe.load import show_value
from pdtrain.recipe.schema import Recipe

_UNSCALED = (0.0, 1.0)


def label_names(recipe: Recipe, new: Recipe) -> list[str | None]:
    """Return either recipe's labels by their names in `new`. A sole label may have been renamed."""
    named = new if len(recipe.targets) == len(new.targets) == 1 else recipe
    return [target.label for target in named.targets]


def kept_labels(old: Recipe, new: Recipe) -> dict[int, int]:
    """Return the number that each label that stays had, by the number that it has."""
    before = label_names(old, new)
    return {
        at: before.index(name) for at, name in enumerate(label_names(new, new)) if name in before
    }


def meaning_of(recipe: Recipe, number: int) -> dict[str, object]:
    """Return what a label's prediction stands for, by the keys of [model.labels.NAME]."""
    target = recipe.targets[number]
    given = None if target.given is None else recipe.targets[target.given].label
    return {"task": target.task, "given": given}


def label_problems(old: Recipe, new: Recipe) -> Iterator[Problem]:
    """Yield the changes of labels that the layers cannot follow. Each lacks its way out."""
    kept = kept_labels(old, new)
    for number, earlier in kept.items() if old.model.labels or new.model.labels else ():
        before, after = (
            meaning_of(recipe, at) | {"scaling": list(recipe.targets[at].units or _UNSCALED)}
            for recipe, at in ((old, earlier), (new, number))
        )
        for key in [key for key in after if before[key] != after[key]][:1]:
            change = f"it was {show_value(before[key])} and is now {show_value(after[key])}"
            yield Problem(_recipe_key(new, new.targets[number], key), change)
    is_funnel = old.model.kind == new.model.kind and MODELS[new.model.kind].later_objective
    if is_funnel and list(kept.items()) != [(at, at) for at in range(len(kept))]:
        text = "each label builds on the one before it, so only the last ones may come and go"
        yield Problem("data.label", text)


def former_label_problems(asked: Recipe, old: Recipe, new: Recipe) -> Iterator[Problem]:
    """A pattern, or `data.sparse` left out, would make an input of what gives the answer away."""
    named = {*(asked.data.dense or ()), *(asked.data.sparse or ())}
    for name in (*old.data.labels, old.data.weight):
        if name in (*(new.data.dense or ()), *(new.data.sparse or ())) and name not in named:
            role = "the weight" if name == old.data.weight else "a label"
            text = f'"{name}" was {role}, and would now be an input. Add it here'
            yield Problem("data.ignore", f"{text}, or name it in data.dense or data.sparse")


def warn_of_other_labels(old: Recipe, new: Recipe, source: str) -> None:
    kept = kept_labels(old, new)
    for number, earlier in kept.items():
        if are_other_positives(now := new.targets[number], then := old.targets[earlier]):
            shown = [
                "left out" if each.positive is None else show_value(each.positive)
                for each in (now, then)
            ]
            warn(
                "positive_changed",
                now.label,
                f"{_recipe_key(new, now, 'positive')} is {shown[0]}, but was {shown[1]} for "
                f"{source}. The model would have to unlearn what its predictions mean; use the "
                "same value, or leave out --from",
            )
    if kept and old.model.labels and not new.model.labels and MODELS[new.model.kind].linear:
        warn(
            "sole_label",
            new.target.label,
            f"with one label, {new.model.kind} has no weights for each label in its wide and pairs "
            "parts. So the first predictions differ from the source's",
        )


def _recipe_key(recipe: Recipe, target: Target, key: str) -> str:
    if recipe.model.labels:
        return f"model.labels.{target.label}.{key}"
    of_one = {"task": "model.task", "scaling": "data.label_scaling", "positive": "data.positive"}
    return of_one.get(key, "data.label")
