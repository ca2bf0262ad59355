"""Preparing an existing job: to go on from its head or, once mended, to start afresh."""

import shlex

from msgspec.structs import replace

from pdtrain.control.jobs import acquire_launch_lock, is_running
from pdtrain.core.errors import InputError, RecipeError
from pdtrain.data.io.listing import one_listing
from pdtrain.data.schema.resolve_files import resolve_for_resume
from pdtrain.job.directory import JobDir
from pdtrain.job.lifecycle import begin_run, write_result
from pdtrain.job.recipe import read_recipe
from pdtrain.job.record import Record, read_record
from pdtrain.job.run.pin import pinned
from pdtrain.job.spec import JobSpec, read_spec
from pdtrain.prepare.afresh import (
    can_start_afresh,
    complete_fresh_start,
    first_checkpoint,
    start_afresh,
)
from pdtrain.prepare.checks import (
    JobChanged,
    check_data_unchanged,
    checked_recipe,
    refuse_changed_eval_files,
    refuse_changed_eval_keys,
)
from pdtrain.prepare.prepared import PreparedJob, Say
from pdtrain.prepare.source import SourceHasNewHead, check_only_tables, check_same_source
from pdtrain.prepare.stream import allowed_stream_changes, check_logged_files
from pdtrain.recipe.changes import Difference, differences, with_changes
from pdtrain.recipe.load import from_tree
from pdtrain.recipe.schema import Recipe


@one_listing()
def prepare_resume(
    asked: Recipe,
    job: JobDir,
    source: str | None,
    say: Say,
    *,
    dry_run: bool,
    only_tables: bool = False,
) -> PreparedJob:
    if not dry_run:
        acquire_launch_lock(job, say)
        complete_fresh_start(job)
    elif is_running(job):
        raise InputError(f"the job {job} is already running")
    else:
        say("a dry run does not compare the content of the data files with the job's")
    with pinned(job):
        return _resume_or_start_afresh(asked, job, source, say, dry_run, only_tables)


def _resume_or_start_afresh(
    asked: Recipe, job: JobDir, source: str | None, say: Say, dry_run: bool, only_tables: bool
) -> PreparedJob:
    spec, record = read_spec(job), read_record(job.record_file())
    try:
        if source:
            _check_source(source, job, spec, record, say)
            check_only_tables(job, spec.source, only_tables=only_tables)
        return _resume(asked, job, spec, record, say, dry_run=dry_run)
    except JobChanged as change:
        if not can_start_afresh(job, spec, record.catalog):
            raise change.refusal from None
        why = change.what
    return start_afresh(
        asked, job, spec, source, why, say, dry_run=dry_run, only_tables=only_tables
    )


def _check_source(source: str, job: JobDir, spec: JobSpec, record: Record, say: Say) -> None:
    """A line that is retried goes on with its job, even if the source has trained on since."""
    try:
        check_same_source(job, spec.source, source)
    except SourceHasNewHead as change:
        if can_start_afresh(job, spec, record.catalog):
            raise
        say(f"warning: {change}")


def _resume(
    asked: Recipe, job: JobDir, spec: JobSpec, record: Record, say: Say, *, dry_run: bool
) -> PreparedJob:
    """Raise JobChanged, before anything is written, if the job cannot go on."""
    stored, notices = read_recipe(job), list[str]()
    if stored.data.follow:
        changes = allowed_stream_changes(asked, job, spec, stored)
    else:
        changes = _allowed_changes(asked, job, spec, stored, record, notices.append)
    recipe = with_changes(stored, [each for each in changes if each.change == "free"])
    eval_data = None if dry_run else check_data_unchanged(recipe, spec.files, say)
    if stored.data.follow and not dry_run:
        check_logged_files(job, recipe, record.catalog.head_entry, shlex.quote(str(job)))
    is_finished = record.ending is not None and record.ending.state == "finished"
    resumed, (step, _) = record.for_new_run(record.eval_tasks), record.catalog.head_counts
    if resumed.history and not is_finished:
        refuse_changed_eval_keys(stored, recipe)
        if eval_data:
            refuse_changed_eval_files(job, recipe, resumed.history, eval_data)
    for notice in notices:
        say(notice)
    for each in changes:
        applies = each.change == "free" and not is_finished
        say(f"{each.key}: {each}" + ("" if applies else "; the job keeps its own value"))
    if is_finished:
        if not dry_run and not job.result.exists():
            write_result(job, spec, record)
        return PreparedJob(job, stored, "finished", step)
    if eval_data:
        begin_run(job, recipe, eval_data.stored_in(job, resumed))
    return PreparedJob(job, recipe, "resuming", step)


def _allowed_changes(
    asked: Recipe, job: JobDir, spec: JobSpec, stored: Recipe, record: Record, say: Say
) -> list[Difference]:
    """Return how the recipe differs from the job's: in free keys, and in what a restore changed."""
    launched, train = from_tree(spec.launched), asked.train
    schedule = replace(
        train.schedule, end_step=train.schedule.end_step or launched.train.schedule.end_step
    )
    asked = replace(
        asked, train=replace(train, lanes=train.lanes or stored.lanes, schedule=schedule)
    )
    if asked.data.reader in (None, stored.data.reader or "indexed"):  # 0.1.0 stored none
        asked = replace(asked, data=replace(asked.data, reader=stored.data.reader))
    try:
        asked = _checked_as_resumed(asked, stored, say)
    except RecipeError:
        if first_checkpoint(record.catalog) or not can_start_afresh(job, spec, record.catalog):
            raise
        asked = checked_recipe(asked, None, say)  # the mended files may have other columns

    # What a restore has changed since the first launch stays changed.
    edited = {each.path for each in differences(launched, asked)}
    changes = differences(stored, asked)
    if refused := [each for each in changes if each.change != "free" and each.path in edited]:
        refusal = RecipeError([each.as_problem(f"the job {job}") for each in refused])
        raise JobChanged("; ".join(f"{each.key}: {each}" for each in refused[:3]), refusal)
    return changes


def _checked_as_resumed(asked: Recipe, stored: Recipe, say: Say) -> Recipe:
    """Check a recipe on the job's own versions of its tables, and without the files it skips."""
    data = resolve_for_resume(asked.data, stored.data)
    skip = sorted({*data.skip, *stored.data.skip}.intersection(data.train))
    checked = checked_recipe(replace(asked, data=replace(data, skip=skip)), stored, say)
    return replace(checked, data=replace(checked.data, skip=data.skip))
