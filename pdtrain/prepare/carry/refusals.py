"""The changes of a recipe that `--from` cannot carry a model across, each with a way out."""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import Problem, RecipeError
from pdtrain.data.formats.column_names import ColumnIndex
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.parse.key_rule import namespace_of
from pdtrain.prepare.carry.inputs import slot_inputs, slots_with_rows
from pdtrain.prepare.carry.labels import former_label_problems, label_names, label_problems
from pdtrain.recipe.changes import Difference, differences
from pdtrain.recipe.data import Data, bucket_slot, cross_slot
from pdtrain.recipe.schema import Recipe

T = TypeVar("T")

ONLY_TABLES = "add --only-tables, which keeps the tables and starts the layers afresh"
# The keys of [data] that only the layers depend on, and those that say how one column is read.
_OF_THE_LAYERS = ("class_names", "widths", "dense_transform", "label_scaling")
_OF_A_COLUMN = ("lists", "buckets", "namespaces", "spelling")


def refuse_what_cannot_be_kept(
    source: Checkpoint, asked: Recipe, new: Recipe, *, only_tables: bool
) -> None:
    """Compare what the source and a recipe both have. `new` is what `asked` resolved to."""
    old, differs = source.recipe, f"differs from {source.location}"
    problems = [*_key_problems(old, new), *former_label_problems(asked, old, new)]
    for each in differences(*(_shared_part(each, old, new, only_tables) for each in (old, new))):
        if each.change == "fixed" and not (only_tables and _concerns_only_layers(each)):
            text = f"{differs}: {each}. Change it back, or {_way_out(each, new)}"
            problems.append(Problem(each.key, text))
    if not only_tables:
        problems += [
            Problem(each.where, f"{differs}: {each.text}. Change it back, or {ONLY_TABLES}")
            for each in (*label_problems(old, new), *_module_problems(old, new))
        ]
    elif old.tables.keys().isdisjoint(new.tables):
        text = f"--only-tables would keep nothing: the model has {', '.join(old.tables) or 'none'}"
        problems.append(Problem("tables", f"{text}. Name one as an embedding's `table`"))
    if problems:
        raise RecipeError(problems)


def _module_problems(old: Recipe, new: Recipe) -> Iterator[Problem]:
    before, after = (
        (
            sorted(map(repr, slot_inputs(each))),
            each.data.slots,
            each.data.dense,
            label_names(each, new),
        )
        for each in (old, new)
    )
    if old.model.kind == new.model.kind == "torch" and before != after:
        text = "it has other inputs or labels, and only the module knows which weights are whose"
        yield Problem("model", text)


def _key_problems(old: Recipe, new: Recipe) -> Iterator[Problem]:
    before = ColumnIndex(old.data.input_columns, exact=not is_tabular(new.data.format or "csv"))
    for name in new.data.input_columns:
        if (found := before.find(name)) and (spelt := before.names[found[0]]) != name:
            yield Problem("data", f'the model knows "{name}" as "{spelt}". Spell it that way')
    for name in sorted(_key_columns(new.data, slots_with_rows(old, new))):
        is_renamed = old.data.namespaces.get(name) != new.data.namespaces.get(name)
        if namespace_of(old.data, name) != namespace_of(new.data, name) and not is_renamed:
            text = f"this format makes other keys for {name} than the model was trained with"
            yield Problem("data.format", f"{text}; use {old.data.format}")


def _shared_part(recipe: Recipe, old: Recipe, new: Recipe, only_tables: bool) -> Recipe:
    """Leave out of one of the two recipes what only one has."""
    data, slots = recipe.data, slots_with_rows(old, new)
    terms = _key_columns(data, slots)
    dense = set() if only_tables else set(old.data.dense or ()) & set(new.data.dense or ())
    data = replace(
        data,
        lists=_only(data.lists or {}, terms | dense),
        widths=_only(data.widths or {}, dense),
        buckets={name: bins for name, bins in data.buckets.items() if bucket_slot(name) in terms},
        namespaces=_only(data.namespaces, terms),
        spelling=_only(data.spelling, terms | dense),
    )
    tables = _only(recipe.tables, old.tables.keys() & new.tables.keys())
    for name, table in tables.items():
        if not old.tables[name].dim or (only_tables and not new.tables[name].dim):
            tables[name] = replace(table, dim=None)  # rows can await their vectors, or lose them
    embeddings = {
        name: replace(each, dim=None, size=None)  # which the table's dim stands for
        for name, each in sorted(recipe.model.embeddings.items())
        if all(
            name in either and either[name].table == each.table
            for either in (old.model.embeddings, new.model.embeddings)
        )
    }
    had, has = ({*each.data.input_columns, *each.data.slots} for each in (old, new))
    others = sorted(had.intersection(has, recipe.model.item[1:]))
    model = replace(recipe.model, embeddings=embeddings, item=recipe.model.item[:1] + others)
    if old.model.labels or new.model.labels:  # `label_problems` compares them by name
        data, model = replace(data, label_scaling=None), replace(model, labels={}, task="binary")
    return replace(recipe, data=data, model=model, tables=tables)


def _key_columns(data: Data, slots: Collection[str]) -> set[str]:
    """Return the columns and bucket slots that the keys of some slots are made from."""
    crosses = {cross_slot(parts): parts for parts in data.crosses}
    return {part for slot in slots for part in crosses.get(slot, [slot])}


def _only(by_name: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: by_name[name] for name in sorted(by_name) if name in names}


def _concerns_only_layers(difference: Difference) -> bool:
    section, key = difference.path[:2]
    return section in ("model", "train") or (section == "data" and key in _OF_THE_LAYERS)


def _way_out(difference: Difference, recipe: Recipe) -> str:
    section, key = difference.path[:2]
    if _concerns_only_layers(difference):
        return ONLY_TABLES
    if difference.path[-1] == "dim" and not difference.new:
        return ONLY_TABLES
    if section == "tables":
        users = [name for name, each in recipe.model.embeddings.items() if each.table == key]
        settings = " and ".join(f'model.embeddings.{name}.table = "{key}2"' for name in users)
        return (
            f"start this table afresh and keep all else: set {settings}, and give any "
            f"[tables.{key}] that name"
        )
    if key in _OF_A_COLUMN:
        return "put the slots that this makes other keys for into a new table, which starts empty"
    return "leave out --from"
