"""Drafts a recipe for some files, checks it, and writes it."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from pdtrain.check.data import inspect_without_index
from pdtrain.check.init.columns import advise_role, other_labels
from pdtrain.check.init.draft import Draft, Keys, apply_settings, relative_paths, render, tree_of
from pdtrain.check.init.files import (
    ChosenFiles,
    choose_eval,
    choose_files,
    drop_unlike,
    has_unnamed_columns,
)
from pdtrain.check.init.objective import LabelGuess, find_label, guess_objective, labels_as_numbers
from pdtrain.check.init.sections import adapt_to_towers, hold_out, input_keys, model_and_train
from pdtrain.check.init.several_labels import add_labels, guess_labels
from pdtrain.check.recipe import check_recipe
from pdtrain.core.errors import InputError, Problem, RecipeError
from pdtrain.data.formats.column_names import ColumnIndex, list_names
from pdtrain.data.io.listing import one_listing
from pdtrain.data.io.paths import as_list, expand_paths
from pdtrain.data.io.text_reader import estimate_lines
from pdtrain.data.schema.guess_columns import RoleGuess
from pdtrain.data.schema.resolve import sample_training_data
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import KAFKA, Data, Names
from pdtrain.recipe.load import Tree, from_tree, load_overrides, merge_trees
from pdtrain.recipe.schema import Recipe

_WEIGHT = "weight", "1 where a row has none"


class ColumnFinding(NamedTuple):
    """What `init` took one column for, and why."""

    column: str
    role: str
    reason: str
    examples: list[str]


@dataclass(frozen=True)
class RecipeProposal:
    """A drafted recipe, with what `init` tells the user about it."""

    format: str
    findings: list[ColumnFinding]
    notices: list[str]
    problems: list[Problem]  # what `launch` would refuse
    text: str  # the recipe


def write_recipe(
    files: Sequence[str], labels: Sequence[str], output: Path, overrides: Sequence[str] = ()
) -> RecipeProposal:
    """Write a recipe for the files to `output`, which must not exist."""
    if os.path.lexists(output):
        raise InputError(f"{output} already exists; remove it, or choose another with --output")
    proposal = propose(files, labels, output.parent, overrides)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with open(output, "xb") as file:
            file.write(proposal.text.encode())
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    return proposal


@one_listing()
def propose(
    files: Sequence[str], labels: Sequence[str], folder: Path, overrides: Sequence[str] = ()
) -> RecipeProposal:
    """Draft a recipe that is to be saved in `folder`, and check it against the files."""
    if any(path.startswith(KAFKA) for path in files):
        raise InputError(
            "init reads files, and no Kafka topic. Write a recipe whose [data] has train = "
            f'"{KAFKA}HOST:PORT/TOPIC" and label = "COLUMN": `pdtrain check RECIPE` and `launch` '
            "settle the rest from its messages. Or give init a file of some messages, one on each "
            "line, and then put the topic in its recipe's data.train"
        )
    settings, chosen = load_overrides(overrides), choose_files(files)
    # This also refuses what is no key of a recipe, or no value of that key.
    tree: Tree = {"data": {"train": chosen.train}}
    merge_trees(tree, copy.deepcopy(settings))
    asked, own = from_tree(tree), settings.get("data", {})
    if "train" in own or (labels and "label" in own):
        key, place = ("train", "FILE...") if "train" in own else ("label", "--label")
        raise InputError(f"--set data.{key}: {place} already says that; leave one of them out")
    if "eval" in own or asked.data.eval_fraction:
        chosen.notices += [
            f"leaving out {path}, since --set says what to evaluate on" for path in chosen.eval
        ]
        chosen.eval = []
    drop_unlike(chosen, asked.data)
    data, sample = sample_training_data(
        replace(
            asked.data,
            train=expand_paths(chosen.train),
            eval=chosen.eval or asked.data.eval,
            label=list(dict.fromkeys(labels)) or asked.data.label,
        )
    )
    objectives = _guess_objectives(asked, settings, data, sample)
    labels = [each.label for each in objectives]
    label = next(iter(labels), None)
    choose_eval(chosen, asked.data, sample, label)
    data = replace(data, eval=asked.data.eval)

    columns = [name for name in sample.columns if name not in sample.idle_partitions - {*labels}]
    numbers = labels_as_numbers(sample, objectives[0]) if objectives else np.empty(0)
    guesses = {name: advise_role(sample, name, numbers) for name in columns if name not in labels}
    guesses = _with_roles_set(guesses, asked.data)
    rows = estimate_lines(as_list(data.train))
    keys = _data_keys(chosen, data, sample, objectives, rows)
    keys |= input_keys(sample, guesses, rows)
    draft: Draft = {"data": keys}
    apply_settings(draft, {"data": own})
    slots = [name for name, guess in guesses.items() if guess.role == "sparse"]
    task = objectives[0].task if objectives else asked.target.task
    draft |= model_and_train(sample, keys, asked, task, slots, rows)
    if len(labels) > 1:
        chosen.notices += add_labels(draft, objectives, sample)
    elif not labels:
        adapt_to_towers(draft, own)
    apply_settings(draft, {name: each for name, each in settings.items() if name != "data"})

    notices, problems = _check(from_tree(tree_of(draft)))
    inputs = [name for name, each in guesses.items() if each.role != "ignore"]
    if label and (others := other_labels(sample, inputs)):
        notices.append(
            f"these inputs look like other labels: {list_names(others, 10)}. If they are not "
            f"known before {label} is, the metrics will flatter the model: add them to data.ignore"
        )
    for key in {"train", "eval", "items"} & keys.keys():
        keys[key] = relative_paths(as_list(keys[key][0]), folder), keys[key][1]
    found = {each.label: ("label", each.reason) for each in objectives}
    found |= {name: each[:2] for name, each in guesses.items()}
    if data.format in ("vw", "libsvm"):
        found["weight"] = _WEIGHT
    findings = [
        ColumnFinding(
            name,
            *found.get(name, _WEIGHT),
            [text for text, _ in sample.counts(name).most_common(3)],
        )
        for name in dict.fromkeys(columns)
    ]
    notices = chosen.notices + notices
    return RecipeProposal(keys["format"][0], findings, notices, problems, render(draft, problems))


def _guess_objectives(
    asked: Recipe, settings: Tree, data: Data, sample: Sample
) -> list[LabelGuess]:
    """`settings` is what --set says."""
    if not asked.target.kind.label and not data.labels:
        return []
    named: Sequence[str | None] = data.labels or [None]
    labels = list(dict.fromkeys(find_label(each, data, sample) for each in named))
    model = settings.get("model", {})
    if len(labels) > 1:
        return guess_labels(labels, sample, model)
    task = model.get("task") or ("binary" if "positive" in settings.get("data", {}) else None)
    return [guess_objective(labels[0], sample.label_counts(labels[0]), task)]


def _with_roles_set(guesses: dict[str, RoleGuess], data: Data) -> dict[str, RoleGuess]:
    """Let the guesses yield to what --set says of the columns."""
    names = list(guesses)
    columns = ColumnIndex(names)

    def named(patterns: Iterable[str]) -> set[str]:
        found = (
            [names[at] for at in columns.find(each)] or columns.matching(each) for each in patterns
        )
        return {name for each in found for name in each}

    guesses = dict(guesses)
    for column, separator in (data.lists or {}).items():
        guesses |= dict.fromkeys(named([column]), RoleGuess("sparse", "as set", separator))
    lists: dict[Literal["sparse", "dense"], Names | None] = {
        "sparse": data.sparse,
        "dense": data.dense,
    }
    for role, patterns in lists.items():
        listed = named(patterns or ())
        for name, guess in guesses.items() if patterns is not None else ():
            if name in listed:
                guesses[name] = guess._replace(role=role, reason="as set")
            elif guess.role == role:
                guesses[name] = RoleGuess("ignore", f"not in data.{role}")
    guesses |= dict.fromkeys(named(data.ignore), RoleGuess("ignore", "as set"))
    weight = named([data.weight] if data.weight else [])
    return {name: guess for name, guess in guesses.items() if name not in weight}


def _data_keys(
    chosen: ChosenFiles, data: Data, sample: Sample, objectives: list[LabelGuess], rows: int
) -> Keys:
    keys: Keys = {"format": (data.format, ""), "train": (chosen.train, "")}
    if chosen.eval:
        keys["eval"] = chosen.eval, "taken for evaluation by its name"
    elif not data.eval:
        keys |= hold_out(rows)
    unnamed = "columns without names are c1, c2, ..." * has_unnamed_columns(sample)
    if not objectives:
        return keys
    if len(objectives) > 1:
        return keys | {"label": ([each.label for each in objectives], unnamed)}
    objective = objectives[0]
    keys["label"] = objective.label, unnamed
    if objective.positive:
        keys["positive"] = objective.positive, "the rarer label counts as 1"
    if objective.class_names:
        keys["class_names"] = objective.class_names, "predictions come in this order"
    if objective.task == "regression":
        keys["label_scaling"] = "auto", "for training; predictions are in the label's own units"
    return keys


def _check(recipe: Recipe) -> tuple[list[str], list[Problem]]:
    try:
        checked = check_recipe(recipe)
        inspect_without_index(checked.recipe)
    except RecipeError as error:
        return [], error.problems
    except InputError as error:
        return [], [Problem("data", str(error))]
    return checked.notices, []
