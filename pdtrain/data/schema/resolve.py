"""Fills in what a recipe's [data] leaves out, and checks it against a sample of the files."""

import string
from typing import Any

import msgspec

from pdtrain.core.batch import BadRow
from pdtrain.core.data_warning import warn_of_missed
from pdtrain.core.errors import Problem, RecipeError, recipe_error
from pdtrain.data.formats.column_names import CRITEO, ColumnIndex
from pdtrain.data.formats.detect import detect_format
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.text_reader import open_text
from pdtrain.data.parse.parser import parser_for
from pdtrain.data.schema.column_roles import resolve_roles
from pdtrain.data.schema.fit_numbers import fit_numbers
from pdtrain.data.schema.label_classes import check_positives, resolve_classes, resolve_negatives
from pdtrain.data.schema.left_out import left_out_notices
from pdtrain.data.schema.resolve_files import resolve_files, skip_notices
from pdtrain.data.schema.sample import Sample, SampledFile, sample_files
from pdtrain.data.schema.several_labels import check_format_has_labels, fit_label_scalings
from pdtrain.data.schema.spelling import resolve_spelling
from pdtrain.data.schema.unread_columns import unreadable_notices
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

_LISTED_BAD_ROWS = 5
# What a job that continues another takes from it, unless the recipe says otherwise.
_INHERITED = ("label", "class_names", "lists", "raw_keys", "zero_is_padding")
_INHERITED_RULES = ("quote", "escape", "format_rules")


def resolve_data(recipe: Recipe, earlier: Data | None = None) -> tuple[Recipe, list[str]]:
    """Return the recipe with [data] resolved, and notices for the user.

    `earlier` is the resolved [data] of the job or checkpoint that is being continued.
    """
    if earlier and not recipe.target.is_class:
        earlier = msgspec.structs.replace(earlier, class_names=None)
    if earlier and not recipe.target.kind.label:
        earlier = msgspec.structs.replace(earlier, label=None)
    data, sample = sample_training_data(recipe.data, earlier)
    notices = skip_notices(recipe.data, data)
    notices += unreadable_notices(data, sample)
    data = resolve_roles(data, sample, earlier, notices, has_label=bool(recipe.target.kind.label))
    if earlier is None:
        notices += left_out_notices(recipe.data, data, sample)
    data = fit_numbers(data, recipe.target, sample, earlier)
    data = resolve_spelling(data, sample, earlier)
    data, model = resolve_classes(data, recipe.model, sample)
    data = resolve_negatives(data, sample, earlier, notices)
    recipe = msgspec.structs.replace(recipe, data=data, model=fit_label_scalings(model, sample))

    # A resolved recipe names the columns, and is read by those names from here on.
    assert isinstance(data.train, list) and isinstance(data.eval, list)
    train = sample_files([path for path in data.train if path not in data.skip], data)
    evaluation = sample_files(data.eval, data)
    if data.eval and not evaluation:
        raise recipe_error("data.eval", f"there are no rows in {_first_and_count(data.eval)}")
    _trial_parse(recipe, train, notices, groups=bool(data.eval_fraction))
    _trial_parse(recipe, evaluation, notices, groups=True)
    if earlier is None or (earlier.train, earlier.positive) != (data.train, data.positive):
        for target in recipe.targets:
            section = f"model.labels.{target.label}" if model.labels else "data"
            check_positives(target, f"{section}.positive", sample)
    return recipe, notices


def sample_training_data(data: Data, earlier: Data | None = None) -> tuple[Data, Sample]:
    """Resolve the files and their format, and open a sample of the training data."""
    data = _resolve_files(data, earlier)
    changes: dict[str, Any] = {}
    if earlier:
        changes = {
            recipe_key: getattr(earlier, recipe_key)
            for recipe_key in (*_INHERITED, *_INHERITED_RULES)
            if getattr(data, recipe_key) is None
        }
    elif data.format_rules is None:
        changes["format_rules"] = 2
    changes |= _resolve_format(data, earlier)
    if changes["format"] == "criteo" and data.columns is None:
        changes["columns"] = CRITEO
    elif earlier and data.columns is None and not FORMATS[changes["format"]].names_in_rows:
        changes["columns"] = earlier.columns
    data = msgspec.structs.replace(data, **changes)
    check_format_has_labels(data)
    found = sample_files(_read_files(data), data)
    if not found:
        raise recipe_error(
            "data.train", f"there are no rows in {_first_and_count(as_list(data.train))}"
        )
    sample = Sample(found, data)
    if earlier is None and data.format == "csv" and (quoting := sample.quoting()):
        data = msgspec.structs.replace(data, **quoting)
        sample = Sample(sample_files(_read_files(data), data), data)
    return data, sample


def _first_and_count(paths: list[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def _read_files(data: Data) -> list[str]:
    """Return the training files that are not skipped, unless that leaves none."""
    skip = set(data.skip)
    return [path for path in data.train if path not in skip] or as_list(data.train)


def _resolve_files(data: Data, earlier: Data | None) -> Data:
    problems: list[Problem] = []
    try:
        data = resolve_files(data, earlier)
    except RecipeError as error:
        problems += error.problems
    if data.eval and data.eval_fraction:
        problems.append(Problem("data.eval_fraction", "give either this or data.eval, not both"))
    separators = {f"data.lists.{name}": each for name, each in (data.lists or {}).items()}
    for recipe_key, each in ({"data.separator": data.separator or ","} | separators).items():
        if not each.isascii() or not set(each).isdisjoint('"\r\n\0'):
            problems.append(
                Problem(recipe_key, "use an ASCII character other than a quote or line end")
            )
    for recipe_key, mark in (("data.quote", data.quote), ("data.escape", data.escape)):
        if mark and (mark not in string.punctuation or mark in (data.separator or ",;|")):
            text = 'use "" for none, or an ASCII punctuation mark that is not the separator'
            problems.append(Problem(recipe_key, text))
    if problems:
        raise RecipeError(problems)
    return data


def _resolve_format(data: Data, earlier: Data | None) -> dict[str, Any]:
    name, order = data.format, data.slot_order
    if earlier and not is_tabular(earlier.format or "csv"):
        name, order = name or earlier.format, order or earlier.slot_order
    for path in _read_files(data):
        if name and (order or name != "slot"):
            break
        with open_text(path, data.encoding) as reader:
            if reader.prefix.strip():
                name = name or (
                    "csv" if data.separator and not reader.layout else detect_format(reader)
                )
                if name == "slot":
                    from pdtrain.data.formats.slot import is_reversed

                    order = order or ("value:slot" if is_reversed(reader.prefix) else "slot:value")
    return {"format": name or "csv", "slot_order": order}


def _repeats_header(sampled: SampledFile) -> bool:
    headers = sampled.layout.headers
    return bool(headers) and not set(headers).isdisjoint(sampled.chunk.text.tobytes().splitlines())


def _trial_parse(
    recipe: Recipe, found: list[SampledFile], notices: list[str], *, groups: bool
) -> None:
    """Parse the first rows of some files as the job will."""
    data, bad, rows = recipe.data, [], 0
    known = ColumnIndex([*(data.columns or []), *data.used_columns])
    for sampled in found:
        layout, chunk = sampled.layout, sampled.chunk
        is_repeated = _repeats_header(sampled)
        parsed = parser_for(sampled.path, recipe, layout, None, groups=groups).parse(
            chunk.text, chunk.spans
        )
        rows += len(parsed.batch)
        missed = {each: len(indices) for each, indices in parsed.missed.items()}
        warn_of_missed(missed, f"the start of {sampled.path}", data.first_label)
        for row, reason in parsed.reasons.items():
            bad.append(BadRow(sampled.path, chunk.line_of(row, layout), reason))
        if layout.title_rows:
            notices.append(f"{sampled.path}: skipping {layout.title_rows} title row(s) at the top")
        if is_repeated:
            notices.append(f"{sampled.path}: skipping each repeat of its header")
        if new := [name for name in layout.own_columns if not known.find(name)]:
            notices.append(f"{sampled.path}: ignoring the new column(s) {', '.join(new)}")
    # A share is one of all rows, so it is checked once their number is known.
    if (len(bad) > data.max_bad_rows and not data.max_bad_share) or (bad and not rows):
        problems = [Problem(f"{row.path}:{row.line}", row.reason) for row in bad[:_LISTED_BAD_ROWS]]
        advice = f"fix them, or allow more than {data.max_bad_rows:,}"
        if not rows:
            advice = f'check that the format is "{data.format}", and the label'
        summary = f"{len(bad):,} of the first {rows + len(bad):,} rows cannot be read; {advice}"
        raise RecipeError([*problems, Problem("data.max_bad_rows" if rows else "data", summary)])
