"""The recipe's [data] section."""

from collections.abc import Collection
from typing import Annotated, Literal

from pdtrain.recipe.declare import Duration, Section, limits, list_default, matching, setting

Format = Literal["criteo", "csv", "parquet", "jsonl", "libsvm", "libffm", "vw", "slot", "multislot"]
Paths = str | list[str]
Names = list[str]
_Version = Annotated[int, limits(ge=0, le=10**12)]
DeltaVersions = _Version | dict[str, _Version] | None
Bins = list[float] | Literal["auto"] | Annotated[int, limits(ge=2, le=1024)]
LabelScaling = Literal["auto"] | tuple[float, Annotated[float, limits(gt=0)]]
Positive = str | int | list[str | int]
Character = Annotated[str, limits(min_length=1, max_length=1)]

KAFKA = "kafka://"
MISSING = [
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    "None",
    "\\N",
    "?",
    "-",
]


def bucket_slot(column: str) -> str:
    return f"{column}_bucket"


def cross_slot(parts: list[str]) -> str:
    return "_x_".join(parts)


Quotes = Literal["none", "python", "json", "json-ascii", "any"]
_VALUES = (
    r"^(text|true|True|TRUE|t|0+|0[.,](0+|#+)( (python|parquet|arrow|polars|java|r|decimal))?"
    r"( (float32|widened))?|(YYYY-MM-DD|(YYYY-MM-DD[ T])?hh:mm(:ss)?(\.f+|(\[\.f+\])+)?"
    r"( ?(Z|UTC|\+hh(:?mm)?))?)|duration (s|ms|us|ns|python|days|pandas(\.f+)?|iso|iso-seconds)"
    r"|\[a(, |,| )b\])$"
)


class Spelling(Section, frozen=True, kw_only=True):
    """How the training data writes one slot's values. Other data is converted to that."""

    values: Annotated[
        Annotated[str, matching(_VALUES, 'a pattern such as "True" or "YYYY-MM-DD", or "text"')]
        | None,
        setting(
            "fixed",
            "How a value, or a list's item, is [written](spelling.md#patterns). `text` converts "
            "nothing.",
        ),
    ] = None
    zone: Annotated[
        str | None,
        setting("fixed", "The zone that times are written in, such as `+01:00` or `Asia/Tokyo`."),
    ] = None
    quotes: Annotated[
        Quotes | None,
        setting(
            "fixed",
            "Lists: the quotes that are part of an item's text. `any` leaves them as they come.",
        ),
    ] = None
    null: Annotated[
        str | None, setting("fixed", "Lists: the text of an item that is missing, such as `None`.")
    ] = None
    separators: Annotated[
        Annotated[str, matching(r"^[,;|^ \x02]*$", "some of `,;|^`, a space and byte 2")] | None,
        setting("fixed", "Lists: what parts items too, beside the separator in `data.lists`."),
    ] = None
    padding: Annotated[
        str | None,
        setting("fixed", "Lists: an item that fills lists up, and is dropped. Never inferred."),
    ] = None


class Data(Section, frozen=True, kw_only=True):
    """[data]: the files, how they are read, and what each column is for."""

    train: Annotated[
        Paths, setting("new job", "Training data: a file, a folder, a glob or a list.", path=True)
    ]
    eval: Annotated[Paths, setting("free", "Data to evaluate on after each epoch.", path=True)] = []
    eval_fraction: Annotated[
        float,
        limits(ge=0, le=0.5),
        setting("new job", "The share of `train` to hold out and evaluate on, in place of `eval`."),
    ] = 0.0
    items: Annotated[
        Paths,
        setting(
            "free",
            "`two_tower`: the items that evaluation [ranks](retrieval.md#evaluation), with the "
            "columns of `model.item`. Default: those in `eval`.",
            path=True,
        ),
    ] = []
    exclude: Annotated[
        str | None,
        setting("free", "`two_tower`: a column, such as the history, whose ids are not ranked."),
    ] = None
    delta_version: Annotated[
        DeltaVersions,
        setting(
            "new job",
            "The version of the Delta table in `train`, or of each by its folder. Default: the "
            "newest at the first launch.",
        ),
    ] = None
    eval_delta_version: Annotated[
        DeltaVersions, setting("free", "The same for `eval`. A table in both has one by default.")
    ] = None
    format: Annotated[Format | None, setting("new job", "Default: detected from the files.")] = None
    label: Annotated[
        str | Annotated[Names, limits(min_length=1)] | None,
        setting("new job", "The column to predict, or a list of [several](labels.md)."),
    ] = None
    positive: Annotated[
        Positive | None,
        setting(
            "new job",
            "`binary`: the label or labels that count as 1; all others count as 0. "
            "Not needed for 0/1, ±1, true/false and yes/no.",
        ),
    ] = None
    negative: Annotated[
        list[str | int] | None,
        setting(
            "free",
            "With `positive`: the other labels that are expected. Any further one counts as 0 "
            "too, with a warning. Default: those in a sample, if they are at most 100.",
        ),
    ] = None
    class_names: Annotated[
        Names | None,
        setting("fixed", "`multiclass`: each class's label, in order. Default: from the data."),
    ] = None
    dense: Annotated[Names | None, setting("new job", "Numeric columns: names or patterns.")] = None
    sparse: Annotated[Names | None, setting("new job", "Id columns: names or patterns.")] = None
    ignore: Annotated[Names, setting("new job", "Columns to leave out: names or patterns.")] = []
    weight: Annotated[
        str | None, setting("new job", "A column with each row's weight; an empty one counts as 1.")
    ] = None
    group: Annotated[
        str | None, setting("free", "A column, such as a user id, to compute `group_auc` by.")
    ] = None
    lists: Annotated[
        dict[str, Character] | None,
        setting(
            "fixed",
            'Columns with several values in a cell, and what parts them: `{ genres = "|" }`.',
        ),
    ] = None
    widths: Annotated[
        dict[str, Annotated[int, limits(ge=1, le=65_536)]] | None,
        setting("fixed", "Dense columns of several numbers, and how many. Default: from the data."),
    ] = None
    buckets: Annotated[
        dict[str, Bins],
        setting(
            "fixed",
            "Numeric columns and their rising boundaries. `{ age = [18, 30, 65] }` adds the slot "
            '`age_bucket`. With `"auto"`, or the most bins that you want, they come from a sample.',
        ),
    ] = {}
    crosses: Annotated[
        list[Names],
        setting("new job", 'Columns or buckets to combine. `[["a", "b"]]` adds the slot `a_x_b`.'),
    ] = []
    namespaces: Annotated[
        dict[str, str],
        setting(
            "fixed",
            'Columns whose keys are made under another name. With `{ history = "item" }`, an id '
            "has the same key in `history` as in `item`.",
        ),
    ] = {}
    raw_keys: Annotated[
        bool | None,
        setting(
            "fixed",
            "Ids are unsigned 64-bit integers and serve as keys unhashed. Default: true for "
            "`slot` and `multislot` files with such ids.",
        ),
    ] = None
    zero_is_padding: Annotated[
        bool | None,
        setting(
            "fixed",
            "With `raw_keys`: id 0 stands for no id. If false, a slot with no id gets id 0. "
            "Default: true for `multislot` and `value:slot` files.",
        ),
    ] = None
    missing: Annotated[
        Names, setting("fixed", "What a table's cell may hold in place of being empty.")
    ] = list_default(MISSING)
    spelling: Annotated[
        dict[str, Spelling],
        setting(
            "fixed",
            "How the training data [spells](spelling.md) the column NAME. What is left out is "
            "taken from a sample.",
        ),
    ] = {}
    dense_transform: Annotated[
        Literal["log1p_standardize", "log1p", "standardize", "none"],
        setting("fixed", "How dense inputs are scaled. `log1p` is sign(x)·log(1 + abs(x))."),
    ] = "log1p_standardize"
    value_transform: Annotated[
        Literal["log"] | None,
        setting(
            "fixed",
            "`libsvm`, `libffm`, `vw`: `log` turns a feature's value x beyond ±1 into "
            "sign(x)·(1 + log(abs(x))). Default: values stay as they are.",
        ),
    ] = None
    label_scaling: Annotated[
        LabelScaling | None,
        setting(
            "fixed",
            "`regression`: `[mean, spread]`, or `auto` for a sample's. The model learns (label - "
            "mean) / spread; predictions, losses and metrics are in the label's own units.",
        ),
    ] = None
    columns: Annotated[
        Names | None,
        setting(
            "new job",
            "The names of all columns, in the order of a file that has no header. Default: from "
            "the data, or `c1`, `c2` and so on.",
        ),
    ] = None
    separator: Annotated[
        Annotated[str, limits(min_length=1, max_length=8)] | None,
        setting(
            "new job", "`csv`: what parts the columns, such as `,` or `::`. Default: detected."
        ),
    ] = None
    quote: Annotated[
        Annotated[str, limits(max_length=1)] | None,
        setting(
            "new job",
            '`csv`: the character around a cell that holds separators or line breaks; `""` for '
            "none. Default: [detected](formats.md#quotes).",
        ),
    ] = None
    escape: Annotated[
        Annotated[str, limits(max_length=1)] | None,
        setting(
            "new job",
            "`csv`: the character before a quote inside quotes or, without quotes, before a "
            'separator; `""` for none. Default: a backslash where that is detected.',
        ),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, setting("new job", "`csv`: the decimal mark. Default: detected.")
    ] = None
    header: Annotated[
        bool | None,
        setting("new job", "`csv`: whether a row names the columns. Default: detected."),
    ] = None
    title_rows: Annotated[
        Annotated[int, limits(ge=0, le=1000)] | None,
        setting("new job", "`csv`: the lines to pass over above the table. Default: detected."),
    ] = None
    encoding: Annotated[
        str | None,
        setting(
            "new job",
            "The text's encoding, such as `gbk`. Not needed for UTF-8, Windows-1252, UTF-16 "
            "or UTF-32.",
        ),
    ] = None
    slot_order: Annotated[
        Literal["slot:value", "value:slot"] | None,
        setting("new job", "`slot`: which side of the colon names the slot. Default: detected."),
    ] = None
    format_rules: Annotated[
        Literal[1, 2] | None,
        setting(
            "new job",
            "The [version of the rules](formats.md#models-of-version-010) that text is read by. "
            "Default: 2, or that of the model that is continued.",
        ),
    ] = None
    reader: Annotated[
        Literal["indexed", "direct"] | None,
        setting(
            "new job",
            "`indexed` reads all data once before it starts, and mixes it fully. `direct` starts "
            "at once, and keeps no copy. Default: `direct` beyond about 1 GiB of unpacked text.",
        ),
    ] = None
    split_bytes: Annotated[
        Annotated[int, limits(ge=16)] | None,
        setting("new job", "`direct`: the size of a split. Default: from the size of the data."),
    ] = None
    accept_touched: Annotated[
        bool,
        setting(
            "free",
            "`direct`: know a file by its size alone, and so accept one that was touched or "
            "copied again.",
        ),
    ] = False
    order: Annotated[
        Literal["shuffle", "files"], setting("new job", "`files` reads the rows as they are given.")
    ] = "shuffle"
    slice_rows: Annotated[
        int, limits(ge=1, le=65_536), setting("new job", "Consecutive rows that are read together.")
    ] = 256
    task_slices: Annotated[
        int, limits(ge=1, le=4096), setting("new job", "Slices that are shuffled together.")
    ] = 128
    max_bad_rows: Annotated[
        int, limits(ge=0), setting("free", "More unreadable rows than this fail the job.")
    ] = 0
    max_bad_share: Annotated[
        float,
        limits(ge=0, le=1),
        setting("free", "The same as a share of all rows. The larger of the two limits holds."),
    ] = 0.0
    skip: Annotated[
        Paths, setting("restore", "Training files whose remaining rows are dropped.", path=True)
    ] = []
    days: Annotated[
        int,
        limits(ge=0, le=10_000),
        setting("new job", "By how many days `launch --from` ages tables."),
    ] = 1
    follow: Annotated[
        bool,
        setting("new job", "Train on files as they appear, until stopped: a [stream](streams.md)."),
    ] = False
    done_file: Annotated[
        Annotated[str, matching(r"^[^/*?]+$", 'the name of a file, such as "_SUCCESS"')] | None,
        setting(
            "new job",
            "A stream: a folder counts once it holds this. Default: a file counts once it is "
            "complete.",
        ),
    ] = None
    settle: Annotated[
        Duration,
        setting("free", "A stream: how long a file on a disk must stay unchanged to be complete."),
    ] = "2s"
    start_after: Annotated[
        Paths | None,
        setting(
            "new job",
            "A stream: leave out the files up to this file or folder, by name. It holds within "
            "its own folder of `train`, so name one for each.",
            path=True,
        ),
    ] = None
    skip_learnt: Annotated[
        bool,
        setting("new job", "A stream: leave out the files that the model of `--from` has learnt."),
    ] = False
    age_every: Annotated[
        Duration,
        setting("free", 'A stream: its tables age by a day this often; never with `"0s"`.'),
    ] = "1d"
    kafka: Annotated[
        dict[str, str | int | float | bool] | None,
        setting(
            "free",
            "Settings for the [Kafka](streams.md#kafka) client, by librdkafka's names. `${NAME}` "
            "stands for an environment variable, and is how a secret is given.",
        ),
    ] = None
    allow_gaps: Annotated[
        bool, setting("free", "Kafka: go on where messages were deleted before they were learnt.")
    ] = False
    negative_rate: Annotated[
        float,
        limits(gt=0, le=1),
        setting("new job", "The share of negatives kept in `train`. Predictions are corrected."),
    ] = 1.0

    @property
    def is_kafka(self) -> bool:
        paths = [self.train] if isinstance(self.train, str) else self.train
        return any(path.startswith(KAFKA) for path in paths)

    @property
    def slots(self) -> list[str]:
        """In a resolved recipe: every slot, in the order of a batch's keys."""
        buckets = map(bucket_slot, sorted(self.buckets))
        return [*(self.sparse or []), *buckets, *map(cross_slot, self.crosses)]

    @property
    def boundaries(self) -> dict[str, list[float]]:
        """The buckets whose boundaries are known, which in a resolved recipe is all."""
        return {name: bins for name, bins in self.buckets.items() if isinstance(bins, list)}

    @property
    def labels(self) -> list[str]:
        """The columns to predict."""
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def first_label(self) -> str | None:
        return next(iter(self.labels), None)

    @property
    def label_units(self) -> tuple[float, float] | None:
        """In a resolved recipe that scales its label: the mean and the spread."""
        return self.label_scaling if isinstance(self.label_scaling, tuple) else None

    @property
    def crossed_columns(self) -> list[str]:
        """The parts of all crosses that are columns, and not bucket slots."""
        bucketed = set(map(bucket_slot, self.buckets))
        return [part for parts in self.crosses for part in parts if part not in bucketed]

    @property
    def input_columns(self) -> list[str]:
        """In a resolved recipe: the columns that a prediction needs."""
        inputs = [*(self.dense or []), *(self.sparse or []), *self.buckets, *self.crossed_columns]
        return list(dict.fromkeys(inputs))

    @property
    def used_columns(self) -> list[str]:
        """In a resolved recipe: the inputs, and the columns of label, weight and group."""
        return [*self.input_columns, *self.labels, *filter(None, [self.weight, self.group])]

    @property
    def dense_width(self) -> int:
        """In a resolved recipe: the number of dense inputs."""
        return sum(map(self.width_of, self.dense or []))

    @property
    def dense_inputs(self) -> list[tuple[str, int]]:
        """In a resolved recipe: each dense input's column, and its place within that."""
        return [(name, at) for name in self.dense or [] for at in range(self.width_of(name))]

    def dense_places(self, columns: Collection[str]) -> list[int]:
        """In a resolved recipe: where the numbers of some columns are among the dense inputs."""
        return [place for place, (name, _) in enumerate(self.dense_inputs) if name in columns]

    def has_rules(self, version: int) -> bool:
        """A recipe that 0.1.0 resolved has no `format_rules`."""
        return (self.format_rules or 1) >= version

    def bad_row_limit(self, rows: int) -> int:
        """Return how many of so many rows may be bad."""
        return max(self.max_bad_rows, int(self.max_bad_share * rows + 1e-9))

    def width_of(self, column: str) -> int:
        return (self.widths or {}).get(column, 1)
