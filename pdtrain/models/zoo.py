"""The built-in models: one function for each name in `core/builtin/models.py`.

Each takes a resolved recipe, and returns the layers whose sum is the logits. A model with other
outputs returns such layers for each, by name.
"""

from collections.abc import Sequence

from pdtrain.core.errors import import_extra
from pdtrain.models.layers.dense import BatchNormRelu, Concat, Dropout, Linear
from pdtrain.models.layers.embedding_spec import embedding_specs
from pdtrain.models.layers.first_order_head import FirstOrderHead
from pdtrain.models.layers.graph import Layer, topological_order
from pdtrain.models.layers.sparse import DenseInputs, Embeddings, FirstOrder, SecondOrder
from pdtrain.models.objectives.objective import LOGITS
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import TOWERS

OutputTerms = dict[str, list[Layer]]  # for each named output, the layers whose sum it is


def build_model(recipe: Recipe) -> OutputTerms:
    """Call the function that `model.kind` names."""
    built: list[Layer] | OutputTerms = globals()[recipe.model.kind](recipe)
    return built if isinstance(built, dict) else {LOGITS: built}


def layers_of(outputs: OutputTerms) -> list[Layer]:
    """Return all layers of a model, each after its inputs."""
    return topological_order([term for terms in outputs.values() for term in terms])


def lr(recipe: Recipe) -> list[Layer]:
    return _wide(recipe, Embeddings(recipe, with_dense=True))


def fm(recipe: Recipe) -> list[Layer]:
    return [*lr(recipe), *_pairs(recipe)]


def dnn(recipe: Recipe) -> list[Layer]:
    return [_deep(recipe, Embeddings(recipe, with_dense=True))]


def wide_deep(recipe: Recipe) -> list[Layer]:
    x = Embeddings(recipe, with_dense=True)
    return [*_wide(recipe, x), _deep(recipe, x)]


def deepfm(recipe: Recipe) -> list[Layer]:
    return [*wide_deep(recipe), *_pairs(recipe)]


def dcn_v2(recipe: Recipe) -> list[Layer]:
    from pdtrain.models.layers.cross import Cross

    model = recipe.model
    first = Embeddings(recipe, with_dense=True)
    last: Layer = first
    for number in range(model.cross_layers):
        name = f"cross{number}"
        narrow = Linear(f"{name}_down", last, model.cross_rank) if model.cross_rank else last
        last = Cross(name, first, Linear(f"{name}_fc", narrow, first.width), last)
    if model.cross_structure == "stacked":
        return [_deep(recipe, last)]
    return [Linear("cross_head", last, recipe.logit_count), _deep(recipe, first)]


def dlrm(recipe: Recipe) -> list[Layer]:
    from pdtrain.models.layers.pairwise_dots import PairwiseDots

    embeddings = Embeddings(recipe, with_dense=False)
    dim, bottom = embeddings.specs[0].width, recipe.model.bottom
    if not recipe.data.dense_width:
        return [_deep(recipe, PairwiseDots("dots", embeddings, dim))]
    hidden = _hidden(recipe, DenseInputs(recipe), bottom, "bottom_")
    vector = Linear(f"bottom_fc{len(bottom)}", hidden, dim, relu=True)
    dots = PairwiseDots("dots", Concat("vectors", [embeddings, vector]), dim)
    return [_deep(recipe, Concat("top", [vector, dots]))]


def mmoe(recipe: Recipe) -> list[Layer]:
    from pdtrain.models.layers.experts import GatedMixture, Gates, use_he_initialization

    model, labels, x = recipe.model, recipe.logit_count, Embeddings(recipe, with_dense=True)
    widths = model.expert_hidden or [-(-width // model.experts) for width in model.hidden]
    experts = _hidden(recipe, x, widths, "experts_", model.experts)
    mixed = GatedMixture("mixture", experts, Gates(x, labels, model.experts), model.experts)
    towers = _hidden(recipe, mixed, model.tower, "towers_", labels, is_split=True)
    heads = _linear("heads", towers, 1, labels, is_split=True)
    use_he_initialization(topological_order([heads]))
    return [heads]


def esmm(recipe: Recipe) -> list[Layer]:
    hidden, labels = recipe.model.hidden, recipe.logit_count
    towers = _hidden(recipe, Embeddings(recipe, with_dense=True), hidden, "towers_", labels)
    return [_linear("heads", towers, 1, labels, is_split=bool(hidden))]


def two_tower(recipe: Recipe) -> OutputTerms:
    from pdtrain.models.layers.towers import UnitLength, tower_input

    hidden, outputs = recipe.model.hidden, OutputTerms()
    for tower in TOWERS:
        x = _hidden(recipe, tower_input(recipe, tower), hidden[:-1], f"{tower}_")
        if hidden:  # no ReLU, or a vector could point only into one corner
            x = Linear(f"{tower}_fc{len(hidden) - 1}", x, hidden[-1])
        outputs[tower] = [UnitLength(f"{tower}_unit", x)]
    return outputs


def torch(recipe: Recipe) -> list[Layer]:
    import_extra("torch", "torch", 'model.kind = "torch"')
    from pdtrain.models.layers.torch_module import TorchLayer

    return [TorchLayer(recipe, recipe.logit_count)]


def _wide(recipe: Recipe, x: Layer) -> list[Layer]:
    specs, logits = embedding_specs(recipe), recipe.logit_count
    if logits > 1:  # one `embed_w` cannot tell classes or labels apart
        heads = [FirstOrderHead(FirstOrder(specs), logits)] if specs and recipe.model.labels else []
        return [Linear("wide", x, logits), *heads]
    dense = Linear("wide", DenseInputs(recipe), 1, zeroed=True)
    return [dense, FirstOrder(specs)] if specs else [dense]


def _pairs(recipe: Recipe) -> list[Layer]:
    specs = embedding_specs(recipe)
    if not any(spec.dim for spec in specs):
        return []
    if recipe.logit_count > 1:
        return [Linear("pairs_head", SecondOrder(specs, summed=False), recipe.logit_count)]
    return [SecondOrder(specs, summed=True)]


def _deep(recipe: Recipe, x: Layer) -> Layer:
    hidden = recipe.model.hidden
    return Linear(f"fc{len(hidden)}", _hidden(recipe, x, hidden, ""), recipe.logit_count)


def _linear(
    name: str, x: Layer, width: int, groups: int, *, is_split: bool, relu: bool = False
) -> Layer:
    """Return `groups` layers side by side. Each reads all of `x`, or its own part of it."""
    if groups == 1 or not is_split:
        return Linear(name, x, groups * width, relu=relu)
    from pdtrain.models.layers.experts import GroupedLinear

    return GroupedLinear(name, x, groups, width, relu=relu)


def _hidden(
    recipe: Recipe,
    x: Layer,
    widths: Sequence[int],
    prefix: str,
    groups: int = 1,
    *,
    is_split: bool = False,
) -> Layer:
    model = recipe.model
    for number, width in enumerate(widths):
        name, relu = f"{prefix}fc{number}", not model.batch_norm
        x = _linear(name, x, width, groups, is_split=is_split or number > 0, relu=relu)
        if model.batch_norm:
            x = BatchNormRelu(f"{prefix}norm{number}", x)
        if model.dropout:
            x = Dropout(f"{prefix}dropout{number}", x, model.dropout)
    return x
