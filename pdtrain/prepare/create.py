"""Making a job directory. It appears whole, with its first checkpoint, or not at all."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pdtrain.check.data import inspect_training_data
from pdtrain.check.memory import SizeSample
from pdtrain.checkpoint.commit import write_first_checkpoint
from pdtrain.core.data_warning import warnings_so_far
from pdtrain.core.errors import InputError, recipe_error
from pdtrain.core.progress import Position, Progress, examples_of, step_of
from pdtrain.data.input.readers import open_data
from pdtrain.data.parse.scaling import completed_scaling
from pdtrain.job.directory import JobDir
from pdtrain.job.eval_stamps import eval_digest
from pdtrain.job.recipe import write_recipe
from pdtrain.job.record import Record, write_record
from pdtrain.job.spec import JobSpec, checkpoint_at, checkpoints_folder, write_spec
from pdtrain.job.stream.log import begin_forked_log
from pdtrain.models.network import Network
from pdtrain.prepare.carry.compare_source import SourceComparison
from pdtrain.prepare.checks import EvalData
from pdtrain.prepare.initial_model import InitialModel
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.load import to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files
from pdtrain.storage.hard_links import require_hard_links
from pdtrain.telemetry.timers import Timers
from pdtrain.transport.authentication import make_keys

_OWNER_FILE = "job-id"


@dataclass(frozen=True)
class SettledJob:
    """What a job will be made of."""

    spec: JobSpec
    recipe: Recipe  # as the job stores it
    eval_data: EvalData
    comparison: SourceComparison | None  # with the model of `--from`

    def spec_with_warnings(self) -> JobSpec:
        """Some are found only while the first checkpoint is written."""
        return replace(self.spec, warnings=tuple(warnings_so_far()))


def refuse_occupied(job: JobDir) -> None:
    if job.path.exists() and (not job.path.is_dir() or any(job.path.iterdir())):
        what = "already holds a job" if job.exists() else "is neither a job nor an empty folder"
        raise InputError(f"{job} {what}, and nothing is overwritten; choose another --job-dir")


def create_job(
    job: JobDir, recipe: Recipe, initial: InitialModel | None, say: Say, asked: Recipe | None = None
) -> Recipe:
    """Return the recipe as the job stores it."""
    refuse_occupied(job)
    require_hard_links(job.path)
    settled = settle_job(job, recipe, initial, say, asked)
    write_job(job, settled, initial)
    return settled.recipe


def write_job(job: JobDir, settled: SettledJob, initial: InitialModel | None) -> None:
    with files.new_folder(job.path, last=job.spec.name) as folder:
        draft = JobDir(folder)
        record = settled.eval_data.stored_in(draft, Record())
        if initial:
            record = with_initial_model(record, job, draft, settled, initial, 1)
            if initial.stream:
                begin_forked_log(draft, initial.stream)
        write_record(draft.record_file(), record)
        write_recipe(draft, settled.recipe)
        write_spec(draft, settled.spec_with_warnings())
        draft.logs.mkdir()
        make_keys(draft)


def settle_job(
    job: JobDir, recipe: Recipe, initial: InitialModel | None, say: Say, asked: Recipe | None
) -> SettledJob:
    """Make the last checks, and claim a folder in `checkpoint.dir`. The job is not touched."""
    if Path(recipe.checkpoint.dir or "/").is_relative_to(job.path):
        raise recipe_error("checkpoint.dir", "it lies in the job directory; leave it out for that")
    source = initial.source if initial else None
    forked = source if initial and initial.reason == "fork" else None
    train, evaluation = open_data(recipe, say, forked.manifest.data if forked else None)
    # A stream's first entry may be gone by the time of a fork.
    stream = forked.manifest if forked and recipe.data.follow else None
    if recipe.data.reader == "direct" and not recipe.data.follow:
        say(f"reading about {train.plan.rows:,} rows directly, without an index")
    pretrained = initial.pretrained if initial else ()
    if not stream:
        SizeSample(recipe, train, {each.table: len(each.keys) for each in pretrained}).check_fit()
    for vectors in pretrained:
        vectors.warn_if_unused(train.ordered_sample)
    layout = Network(recipe, Timers(enabled=False)).layout
    origin = initial.origin if initial else None
    # A job's copy of its source, with which it may start afresh, stands in for it no further.
    earlier = (
        source if source and not forked and origin and origin.path == source.location else None
    )
    if source and not earlier and source.manifest.layout != layout:
        raise InputError(f"the model's dense tensors are not those of {source.location}")
    position, first_step = (initial.position, initial.first_step) if initial else (None, 0)
    recipe = with_end_step(recipe, train.plan.rows, position, first_step)
    if earlier and origin:
        from pdtrain.prepare.carry.source_eval import score_source

        metrics, digest = score_source(earlier, recipe, evaluation, say), earlier.digest()
        origin = replace(
            origin, digest=digest, eval=metrics, eval_digest=eval_digest(evaluation.stamps)
        )
    job_id = secrets.token_hex(6)
    spec = JobSpec(
        id=job_id,
        # A fork resumes under its source's recipe file, as a job does after a restore in place.
        launched=to_tree(forked.recipe if forked else recipe),
        asked=stream.asked if stream else to_tree(asked) if asked and recipe.data.follow else None,
        files=tuple(train.stamps),
        plan=train.plan,
        scaling=completed_scaling(
            initial.scaling if initial else {}, recipe.data, train.fit_scaling
        ),
        layout=layout,
        checkpoints=claim_checkpoint_folder(recipe, job_id),
        source=origin,
        first_step=first_step,
        profile=stream.profile if stream else inspect_training_data(recipe, train),
    )
    comparison = None
    if earlier and (profile := earlier.manifest.profile):
        comparison = SourceComparison(recipe, earlier.recipe, profile, train.ordered_sample)
    return SettledJob(spec, recipe, EvalData.of(evaluation), comparison)


def with_initial_model(
    record: Record,
    job: JobDir,
    draft: JobDir,
    settled: SettledJob,
    initial: InitialModel,
    number: int,
) -> Record:
    """Write the first checkpoint of a job that is being made in `draft`, and make it the head."""
    position, recipe = initial.position, settled.recipe
    tables, comparison = initial.tables, settled.comparison
    if comparison:
        tables = {name: comparison.watch(rows) for name, rows in tables.items()}
    manifest = write_first_checkpoint(
        checkpoint_at(checkpoints_folder(draft, settled.spec), number),
        spec=settled.spec,
        job_dir=str(job.path),
        recipe=recipe,
        reason=initial.reason,
        position=position,
        tables=tables,
        dense=initial.dense,
        number=number,
        stream=initial.stream,
    )
    if comparison:
        comparison.warn()
    record = replace(record, catalog=record.catalog.with_head(manifest.catalog_entry()))
    return record.restored(number, position.history, position.train_seconds, recipe.train.epochs)


def with_end_step(recipe: Recipe, rows: int, position: Position | None, first_step: int) -> Recipe:
    """Let a decay without an end step end with the job."""
    train = recipe.train
    if train.schedule.decay == "none" or train.schedule.end_step is not None:
        return recipe
    lanes = position.lanes if position else [Progress()]
    rows_left = rows * train.epochs - examples_of(lanes)
    steps_left = max(1, -(-rows_left // (train.batch_size * recipe.lanes)))
    last = step_of(lanes) - first_step + steps_left
    return replace(recipe, train=replace(train, schedule=replace(train.schedule, end_step=last)))


def claim_checkpoint_folder(recipe: Recipe, job_id: str) -> str | None:
    """Checkpoints are numbered, so a second job in a folder gets a subfolder of its own."""
    if not (folder := recipe.checkpoint.dir):
        return None
    try:
        files.make_folder(folder)
        marker = files.join(folder, _OWNER_FILE)
        if files.names_in(folder) or not files.create(marker, job_id.encode()):
            folder = files.join(folder, f"job-{job_id}")
            files.make_folder(folder)
    except OSError as error:
        why = error.strerror or error
        raise recipe_error("checkpoint.dir", f"cannot write to {folder}: {why}") from None
    return folder
