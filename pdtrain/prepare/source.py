"""The source of `--from`: opening it, and telling whether it is the one that a job began with."""

import os

from pdtrain.checkpoint.reader import Checkpoint, locate_checkpoint_or_job, open_checkpoint
from pdtrain.control.jobs import is_running
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.data.input.readers import with_reader
from pdtrain.job.directory import JOBS, JobDir
from pdtrain.job.spec import Origin, checkpoint_at, read_job_id
from pdtrain.prepare.carry.labels import warn_of_other_labels
from pdtrain.prepare.carry.refusals import refuse_what_cannot_be_kept
from pdtrain.prepare.checks import JobChanged, checked_recipe
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files


class SourceHasNewHead(JobChanged):
    """`--from` names the job that this one began with, which has trained on or been restored."""


def open_source(argument: str, say: Say) -> Checkpoint:
    source = open_checkpoint(argument)
    if (job := source.named_by_job) and is_running(job):
        raise InputError(
            f"--from {argument}: that job is still running. Wait for it (`pdtrain wait {job}`), "
            f"or name a checkpoint such as {source.location}"
        )
    if job and source.manifest.reason not in ("final", "best", "import", "forget"):
        say(f"{job} has not finished; starting from its step {source.manifest.step:,}")
    return source


def checked_against(
    recipe: Recipe, source: Checkpoint | None, say: Say, *, only_tables: bool = False
) -> Recipe:
    """Check and resolve the recipe of a job that begins with this model, or with none."""
    asked, recipe = recipe, checked_recipe(recipe, source.recipe if source else None, say)
    if source:
        refuse_what_cannot_be_kept(source, asked, recipe, only_tables=only_tables)
        if not only_tables:
            warn_of_other_labels(source.recipe, recipe, source.location)
    return with_reader(recipe)


def origin_of(source: Checkpoint) -> Origin:
    named, manifest = source.named_by_job, source.manifest
    job_dir = str(named.path) if named else None
    return Origin(source.location, manifest.job, job_dir, manifest.checksum)


def is_cleared_away(argument: str, origin: Origin | None) -> bool:
    """Whether the argument names where a job's source was, and no model or other job is there."""
    places = {argument.rstrip("/")}
    if not files.is_url(argument):
        places = {os.path.abspath(argument), os.path.abspath(JOBS / argument)}
    if origin is None or places.isdisjoint((origin.path, origin.job_dir)) or _model_at(argument):
        return False
    job = _job_at(argument)
    return job is None or read_job_id(job) == origin.job


def check_same_source(job: JobDir, origin: Origin | None, argument: str) -> None:
    """Pass a retry of the same command, even if its source has been moved or cleared away."""
    if is_cleared_away(argument, origin):
        return
    what = f"--from {argument} is not the model that the job began with"
    source = _model_at(argument)
    if origin and source and source.manifest.job == origin.job:
        if _is_origin(source, origin):
            return
        if source.named_by_job:
            raise SourceHasNewHead(
                what,
                f"{source.named_by_job} has another current checkpoint since {job} began with "
                f"{origin.path}. To start from the new one, choose another --job-dir",
            )
    began = f"from another model, which was at {origin.path}" if origin else "without --from"
    raise JobChanged(
        what,
        f"--from {argument} starts a new job, but {job} exists and was started {began}; "
        "choose another --job-dir or job.name, or leave --from out to go on with that job",
    )


def check_only_tables(job: JobDir, origin: Origin | None, *, only_tables: bool) -> None:
    if origin and origin.only_tables != only_tables:
        what = f"the job began {'with' if origin.only_tables else 'without'} --only-tables"
        raise JobChanged(what, f"{what}. Launch {job} the same way, or choose another --job-dir")


def _is_origin(source: Checkpoint, origin: Origin) -> bool:
    if origin.checksum:
        return source.manifest.checksum == origin.checksum
    return origin.path.endswith(checkpoint_at("", source.manifest.number))


def _model_at(argument: str) -> Checkpoint | None:
    try:
        return open_checkpoint(argument)
    except PdtrainError:
        return None


def _job_at(argument: str) -> JobDir | None:
    try:
        found = locate_checkpoint_or_job(argument)
    except PdtrainError:
        return None
    return found if isinstance(found, JobDir) else None
