"""All that is checked before a cluster starts. It resolves the recipe, and writes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pdtrain.check.histories import namespace_notices, warn_of_single_ids
from pdtrain.check.host import check_descriptors
from pdtrain.check.labels import resolve_labels, stopping_problems
from pdtrain.check.metrics import metrics_problems
from pdtrain.check.model import check_model, try_model
from pdtrain.check.stream import as_stream, problems_without_follow, with_input_of
from pdtrain.check.tables import resolve_tables
from pdtrain.check.towers import check_items, tower_setting_problems
from pdtrain.core.errors import Problem, RecipeError
from pdtrain.data.input.sequential import read_batches
from pdtrain.data.input.stream.first_entry import on_first_entry
from pdtrain.data.io.listing import one_listing
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.profile.overlap import warn_of_overlap
from pdtrain.data.schema.resolve import resolve_data
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.units import seconds


@dataclass(frozen=True)
class CheckedRecipe:
    """A recipe that passed the check, with notices for the user."""

    recipe: Recipe  # resolved
    notices: list[str]


@one_listing()
def check_recipe(recipe: Recipe, earlier: Recipe | None = None) -> CheckedRecipe:
    """Raise every problem that can be found, or resolve the recipe.

    What the recipe leaves to inference is taken from `earlier`, the recipe of the model that it
    continues.
    """
    if recipe.data.follow:
        stream, notices = as_stream(recipe)
        first = check_recipe(on_first_entry(stream), earlier)
        return CheckedRecipe(with_input_of(stream, first.recipe), notices + first.notices)
    recipe = resolve_labels(recipe, earlier)
    problems = [*_setting_problems(recipe), *_empty_frozen_tables(recipe, earlier)]
    if earlier and recipe.model.classes is None and recipe.model.task == earlier.model.task:
        recipe = replace(recipe, model=replace(recipe.model, classes=earlier.model.classes))
    try:
        recipe, notices = resolve_data(recipe, earlier.data if earlier else None)
    except RecipeError as error:
        raise RecipeError([*problems, *error.problems, *_table_problems(recipe)]) from None
    try:
        recipe, more = resolve_tables(recipe)
        recipe, notices = check_model(recipe), notices + more
    except RecipeError as error:
        problems += error.problems
    if problems:
        raise RecipeError(problems)
    notices += [*namespace_notices(recipe), *check_items(recipe)]
    check_descriptors(recipe)
    warn_of_overlap(recipe.data)
    warn_of_single_ids(recipe)
    recipe = replace(recipe, train=replace(recipe.train, lanes=recipe.lanes))
    if recipe.model.kind == "torch":
        _try_on_first_rows(recipe)
    if recipe.lanes_notice:
        notices.append(recipe.lanes_notice)
    return CheckedRecipe(recipe, notices)


def check_resolved(recipe: Recipe) -> None:
    """Check a resolved recipe in which settings have changed, without reading any data."""
    if problems := list(_setting_problems(recipe)):
        raise RecipeError(problems)
    check_model(resolve_tables(recipe)[0])
    check_descriptors(recipe)


def _table_problems(recipe: Recipe) -> list[Problem]:
    """Check the tables without the data, assuming that it has the embeddings' slots."""
    slots = [slot for each in recipe.model.embeddings.values() for slot in each.slots] or ["*"]
    try:
        resolve_tables(
            replace(recipe, data=replace(recipe.data, sparse=list(dict.fromkeys(slots))))
        )
    except RecipeError as error:
        return error.problems
    return []


def _empty_frozen_tables(recipe: Recipe, earlier: Recipe | None) -> Iterator[Problem]:
    for name, table in recipe.tables.items():
        if table.frozen and not table.init and not (earlier and name in earlier.tables):
            yield Problem(
                f"tables.{name}.frozen",
                f"this table would stay empty. Name its vectors in tables.{name}.init, launch "
                "with --from a model that has the table, or remove this key",
            )


def _try_on_first_rows(recipe: Recipe) -> None:
    width = recipe.data.dense_width
    paths = [path for path in recipe.data.train if path not in recipe.data.skip]
    unscaled = Scaling((0.0,) * width, (1.0,) * width)
    for piece in read_batches(recipe, unscaled, paths, labels=True, rows=recipe.train.batch_size):
        if len(piece.batch):
            try_model(recipe, piece.batch)
            return


def _setting_problems(recipe: Recipe) -> Iterator[Problem]:
    train, cluster, stopping = recipe.train, recipe.cluster, recipe.train.early_stopping
    yield from metrics_problems(recipe.metrics)
    yield from tower_setting_problems(recipe)
    yield from problems_without_follow(recipe)
    if train.mode == "geo" and cluster.wire != "fp32":
        yield Problem("cluster.wire", '`geo` sends optimizer state, which needs "fp32"')
    if stopping.patience and not (recipe.data.eval or recipe.data.eval_fraction):
        yield Problem(
            "train.early_stopping.patience", "early stopping needs data.eval or data.eval_fraction"
        )
    yield from stopping_problems(recipe)
    for key in ("failure_timeout", "join_timeout", "stall_timeout", "stop_timeout"):
        if seconds(getattr(cluster, key)) < 0.5:
            yield Problem(f"cluster.{key}", 'it must be at least "500ms"')
