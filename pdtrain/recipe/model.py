"""The recipe's [model] section."""

from typing import Annotated, Any, Literal

from pdtrain.core.builtin.models import ModelKind
from pdtrain.recipe.data import LabelScaling, Positive
from pdtrain.recipe.declare import Section, limits, list_default, setting

ObjectiveName = Literal["binary", "regression", "multiclass"]
Dim = Annotated[int, limits(ge=0, le=1024)]
Width = Annotated[int, limits(ge=1, le=65_536)]


class Embedding(Section, frozen=True, kw_only=True):
    """[model.embeddings.NAME]: slots that are looked up in one table and pooled."""

    slots: Annotated[list[str], setting("new job", "Its slots: names or patterns.")] = list_default(
        ["*"]
    )
    dim: Annotated[
        Dim | None,
        setting(
            "fixed", "The length of the vector `embedx`. Default: the table's, or 8 (`lr`: 0)."
        ),
    ] = None
    output: Annotated[
        Literal["vector", "with_w", "cvm"] | None,
        setting(
            "fixed",
            "What the deep part gets per slot: `vector` (the default; width `dim`), `with_w` "
            "(`embed_w` first; `dim` + 1) or `cvm` (two show and click columns first; `dim` + 3).",
        ),
    ] = None
    size: Annotated[
        Dim | None,
        setting(
            "fixed", "Paddle's embedding size, the output's width: in place of `dim`, or beside."
        ),
    ] = None
    table: Annotated[str | None, setting("new job", "Its table. Default: its own name.")] = None
    pooling: Annotated[
        Literal["sum", "mean", "attention", "none"],
        setting(
            "fixed",
            "How the values of a multi-valued slot combine. `attention` [weighs](histories.md) "
            "them by `query`; with `none`, a torch module gets their vectors and lengths.",
        ),
    ] = "sum"
    query: Annotated[
        str | None,
        setting("fixed", "`attention`: the slot, such as the candidate item, that weighs them."),
    ] = None
    attention_width: Annotated[
        Annotated[int, limits(ge=1, le=1024)] | None,
        setting("fixed", "`attention`: the width of the scoring MLP's hidden layer. Default: 32."),
    ] = None
    max_length: Annotated[
        Annotated[int, limits(ge=1, le=1_000_000)] | None,
        setting("fixed", "Only a list's last so many values are used. Default: all."),
    ] = None


class Label(Section, frozen=True, kw_only=True):
    """[model.labels.NAME]: how one of several labels is learnt."""

    task: Annotated[
        ObjectiveName | None,
        setting("fixed", "What is predicted; not `multiclass`. Default: `model.task`."),
    ] = None
    weight: Annotated[
        float, limits(ge=0, le=1e6), setting("restore", "The factor of its loss in the model's.")
    ] = 1.0
    given: Annotated[
        str | None,
        setting(
            "fixed",
            "An earlier binary label. This one is trained and evaluated only on the rows where "
            "that is 1, and may be missing in the others.",
        ),
    ] = None
    positive: Annotated[
        Positive | None, setting("fixed", "`binary`: what counts as 1, as in `data.positive`.")
    ] = None
    scaling: Annotated[
        LabelScaling | None,
        setting("fixed", "`regression`: as `data.label_scaling`. Default: `auto`."),
    ] = None


class Model(Section, frozen=True, kw_only=True):
    """[model]: the architecture and what it predicts."""

    kind: Annotated[ModelKind, setting("fixed", "The architecture.")] = "deepfm"
    task: Annotated[ObjectiveName, setting("fixed", "What is predicted.")] = "binary"
    classes: Annotated[
        Annotated[int, limits(ge=2, le=10_000)] | None,
        setting(
            "fixed", "`multiclass`: labels run from 0 to `classes` - 1. Default: from the data."
        ),
    ] = None
    hidden: Annotated[list[Width], setting("fixed", "The widths of the hidden layers.")] = (
        list_default([256, 128])
    )
    dropout: Annotated[
        float,
        limits(ge=0, lt=1),
        setting("restore", "The share of each hidden layer's outputs that training drops."),
    ] = 0.0
    batch_norm: Annotated[
        bool, setting("fixed", "Batch normalisation in each hidden layer, before its ReLU.")
    ] = False
    cross_layers: Annotated[
        int, limits(ge=1, le=32), setting("fixed", "`dcn_v2`: the number of cross layers.")
    ] = 2
    cross_rank: Annotated[
        Dim, setting("fixed", "`dcn_v2`: the rank of a cross layer's matrix. 0 is full rank.")
    ] = 0
    cross_structure: Annotated[
        Literal["parallel", "stacked"],
        setting("fixed", "`dcn_v2`: the hidden layers lie beside the cross layers, or after them."),
    ] = "stacked"
    bottom: Annotated[
        list[Width],
        setting("fixed", "`dlrm`: the hidden layers that turn the dense inputs into one vector."),
    ] = list_default([64])
    experts: Annotated[
        int, limits(ge=1, le=256), setting("fixed", "`mmoe`: the number of experts.")
    ] = 4
    expert_hidden: Annotated[
        Annotated[list[Width], limits(min_length=1)] | None,
        setting(
            "fixed",
            "`mmoe`: the widths of each expert's layers. Default: those of `hidden`, divided by "
            "`experts`.",
        ),
    ] = None
    tower: Annotated[
        list[Width], setting("fixed", "`mmoe`: the widths of each label's own hidden layers.")
    ] = list_default([64])
    item: Annotated[
        list[str],
        setting(
            "fixed",
            "`two_tower`: the item tower's inputs, with the item's id first. All others are the "
            "[query's](retrieval.md).",
        ),
    ] = []
    temperature: Annotated[
        float,
        limits(ge=0.001, le=1000),
        setting("restore", "`two_tower`: what the softmax divides the cosines by."),
    ] = 0.1
    file: Annotated[
        str | None, setting("restore", "`torch`: the Python file with your module.", path=True)
    ] = None
    module: Annotated[
        str | None, setting("fixed", "`torch`: the name of the `torch.nn.Module` class in `file`.")
    ] = None
    args: Annotated[
        dict[str, Any], setting("fixed", "`torch`: further keyword arguments for that class.")
    ] = {}
    loss: Annotated[
        str | None,
        setting(
            "restore",
            "`torch`: a method of the module that computes the loss, in place of the task's.",
        ),
    ] = None
    device: Annotated[
        Literal["cpu", "cuda"], setting("free", "`torch`: where trainers run the module.")
    ] = "cpu"
    labels: Annotated[
        dict[str, Label], setting("fixed", "With several labels: their settings, by name.")
    ] = {}
    embeddings: Annotated[
        dict[str, Embedding],
        setting("new job", "Embeddings by name. Default: `features`, over all slots."),
    ] = {}

    def query_embeddings(self, name: str) -> list[str]:
        """In a resolved recipe: those that pool the query of embedding `name`, the best first."""
        own = self.embeddings[name]
        ranks = {
            other: (each.table != own.table, each.dim != own.dim)
            for other, each in self.embeddings.items()
            if own.query in each.slots and each.pooling in ("sum", "mean")
        }
        return sorted(ranks, key=ranks.__getitem__)
