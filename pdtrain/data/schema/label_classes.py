"""Checks the labels that a recipe names against a sample, and finds the classes."""

import msgspec

from pdtrain.core.builtin.objectives import Target
from pdtrain.core.errors import did_you_mean, recipe_error
from pdtrain.data.formats.column_names import list_names
from pdtrain.data.io.natural_sort import natural_sorted
from pdtrain.data.parse.labels import normalize_label, positives
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import Data
from pdtrain.recipe.model import Model

MAX_CLASSES = 10_000
_MOST_NEGATIVES = 100


def resolve_classes(data: Data, model: Model, sample: Sample) -> tuple[Data, Model]:
    if data.positive is not None and model.task != "binary":
        raise recipe_error("data.positive", f'it has no meaning for the task "{model.task}"')
    if model.task != "multiclass":
        if data.class_names:
            raise recipe_error("data.class_names", 'it needs model.task = "multiclass"')
        return data, model
    names = data.class_names or _class_names(data, model, sample)
    if len(set(map(normalize_label, names))) < len(names):
        raise recipe_error("data.class_names", "a class is listed twice")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise recipe_error(
            "model.classes",
            f'"{data.label}" gives {len(names):,} classes, but there must be 2 to {MAX_CLASSES:,}; '
            "list them in data.class_names, or choose another task",
        )
    if model.classes not in (None, len(names)):
        text = f"it is {model.classes}, but there are {len(names)} labels: {', '.join(names[:20])}"
        raise recipe_error("model.classes", text + "; list them all in data.class_names")
    replace = msgspec.structs.replace
    return replace(data, class_names=names), replace(model, classes=len(names))


def _class_names(data: Data, model: Model, sample: Sample) -> list[str]:
    counts = sample.label_counts(data.first_label or "")
    labels = {normalize_label(label): label for label in sorted(counts, reverse=True)}
    numbers = {label: normalize_label(label) for label in counts}
    numbers = {label: word for label, word in numbers.items() if word.isdecimal() and len(word) < 5}
    # Among numbered classes, a stray word or negative number is a bad row.
    if numbers and sum(counts[label] for label in numbers) >= 0.9 * counts.total():
        return list(map(str, range(model.classes or max(map(int, numbers.values())) + 1)))
    return natural_sorted(labels.values())


def resolve_negatives(data: Data, sample: Sample, earlier: Data | None, notices: list[str]) -> Data:
    """Note the labels that count as 0, so that any other is noticed when it turns up."""
    if data.negative is not None:
        if data.positive is None:
            raise recipe_error("data.negative", "it needs data.positive")
        if both := {*map(normalize_label, data.negative)} & {
            *map(normalize_label, positives(data))
        }:
            raise recipe_error("data.negative", f'"{min(both)}" is in data.positive too')
    if data.positive is None or data.negative is not None:
        return data
    if earlier and earlier.positive == data.positive:
        return msgspec.structs.replace(data, negative=earlier.negative)
    known, seen = (
        set(map(normalize_label, positives(data))),
        sample.label_counts(data.first_label or ""),
    )
    labels = {normalize_label(label): label for label in sorted(seen, reverse=True)}
    names = natural_sorted(label for word, label in labels.items() if word not in known)
    if len(names) > 1:
        notices.append(f"these labels count as 0: {list_names(names, 20)}")
    return msgspec.structs.replace(
        data, negative=[*names] if len(names) <= _MOST_NEGATIVES else None
    )


def check_positives(target: Target, recipe_key: str, sample: Sample) -> None:
    """Refuse a `positive` that no sampled row has: every row would silently be a negative."""
    if target.positive is None:
        return
    seen = sample.label_counts(target.label or "")
    words = set(map(normalize_label, seen))
    if len(words) > 1 and words.isdisjoint(map(normalize_label, positives(target))):
        common = ", ".join(f'"{label}"' for label, _ in seen.most_common(8))
        hint = did_you_mean(str(target.positive), seen)
        raise recipe_error(recipe_key, f"no sampled row has it{hint}. The labels are: {common}")
