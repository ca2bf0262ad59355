"""The recipe's [data] section."""

from typing import Annotated, Literal

from pdtrain.recipe.keys import Section, about, within

Format = Literal["criteo", "csv", "parquet", "libsvm", "libffm", "vw", "slot", "multislot"]
Paths = str | list[str]
Names = list[str]


class Data(Section, frozen=True, kw_only=True):
    train: Annotated[
        Paths, about("new job", "Training data: a file, a folder, a glob or a list.", path=True)
    ]
    eval: Annotated[Paths, about("free", "Data to evaluate on after each epoch.", path=True)] = []
    format: Annotated[Format | None, about("new job", "Default: detected from the files.")] = None
    label: Annotated[str | None, about("new job", "The column to predict.")] = None
    dense: Annotated[Names | None, about("fixed", "Numeric columns: names or patterns.")] = None
    sparse: Annotated[Names | None, about("fixed", "Id columns: names or patterns.")] = None
    dense_transform: Annotated[
        Literal["log1p_standardize", "log1p", "standardize", "none"],
        about("fixed", "How dense inputs are scaled. `log1p` is sign(x)·log(1 + abs(x))."),
    ] = "log1p_standardize"
    order: Annotated[
        Literal["shuffle", "files"], about("new job", "`files` reads the rows as they are given.")
    ] = "shuffle"
    max_bad_rows: Annotated[
        int, within(ge=0), about("free", "More unreadable rows than this fail the job.")
    ] = 0
    skip: Annotated[
        Paths, about("restore", "Training files whose remaining rows are dropped.", path=True)
    ] = []
    days: Annotated[
        int,
        within(ge=0, le=10_000),
        about("new job", "By how many days `launch --from` ages tables."),
    ] = 1
    negative_rate: Annotated[
        float,
        within(gt=0, le=1),
        about("new job", "The share of negatives kept in `train`. Predictions are corrected."),
    ] = 1.0
    group: Annotated[
        str | None, about("free", "A column, such as a user id, to compute `group_auc` by.")
    ] = None

    @property
    def slots(self) -> list[str]:
        """In a resolved recipe: every slot, in the order of a batch's keys."""
        return list(self.sparse or [])

    @property
    def dense_width(self) -> int:
        """In a resolved recipe: the number of dense inputs."""
        return len(self.dense or [])
