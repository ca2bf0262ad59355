"""Checks several labels against a sample, and fits the scaling of those that are numbers."""

from msgspec.structs import replace

from pdtrain.core.errors import recipe_error
from pdtrain.data.formats.known_formats import FORMATS
from pdtrain.data.schema.fit_numbers import mean_and_spread
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import Data
from pdtrain.recipe.model import Model


def check_format_has_labels(data: Data) -> None:
    if len(data.labels) > 1 and data.format and FORMATS[data.format].has_values:
        raise recipe_error(
            "data.label",
            f"a row of {data.format} has one label. Name only that, or write the data as csv, "
            "parquet, jsonl, slot or multislot",
        )


def fit_label_scalings(model: Model, sample: Sample) -> Model:
    labels = {
        name: replace(each, scaling=mean_and_spread(sample, name))
        if each.scaling == "auto"
        else each
        for name, each in model.labels.items()
    }
    return replace(model, labels=labels)
