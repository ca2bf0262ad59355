"""The recipes by which several models read the same rows out of some files."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pdtrain.core.data_warning import warn
from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import numbered_columns
from pdtrain.data.formats.detect import layout_of
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.input.sequential import expand_inputs
from pdtrain.data.io.text_reader import open_text
from pdtrain.recipe.schema import Recipe


def for_same_rows(recipes: Mapping[str, Recipe], paths: Sequence[str]) -> dict[str, Recipe]:
    """Give each model's recipe the weights, groups and items that the first one names."""
    first, columns = next(iter(recipes.values())).data, _columns_without_header(recipes, paths)
    ranking = next((each.data for each in recipes.values() if each.model.item), first)
    return {
        name: replace(
            recipe,
            data=replace(
                recipe.data,
                weight=first.weight,
                group=first.group,
                items=ranking.items or list(paths),
                exclude=ranking.exclude,
                columns=columns or recipe.data.columns,
            ),
        )
        for name, recipe in recipes.items()
    }


def with_labels_of(recipe: Recipe, other: Recipe) -> Recipe:
    """Return a recipe that reads one model's inputs, and another's labels."""
    data = {key: getattr(other.data, key) for key in ("label", "positive", "negative")}
    model = {key: getattr(other.model, key) for key in ("kind", "task", "labels")}
    return replace(
        recipe,
        data=replace(recipe.data, label_scaling=other.data.label_scaling, **data),
        model=replace(recipe.model, **model),
    )


def _columns_without_header(
    recipes: Mapping[str, Recipe], paths: Sequence[str]
) -> list[str] | None:
    """Where models name such a file's columns differently, return the first names that fit it."""
    files = expand_inputs(paths)
    if streams := [each for each in files if isinstance(each, str)]:
        raise InputError(f"--eval {streams[0]}: the rows are read more than once, so name a file")
    named = {name: each.data.columns or [] for name, each in recipes.items()}
    is_by_place = all(is_tabular(each.data.format or "csv") for each in recipes.values())
    if not files or not is_by_place or len(set(map(tuple, named.values()))) == 1:
        return None
    data = next(iter(recipes.values())).data
    with open_text(files[0], data.encoding) as reader:
        found = layout_of(reader, replace(data, columns=None)).own_columns
    fitting = [name for name, columns in named.items() if len(columns) == len(found)]
    if found != numbered_columns(len(found)) or not fitting:
        return None
    if any(named[name] != named[fitting[0]] for name in fitting):
        text = f"{reader.name} has no header, and all models read it by the data.columns of"
        warn("other_columns", None, f"{text} {fitting[0]}")
    return named[fitting[0]]
