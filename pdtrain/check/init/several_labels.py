"""What `init` writes for several labels."""

import itertools

import numpy as np
from numpy.typing import NDArray

from pdtrain.check.init.draft import Draft
from pdtrain.check.init.objective import LabelGuess, guess_objective
from pdtrain.core.errors import InputError
from pdtrain.data.parse.labels import TRUE_WORDS, normalize_label
from pdtrain.data.schema.fit_numbers import sampled_numbers
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.load import Tree

_LEAST_CONVERSIONS = 20  # in the sample, to suggest a funnel


def guess_labels(labels: list[str], sample: Sample, model: Tree) -> list[LabelGuess]:
    """`model` is what --set says of that section."""
    guesses = []
    for label in labels:
        own, counts = model.get("labels", {}).get(label, {}), sample.label_counts(label)
        task = own.get("task") or ("binary" if "positive" in own else model.get("task"))
        guess = guess_objective(label, counts, task)
        if guess.task == "multiclass" and not task:
            if len(sampled_numbers(sample, label)) < 0.9 * sample.counts(label).total():
                raise InputError(
                    f'--label: "{label}" has {len(counts)} different texts, but each of several '
                    "labels is binary or a number. Train it alone, or say which count as 1: "
                    f"""--set 'model.labels.{label}.positive=["{min(counts)}"]'"""
                )
            guess = LabelGuess(label, "regression", "regression: more than two numbers")
        guesses.append(guess)
    return guesses


def add_labels(draft: Draft, guesses: list[LabelGuess], sample: Sample) -> list[str]:
    """Give the draft a table for each label, and return notices."""
    draft["model"]["kind"] = "mmoe", "or esmm, or any kind for one label"
    del draft["model"]["task"]
    tables: dict[str, dict[str, str]] = {}
    for number, guess in enumerate(guesses):
        table = tables[guess.label] = {"task": guess.task}
        if guess.positive:
            table["positive"] = guess.positive
        if (missing := _is_missing(sample, guess.label)).any():
            known_where = (
                each.label
                for each in reversed(guesses[:number])
                if each.task == "binary" and not (missing & _is_one(sample, each)).any()
            )
            if given := next(known_where, None):
                table["given"] = given
    draft["model"]["labels"] = tables, "each may also have a weight"
    if any(each.task != "binary" for each in guesses):
        return []
    ones = [_is_one(sample, each) for each in guesses]
    is_funnel = not any((later & ~earlier).any() for earlier, later in itertools.pairwise(ones))
    if not is_funnel or ones[-1].sum() < _LEAST_CONVERSIONS:
        return []
    return [
        "in the sample, each label is 1 only where the one before it is. For such a funnel, "
        'try model.kind = "esmm"'
    ]


def _is_missing(sample: Sample, label: str) -> NDArray[np.bool_]:
    return np.array([not any(cell) for cell in sample.cells(label)], np.bool_)


def _is_one(sample: Sample, guess: LabelGuess) -> NDArray[np.bool_]:
    ones = {normalize_label(guess.positive)} if guess.positive else TRUE_WORDS
    cells = sample.cells(guess.label)
    return np.array([normalize_label("".join(cell)) in ones for cell in cells], np.bool_)
