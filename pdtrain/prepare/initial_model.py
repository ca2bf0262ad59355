"""The models that a new job can start from, other than a random one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pdtrain.check.model import dense_layout
from pdtrain.check.pretrained import PretrainedVectors, open_pretrained
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import F32x2
from pdtrain.core.progress import Position, Progress
from pdtrain.data.parse.scaling import Scaling
from pdtrain.job.catalog import SaveReason
from pdtrain.job.spec import Origin
from pdtrain.models.network import Network
from pdtrain.prepare.prepared import Say
from pdtrain.prepare.pretrained import with_vectors
from pdtrain.prepare.source import origin_of
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.row_chunks import RowChunk, aged
from pdtrain.telemetry.timers import Timers


@dataclass(frozen=True)
class InitialModel:
    """The model that a new job starts from. It is copied, so the job depends on no other."""

    reason: SaveReason
    position: Position
    tables: Mapping[str, Iterable[RowChunk]]
    dense: F32x2
    scaling: Scaling | None = None
    source: Checkpoint | None = None  # what it is read from
    origin: Origin | None = None
    first_step: int = 0  # of the job's schedule
    pretrained: Sequence[PretrainedVectors] = ()  # which `tables` takes vectors from


def with_pretrained(recipe: Recipe, model: InitialModel | None, say: Say) -> InitialModel | None:
    """Add the vectors of `tables.NAME.init` to a model, or to a random one."""
    if not any(table.init for table in recipe.tables.values()):
        return model
    pretrained = open_pretrained(recipe)
    if model is None:
        empty = dict.fromkeys(recipe.tables, ())
        model = InitialModel("init", _before_the_data(recipe, 0), empty, _new_dense(recipe))
    tables = {each.table: with_vectors(model.tables[each.table], each, say) for each in pretrained}
    return replace(model, tables={**model.tables, **tables}, pretrained=pretrained)


def from_earlier_job(recipe: Recipe, source: Checkpoint) -> InitialModel:
    """`--from`: the model and its step carry over, its tables age, and the data starts anew."""
    step, days = source.manifest.step, recipe.data.days

    def aged_rows(table: str) -> Iterable[RowChunk]:
        return (aged(chunk, recipe.tables[table], days) for chunk in source.rows(table))

    tables = {name: aged_rows(name) for name in recipe.tables}
    position, scaling = _before_the_data(recipe, step), source.manifest.scaling
    origin = origin_of(source)
    return InitialModel("from", position, tables, source.dense(), scaling, source, origin, step)


def from_own_copy(recipe: Recipe, copy: Checkpoint, origin: Origin | None) -> InitialModel:
    """A job that starts afresh begins again with its `from` or `import` checkpoint."""
    reason, step, scaling = copy.manifest.reason, copy.manifest.step, copy.manifest.scaling
    position, tables = _before_the_data(recipe, step), _tables_of(recipe, copy)
    return InitialModel(reason, position, tables, copy.dense(), scaling, copy, origin, step)


def from_fork(recipe: Recipe, source: Checkpoint) -> InitialModel:
    manifest, tables, origin = source.manifest, _tables_of(recipe, source), origin_of(source)
    position, scaling, first_step = manifest.position, manifest.scaling, manifest.first_step
    return InitialModel(
        "fork", position, tables, source.dense(), scaling, source, origin, first_step
    )


def from_paddle(recipe: Recipe, folder: Path, say: Say) -> InitialModel:
    from pdtrain.paddle.import_model import read_paddle, read_scaling

    tables, parameters = read_paddle(folder, recipe, dense_layout(recipe))
    dense = _new_dense(recipe)
    if parameters is not None:
        dense[0] = parameters
    scaling = read_scaling(folder, recipe.data)  # only an export of ours has one
    if scaling is None and recipe.tables and not recipe.data.raw_keys:
        say(
            "warning: Paddle's keys are the ids that it was fed, and this recipe hashes its ids, "
            "so none will match an imported row. Set data.raw_keys = true"
        )
    return InitialModel("import", _before_the_data(recipe, 0), tables, dense, scaling)


def _new_dense(recipe: Recipe) -> F32x2:
    network = Network(recipe, Timers(enabled=False))
    dense = np.zeros((1 + recipe.train.optimizer.state_arrays, network.layout.size), np.float32)
    dense[0] = network.initial_dense()
    return dense


def _before_the_data(recipe: Recipe, step: int) -> Position:
    return Position((Progress(batches=step, epoch_start=step),) * recipe.lanes)


def _tables_of(recipe: Recipe, source: Checkpoint) -> dict[str, Iterable[RowChunk]]:
    return {name: source.rows(name) for name in recipe.tables}
