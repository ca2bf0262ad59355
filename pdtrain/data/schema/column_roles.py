"""Resolves what each column is for: label, weight, dense input, slot or nothing."""

import collections
import itertools
from collections.abc import Iterable

import msgspec

from pdtrain.core.errors import InputError, Problem, RecipeError, did_you_mean
from pdtrain.data.formats.column_names import ColumnIndex, find_column, list_names
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.io.natural_sort import natural_sorted
from pdtrain.data.parse.key_rule import without_zero_fraction
from pdtrain.data.schema.earlier_columns import (
    inputs_of,
    left_out_by,
    not_ignored,
    with_gained_columns,
)
from pdtrain.data.schema.guess_columns import guess_label, guess_role
from pdtrain.data.schema.sample import Sample
from pdtrain.data.schema.unread_columns import SAVED_INDEX, is_saved_index
from pdtrain.recipe.data import Data

MAX_COLUMNS = 10_000
MAX_CROSS_PARTS = 8


class _ColumnFinder:
    """Looks up the recipe's names among the data's columns, and collects what is wrong."""

    def __init__(self, columns: ColumnIndex, choices: ColumnIndex, left_out: list[str]) -> None:
        self._columns = columns
        self._choices = choices  # what patterns and inference may choose from
        self.left_out = self.indexes(left_out)  # by an earlier model: "*" does not bring them in
        self.problems: list[Problem] = []

    def index(self, recipe_key: str, name: str) -> int | None:
        try:
            return find_column(self._columns, name)
        except InputError as error:
            self.problems.append(Problem(f"data.{recipe_key}", str(error)))
            return None

    def indexes(self, names: Iterable[str | None]) -> set[int]:
        return {index for name in names if name for index in self._columns.find(name)}

    def without(self, names: Iterable[str], taken: set[int]) -> list[str]:
        return [name for name in names if taken.isdisjoint(self._columns.find(name))]

    def matching(self, pattern: str) -> list[str]:
        return self._choices.matching(pattern)

    def rest(self, taken: set[int]) -> list[str]:
        return self.without(natural_sorted(set(self._choices.names)), taken)

    def inherited(self, names: list[str], taken: set[int]) -> list[str]:
        """Return those of an earlier model's inputs that the data has. It must have all."""
        for name in names:
            if not self._columns.find(name):
                text = (
                    f'the model that this job continues needs the column "{name}"'
                    f"{did_you_mean(name, self._columns.names)}, which these files lack. Their "
                    f"columns are: {list_names(self._columns.names, 40)}. Under --from, a model "
                    "goes on without a column that is in data.ignore"
                )
                self.problems.append(Problem("data.train", text))
        return self.expand("train", [name for name in names if self._columns.find(name)], taken)

    def expand(self, recipe_key: str, patterns: list[str], taken: set[int]) -> list[str]:
        """Return the columns that are named, and those not `taken` that patterns match."""
        names = []
        for pattern in patterns:
            if not self._columns.find(pattern) and (matched := self.matching(pattern)):
                left_out = self.left_out if pattern == "*" and recipe_key != "ignore" else set()
                names += self.without(matched, taken | left_out | self.indexes(patterns))
            elif self.index(recipe_key, pattern) is not None:
                names.append(pattern)
        return list({min(self.indexes([name]), default=name): name for name in names}.values())


def resolve_roles(
    data: Data, sample: Sample, earlier: Data | None, notices: list[str], *, has_label: bool = True
) -> Data:
    assert data.format
    spec, names = FORMATS[data.format], sample.columns
    if len(names) > MAX_COLUMNS:
        text = f"there are {len(names):,} columns, over the limit of {MAX_COLUMNS:,}"
        raise RecipeError(
            [Problem("data.train", f'{text}; check that the format is "{data.format}"')]
        )
    own = [name for name in names if name not in sample.partitions]
    known = list(earlier.columns or own) if earlier else own
    if earlier and not spec.names_in_rows:
        known = list(data.columns or known)  # these are stored, so a resume chooses the same
    if spec.names_in_rows:  # a slot need not occur in today's sample
        names = list(dict.fromkeys([*known, *names]))
    # A column that is gone matters only if the model reads it, and is to go on doing so.
    needed = ColumnIndex([*names, *not_ignored(data, inputs_of(earlier))])
    offered = [*known, *_offered_partitions(sample, earlier, ColumnIndex(known))]
    kept = ColumnIndex([*data.used_columns, *(earlier.used_columns if earlier else ())])
    indexes = [name for name in offered if not kept.find(name) and is_saved_index(sample, name)]
    offered = [name for name in offered if name not in indexes]
    if earlier is None:
        notices += [f'leaving out "{n}": {SAVED_INDEX}' for n in indexes if n not in data.ignore]
    choices = ColumnIndex([name for name in offered if needed.find(name)], exact=spec.names_in_rows)
    finder = _ColumnFinder(
        ColumnIndex(names, exact=spec.names_in_rows), choices, left_out_by(earlier)
    )
    if spec.names_in_rows and (new := [name for name in names if not choices.find(name)]):
        notices.append(f"ignoring the new column(s) {', '.join(new)}")

    label = (data.label or guess_label(sample, data.slot_order)) if has_label else None
    weight = data.weight
    has_weights = data.format == "vw" or (data.format == "libsvm" and "weight" in names)
    if has_weights and weight is None and "weight" not in data.ignore:
        weight = "weight"
    if label is None and has_label:
        text = f"say which column to predict. The columns are: {', '.join(names[:60])}"
        finder.problems.append(Problem("data.label", text))
    data = msgspec.structs.replace(data, label=label, weight=weight)
    for name in data.labels:
        finder.index("label", name)
    if weight is not None:
        finder.index("weight", weight)
    data = _resolve_inputs(data, sample, finder, earlier, notices)
    _check_uses(data, finder)
    if finder.problems:
        raise RecipeError(finder.problems)

    used = [*(data.dense or []), *(data.sparse or []), *data.labels]
    columns = data.columns or known
    if spec.names_in_rows:
        columns = natural_sorted({*columns, *used, *["weight"] * has_weights})
    elif not earlier and data.columns is None:  # under the recipe's spelling of their names
        spelling = {index: name for name in used for index in finder.indexes([name])}
        columns = [spelling.get(index, name) for index, name in enumerate(own)]
    elif earlier and data.columns is earlier.columns:  # inherited, and not from the recipe
        columns = with_gained_columns(columns, own, used)
    return _resolve_widths_and_keys(msgspec.structs.replace(data, columns=columns), sample, earlier)


def _offered_partitions(sample: Sample, earlier: Data | None, known: ColumnIndex) -> list[str]:
    """Return the columns beside the stored ones that patterns and inference may choose."""
    if earlier is None:
        return [name for name in sample.partitions if name not in sample.idle_partitions]
    return [name for name in inputs_of(earlier) if not known.find(name)]


def _resolve_inputs(
    data: Data, sample: Sample, finder: _ColumnFinder, earlier: Data | None, notices: list[str]
) -> Data:
    """Resolve the dense and the sparse columns."""
    # A column that the earlier job ignored or read may be gone from today's files.
    old = {*(earlier.ignore if earlier else ()), *dict(sample.layout.unreadable)}
    inputs = ColumnIndex(inputs_of(earlier))
    old |= {pattern for pattern in data.ignore if inputs.find(pattern) or inputs.matching(pattern)}
    ignored = finder.indexes(
        finder.expand("ignore", [n for n in data.ignore if n not in old], set())
    )
    for pattern in old.intersection(data.ignore):
        ignored |= finder.indexes([pattern, *finder.matching(pattern)])
    taken = ignored | finder.indexes([*data.labels, data.weight])
    lists = dict.fromkeys(sample.layout.lists, "|") | (data.lists or {})
    if data.dense is not None or data.sparse is not None:
        dense = finder.expand("dense", data.dense or [], taken | finder.indexes(data.sparse or []))
        dense = finder.without(dense, ignored)
        taken |= finder.indexes(dense)
        if data.sparse is not None:
            sparse = finder.without(finder.expand("sparse", data.sparse, taken), ignored)
        else:
            sparse = finder.rest(taken | finder.left_out | finder.indexes(data.buckets))
            if FORMATS[sample.layout.format].has_values:
                sparse = [name for name in sparse if guess_role(sample, name).role == "sparse"]
    elif earlier:
        dense, sparse = (
            finder.inherited(finder.without(not_ignored(data, names or []), taken), taken)
            for names in (earlier.dense, earlier.sparse)
        )
        rest = finder.rest(taken | finder.indexes([*dense, *sparse]))
        for name in [name for name in rest if not not_ignored(earlier, [name])]:
            if (guess := guess_role(sample, name)).role == "ignore":
                notices.append(f'leaving out "{name}": {guess.reason}')
            else:  # it has left `data.ignore`, and so the recipe asks for it
                (dense if guess.role == "dense" else sparse).append(name)
                lists = ({name: guess.separator} if guess.separator else {}) | lists
    else:
        guesses = {name: guess_role(sample, name) for name in finder.rest(taken)}
        dense, sparse, left_out = (
            [name for name, guess in guesses.items() if guess.role == role]
            for role in ("dense", "sparse", "ignore")
        )
        if data.lists is None:
            lists |= {name: guess.separator for name, guess in guesses.items() if guess.separator}
        if data.format != "criteo" and not FORMATS[sample.layout.format].has_values:
            notices.append(
                f"inferred from a sample: dense {list_names(dense, 40)}; "
                f"sparse {list_names(sparse, 40)}. "
                "Set data.dense and data.sparse to choose otherwise"
            )
            notices += [f'leaving out "{name}": {guesses[name].reason}' for name in left_out]
    used = [*dense, *sparse, *itertools.chain(*data.crosses)]
    for name in data.lists or {}:
        if not (earlier and name in (earlier.lists or {})):
            finder.index("lists", name)
    spelling = {index: name for name in used for index in finder.indexes([name])}
    lists = {
        spelling[index]: each
        for name, each in lists.items()
        for index in finder.indexes([name])
        if index in spelling
    }
    return msgspec.structs.replace(data, dense=dense, sparse=sparse, lists=lists)


def _check_uses(data: Data, finder: _ColumnFinder) -> None:
    assert data.format and data.dense is not None and data.sparse is not None

    def add_problem(recipe_key: str, text: str) -> None:
        finder.problems.append(Problem(f"data.{recipe_key}", text))

    crossed = data.crossed_columns
    inputs = {"dense": data.dense, "sparse": data.sparse, "buckets": list(data.buckets)}
    inputs |= {"crosses": crossed, "weight": [data.weight] if data.weight else []}
    spellings: dict[int, str] = {}
    for recipe_key, names in (inputs | {"group": [data.group] if data.group else []}).items():
        for name in names:
            index = finder.index(recipe_key, name) if recipe_key != "weight" else None
            if index is not None and spellings.setdefault(index, name) != name:
                add_problem(recipe_key, f'spell "{name}" as "{spellings[index]}" here too')
            if finder.indexes([name]) & finder.indexes(data.labels):
                add_problem(recipe_key, f'"{name}" is the label, so it cannot be used here')
    for name, bounds in data.boundaries.items():
        if not bounds or not all(a < b for a, b in itertools.pairwise([-3e38, *bounds, 3e38])):
            add_problem(f"buckets.{name}", "expected rising boundaries, such as [1, 10, 100]")
    if not all(2 <= len(parts) <= MAX_CROSS_PARTS for parts in data.crosses):
        add_problem("crosses", f'each cross has 2 to {MAX_CROSS_PARTS} parts, as in [["a", "b"]]')
    for recipe_key, given, kind in (
        ("namespaces", data.namespaces, [*data.sparse, *crossed]),
        ("widths", data.widths or {}, data.dense),
    ):
        for name in sorted(set(given) - set(kind)):
            add_problem(
                recipe_key,
                f'"{name}" is not a {"dense" if recipe_key == "widths" else "sparse"} column',
            )
    for name, count in collections.Counter(data.slots).items():
        if count > 1:
            add_problem("sparse", f'{count} slots are called "{name}"')
    if FORMATS[data.format].has_values and (data.dense or data.buckets):
        add_problem("dense", f"{data.format} has no numeric columns: its features are valued ids")
    if data.lists and not is_tabular(data.format):
        add_problem(
            "lists",
            f"it is for tabular formats only; in {data.format}, any slot may have many values",
        )
    if not finder.problems and not data.dense and not data.slots:
        add_problem(
            "sparse", "no column is left to learn from; check data.separator and data.ignore"
        )


def _resolve_widths_and_keys(data: Data, sample: Sample, earlier: Data | None) -> Data:
    """Resolve the widths of dense columns, and the kind of key."""
    assert data.format and data.dense is not None and data.sparse is not None
    widths = data.widths
    multi_valued = [
        name for name in data.dense if name in (data.lists or {}) or not is_tabular(data.format)
    ]
    if widths is None:
        widths = {}
        for name in multi_valued:
            if earlier and name in (earlier.dense or ()):
                width = earlier.width_of(name)
            else:
                lengths = collections.Counter(len(cell) for cell in sample.cells(name) if cell)
                width = lengths.most_common(1)[0][0] if lengths else 1
            if width > 1:
                widths[name] = width
    if strays := [name for name, width in widths.items() if width > 1 and name not in multi_valued]:
        text = f'say in data.lists what separates the numbers of "{strays[0]}"'
        raise RecipeError([Problem("data.widths", text)])
    raw = data.raw_keys
    if raw is None:
        raw = data.format in ("slot", "multislot")
        if raw:
            ids = [
                without_zero_fraction(text)
                for name in data.sparse[:64]
                for text in sample.counts(name)
            ]
            raw = sum(map(str.isdecimal, ids)) >= 0.9 * len(ids)
    padding = data.zero_is_padding
    if padding is None:
        padding = raw and (data.format == "multislot" or data.slot_order == "value:slot")
    if raw and data.namespaces:
        raise RecipeError([Problem("data.namespaces", "raw keys have no namespaces")])
    return msgspec.structs.replace(data, widths=widths, raw_keys=raw, zero_is_padding=padding)
