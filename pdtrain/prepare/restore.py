"""Restoring a checkpoint: in its own job, running or not, or as a fork into a new one."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pdtrain.check.recipe import check_resolved
from pdtrain.check.stream import as_stream
from pdtrain.checkpoint.owner import keeps_checkpoints_in, owner_of
from pdtrain.checkpoint.reader import Checkpoint, open_checkpoint
from pdtrain.control.client import ask
from pdtrain.control.jobs import acquire_launch_lock, is_running
from pdtrain.core.errors import InputError, RecipeError, recipe_error
from pdtrain.data.io.listing import one_listing
from pdtrain.job.directory import JobDir
from pdtrain.job.eval_stamps import store_eval_stamps
from pdtrain.job.lifecycle import begin_run
from pdtrain.job.recipe import read_recipe
from pdtrain.job.record import read_record
from pdtrain.job.run.pin import pinned
from pdtrain.launch.launcher import launcher_for
from pdtrain.prepare.afresh import refuse_half_started
from pdtrain.prepare.checks import (
    check_data_unchanged,
    checked_recipe,
    refuse_changed_eval_files,
    refuse_changed_eval_keys,
)
from pdtrain.prepare.create import create_job, refuse_occupied, with_end_step
from pdtrain.prepare.initial_model import from_fork
from pdtrain.prepare.prepared import PreparedJob, Say
from pdtrain.prepare.stream import check_forked_files, check_logged_files
from pdtrain.protocol.messages import Restore
from pdtrain.recipe.changes import differences
from pdtrain.recipe.load import to_tree, with_overrides
from pdtrain.recipe.schema import Recipe


@one_listing()
def prepare_restore(
    argument: str, overrides: Sequence[str], job_dir: Path | None, say: Say
) -> PreparedJob:
    checkpoint = open_checkpoint(argument)
    owner = _job_of(checkpoint, job_dir)
    job = JobDir.at(job_dir) if job_dir else owner
    if job is None:
        raise InputError(f"{argument} belongs to no job here; name a new one with --job-dir")
    is_fork = owner is None or os.path.realpath(job.path) != os.path.realpath(owner.path)
    with contextlib.nullcontext() if is_fork else pinned(job):
        return _prepare(checkpoint, overrides, job, owner, is_fork, say)


def _job_of(checkpoint: Checkpoint, job_dir: Path | None) -> JobDir | None:
    """A job that the user names goes first: a copy has its original's checkpoints until it runs."""
    if checkpoint.named_by_job:
        return checkpoint.named_by_job
    folder = checkpoint.location.rpartition("/")[0]
    if job_dir and keeps_checkpoints_in(job := JobDir.at(job_dir), folder):
        return job
    return owner_of(checkpoint.location)


def _prepare(
    checkpoint: Checkpoint,
    overrides: Sequence[str],
    job: JobDir,
    owner: JobDir | None,
    is_fork: bool,
    say: Say,
) -> PreparedJob:
    checkpoint.verify()
    manifest = checkpoint.manifest
    if is_fork:
        refuse_occupied(job)
        _refuse_untrusted_code(checkpoint, owner, overrides)
    else:
        refuse_half_started(job)
    recipe = _with_restore_overrides(
        checkpoint,
        checkpoint.recipe if is_fork else read_recipe(job),
        overrides,
        is_fork,
        say,
    )
    eval_data = check_data_unchanged(recipe, manifest.data, say)
    again = shlex.join([checkpoint.location, *(word for n in overrides for word in ("--set", n))])
    if recipe.data.follow and is_fork:
        check_forked_files(recipe, manifest, f"{again} --job-dir {shlex.quote(str(job))}", say)
    elif recipe.data.follow:
        check_logged_files(job, recipe, manifest.catalog_entry(), again)
    refuse_changed_eval_files(owner, recipe, manifest.position.history, eval_data)
    if is_fork or not is_running(job):
        launcher_for(job, recipe).check()
    if is_fork:
        recipe = create_job(job, recipe, from_fork(recipe, checkpoint), say)
        acquire_launch_lock(job)
        return PreparedJob(job, recipe, "restored", manifest.step)
    for kept in differences(checkpoint.recipe, recipe):
        if kept.change == "restore":
            say(f"{kept.key} differs from the checkpoint's: {kept}")
    history, seconds = manifest.position.history, manifest.position.train_seconds
    if is_running(job):
        tasks, digest = eval_data.tasks, store_eval_stamps(job, eval_data.stamps)
        ask(job, Restore(manifest.number, history, seconds, to_tree(recipe), tasks, digest))
        return PreparedJob(job, recipe, "rolled back", manifest.step)
    acquire_launch_lock(job, say)
    record = read_record(job.record_file()).restored(
        manifest.number, history, seconds, recipe.train.epochs
    )
    begin_run(job, recipe, eval_data.stored_in(job, record.for_new_run(eval_data.tasks)))
    return PreparedJob(job, recipe, "restored", manifest.step)


def _refuse_untrusted_code(
    checkpoint: Checkpoint, owner: JobDir | None, overrides: Sequence[str]
) -> None:
    """A torch model's file runs only if the user, or the job's own recipe, names it."""
    model = checkpoint.recipe.model
    if model.kind != "torch" or (owner and read_recipe(owner).model.file == model.file):
        return
    unnamed = replace(checkpoint.recipe, model=replace(model, file=None))
    if with_overrides(unnamed, overrides).model.file is None:
        raise recipe_error(
            "model.file",
            f"the checkpoint names {model.file}, and pdtrain does not run a file just "
            "because a checkpoint names it. "
            "Name the file that you trust with --set model.file=FILE",
        )


def _with_restore_overrides(
    checkpoint: Checkpoint, base: Recipe, overrides: Sequence[str], is_fork: bool, say: Say
) -> Recipe:
    """Apply a restore's overrides, if the checkpoint can go on under them."""

    def refuse_fixed_changes(changed: Recipe) -> None:
        if refused := [
            each
            for each in differences(base, changed)
            if each.change not in ("free", "restore")
            and not (is_fork and each.key == "checkpoint.dir")
        ]:
            raise RecipeError([each.as_problem(checkpoint.location) for each in refused])

    recipe = with_overrides(base, overrides)
    refuse_fixed_changes(recipe)
    if recipe.data.follow:
        recipe = as_stream(recipe)[0]
        check_resolved(recipe)
        return recipe
    recipe = checked_recipe(recipe, base, say)
    refuse_fixed_changes(recipe)
    if checkpoint.manifest.position.history:
        refuse_changed_eval_keys(base, recipe)
    begun = 1 + max(lane.cursor.epoch for lane in checkpoint.manifest.position.lanes)
    if recipe.train.epochs < begun:
        raise recipe_error("train.epochs", f"{checkpoint.location} is already in epoch {begun}")
    rows = sum(stamp.rows for stamp in checkpoint.manifest.data)
    return with_end_step(recipe, rows, checkpoint.manifest.position, checkpoint.manifest.first_step)
