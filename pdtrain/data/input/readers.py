"""Choosing between the two readers, and opening a job's data with its own."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pdtrain.data.input.direct.dataset import DirectDataset
from pdtrain.data.input.direct.estimate import estimated_stamps, has_more_text_than
from pdtrain.data.input.direct.planner import shared_files
from pdtrain.data.input.indexed.dataset import IndexedDataset, plan_training
from pdtrain.data.input.stream.first_entry import on_first_entry
from pdtrain.data.input.tasks import TaskPlan
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stamp import FileStamp, name_files
from pdtrain.recipe.schema import Recipe

MOST_INDEXED_BYTES = 1 << 30  # of unpacked text, unless the recipe asks for an index

AnyDataset = IndexedDataset | DirectDataset


def with_reader(recipe: Recipe) -> Recipe:
    """Fill in the reader of a new job. A stored recipe that names none is `indexed`."""
    data = recipe.data
    if data.reader:
        return recipe
    is_large = has_more_text_than(MOST_INDEXED_BYTES, [*data.train, *data.eval], data)
    return replace(recipe, data=replace(data, reader="direct" if is_large else "indexed"))


def training_plan(recipe: Recipe, stamps: Sequence[FileStamp]) -> TaskPlan:
    """Return the plan of a job that has these training files, without opening them."""
    if recipe.data.reader == "direct":
        return DirectDataset(recipe, "train", stamps).plan
    return plan_training(recipe, sum(stamp.rows for stamp in stamps))


def open_data(
    recipe: Recipe, say: Callable[[str], None], launched_with: Sequence[FileStamp] | None = None
) -> tuple[AnyDataset, AnyDataset]:
    """Index or estimate the training and eval data, so that no node has to.

    An estimate of the training data is never revised, so a job that has one passes it in.
    """
    is_stream = recipe.data.follow
    recipe = on_first_entry(recipe) if is_stream and not launched_with else recipe
    data = recipe.data
    if data.reader != "direct":

        def on_index(path: str) -> None:
            say(f"indexing {path}")

        indexed = IndexedDataset(recipe, "train", None, on_index, launched_with or ())
        return indexed, IndexedDataset(recipe, "eval", None, on_index, indexed.stamps)
    train = launched_with or estimated_stamps(as_list(data.train), recipe)
    if not (launched_with or is_stream) and (shared := shared_files(train, recipe)):
        say(
            f"{name_files(shared)} cannot be cut into enough splits, so several lanes will each "
            "read the same bytes. More files, or smaller row groups, would read faster"
        )
    evaluation = train if data.eval_fraction else estimated_stamps(as_list(data.eval), recipe)
    return DirectDataset(recipe, "train", train), DirectDataset(recipe, "eval", evaluation)
