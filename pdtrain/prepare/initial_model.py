"""The models that a new job can start from, other than a random one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from pdtrain.check.model import dense_layout
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.arrays import F32x2
from pdtrain.core.progress import Position, Progress
from pdtrain.data.input.stream.entries import LogExcerpt
from pdtrain.data.parse.scaling import InputScaling
from pdtrain.job.catalog import SaveReason
from pdtrain.job.spec import Origin
from pdtrain.models.network import Network
from pdtrain.prepare.carry.inputs import describe_changes, warn_of_early_effects
from pdtrain.prepare.learnt_files import start_from, whole_excerpt
from pdtrain.prepare.prepared import Say
from pdtrain.prepare.source import checked_against, origin_of
from pdtrain.recipe.schema import Recipe
from pdtrain.tables.memory.layout import RowLayout
from pdtrain.tables.row_chunks import RowChunk, aged, without_vectors
from pdtrain.telemetry.timers import Timers

if TYPE_CHECKING:
    from pdtrain.check.pretrained import PretrainedVectors


@dataclass(frozen=True)
class InitialModel:
    """The model that a new job starts from. It is copied, so the job depends on no other."""

    reason: SaveReason
    position: Position
    tables: Mapping[str, Iterable[RowChunk]]
    dense: F32x2
    scaling: InputScaling = field(default_factory=dict)  # other dense inputs are fitted
    source: Checkpoint | None = None  # what it is read from
    origin: Origin | None = None
    first_step: int = 0  # of the job's schedule
    pretrained: Sequence["PretrainedVectors"] = ()  # which `tables` takes vectors from
    stream: LogExcerpt | None = None  # what a stream's log begins with


def with_pretrained(recipe: Recipe, model: InitialModel | None, say: Say) -> InitialModel | None:
    """Add the vectors of `tables.NAME.init` to a model, or to a random one."""
    if not any(table.init for table in recipe.tables.values()):
        return model
    from pdtrain.check.pretrained import open_pretrained
    from pdtrain.prepare.pretrained import with_vectors

    pretrained = open_pretrained(recipe)
    if model is None:
        empty = dict.fromkeys(recipe.tables, ())
        model = InitialModel("init", _before_the_data(recipe, 0), empty, _new_dense(recipe))
    tables = {each.table: with_vectors(model.tables[each.table], each, say) for each in pretrained}
    return replace(model, tables={**model.tables, **tables}, pretrained=pretrained)


def from_earlier_job(
    asked: Recipe, source: Checkpoint, say: Say, *, only_tables: bool
) -> tuple[Recipe, InitialModel | None]:
    """`--from`: what stays of the model carries over, its tables age, and the data starts anew.

    Return the resolved recipe too. New layers begin at step 0, from which Adam corrects its bias.
    """
    recipe, old = checked_against(asked, source, say, only_tables=only_tables), source.recipe
    dense, step, scaling = _new_dense(recipe), 0, {}
    if not only_tables:
        from pdtrain.prepare.carry.layers import carry_layers  # with the kernels of every layer

        carry_layers(source, recipe, dense_layout(recipe), dense)
        step, scaling = source.manifest.step, source.manifest.scaling.by_input(old.data)
    say(f"from {source.location}")
    for line in describe_changes(old, recipe, only_tables=only_tables):
        say(f"  {line}")
    if not only_tables:
        warn_of_early_effects(old, recipe)
    tables = {name: _carried_rows(source, recipe, name) for name in recipe.tables}
    origin = msgspec.structs.replace(origin_of(source), only_tables=only_tables)
    model = InitialModel(
        "from", _before_the_data(recipe, step), tables, dense, scaling, source, origin, step
    )
    model = replace(model, stream=start_from(source, recipe.data, say))
    return recipe, with_pretrained(recipe, model, say)


def _carried_rows(source: Checkpoint, recipe: Recipe, table: str) -> Iterator[RowChunk]:
    spec, layout = recipe.tables[table], RowLayout.of(recipe.tables[table])
    for chunk in source.rows(table) if table in source.recipe.tables else ():
        if spec.dim != source.recipe.tables[table].dim:
            chunk = without_vectors(chunk, layout.dim, layout.embedx_state)
        yield aged(chunk, spec, recipe.data.days)


def from_own_copy(recipe: Recipe, copy: Checkpoint, origin: Origin | None) -> InitialModel:
    """A job that starts afresh begins again with its `from` or `import` checkpoint."""
    reason, step = copy.manifest.reason, copy.manifest.step
    scaling = copy.manifest.scaling.by_input(recipe.data)
    position, tables = _before_the_data(recipe, step), _tables_of(recipe, copy)
    model = InitialModel(reason, position, tables, copy.dense(), scaling, copy, origin, step)
    return replace(model, stream=copy.manifest.stream if recipe.data.skip_learnt else None)


def from_fork(recipe: Recipe, source: Checkpoint) -> InitialModel:
    manifest, tables, origin = source.manifest, _tables_of(recipe, source), origin_of(source)
    position, first_step = manifest.position, manifest.first_step
    scaling = manifest.scaling.by_input(recipe.data)
    model = InitialModel(
        "fork", position, tables, source.dense(), scaling, source, origin, first_step
    )
    return replace(model, stream=whole_excerpt(source))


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
    by_input = scaling.by_input(recipe.data) if scaling else {}
    return InitialModel("import", _before_the_data(recipe, 0), tables, dense, by_input)


def _new_dense(recipe: Recipe) -> F32x2:
    network = Network(recipe, Timers(enabled=False))
    dense = np.zeros((1 + recipe.train.optimizer.state_arrays, network.layout.size), np.float32)
    dense[0] = network.initial_dense()
    return dense


def _before_the_data(recipe: Recipe, step: int) -> Position:
    return Position((Progress(batches=step, epoch_start=step),) * recipe.lanes)


def _tables_of(recipe: Recipe, source: Checkpoint) -> dict[str, Iterable[RowChunk]]:
    return {name: source.rows(name) for name in recipe.tables}
