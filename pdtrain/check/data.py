"""Warnings about a new job's data, from the sample that its reader has taken."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from pdtrain.data.input.batches import reorder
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
    is_large = len(sample) >= train.plan.rows / 2
    for number, target in enumerate(recipe.targets if recipe.target.kind.label else ()):
        rows = dataclasses.replace(sample, labels=sample.label(number))
        if target.given is not None:
            rows = reorder(rows, np.flatnonzero(sample.label(target.given)), len(recipe.data.slots))
        if is_large and len(rows) >= LEAST_ROWS and (rows.labels == rows.labels[0]).all():
            warn_of_one_label(recipe.data, target, float(rows.labels[0]), len(rows))
        if len(rows):
            warn_of_leaks(recipe, target, rows)
    return profile


def inspect_without_index(recipe: Recipe) -> None:
    """Give the same warnings from a sample that is read directly, however large the data is."""
    recipe = on_first_entry(recipe) if recipe.data.follow else recipe
    recipe = replace(recipe, data=replace(recipe.data, reader="direct"))
    stamps = estimated_stamps(as_list(recipe.data.train), recipe)
    inspect_training_data(recipe, DirectDataset(recipe, "train", stamps))
