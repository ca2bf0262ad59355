"""How a row lies in memory, and the records that carry a table's settings into the kernels.

A row is a *head*, which every key has, and a *vector*, which only an admitted row has. Both are
arrays of 32-bit words:

    head     key (2 words), stamp, vector, show, click, embed_w, the state of embed_w's rule
    vector   embedx, the state of embedx's rule

Show and click take two words each under a Double accessor. Under the plain one a head ends after
`vector`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, get_args

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import Spec
from pdtrain.recipe import tables as schema

STAMP, VECTOR, COUNTERS = 2, 3, 4  # words of a head
NONE = -1  # no row, or no vector

# A stamp says when a row last changed. Each snapshot ends an *era*; the first era is 1.
#   1 and above   the era of its last push, so it was seen today
#   0 and below   not pushed since it was loaded: minus its unseen days
#   MERGING + i   only within a push: its gradients are being summed at position i
#   FREE          no row lives here; the head's first word is the next free one
MERGING = 1 << 30
FREE = (1 << 31) - 1

# The index grows by one segment for every SEGMENT_ROWS rows (linear hashing). A segment that is
# about to be split holds twice that: 80% of its entries.
SEGMENT_BITS = 12
SEGMENT = 1 << SEGMENT_BITS
SEGMENT_ROWS = SEGMENT * 2 // 5
MAX_ROWS = 1_500_000_000  # on one pserver: 32 bits of hash address no more

ADAGRAD, SGD, MOMENTUM, ADAM, FTRL, NAIVE, PADDLE_ADAGRAD, STD_ADAGRAD, PADDLE_ADAM = range(9)
BY_SCORE, BY_COUNT, BY_CHANCE = range(3)

# A rule's state for n weights is a × n + b words.
_STATE = {
    "adagrad": (0, 1),
    "sgd": (0, 0),
    "momentum": (1, 0),
    "adam": (2, 2),
    "ftrl": (2, 0),
    "paddle_naive": (0, 0),
    "paddle_adagrad": (0, 1),
    "paddle_std_adagrad": (1, 0),
    "paddle_adam": (2, 2),
}


def _record(**fields: str) -> np.dtype[np.void]:
    """Make a record type from the field names of each element type."""
    pairs = [(name, kind) for kind, names in fields.items() for name in names.split()]
    return np.dtype(pairs, align=True)


# Part 0 is embed_w and part 1 is embedx. `weights` is 0 for a part that the rows lack.
PART = _record(
    int64="rule weights words show_scale bounded",
    float32="lr initial_g2sum momentum beta1 beta2 epsilon beta l1 l2 low high initial_range",
)
# `used_*` count what was ever handed out, `free_*` start the lists of what was given back.
# `mask` is the least 2^k - 1 that is at least `segments` - 1.
LEDGER = _record(
    int64="rows admitted used_heads used_vectors free_head free_vector segments mask era "
    "counter_words admission admit_at_once",
    uint64="seed salt",
    float64="nonclk_coeff click_coeff threshold",
)
Parts = Annotated[NDArray[np.void], Spec(PART)]
Ledger = Annotated[NDArray[np.void], Spec(LEDGER)]
Record = Any  # one element of those, as a kernel sees it


def state_words(rule: schema.Rule, weights: int) -> int:
    each, shared = _STATE[str(rule.name)]
    return each * weights + shared if weights else 0


@dataclass(frozen=True, slots=True)
class RowLayout:
    dim: int
    counter_words: int  # of show, and of click
    embed_w_state: int
    embedx_state: int

    @classmethod
    def of(cls, spec: schema.Table) -> "RowLayout":
        spec = spec.with_defaults()
        dim = spec.dim or 0
        return cls(
            dim,
            schema.ACCESSORS[str(spec.accessor)].counter_bytes // 4,
            state_words(spec.rule("embed_w"), int(spec.has_counters)),
            state_words(spec.rule("embedx"), dim),
        )

    @property
    def counter_type(self) -> type[np.floating[Any]]:
        return np.float64 if self.counter_words == 2 else np.float32

    @property
    def embed_w(self) -> int:
        """Where embed_w is in a head."""
        return COUNTERS + 2 * self.counter_words

    @property
    def head_words(self) -> int:
        words = self.embed_w + bool(self.counter_words) + self.embed_w_state
        return words + words % 2  # keys and doubles stay aligned

    @property
    def vector_words(self) -> int:
        return self.dim + self.embedx_state


def parts_of(spec: schema.Table) -> Parts:
    parts = np.zeros(2, PART)
    for part, name, weights, initial_range in (
        (parts[0], "embed_w", int(spec.has_counters), spec.embed_w_initial_range),
        (parts[1], "embedx", spec.dim or 0, spec.initial_range),
    ):
        rule = spec.rule(name)
        for key, value in schema.given(rule).items():
            if key in (PART.names or ()):
                part[key] = value
        part["rule"] = get_args(schema.RuleName).index(rule.name)
        part["weights"], part["words"] = weights, weights + state_words(rule, weights)
        part["initial_range"] = initial_range or 0
        if rule.weight_bounds:
            part["bounded"], (part["low"], part["high"]) = 1, rule.weight_bounds
    return parts
