"""The recipe's [tables] section."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from pdtrain.core.builtin.rules import SPARSE_RULES, RuleName
from pdtrain.recipe.declare import Section, limits, setting
from pdtrain.recipe.model import Dim

AccessorName = Literal[
    "DownpourCtrAccessor",
    "DownpourCtrDoubleAccessor",
    "DownpourFeatureValueAccessor",
    "DownpourSparseValueAccessor",
    "DownpourUnitAccessor",
    "DownpourDoubleUnitAccessor",
]
Amount = Annotated[float, limits(ge=0, le=1e30)]
Positive = Annotated[float, limits(ge=1e-30, le=1e30)]
Decay = Annotated[float, limits(ge=0, le=0.9999999)]
Bound = Annotated[float, limits(ge=-1e38, le=1e38)]

DEFAULT_ACCESSOR: AccessorName = "DownpourCtrAccessor"
DEFAULT_DIM = 8


class Accessor(NamedTuple):
    """How one of PSLIB's accessors stores and uses a row's show and click."""

    counter_bytes: int  # of show and of click; 0: the row is the vector alone, without embed_w
    show_scale: bool = True


ACCESSORS: dict[str, Accessor] = {
    "DownpourCtrAccessor": Accessor(4),
    "DownpourCtrDoubleAccessor": Accessor(8),
    "DownpourFeatureValueAccessor": Accessor(4),
    "DownpourSparseValueAccessor": Accessor(0),
    "DownpourUnitAccessor": Accessor(4, show_scale=False),
    "DownpourDoubleUnitAccessor": Accessor(8),
}

# The keys that only a row with show, click and embed_w has a use for, with their defaults.
COUNTER_KEYS: dict[str, Any] = {
    "embed_w_optimizer": None,
    "embed_w_initial_range": 0.0,
    "nonclk_coeff": 0.1,
    "click_coeff": 1.0,
    "admission": "score",
    "embedx_threshold": 10.0,
    "admission_probability": 0.1,
    "show_click_decay_rate": 1.0,
    "delete_threshold": 0.0,
    "max_rows": 0,
}


class Rule(Section, frozen=True, kw_only=True):
    """The optimizer rule for a table's rows, with its settings."""

    name: Annotated[
        RuleName | None,
        setting("fixed", "The rule, which gets a key's gradient of one step. Default: `adagrad`."),
    ] = None
    lr: Annotated[
        Amount | None,
        setting(
            "restore",
            "The learning rate. Default: 0.05; `sgd` 0.01; `momentum` and both Adams 0.001.",
        ),
    ] = None
    initial_g2sum: Annotated[
        Positive | None,
        setting(
            "restore",
            "The Adagrads: added to the sum of squared gradients. Default: 1; Paddle's 3.",
        ),
    ] = None
    momentum: Annotated[
        Decay | None, setting("restore", "`momentum`: the velocity's decay. Default: 0.9.")
    ] = None
    beta1: Annotated[
        Decay | None, setting("restore", "The Adams: the first moment's decay. Default: 0.9.")
    ] = None
    beta2: Annotated[
        Decay | None, setting("restore", "The Adams: the second moment's decay. Default: 0.999.")
    ] = None
    epsilon: Annotated[
        Positive | None, setting("restore", "The Adams: added to the denominator. Default: 1e-8.")
    ] = None
    beta: Annotated[
        Positive | None, setting("restore", "`ftrl`: damps a key's first updates. Default: 1.")
    ] = None
    l1: Annotated[
        Amount | None,
        setting("restore", "`ftrl`: L1, which keeps weights at exactly 0. Default: 1."),
    ] = None
    l2: Annotated[Amount | None, setting("restore", "`ftrl`: L2. Default: 0.")] = None
    show_scale: Annotated[
        bool | None,
        setting(
            "restore",
            "Paddle's Adagrads: divide a key's gradient by its shows in the step. "
            "Default: true, except with `DownpourUnitAccessor`.",
        ),
    ] = None
    weight_bounds: Annotated[
        tuple[Bound, Bound] | None,
        setting(
            "restore",
            "The least and the greatest weight. Default: [-10, 10] for Paddle's rules, else none.",
        ),
    ] = None


class Table(Section, frozen=True, kw_only=True):
    """[tables.NAME]: what a sparse table's rows hold, and how they are updated and evicted."""

    accessor: Annotated[
        AccessorName | None,
        setting("fixed", "What a row holds, by PSLIB's name. Default: `DownpourCtrAccessor`."),
    ] = None
    dim: Annotated[
        Dim | None, setting("fixed", "The length of the vector `embedx`. Default: the embedding's.")
    ] = None
    init: Annotated[
        Annotated[str, limits(min_length=1)] | None,
        setting(
            "new job",
            "[Pretrained vectors](tables.md#pretrained-vectors): Parquet with the columns `id` and "
            "`vector`, as a file, a folder or a glob.",
            path=True,
        ),
    ] = None
    frozen: Annotated[
        bool | None,
        setting(
            "restore",
            "A [frozen](tables.md#frozen-tables) table learns nothing, and gains and loses no row. "
            "Default: false.",
        ),
    ] = None
    optimizer: Annotated[Rule | None, setting("fixed", "The rule for `embed_w` and `embedx`.")] = (
        None
    )
    embed_w_optimizer: Annotated[
        Rule | None,
        setting(
            "fixed", "What differs for `embed_w`. Another `name` takes nothing from `optimizer`."
        ),
    ] = None
    embedx_optimizer: Annotated[
        Rule | None,
        setting(
            "fixed", "What differs for `embedx`. Another `name` takes nothing from `optimizer`."
        ),
    ] = None
    scale_sparse_gradient_with_batch_size: Annotated[
        bool | None,
        setting(
            "restore", "True (the default) sums gradients over a batch; false takes their mean."
        ),
    ] = None
    initial_range: Annotated[
        Amount | None, setting("new job", "A new `embedx` is uniform within ± this. Default: 0.01.")
    ] = None
    embed_w_initial_range: Annotated[
        Amount | None, setting("new job", "A new `embed_w` is uniform within ± this. Default: 0.")
    ] = None
    nonclk_coeff: Annotated[
        Amount | None,
        setting(
            "restore",
            "What a show without a click adds to a row's score. "
            "Default: 0.1, or 1 where the task is not `binary` and so has no clicks.",
        ),
    ] = None
    click_coeff: Annotated[
        Amount | None, setting("restore", "What a click adds to a row's score. Default: 1.")
    ] = None
    admission: Annotated[
        Literal["score", "count", "probability"] | None,
        setting(
            "restore",
            "When a row gets its vector: once its `score` (the default) or its `count` of shows "
            "reaches `embedx_threshold`, or with a `probability` at each step that has its key.",
        ),
    ] = None
    embedx_threshold: Annotated[
        Amount | None,
        setting(
            "restore", "The score or count that admits a vector. Default: 10. 0 admits at once."
        ),
    ] = None
    admission_probability: Annotated[
        Annotated[float, limits(gt=0, le=1)] | None,
        setting("restore", 'With `admission = "probability"`: the chance. Default: 0.1.'),
    ] = None
    show_click_decay_rate: Annotated[
        Annotated[float, limits(ge=0, le=1)] | None,
        setting("new job", "Each day of ageing multiplies show and click by this. Default: 1."),
    ] = None
    delete_threshold: Annotated[
        Amount | None,
        setting("new job", "Ageing evicts a row whose score is below this. Default: 0."),
    ] = None
    delete_after_unseen_days: Annotated[
        Annotated[int, limits(ge=0, le=50_000)] | None,
        setting("new job", "Ageing evicts a row unseen for more days than this. Default: never."),
    ] = None
    max_rows: Annotated[
        Annotated[int, limits(ge=0, le=2**40)] | None,
        setting(
            "restore",
            "The most rows, 1024 or more; those of the lowest score are evicted to stay "
            "within it. Default: 0, no limit.",
        ),
    ] = None
    paddle_shard_num: Annotated[
        Annotated[int, limits(ge=1, le=99_999)] | None,
        setting("free", "Paddle's `shard_num`: how many files an export to it has. Default: 1000."),
    ] = None

    @property
    def width(self) -> int:
        """The floats of a pulled row, and of its gradient: embed_w, then embedx."""
        return 1 + (self.dim or 0)

    @property
    def has_counters(self) -> bool:
        """Whether a row has show, click and `embed_w` beside its vector."""
        return ACCESSORS[self.accessor or DEFAULT_ACCESSOR].counter_bytes > 0

    @property
    def admits_at_once(self) -> bool:
        """In a resolved recipe: whether every row has its vector from the start."""
        return (
            not self.has_counters or self.embedx_threshold == 0 or self.admission_probability == 1
        )

    def rule(self, part: str) -> Rule:
        """Return the whole rule of "embed_w" or "embedx"."""
        common = self._rule_with_defaults(given(self.optimizer))
        own = given(getattr(self, f"{part}_optimizer"))
        inherits = own.get("name", common.name) == common.name
        return self._rule_with_defaults({**given(common), **own} if inherits else own)

    def with_defaults(self, *, has_clicks: bool = True) -> "Table":
        """Fill in every setting that has an effect, and leave out the others.

        A part that shares the common rule keeps only its own keys, so that a later change of
        `optimizer` reaches it.
        """
        common = self._rule_with_defaults(given(self.optimizer))
        settings = {
            "accessor": DEFAULT_ACCESSOR,
            "dim": DEFAULT_DIM,
            "scale_sparse_gradient_with_batch_size": True,
            "initial_range": 0.01,
            "paddle_shard_num": 1000,
            **COUNTER_KEYS,
            **({} if has_clicks else {"nonclk_coeff": 1.0}),
            **given(self),
            "optimizer": common,
            "frozen": self.frozen or None,
        }
        for part in ("embed_w", "embedx"):
            own, whole = given(getattr(self, f"{part}_optimizer")), given(self.rule(part))
            if whole["name"] == common.name:
                whole = {key: value for key, value in whole.items() if key in own}
            settings[f"{part}_optimizer"] = Rule(**whole) if whole else None
        by_chance = settings["admission"] == "probability"
        unused = ["embedx_threshold" if by_chance else "admission_probability"]
        return Table(**{**settings, **dict.fromkeys(unused if self.has_counters else COUNTER_KEYS)})

    def _rule_with_defaults(self, keys: dict[str, Any]) -> Rule:
        name = keys.get("name", "adagrad")
        defaults = {"weight_bounds": None, **SPARSE_RULES[name].defaults}
        if "show_scale" in defaults:
            defaults["show_scale"] = ACCESSORS[self.accessor or DEFAULT_ACCESSOR].show_scale
        return Rule(name=name, **{key: keys.get(key, value) for key, value in defaults.items()})


def given(section: Section | None) -> dict[str, Any]:
    """Return the keys that are not left out."""
    values = msgspec.structs.asdict(section) if section is not None else {}
    return {key: value for key, value in values.items() if value is not None}
