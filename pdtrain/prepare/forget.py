"""`checkpoint forget`: a new job whose model lacks the rows of some keys.

It reads no data, from which those who are to be forgotten may have been erased already.
"""

import dataclasses
import secrets
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from pdtrain.checkpoint.owner import owner_of
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.control.named_keys import keys_by_table
from pdtrain.core.arrays import U64
from pdtrain.data.formats.column_names import list_names
from pdtrain.data.input.readers import training_plan
from pdtrain.job.directory import JobDir
from pdtrain.job.recipe import read_recipe
from pdtrain.job.spec import JobSpec
from pdtrain.prepare.checks import EvalData
from pdtrain.prepare.create import SettledJob, claim_checkpoint_folder, refuse_occupied, write_job
from pdtrain.prepare.initial_model import from_fork
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.data import cross_slot
from pdtrain.recipe.load import to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage.hard_links import require_hard_links
from pdtrain.tables.row_chunks import RowChunk, is_among, select


def forget_keys(
    checkpoint: Checkpoint, by_slot: Mapping[str, U64], job: JobDir, say: Say
) -> dict[str, int]:
    """Make the job, and return how many rows each table has lost."""
    refuse_occupied(job)
    require_hard_links(job.path)
    recipe, manifest, job_id = (
        _trusted_recipe(checkpoint),
        checkpoint.manifest,
        secrets.token_hex(6),
    )
    fork, removed = from_fork(recipe, checkpoint), {name: list[U64]() for name in recipe.tables}
    tables = {
        name: _without(fork.tables[name], keys, removed[name])
        for name, keys in keys_by_table(recipe, by_slot).items()
    }
    spec = JobSpec(
        id=job_id,
        launched=to_tree(recipe),
        asked=manifest.asked,
        files=manifest.data,
        plan=training_plan(recipe, manifest.data),
        scaling=manifest.scaling,
        layout=manifest.layout,
        checkpoints=claim_checkpoint_folder(recipe, job_id),
        source=fork.origin,
        first_step=manifest.first_step,
        profile=manifest.profile,
    )
    model = dataclasses.replace(fork, reason="forget", tables={**fork.tables, **tables})
    write_job(job, SettledJob(spec, recipe, EvalData(0, ()), None), model)
    gone = np.concatenate(
        [np.empty(0, np.uint64), *(keys for each in removed.values() for keys in each)]
    )
    for notice in _notices(recipe, by_slot, gone):
        say(notice)
    return {name: sum(map(len, each)) for name, each in removed.items()}


def _trusted_recipe(checkpoint: Checkpoint) -> Recipe:
    """A job runs the torch file in its recipe, so a checkpoint alone must not put one there."""
    recipe = checkpoint.recipe
    if recipe.model.file is None:
        return recipe
    owner = checkpoint.named_by_job or owner_of(checkpoint.location)
    file = read_recipe(owner).model.file if owner else None
    return replace(recipe, model=replace(recipe.model, file=file))


def _without(chunks: Iterable[RowChunk], keys: U64, removed: list[U64]) -> Iterator[RowChunk]:
    for chunk in chunks:
        if (is_named := is_among(chunk["keys"], keys)).any():
            removed.append(chunk["keys"][is_named])
        yield select(chunk, ~is_named) if is_named.any() else chunk


def _notices(recipe: Recipe, by_slot: Mapping[str, U64], gone: U64) -> Iterator[str]:
    for slot, keys in by_slot.items():
        if unknown := np.count_nonzero(~np.isin(keys, gone)):
            yield f'{unknown:,} of the {len(keys):,} values of "{slot}" had no row'
        if crosses := [parts for parts in recipe.data.crosses if slot in parts]:
            example = f"{cross_slot(crosses[0])}={','.join(map(str.upper, crosses[0]))}"
            yield (
                f'warning: the rows of "{slot}" in {list_names([*map(cross_slot, crosses)], 5)} '
                f"cannot be found from its value alone. Name each as {example}"
            )
    for name, table in recipe.tables.items():
        if table.init and not by_slot.keys().isdisjoint(recipe.slots_of(name)):
            yield f"warning: remove these ids from {table.init} too, or --from adds them again"
