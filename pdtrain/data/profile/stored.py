"""The profile as jobs, checkpoints and exports store it."""

import msgspec


class SlotProfile(msgspec.Struct, frozen=True):
    """What a sample of the training data says of one slot."""

    filled: float  # the share of rows that have a value
    unseen: float  # the share of keys that more data of the same kind should find new


class NumberProfile(msgspec.Struct, frozen=True):
    """The size of a column's numbers. The model reads a missing one as 0, and so does this."""

    filled: float  # the share that is not 0
    count: int  # of those
    log_mean: float  # of their log10(abs(x))
    log_spread: float


class LabelProfile(msgspec.Struct, frozen=True):
    """A label, in the rows where it counts."""

    mean: float
    commonest: float  # the share of rows that have the most common value
    size: NumberProfile | None = None  # for a regression


class Profile(msgspec.Struct, frozen=True):
    """A small description of a job's training data, with which new data is compared."""

    slots: dict[str, SlotProfile]
    dense: dict[str, NumberProfile]
    labels: dict[str, LabelProfile]
