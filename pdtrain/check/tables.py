"""Embeddings against the data's slots, and tables against their embeddings."""

import fnmatch
import re
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pdtrain.core.buckets import BUCKETS
from pdtrain.core.builtin.models import MODELS
from pdtrain.core.errors import Problem, RecipeError, did_you_mean
from pdtrain.data.formats.column_names import list_names
from pdtrain.data.parse.key_rule import namespace_of
from pdtrain.paddle.fleet_config import FleetConfig
from pdtrain.recipe.data import Data
from pdtrain.recipe.model import Embedding
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.tables import DEFAULT_ACCESSOR, DEFAULT_DIM, Table, given

# For each output: the columns before the vector, and the rule as users are told it.
_OUTPUTS = {
    "vector": (0, "size = dim"),
    "with_w": (1, "size = dim + 1 (embed_w, then the vector)"),
    "cvm": (3, "size = dim + 3 (show, click, embed_w, then the vector)"),
}
_TABLE_NAME = re.compile(r"\w[\w.@-]{0,99}")  # it becomes part of file names
_OPTIMIZER_KEYS = ("optimizer", "embed_w_optimizer", "embedx_optimizer")


@dataclass(slots=True)
class _Messages:
    """The problems and notices that have been collected so far."""

    problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def problem(self, where: str, text: str) -> None:
        self.problems.append(Problem(where, text))


def resolve_tables(recipe: Recipe) -> tuple[Recipe, list[str]]:
    """Fill in every embedding and table of a recipe whose [data] is resolved; add notices."""
    messages, slots = _Messages(), recipe.data.slots
    embeddings = recipe.model.embeddings or ({"features": Embedding()} if slots else {})
    embeddings = {
        name: replace(each, table=each.table or name, slots=_slots_of(name, each, slots, messages))
        for name, each in embeddings.items()
    }
    used = list(dict.fromkeys(str(each.table) for each in embeddings.values()))
    for name in recipe.tables:
        if name not in used:
            messages.problem(
                f"tables.{name}",
                f"no embedding uses this table{did_you_mean(name, used)}. Remove it, or name it "
                f"as an embedding's `table`. The tables in use are: {', '.join(used) or 'none'}",
            )
    tables = {name: recipe.tables.get(name, Table()) for name in used}
    output = "vector"
    if recipe.fleet_config:
        try:
            config = FleetConfig(Path(recipe.fleet_config), messages.problems, messages.notices)
        except RecipeError as error:
            raise RecipeError(messages.problems + error.problems) from None
        tables, output = config.tables(tables), config.output
    for name, table in tables.items():
        users = {
            user: replace(each, output=each.output or (output if table.has_counters else "vector"))
            for user, each in embeddings.items()
            if each.table == name
        }
        dim = _dim_of(name, table, users, 0 if recipe.model.kind == "lr" else DEFAULT_DIM, messages)
        tables[name] = replace(table, dim=dim).with_defaults(has_clicks=recipe.target.is_flag)
        embeddings |= {user: replace(each, dim=dim) for user, each in users.items()}
        _check_accessor(name, tables[name], users, recipe.model.kind, messages)
        _check_settings(name, table, tables[name], messages)
        if table.init:
            slots_read = [slot for each in users.values() for slot in each.slots]
            _check_pretrained(name, tables[name], slots_read, recipe.data, messages)
    if messages.problems:
        raise RecipeError(messages.problems)
    taken = {slot for each in embeddings.values() for slot in each.slots}
    if unused := [slot for slot in slots if slot not in taken]:
        messages.notices.append(f"no embedding uses these slots: {list_names(unused, 30)}")
    model = replace(recipe.model, embeddings=embeddings)
    return replace(recipe, model=model, tables=tables, fleet_config=None), messages.notices


def _slots_of(name: str, embedding: Embedding, slots: list[str], messages: _Messages) -> list[str]:
    where, known, chosen = f"model.embeddings.{name}.slots", set(slots), []
    if not embedding.slots:
        messages.problem(where, "an embedding needs at least one slot")
    for pattern in embedding.slots:
        if pattern in known:
            chosen.append(pattern)
        elif matches := [slot for slot in slots if fnmatch.fnmatchcase(slot, pattern)]:
            chosen += matches
        else:
            messages.problem(
                where,
                f'the data has no slot "{pattern}"{did_you_mean(pattern, slots)}. '
                f"Its slots are: {list_names(slots, 30)}",
            )
    return list(dict.fromkeys(chosen))


def _dim_of(
    name: str, table: Table, users: dict[str, Embedding], default: int, messages: _Messages
) -> int:
    """Return the dim that the table or its first embedding asks for; the others must agree."""
    dim, origin, accessor = table.dim, "", table.accessor or DEFAULT_ACCESSOR
    for user, embedding in users.items():
        where = f"model.embeddings.{user}"
        extra, formula = _OUTPUTS[str(embedding.output)]
        rule = f'under {accessor} with output "{embedding.output}", {formula}'
        requests = [] if embedding.dim is None else [("dim", embedding.dim, f"dim {embedding.dim}")]
        if (size := embedding.size) is not None and size < extra:
            messages.problem(f"{where}.size", f"{size} is too small: {rule}")
        elif size is not None:
            requests.append(("size", size - extra, f"size {size} and so needs dim {size - extra}"))
        for key, wanted, request in requests:
            if dim is None:
                dim, origin = wanted, f" (from {where}.{key})"
            elif wanted != dim:
                reason = rule if key == "size" else "an embedding's dim is that of its table"
                messages.problem(
                    f"{where}.{key}",
                    f'embedding "{user}" has {request}, but its table "{name}" has dim {dim}'
                    f"{origin}: {reason}. Change one of them, or leave one out",
                )
    return default if dim is None else dim


def _check_accessor(
    name: str, table: Table, users: dict[str, Embedding], kind: str, messages: _Messages
) -> None:
    if table.has_counters:
        return
    lacks = f'table "{name}" has {table.accessor}, whose rows are the vector alone'
    for user, embedding in users.items():
        if embedding.output != "vector":
            messages.problem(
                f"model.embeddings.{user}.output",
                f'"{embedding.output}" needs embed_w, but {lacks}. '
                'Use "vector" or another accessor',
            )
    if kind == "lr" or not table.dim:
        needs = "`lr` learns only embed_w" if kind == "lr" else "dim 0 leaves nothing to learn"
        messages.problem(f"tables.{name}.accessor", f"{needs}: {lacks}. Use {DEFAULT_ACCESSOR}")
    elif MODELS[kind].linear:
        messages.notices.append(f"{lacks}: it adds nothing to the linear part of {kind}")


def _check_pretrained(
    name: str, table: Table, slots: list[str], data: Data, messages: _Messages
) -> None:
    where, namespaces = f"tables.{name}.init", {namespace_of(data, slot): slot for slot in slots}
    own_table = "Give the slot of those ids an embedding and a table of its own"
    if not table.dim:
        messages.problem(where, f"with dim 0 its rows have no vector. Set tables.{name}.dim")
    elif derived := [slot for slot in slots if slot not in (data.sparse or ())]:
        text = f"the table also has the bucket or cross {derived[0]}, which has no ids. {own_table}"
        messages.problem(where, text)
    elif len(namespaces) > 1 and not data.raw_keys:
        first, *others = (slot for slot in dict.fromkeys(slots))
        shared = ", ".join(f'{slot} = "{data.namespaces.get(first, first)}"' for slot in others[:3])
        messages.problem(
            where,
            f"an id has another key in each of the table's slots {list_names([first, *others], 5)}"
            f". {own_table}. Or, if all hold the same ids, set data.namespaces = {{ {shared} }}",
        )
    elif table.max_rows and not table.frozen:
        messages.notices.append(
            f"tables.{name}.max_rows evicts first the pretrained rows that the data has not shown"
        )


def _check_settings(name: str, asked: Table, table: Table, messages: _Messages) -> None:
    where = f"tables.{name}"
    if not _TABLE_NAME.fullmatch(name):
        messages.problem(
            where,
            "a table's name has 1 to 100 letters, digits or any of _ . @ -, and starts with a "
            "letter, a digit or _. Set the embedding's `table` to such a name",
        )
    if asked.max_rows and not table.has_counters:
        messages.problem(
            f"{where}.max_rows",
            f"rows are evicted by score, which {table.accessor} lacks. Use {DEFAULT_ACCESSOR}",
        )
    elif 0 < (asked.max_rows or 0) < BUCKETS:
        messages.problem(
            f"{where}.max_rows",
            f"{asked.max_rows} is too few: the limit is shared among {BUCKETS} buckets. "
            f"Give {BUCKETS} or more, or 0 for no limit",
        )
    setting = f'admission = "{table.admission}"' if table.has_counters else table.accessor
    for key in given(asked):
        if getattr(table, key) is None and key not in (*_OPTIMIZER_KEYS, "max_rows", "frozen"):
            messages.notices.append(f"{where}.{key} has no effect with {setting}")
    for part in _OPTIMIZER_KEYS:
        kept = given(getattr(table, part))
        for key, value in given(getattr(asked, part)).items():
            if key not in kept:
                is_absent = part == "embed_w_optimizer" and not table.has_counters
                rule = kept.get("name", given(table.optimizer)["name"])
                messages.notices.append(
                    f"{where}.{part}.{key} has no effect with {setting if is_absent else rule}"
                )
            elif key == "weight_bounds" and value[0] >= value[1]:
                messages.problem(
                    f"{where}.{part}.{key}",
                    f"the first must be below the second, got {list(value)}",
                )
