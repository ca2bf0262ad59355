"""Which column `init` takes for the label, and what it says is to be predicted."""

import collections
import re
import statistics
from typing import NamedTuple

import numpy as np

from pdtrain.core.arrays import F64
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, find_column, fold_name
from pdtrain.data.formats.known_formats import FORMATS
from pdtrain.data.parse.labels import BOOLEAN_WORDS, normalize_label
from pdtrain.data.schema.guess_columns import guess_label
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import Data

_MAX_GUESSED_CLASSES = 1000
_MAX_NUMBERED_CLASSES = 20  # with more different integers than this, the objective is regression
_CLASS_NUMBER = re.compile(r"-?[0-9]{1,3}")
_BINARY = {"0", "1", "-1", "+1", *BOOLEAN_WORDS}


class LabelGuess(NamedTuple):
    """The label's column, the task, and the reason that the user is given."""

    label: str
    task: str
    reason: str
    positive: str | None = None  # where it has to be named
    class_names: list[str] | None = None  # where they are numbers, but not 0, 1, 2 and so on


def find_label(label: str | None, data: Data, sample: Sample) -> str:
    if label is not None:
        columns = ColumnIndex(sample.columns, exact=FORMATS[sample.layout.format].names_in_rows)
        try:
            return sample.columns[find_column(columns, label)]
        except InputError as error:
            raise InputError(f"--label: {error}") from None
    if found := guess_label(sample, data.slot_order):
        return found
    if typed := [name for name in sample.columns if fold_name(name) == "label:float"]:
        return typed[0]
    pairs = {
        name: counts for name in sample.columns[:200] if len(counts := sample.counts(name)) == 2
    }
    listed = ", ".join(f"{name} ({' or '.join(sorted(each))})" for name, each in pairs.items())
    raise InputError(
        "say which column to predict with --label COLUMN. "
        + (f"These have two values: {listed}. " if pairs else "")
        + f"The columns are: {', '.join(sample.columns[:60])}"
    )


def guess_objective(label: str, counts: collections.Counter[str], task: str | None) -> LabelGuess:
    """`task` is the one that the user has chosen, if any."""
    words = collections.Counter[str]()
    for text, count in counts.items():
        words[normalize_label(text)] += count
    if task:
        names = _numbered_classes(words) if task == "multiclass" else None
        rarer = _rarer(counts, words) if task == "binary" and len(words) == 2 else None
        return LabelGuess(label, task, f"{task}, as set", rarer, names)
    # A stray value among thousands is a bad row, to be reported as one, not a class.
    if (
        words
        and sum(words[word] for word in _BINARY) >= 0.99 * words.total()
        and not ({"-1", "0", "1"} <= words.keys())
    ):
        return LabelGuess(label, "binary", "binary")
    if len(words) < 2:
        raise InputError(f'--label: "{label}" has no two different values in the sample')
    if len(words) == 2:
        reason = "two values, of which the rarer counts as 1"
        return LabelGuess(label, "binary", reason, _rarer(counts, words))
    numbers = [word for word in words if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", word)]
    if sum(map(words.__getitem__, numbers)) >= 0.9 * words.total():
        if len(numbers) > _MAX_NUMBERED_CLASSES or not all(map(_CLASS_NUMBER.fullmatch, numbers)):
            return LabelGuess(label, "regression", "regression: many different numbers")
    elif len(words) > min(_MAX_GUESSED_CLASSES, words.total() / 2):
        raise InputError(
            f'--label: "{label}" has {len(words):,} different texts in {words.total():,} sampled '
            "rows, too many for classes; choose another column"
        )
    reason = f"multiclass: {len(words)} different values"
    return LabelGuess(label, "multiclass", reason, class_names=_numbered_classes(words))


def labels_as_numbers(sample: Sample, objective: LabelGuess) -> F64:
    """Return each sampled row's label as a rank or, of classes, as whether it is the commonest."""
    labels = [normalize_label("".join(cell)) for cell in sample.cells(objective.label)]
    if objective.task == "regression":
        numbers = [_number(label.replace(sample.layout.decimal, ".")) for label in labels]
        return np.sort(numbers).searchsorted(numbers).astype(np.float64)
    commonest = statistics.mode(labels or [""])
    return np.array([label == commonest for label in labels], np.float64)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 0.0


def _rarer(counts: collections.Counter[str], words: collections.Counter[str]) -> str | None:
    if words.keys() <= _BINARY:
        return None
    rarer = min(words, key=lambda word: (words[word], word))
    return min(text for text in counts if normalize_label(text) == rarer)


def _numbered_classes(words: collections.Counter[str]) -> list[str] | None:
    """A few numbers that the sample lacks between the others are classes too."""
    numbers = sorted(int(word) for word in words if _CLASS_NUMBER.fullmatch(word))
    if sum(words[str(number)] for number in numbers) < 0.9 * words.total() or not numbers:
        return None
    if 2 * len(numbers) > numbers[-1] - numbers[0] + 1:
        numbers = list(range(numbers[0], numbers[-1] + 1))
    return None if numbers == list(range(len(numbers))) else list(map(str, numbers))
