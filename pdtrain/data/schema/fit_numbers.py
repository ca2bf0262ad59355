"""Fits to a sample what a recipe leaves as "auto": the bins of numbers, and the label's scaling."""

import contextlib

import numpy as np
from msgspec.structs import replace

from pdtrain.core.arrays import F32
from pdtrain.core.builtin.objectives import Target
from pdtrain.core.errors import recipe_error
from pdtrain.data.formats.known_formats import FORMATS
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import Data

_MAX_SINGLE_VALUES = 255  # up to this many different values, each may get a bin
_QUANTILES = 64
_ROWS_PER_VALUE = 10  # of the sample, on average: fewer cannot teach a bin anything
_ROWS_PER_QUANTILE = 50


def fit_numbers(data: Data, target: Target, sample: Sample, earlier: Data | None) -> Data:
    """A model that is continued keeps what it was trained with, whatever today's sample says."""
    if data.label_scaling and not target.is_number:
        raise recipe_error("data.label_scaling", 'it needs model.task = "regression"')
    if data.value_transform and not FORMATS[sample.layout.format].has_values:
        text = "it is for libsvm, libffm and vw; for a table's numbers see data.dense_transform"
        raise recipe_error("data.value_transform", text)
    buckets, kept = dict(data.buckets), earlier.boundaries if earlier else {}
    for name, asked in data.buckets.items():
        if isinstance(asked, list):
            continue
        bins = None if asked == "auto" else asked
        fits = name in kept and (bins is None or len(kept[name]) < bins)
        buckets[name] = kept[name] if fits else fit_boundaries(sampled_numbers(sample, name), bins)
    scaling = data.label_scaling
    if scaling == "auto":
        scaling = (earlier.label_scaling if earlier else None) or mean_and_spread(
            sample, data.first_label or ""
        )
    return replace(data, buckets=buckets, label_scaling=scaling)


def sampled_numbers(sample: Sample, name: str) -> F32:
    """Return a column's finite numbers. What is no number is for the parser to report."""
    numbers: list[float] = []
    for text, count in sample.counts(name).items():
        with contextlib.suppress(ValueError):
            numbers += [float(text.replace(sample.layout.decimal, "."))] * count
    return np.array([number for number in numbers if abs(number) < 3e38], np.float32)


def fit_boundaries(numbers: F32, bins: int | None) -> list[float]:
    """Return the rising boundaries of at most `bins` bins, or of as many as the numbers merit."""
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) < 2:
        return [float(str(value)) for value in values] or [0.0]
    if len(values) <= (bins or min(_MAX_SINGLE_VALUES, len(numbers) // _ROWS_PER_VALUE)):
        starts = np.arange(1, len(values))
    else:
        quantiles = bins or max(2, min(_QUANTILES, len(numbers) // _ROWS_PER_QUANTILE))
        # A very frequent value, such as 0, has a bin of its own. Quantiles part the others.
        frequent = np.flatnonzero(counts > len(numbers) / quantiles)
        if bins:
            frequent = frequent[np.argsort(-counts[frequent], kind="stable")][: (bins - 1) // 2]
            quantiles -= 2 * len(frequent)
        counts[frequent] = 0
        rows_below = np.arange(1, quantiles) * counts.sum() // quantiles
        cuts = counts.cumsum().searchsorted(rows_below, "right")
        starts = np.unique(np.concatenate([cuts, frequent, frequent + 1]))
        starts = starts[(starts > 0) & (starts < len(values))]
    # `str` gives the shortest digits that read back as the same float32.
    return [float(str(value)) for value in values[starts if len(starts) else [1]]]


def mean_and_spread(sample: Sample, label: str) -> tuple[float, float]:
    labels = sampled_numbers(sample, label).astype(np.float64)
    if not len(labels):
        return 0.0, 1.0
    return float(f"{labels.mean():.8g}"), float(f"{labels.std():.4g}") or 1.0
