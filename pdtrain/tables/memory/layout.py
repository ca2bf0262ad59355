"""How a row lies in memory, and the structs that carry a table's settings into the kernels.

A row is a *header*, which every key has, and a *vector*, which only an admitted row has. Both are
arrays of 32-bit words:

    header   key (2 words), version, vector, show, click, embed_w, the state of embed_w's rule
    vector   embedx, the state of embedx's rule

Show and click take two words each under a Double accessor. Under the plain one a header ends after
`vector`.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pdtrain.core.arrays import ArraySpec
from pdtrain.core.builtin.rules import SPARSE_RULES, sparse_rule_number
from pdtrain.recipe import tables as schema

VERSION, VECTOR, COUNTERS = 2, 3, 4  # words of a header
NONE = -1  # no row, or no vector

# A table's version starts at 1, and each snapshot raises it. A header's VERSION word holds:
#   1 and above   the table's version at the row's last push, so it was seen today
#   0 and below   not pushed since it was loaded: minus its unseen days
#   MERGING + i   only within a push: its gradients are being summed at position i
#   FREE          no row lives here; the header's first word is the next free one
MERGING = 1 << 30
FREE = (1 << 31) - 1

# The index grows by one segment for every SEGMENT_ROWS rows (linear hashing). A segment that is
# about to be split holds twice that: 80% of its entries.
SEGMENT_BITS = 12
SEGMENT = 1 << SEGMENT_BITS
SEGMENT_ROWS = SEGMENT * 2 // 5
MAX_ROWS = 1_500_000_000  # on one pserver: 32 bits of hash address no more

BY_SCORE, BY_COUNT, BY_CHANCE = range(3)


def _struct(**fields: str) -> np.dtype[np.void]:
    """Make a struct type from the field names of each element type."""
    pairs = [(name, kind) for kind, names in fields.items() for name in names.split()]
    return np.dtype(pairs, align=True)


_RULE_SETTINGS = dict.fromkeys(
    key
    for rule in SPARSE_RULES.values()
    for key, value in rule.defaults.items()
    if isinstance(value, float)
)
# The settings of one part of a row: part 0 is embed_w, part 1 is embedx. Of its `words`, the first
# `weights` (0 for a part that the rows lack) are weights, and the first `signed_words` may be
# negative. A field with the name of a rule's recipe key gets that key's value.
PART = _struct(
    int64="rule weights words signed_words show_scale",
    float32=" ".join([*_RULE_SETTINGS, "low", "high", "initial_range"]),
)
# A table's metadata: its sizes, version and admission settings. Kernels get it as an array of one.
# `used_*` count what was ever allocated, and `free_*` start the free lists.
# `mask` is the least 2^k - 1 that is at least `segments` - 1.
META = _struct(
    int64="rows admitted used_headers used_vectors free_header free_vector segments mask version "
    "counter_words admission admit_at_once",
    uint64="seed salt",
    float64="nonclk_coeff click_coeff threshold",
)
Parts = Annotated[NDArray[np.void], ArraySpec(PART)]
MetaArray = Annotated[NDArray[np.void], ArraySpec(META)]
Struct = Any  # one element of those, as a kernel sees it


def state_words(rule: schema.Rule, weights: int) -> int:
    state = SPARSE_RULES[str(rule.name)]
    return state.arrays * weights + state.scalars if weights else 0


@dataclass(frozen=True, slots=True)
class RowLayout:
    """The sizes, in 32-bit words, of the pieces of a table's rows."""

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
        """Where embed_w is in a header."""
        return COUNTERS + 2 * self.counter_words

    @property
    def header_words(self) -> int:
        words = self.embed_w + bool(self.counter_words) + self.embed_w_state
        return words + words % 2  # keys and doubles stay aligned

    @property
    def vector_words(self) -> int:
        return self.dim + self.embedx_state

    @property
    def state_width(self) -> int:
        """The width of a whole row as `geo` sends it: show, click, a flag, and both parts."""
        return 3 + bool(self.counter_words) + self.embed_w_state + self.vector_words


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
        part["rule"] = sparse_rule_number(str(rule.name))
        part["signed_words"] = weights * (1 + SPARSE_RULES[str(rule.name)].signed_arrays)
        part["weights"], part["words"] = weights, weights + state_words(rule, weights)
        part["initial_range"] = initial_range or 0
        part["low"], part["high"] = rule.weight_bounds or (-np.inf, np.inf)
    return parts


def row_bytes(spec: schema.Table) -> tuple[int, int]:
    """Return the resident bytes of a row that is admitted, and of one that is not."""
    layout = RowLayout.of(spec)
    fixed = (
        4 * layout.header_words + round(8 * SEGMENT / SEGMENT_ROWS) + (9 if spec.max_rows else 0)
    )
    return fixed + 4 * layout.vector_words, fixed
