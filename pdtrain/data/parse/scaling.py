"""How dense inputs are standardised."""

from collections.abc import Callable

import msgspec

from pdtrain.recipe.data import Data

InputScaling = dict[tuple[str, int], tuple[float, float]]  # mean and scale, by `Data.dense_inputs`


class Scaling(msgspec.Struct, frozen=True):
    """The mean and the scale with which each dense input is standardised.

    Dense input i is (transform(x) - mean[i]) * scale[i]. A missing x is 0.
    """

    mean: tuple[float, ...]
    scale: tuple[float, ...]

    def by_input(self, data: Data) -> InputScaling:
        return dict(zip(data.dense_inputs, zip(self.mean, self.scale, strict=True), strict=True))


def completed_scaling(known: InputScaling, data: Data, fit: Callable[[], Scaling]) -> Scaling:
    """The data is read only if it has an input whose scaling is not known."""
    if any(name not in known for name in data.dense_inputs):
        known = fit().by_input(data) | known
    pairs = [known[name] for name in data.dense_inputs]
    return Scaling(tuple(mean for mean, _ in pairs), tuple(scale for _, scale in pairs))
