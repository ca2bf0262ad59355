"""The [model] section against the data and the embeddings."""

import multiprocessing
import os
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np
from msgspec.structs import replace

from pdtrain.check.histories import history_problems
from pdtrain.check.host import check_memory
from pdtrain.check.towers import tower_problems
from pdtrain.core.batch import Batch
from pdtrain.core.builtin.models import MODELS
from pdtrain.core.dense_layout import DenseLayout
from pdtrain.core.errors import InputError, PdtrainError, Problem, RecipeError, recipe_error
from pdtrain.models.layers.embedding_spec import EXTRA_COLUMNS, embedding_specs
from pdtrain.models.network import Network, PulledParameters
from pdtrain.models.zoo import build_model, layers_of
from pdtrain.protocol.step_size import check_dense_size
from pdtrain.recipe.model import Model
from pdtrain.recipe.schema import Recipe
from pdtrain.telemetry.timers import Timers

MAX_DENSE_PARAMETERS = 1 << 28  # every trainer pulls all of them in every step
MAX_CLASS_DIM = 64
TRY_SECONDS = 300

_WITH_HIDDEN_LAYERS = tuple(kind for kind, model in MODELS.items() if model.hidden)
# The recipe keys that only some kinds read. The others refuse them rather than ignore them.
_KINDS_OF_KEY = {
    **dict.fromkeys(("dropout", "batch_norm"), _WITH_HIDDEN_LAYERS),
    **dict.fromkeys(("cross_layers", "cross_rank", "cross_structure"), ("dcn_v2",)),
    **dict.fromkeys(("file", "module", "args", "loss", "device"), ("torch",)),
    **dict.fromkeys(("experts", "expert_hidden", "tower"), ("mmoe",)),
    **dict.fromkeys(("item", "temperature"), ("two_tower",)),
    "bottom": ("dlrm",),
}


def check_model(recipe: Recipe) -> Recipe:
    """Return the recipe if its model can be built and fits. [data] and tables are resolved."""
    if recipe.model.kind == "lr" and recipe.logit_count > 1:
        recipe = _with_class_vectors(recipe)
    problems = [
        *_setting_problems(recipe),
        *(list(history_problems(recipe)) or tower_problems(recipe) or _shape_problems(recipe)),
    ]
    if problems:
        raise RecipeError(problems)
    dense = dense_layout(recipe)
    size = sum(each.size for each in dense.tensors)
    if size > MAX_DENSE_PARAMETERS:
        raise recipe_error(
            "model",
            f"it has {size:,} dense parameters, and the limit is {MAX_DENSE_PARAMETERS:,}. "
            "Use narrower layers or shorter vectors",
        )
    check_dense_size(recipe, dense)
    check_memory(recipe, dense)
    return recipe


def dense_layout(recipe: Recipe) -> DenseLayout:
    """Unlike a `Network`, this reserves no memory for the parameters."""
    layers = layers_of(build_model(recipe))
    return DenseLayout.of(
        (each.name, each.shape, each.kind) for layer in layers for each in layer.parameters
    )


def try_model(recipe: Recipe, batch: Batch) -> None:
    """Run one batch through a user's module, so that its mistakes show before the job starts."""
    if recipe.model.kind != "torch":
        return
    if recipe.cluster.launcher != "local":  # this host need not have the trainers' GPU
        recipe = replace(recipe, model=replace(recipe.model, device="cpu"))
    # In a child, because a process that has used CUDA or autograd cannot fork working nodes.
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_run_batch_in_child, args=(recipe, batch, writer), daemon=True)
    child.start()
    writer.close()
    title = f"{recipe.model.module} in {recipe.model.file}"
    try:
        if not reader.poll(TRY_SECONDS):
            raise InputError(f"{title} did not finish one batch in {TRY_SECONDS} s")
        if message := reader.recv_bytes():
            raise InputError(message.decode())
    except EOFError:
        child.join(TRY_SECONDS)
        raise InputError(f"{title} ended its process with status {child.exitcode}") from None
    finally:
        child.kill()
        child.join()
        reader.close()


def _run_batch_in_child(recipe: Recipe, batch: Batch, pipe: Connection) -> None:
    """Send the error's message, or an empty one."""
    try:
        _run_batch(recipe, batch)
    except PdtrainError as error:
        pipe.send_bytes(str(error).encode(errors="replace"))
    else:
        pipe.send_bytes(b"")


def _run_batch(recipe: Recipe, batch: Batch) -> None:
    network = Network(recipe, Timers(enabled=False))
    lookup = network.lookup(batch, 1)
    random = np.random.default_rng(0)
    rows = [
        random.uniform(-0.01, 0.01, (len(found.keys), table.width)).astype(np.float32)
        for found, table in zip(lookup.tables, recipe.tables.values(), strict=True)
    ]
    pulled = PulledParameters(
        rows, [found.counts for found in lookup.tables], network.initial_dense()
    )
    network.train(batch, lookup, pulled, (0, 0))
    network.predict(batch, lookup, pulled)


def _with_class_vectors(recipe: Recipe) -> Recipe:
    """Give `lr`'s tables a vector: one weight per key cannot tell classes or labels apart."""
    dim = min(recipe.logit_count, MAX_CLASS_DIM)
    tables = {name: replace(table, dim=table.dim or dim) for name, table in recipe.tables.items()}
    embeddings = {}
    for name, embedding in recipe.model.embeddings.items():
        if not embedding.dim:
            size = dim + EXTRA_COLUMNS[embedding.output or "vector"]
            embedding = replace(embedding, dim=dim, size=None if embedding.size is None else size)
        embeddings[name] = embedding
    return replace(recipe, tables=tables, model=replace(recipe.model, embeddings=embeddings))


def _setting_problems(recipe: Recipe) -> Iterator[Problem]:
    model = recipe.model
    for key, kinds in _KINDS_OF_KEY.items():
        if model.kind not in kinds and getattr(model, key) != getattr(Model(), key):
            text = f"{model.kind} has no use for it; it is for {', '.join(kinds)}. Remove it"
            yield Problem(f"model.{key}", text)
    if recipe.target.is_class and model.classes is None:
        yield Problem("model.classes", "multiclass needs the number of classes")
    if not recipe.target.is_class and model.classes is not None:
        yield Problem("model.classes", 'it is for model.task = "multiclass". Set that or remove it')
    if not recipe.target.is_flag and recipe.data.negative_rate != 1:
        yield Problem("data.negative_rate", f"a {model.task} task has no negatives. Remove it")
    if model.kind == "mmoe" and not model.hidden and not model.expert_hidden:
        yield Problem("model.hidden", "the experts of mmoe need at least one layer")
    if model.batch_norm and recipe.train.batch_size < 2:
        yield Problem("model.batch_norm", "it needs a train.batch_size of 2 or more")
    if model.kind == "torch":
        if model.file is None:
            yield Problem("model.file", 'kind = "torch" needs the Python file with your module')
        elif not os.path.isfile(model.file):
            yield Problem("model.file", f"there is no file {model.file}")
        if model.module is None:
            yield Problem("model.module", 'kind = "torch" needs the name of your module\'s class')


def _shape_problems(recipe: Recipe) -> Iterator[Problem]:
    kind, specs = recipe.model.kind, embedding_specs(recipe)
    if not specs and not recipe.data.dense_width:
        yield Problem("data", "the model has no inputs. Name some in data.dense or data.sparse")
        return
    if not MODELS[kind].linear or recipe.logit_count > 1:
        for spec in specs:
            if not spec.width and list(recipe.tables)[spec.table] != recipe.target_table:
                yield Problem(
                    f"model.embeddings.{spec.name}.dim",
                    f"with dim 0 it has no output, so this {kind} would ignore it. "
                    'Give it a dim, or output = "with_w"',
                )
    dims = {spec.name: spec.dim for spec in specs if spec.dim}
    if MODELS[kind].pairs and len(set(dims.values())) > 1:
        yield _unequal_sizes(kind, "dim", dims)
    if kind == "fm" and not dims:
        yield Problem("model.kind", 'fm needs an embedding with a dim of 1 or more. Or use "lr"')
    if kind == "dlrm":
        widths = {spec.name: spec.width for spec in specs if spec.width}
        if len(set(widths.values())) > 1:
            yield _unequal_sizes(kind, "output width", widths)
        if sum(len(spec.slots) for spec in specs) + bool(recipe.data.dense_width) < 2:
            yield Problem(
                "model.kind", 'dlrm needs two slots, or a slot and dense inputs. Or use "dnn"'
            )


def _unequal_sizes(kind: str, what: str, sizes: dict[str, int]) -> Problem:
    listed = ", ".join(f"{name} has {size}" for name, size in sizes.items())
    return Problem(
        "model.embeddings",
        f"{kind} multiplies vectors in pairs, so all need the same {what}, but {listed}. "
        'Make them equal, or use model.kind = "wide_deep", "dnn" or "dcn_v2"',
    )
