"""Which of a resolved `two_tower` recipe's inputs each tower reads."""

from typing import Literal

from msgspec.structs import replace

from pdtrain.core.errors import InputError
from pdtrain.recipe.data import Data, bucket_slot, cross_slot
from pdtrain.recipe.schema import Recipe

Tower = Literal["query", "item"]
TOWERS: tuple[Tower, Tower] = ("query", "item")


def require_towers(recipe: Recipe, what: str) -> None:
    if recipe.model.kind != "two_tower":
        raise InputError(f"{what} is for a two_tower model, and this is a {recipe.model.kind}")


def columns_of_slots(data: Data) -> dict[str, list[str]]:
    """Return the columns from which each slot is made."""
    columns = {name: [name] for name in data.sparse or ()}
    columns |= {bucket_slot(name): [name] for name in data.buckets}
    for parts in data.crosses:
        columns[cross_slot(parts)] = [columns.get(part, [part])[0] for part in parts]
    return columns


def tower_columns(recipe: Recipe, tower: Tower) -> list[str]:
    """`model.item` names columns, or slots that stand for theirs. The rest are the query's."""
    of_slots = columns_of_slots(recipe.data)
    of_item = {column for name in recipe.model.item for column in of_slots.get(name, [name])}
    return [name for name in recipe.data.input_columns if (name in of_item) == (tower == "item")]


def tower_slots(recipe: Recipe, tower: Tower) -> list[str]:
    own, of_slots = set(tower_columns(recipe, tower)), columns_of_slots(recipe.data)
    return [slot for slot in recipe.data.slots if own.issuperset(of_slots[slot])]


def with_embeddings_of(recipe: Recipe, *towers: Tower) -> Recipe:
    """Return the recipe with only the embeddings that these towers read.

    One that has slots in both is cut in two, `query.NAME` and `item.NAME`.
    """
    embeddings = {}
    for tower in towers:
        own = set(tower_slots(recipe, tower))
        for name, each in recipe.model.embeddings.items():
            if slots := [slot for slot in each.slots if slot in own]:
                part = name if slots == each.slots else f"{tower}.{name}"
                embeddings[part] = replace(each, slots=slots)
    return replace(recipe, model=replace(recipe.model, embeddings=embeddings))
