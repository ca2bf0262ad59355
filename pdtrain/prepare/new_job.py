"""Preparing a new job: from nothing, from an earlier job's model, or from Paddle's."""

import re
from pathlib import Path

from pdtrain.control.jobs import acquire_launch_lock
from pdtrain.data.io.listing import one_listing
from pdtrain.job.directory import JOBS, JobDir
from pdtrain.prepare.create import create_job, refuse_occupied
from pdtrain.prepare.initial_model import from_earlier_job, from_paddle, with_pretrained
from pdtrain.prepare.prepared import PreparedJob, Say
from pdtrain.prepare.source import checked_against, open_source
from pdtrain.prepare.stream import await_first_entry
from pdtrain.recipe.schema import Recipe


def default_job(recipe: Recipe) -> JobDir:
    name = re.sub(r"[/\x00-\x1f]|^\.", "_", recipe.job.name or "job")
    return JobDir.at(JOBS / name)


@one_listing()
def prepare_new_job(
    recipe: Recipe,
    job: JobDir,
    source: str | None,
    say: Say,
    *,
    dry_run: bool,
    only_tables: bool = False,
) -> PreparedJob:
    refuse_occupied(job)
    asked, earlier = recipe, open_source(source, say) if source else None
    if recipe.data.follow and not dry_run:
        await_first_entry(recipe, say)
    if earlier:
        recipe, initial = from_earlier_job(asked, earlier, say, only_tables=only_tables)
    else:
        recipe = checked_against(asked, None, say)
        initial = with_pretrained(recipe, None, say)
    if not dry_run:
        recipe = create_job(job, recipe, initial, say, asked)
        acquire_launch_lock(job)
    return PreparedJob(job, recipe, "new", initial.first_step if initial else 0)


def import_paddle(folder: Path, recipe: Recipe, job: JobDir, say: Say) -> None:
    refuse_occupied(job)
    asked, recipe = recipe, checked_against(recipe, None, say)
    initial = with_pretrained(recipe, from_paddle(recipe, folder, say), say)
    create_job(job, recipe, initial, say, asked)
