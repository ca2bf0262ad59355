"""A `two_tower` model against its inputs, and the items that its evaluation ranks."""

from collections.abc import Iterator

from pdtrain.core.errors import InputError, Problem, did_you_mean, recipe_error
from pdtrain.data.formats.column_names import list_names
from pdtrain.data.input.items import read_items
from pdtrain.data.input.tower_inputs import TowerInputs
from pdtrain.data.parse.scaling import Scaling
from pdtrain.models.layers.embedding_spec import embedding_specs
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import (
    TOWERS,
    columns_of_slots,
    tower_columns,
    tower_slots,
    with_embeddings_of,
)


def tower_setting_problems(recipe: Recipe) -> Iterator[Problem]:
    """What is wrong whatever the data holds."""
    data, model = recipe.data, recipe.model
    if model.kind != "two_tower":
        for key in ("items", "exclude"):
            if getattr(data, key):
                yield Problem(f"data.{key}", 'it is for model.kind = "two_tower". Remove it')
        return
    if data.label is not None:
        yield Problem(
            "data.label",
            "two_tower has no label: each row is a query with an item that it chose. Keep only "
            "such rows and list this column in data.ignore, or name it as data.weight, so that "
            "rows with a 0 teach no query",
        )
    if model.task != "binary":
        yield Problem("model.task", "two_tower has no use for it. Remove it")
    if data.group is not None:
        yield Problem("data.group", "two_tower has no group_auc. Remove it")
    if recipe.train.batch_size < 2:
        yield Problem("train.batch_size", "two_tower needs other rows as negatives. Use 2 or more")
    if data.eval_fraction and not data.items:
        yield Problem(
            "data.items",
            "name a file with the items that evaluation ranks. Repeated ids count once, so the "
            "training files will do",
        )


def tower_problems(recipe: Recipe) -> list[Problem]:
    """The recipe's [data] and tables are resolved. Each check relies on those before it."""
    if recipe.model.kind != "two_tower":
        return []
    checks = (_naming_problems, _sharing_problems, _input_problems)
    return next(filter(None, (list(check(recipe)) for check in checks)), [])


def check_items(recipe: Recipe) -> list[str]:
    """Read the first items, and return notices."""
    data, notices = recipe.data, []
    if recipe.model.kind != "two_tower":
        return []
    if data.items:
        unscaled = Scaling((0.0,) * data.dense_width, (1.0,) * data.dense_width)
        try:
            next(read_items(TowerInputs(recipe, unscaled, "item")))
        except InputError as error:
            raise recipe_error("data.items", str(error)) from None
    elif data.eval:
        notices.append("evaluation ranks only the items of data.eval. Name all in data.items")
    table = recipe.tables[recipe.target_table or ""]
    if table.frozen or not table.has_counters:
        notices.append(
            f'the table "{recipe.target_table}" does not count how often an item is the target, so '
            "the softmax cannot be corrected for that, and popular items will rank too low. Add an "
            f'embedding with slots = ["{recipe.model.item[0]}"] and dim = 0 to count them'
        )
    return notices


def _naming_problems(recipe: Recipe) -> Iterator[Problem]:
    data, named = recipe.data, recipe.model.item
    inputs = list(dict.fromkeys([*data.input_columns, *data.slots]))
    if not named:
        yield Problem(
            "model.item",
            "two_tower needs the item tower's inputs, with the item's id first. The inputs are: "
            + list_names(inputs, 30),
        )
    for name in named:
        if name not in inputs:
            yield Problem(
                "model.item",
                f'there is no input "{name}"{did_you_mean(name, inputs)}. '
                f"The inputs are: {list_names(inputs, 30)}",
            )
    if named and named[0] in inputs:
        if named[0] not in (data.sparse or ()) or named[0] in (data.lists or {}):
            yield Problem(
                "model.item",
                f'the first is the item\'s id, but "{named[0]}" is not a column of single ids. '
                "Put the id first, and list it in data.sparse",
            )
        elif recipe.target_table is None:
            yield Problem(
                "model.item",
                f'the item\'s id "{named[0]}" is in no embedding. Add it to one; with dim = 0 it '
                "is only counted",
            )


def _sharing_problems(recipe: Recipe) -> Iterator[Problem]:
    """An item's vector must not depend on the query, nor a query's on the item."""
    of_item, slots = tower_columns(recipe, "item"), tower_slots(recipe, "item")
    for slot, columns in columns_of_slots(recipe.data).items():
        shared, others = ([c for c in columns if (c in of_item) == own] for own in (True, False))
        if shared and others:
            yield Problem(
                "data.crosses",
                f'"{slot}" would be in both towers: "{shared[0]}" is the item\'s and "{others[0]}" '
                "the query's. Remove this cross",
            )
    for name, embedding in recipe.model.embeddings.items():
        query = embedding.query
        if query and (lists := [x for x in embedding.slots if (x in slots) != (query in slots)]):
            yield Problem(
                f"model.embeddings.{name}.query",
                f'"{query}" would be in both towers, since "{lists[0]}" is in the other one. Use '
                f'pooling = "mean" without a query, or a query from the tower of "{lists[0]}"',
            )


def _input_problems(recipe: Recipe) -> Iterator[Problem]:
    data, widths, numbers = recipe.data, dict[str, int](), []
    for tower in TOWERS:
        specs = [spec for spec in embedding_specs(with_embeddings_of(recipe, tower)) if spec.width]
        dense = [name for name in tower_columns(recipe, tower) if name in (data.dense or ())]
        widths |= {spec.name: spec.key_width for spec in specs}
        numbers += dense
        if not specs and not dense:
            yield Problem(
                "model.item",
                f"the {tower} tower has no input. The item's are those that are named here, all "
                "others are the query's, and a slot needs an embedding with a dim",
            )
    summed = "without hidden layers, a tower is the sum of its slots' vectors"
    if not recipe.model.hidden and numbers:
        yield Problem(
            "model.hidden",
            f"{summed}, which leaves out {list_names(numbers, 5)}. Give it a layer, such as [64]",
        )
    elif not recipe.model.hidden and len(set(widths.values())) > 1:
        listed = ", ".join(f"{name} has {width}" for name, width in widths.items())
        yield Problem(
            "model.hidden",
            f"{summed}, so all need one width, but {listed}. Make them equal, or give it a layer",
        )
    lists = [slot for slot in tower_slots(recipe, "query") if slot in (data.sparse or ())]
    if data.exclude in tower_columns(recipe, "item"):
        text = f'"{data.exclude}" is in model.item. Name a column of the query, such as its history'
        yield Problem("data.exclude", text)
    elif data.exclude is not None and data.exclude not in lists:
        yield Problem(
            "data.exclude",
            f'"{data.exclude}" is not one of the query\'s id columns, which are: '
            f"{list_names(lists, 30)}. List it in data.sparse; it needs no embedding",
        )
