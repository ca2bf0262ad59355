"""Warnings about a new job's data, from the sample that its reader has taken."""

from msgspec.structs import replace

from pdtrain.data.input.direct.dataset import DirectDataset
from pdtrain.data.input.direct.estimate import estimated_stamps
from pdtrain.data.input.readers import AnyDataset
from pdtrain.data.input.stream.first_entry import on_first_entry
from pdtrain.data.io.paths import as_list
from pdtrain.data.profile.compare import LEAST_ROWS, warn_of_one_label
from pdtrain.data.profile.leaks import warn_of_leaks
from pdtrain.data.profile.measure import measure_profile
from pdtrain.data.profile.stored import Profile
from pdtrain.recipe.schema import Recipe


def inspect_training_data(recipe: Recipe, train: AnyDataset) -> Profile | None:
    """Warn of what looks wrong, and return the data's profile."""
    sample = train.ordered_sample
    if not len(sample):
        return None
    profile = measure_profile(recipe, sample, train.plan.rows)
    # In a small part of the data, a rare label may be absent by chance.
    if profile.label_commonest == 1 and len(sample) >= max(LEAST_ROWS, train.plan.rows / 2):
        warn_of_one_label(recipe, profile.label_mean, len(sample))
    warn_of_leaks(recipe, sample)
    return profile


def inspect_without_index(recipe: Recipe) -> None:
    """Give the same warnings from a sample that is read directly, however large the data is."""
    recipe = on_first_entry(recipe) if recipe.data.follow else recipe
    recipe = replace(recipe, data=replace(recipe.data, reader="direct"))
    stamps = estimated_stamps(as_list(recipe.data.train), recipe)
    inspect_training_data(recipe, DirectDataset(recipe, "train", stamps))
