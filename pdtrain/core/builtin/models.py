"""The values of the recipe key `model.kind`.

A model is a line here, and the function of the same name in `models/zoo.py`.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple


class Architecture(NamedTuple):
    """The parts that a model has. The recipe's checks and the Paddle export go by them."""

    linear: bool = False  # it sums `embed_w`, so an embedding without a vector still counts
    pairs: bool = False  # it multiplies vectors in pairs, so all need the same dim
    hidden: bool = False  # it has hidden layers, so `dropout` and `batch_norm` apply
    paddle_fc0: bool = False  # the first of those reads the embeddings, as Paddle's fc_0 does
    objective: str | None = None  # the one that it always has, in place of `model.task`
    later_objective: str | None = None  # likewise, for its labels after the first
    several_labels: bool = False  # it needs two or more


MODELS = {
    "lr": Architecture(linear=True),
    "fm": Architecture(linear=True, pairs=True),
    "dnn": Architecture(hidden=True, paddle_fc0=True),
    "wide_deep": Architecture(linear=True, hidden=True, paddle_fc0=True),
    "deepfm": Architecture(linear=True, pairs=True, hidden=True, paddle_fc0=True),
    "dcn_v2": Architecture(hidden=True),
    "dlrm": Architecture(hidden=True),
    "mmoe": Architecture(hidden=True, several_labels=True),
    "esmm": Architecture(hidden=True, later_objective="funnel", several_labels=True),
    "two_tower": Architecture(hidden=True, objective="retrieval"),
    "torch": Architecture(),
}

if TYPE_CHECKING:  # mypy cannot read a computed Literal
    ModelKind = str
else:
    ModelKind = Literal[*MODELS]
