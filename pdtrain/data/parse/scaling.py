"""How dense inputs are standardised."""

import msgspec


class Scaling(msgspec.Struct, frozen=True):
    """The mean and the scale with which each dense input is standardised.

    Dense input i is (transform(x) - mean[i]) * scale[i]. A missing x is 0.
    """

    mean: tuple[float, ...]
    scale: tuple[float, ...]
