"""Which of a model's inputs stay, come and go between two recipes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pdtrain.core.builtin.models import MODELS
from pdtrain.core.data_warning import warn
from pdtrain.data.formats.column_names import list_names
from pdtrain.data.parse.key_rule import namespace_of
from pdtrain.recipe.schema import Recipe

_LISTED = 8


class SlotInput(NamedTuple):
    """A slot as an embedding reads it."""

    slot: str
    table: str
    settings: tuple[object, ...]  # the embedding's name is among them only if it has weights


def slot_input(recipe: Recipe, embedding: str, slot: str) -> SlotInput:
    each = recipe.model.embeddings[embedding]
    attention = each.query and (embedding, each.query, each.attention_width)
    settings = (each.pooling, each.output, each.max_length, attention)
    return SlotInput(slot, each.table or embedding, settings)


def slot_inputs(recipe: Recipe) -> list[SlotInput]:
    embeddings = recipe.model.embeddings.items()
    found = (slot_input(recipe, name, slot) for name, each in embeddings for slot in each.slots)
    return list(dict.fromkeys(found))


def slots_with_rows(old: Recipe, new: Recipe) -> list[str]:
    """Return the slots that are looked up in a table that has their rows."""
    had = {(each.slot, each.table) for each in slot_inputs(old)}
    return list(dict.fromkeys(each.slot for each in slot_inputs(new) if each[:2] in had))


def describe_changes(old: Recipe, new: Recipe, *, only_tables: bool) -> list[str]:
    """Return a line each for what is kept, added and dropped."""
    before, after = _parts(old, new, only_tables), _parts(new, old, only_tables)
    if not only_tables and (old.model.labels or new.model.labels):
        for parts, recipe in ((before, old), (after, new)):
            parts["label"] = {name: name for name in recipe.data.labels}
    lines = []
    for verb, these, others, is_shared in (
        ("kept", after, before, True),
        ("added", after, before, False),
        ("dropped", before, after, False),
    ):
        groups = [
            _group(
                noun, [text for part, text in parts.items() if (part in others[noun]) == is_shared]
            )
            for noun, parts in these.items()
        ]
        if is_shared != only_tables:
            groups.append("the layers")
        lines.append(f"{verb}: {'; '.join(filter(None, groups)) or 'nothing'}")
    return lines


def warn_of_early_effects(old: Recipe, new: Recipe) -> None:
    """Wide and pairs parts, and towers without layers, have no weight to hold a new slot back."""
    model = MODELS[new.model.kind]
    adds_vectors = model.pairs or bool(new.model.item and not new.model.hidden)
    if not (adds_vectors or (model.linear and not new.target.is_class)):
        return
    for slot, cause in _slots_with_rows_at_once(old, new, vectors=adds_vectors):
        warn(
            "new_slot_has_rows",
            slot,
            f'the new slot "{slot}" {cause}, and {new.model.kind} adds up rows without a weight '
            "that could start at zero. So the first predictions differ from the source's",
        )


def _slots_with_rows_at_once(
    old: Recipe, new: Recipe, *, vectors: bool
) -> Iterator[tuple[str, str]]:
    known = slot_inputs(old)
    for each in slot_inputs(new):
        if each in known:
            continue
        namespace = namespace_of(new.data, each.slot)
        sharing = [
            other.slot
            for other in known
            if other.table == each.table
            and (new.data.raw_keys or namespace_of(old.data, other.slot) == namespace)
        ]
        if sharing:
            how = "may share" if new.data.raw_keys else "shares"
            yield each.slot, f'{how} its keys with "{sharing[0]}" in the table {each.table}'
        elif vectors and new.tables[each.table].init:
            yield each.slot, "has pretrained vectors"


def _parts(recipe: Recipe, other: Recipe, only_tables: bool) -> dict[str, dict[object, str]]:
    """Return a model's parts by their kind, each with its text."""
    inputs = slot_inputs(recipe)
    differing = {each.slot for each in set(inputs) ^ set(slot_inputs(other))}
    in_both = set(recipe.data.slots) & set(other.data.slots)
    slots: dict[object, str] = {
        each[:2] if only_tables else each: each.slot
        + f" (in {each.table})" * (each.slot in differing & in_both)
        for each in inputs
    }
    parts: dict[str, dict[object, str]] = {
        "table": {name: name for name in recipe.tables},
        "slot": slots,
    }
    if not only_tables:
        parts["dense input"] = {name: name for name in recipe.data.dense or ()}
    return parts


def _group(noun: str, names: Sequence[str]) -> str:
    return f"{noun}{'s' * (len(names) > 1)} {list_names(list(names), _LISTED)}" if names else ""
