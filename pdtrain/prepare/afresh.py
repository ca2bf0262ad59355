"""Starting a job afresh: its directory gets a new job, which keeps the old one's logs and keys.

The spec, the recipe and the record must change together. So they are first written to one file,
`fresh-start.json`, which is the commit point; the next launch completes what a kill cut short.
"""

import contextlib

import msgspec
from msgspec.structs import replace

from pdtrain.checkpoint.cleanup import remove_checkpoint
from pdtrain.checkpoint.manifest import CorruptCheckpoint, Manifest, read_manifest
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import InputError, PdtrainError, Problem, RecipeError
from pdtrain.data.input.stream.entries import LogExcerpt
from pdtrain.job.catalog import Catalog, CatalogEntry
from pdtrain.job.directory import JobDir
from pdtrain.job.home import write_home
from pdtrain.job.lifecycle import begin_run
from pdtrain.job.recipe import write_recipe
from pdtrain.job.record import Ending, Record, read_record, write_record
from pdtrain.job.spec import JobSpec, checkpoint_at, checkpoints_folder, write_spec
from pdtrain.job.stream.log import begin_forked_log
from pdtrain.prepare.create import settle_job, with_initial_model
from pdtrain.prepare.initial_model import (
    InitialModel,
    from_earlier_job,
    from_own_copy,
    with_pretrained,
)
from pdtrain.prepare.prepared import PreparedJob, Say
from pdtrain.prepare.source import checked_against, is_cleared_away, open_source
from pdtrain.recipe.changes import differences
from pdtrain.recipe.load import from_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files

# While the record has this ending, no master runs the job.
_CUT_SHORT = Ending(
    "failed", 0, 0, 0, "it was interrupted while starting afresh; run `pdtrain launch` again"
)
# The keys by which `--from` ages a table, and those by which it scores a row to evict it.
_AGEING = ("days", "show_click_decay_rate", "delete_threshold", "delete_after_unseen_days")
_SCORING = ("nonclk_coeff", "click_coeff")
_INPUTS = ("dense", "sparse", "crosses", "embeddings", "slots", "table", "tables", "init")


class _FreshStart(msgspec.Struct, frozen=True):
    spec: JobSpec
    record: Record
    old_folder: str | None  # the old job's `JobSpec.checkpoints`
    discarded: tuple[int, ...]  # its checkpoints, newest first
    stream: LogExcerpt | None = None  # what the new job's log begins with


def can_start_afresh(job: JobDir, spec: JobSpec, catalog: Catalog) -> bool:
    """Whether the job has no checkpoint but the one that it began with, and those of failures."""
    numbers = [int(name) for name in files.names_in(job.checkpoints) if name.isdecimal()]
    if max(numbers, default=0) > catalog.issued:  # the record does not know of all that is there
        return False
    for entry in catalog.entries.values():
        if entry is first_checkpoint(catalog) or entry.reason == "init":
            continue
        if entry.reason != "failure" or entry.restored:
            return False
        # It may have rotated another kind of checkpoint away, and be all that is left of that.
        manifest = _manifest_of(job, spec, entry.number)
        if manifest and manifest.parent not in (None, *catalog.entries):
            return False
    return True


def first_checkpoint(catalog: Catalog) -> CatalogEntry | None:
    """Return the job's copy of the model that it began with."""
    copies = (each for each in catalog.entries.values() if each.reason in ("from", "import"))
    return next(copies, None)


def start_afresh(
    asked: Recipe,
    job: JobDir,
    spec: JobSpec,
    source: str | None,
    why: str,
    say: Say,
    *,
    dry_run: bool,
    only_tables: bool,
) -> PreparedJob:
    """Replace a job that `can_start_afresh`. Nothing is written before all has been checked."""
    record_file = job.record_file()
    old = read_record(record_file)
    recipe, initial = _beginning(asked, job, spec, old.catalog, source, say, only_tables)
    step = initial.first_step if initial else 0
    has_failures = any(entry.reason == "failure" for entry in old.catalog.entries.values())
    saved = "only the checkpoint from when it failed" if has_failures else "saved nothing"
    notice = f"{why}. The job has {saved}, so it starts afresh"
    if dry_run:
        say(notice)
        return PreparedJob(job, recipe, "afresh", step)
    settled = settle_job(job, recipe, initial, say, asked)
    say(notice)

    # Numbers go on, so no folder is written twice. So do the counts that fence the old nodes.
    issued = old.catalog.issued + bool(initial)
    fenced = replace(old, catalog=replace(old.catalog, issued=issued), ending=_CUT_SHORT)
    record = Record(
        term=old.term,
        generation=old.generation,
        leases_issued=old.leases_issued,
        catalog=Catalog(issued=issued),
        ending=_CUT_SHORT,
    )
    try:
        write_record(record_file, fenced)
        record = settled.eval_data.stored_in(job, record)
        if initial:
            record = with_initial_model(record, job, job, settled, initial, issued)
        discarded = tuple(sorted(old.catalog.entries, reverse=True))
        new_spec, stream = settled.spec_with_warnings(), initial.stream if initial else None
        start = _FreshStart(new_spec, record, spec.checkpoints, discarded, stream)
        files.write(job.fresh_start, msgspec.json.encode(start))
        complete_fresh_start(job)
        begin_run(job, settled.recipe, record.for_new_run(record.eval_tasks))
    except OSError as error:
        raise PdtrainError(
            f"cannot write to {error.filename or job}: {error.strerror or error}. Fix that, then "
            "run `pdtrain launch` again"
        ) from None
    return PreparedJob(job, settled.recipe, "afresh", step)


def complete_fresh_start(job: JobDir) -> None:
    """Carry out the fresh start that has been committed, if one has. It is safe to repeat."""
    if not job.fresh_start.exists():
        return
    try:
        start = msgspec.json.decode(job.fresh_start.read_bytes(), type=_FreshStart)
    except msgspec.DecodeError as error:
        raise PdtrainError(
            f"{job.fresh_start} is damaged ({error}); choose another --job-dir"
        ) from None
    for stale in (job.result, job.bad_rows, job.missed):
        stale.unlink(missing_ok=True)
    files.remove(job.task_log)
    if start.stream:
        begin_forked_log(job, start.stream)
    record_file = job.record_file()
    record_file.read()
    write_record(record_file, start.record)
    write_recipe(job, from_tree(start.spec.launched))
    write_spec(job, start.spec)
    write_home(job)
    for number in start.discarded:
        with contextlib.suppress(OSError):  # it only takes up room
            remove_checkpoint(start.old_folder or str(job.checkpoints), number)
    job.fresh_start.unlink()
    files.sync_folder(job.path)


def refuse_half_started(job: JobDir) -> None:
    if job.fresh_start.exists():
        raise InputError(f"the job {job} cannot be restored: {_CUT_SHORT.error}")


def _beginning(
    asked: Recipe,
    job: JobDir,
    spec: JobSpec,
    catalog: Catalog,
    source: str | None,
    say: Say,
    only_tables: bool,
) -> tuple[Recipe, InitialModel | None]:
    """Return the resolved recipe, and the model to begin with: the source's, or the job's copy."""
    first = first_checkpoint(catalog)
    if source and not is_cleared_away(source, spec.source):
        earlier = open_source(source, say)
        if earlier.manifest.job == spec.id or (first and first.reason == "import"):
            raise InputError(
                f"--from {source} starts a new job, but {job} holds a model that would be lost; "
                "choose another --job-dir or job.name"
            )
        return from_earlier_job(asked, earlier, say, only_tables=only_tables)
    if source and spec.source and spec.source.only_tables != only_tables:
        raise InputError(f"{source} is gone, so {job} can only begin as it did at first")
    if first is None:
        recipe = checked_against(asked, None, say)
        return recipe, with_pretrained(recipe, None, say)
    copy = Checkpoint(checkpoint_at(checkpoints_folder(job, spec), first.number))
    recipe = checked_against(asked, copy, say)
    _refuse_what_needs_the_source(copy, recipe)
    return recipe, from_own_copy(recipe, copy, spec.source)


def _refuse_what_needs_the_source(copy: Checkpoint, recipe: Recipe) -> None:
    """The copy has the inputs, the vectors and the ageing of the recipe that it was made under."""
    evicts = any(table.with_defaults().delete_threshold for table in recipe.tables.values())
    ageing = _AGEING + (_SCORING if evicts else ()) if copy.manifest.reason == "from" else ()
    problems = []
    for each in differences(copy.recipe, recipe):
        if each.path[-1] in ageing:
            why = "The source's tables were aged when the job began"
        elif each.key == "data.skip_learnt" and each.new:
            why = "Only the source knows which files it has learnt"
        elif each.change == "fixed" or each.path[-1] in _INPUTS:
            why = "The job's first model was made for that"
        else:
            continue
        advice = "change it back, or name a model with --from"
        problems.append(Problem(each.key, f"{each}. {why}: {advice}"))
    if problems:
        raise RecipeError(problems)


def _manifest_of(job: JobDir, spec: JobSpec, number: int) -> Manifest | None:
    try:
        return read_manifest(checkpoint_at(checkpoints_folder(job, spec), number))
    except CorruptCheckpoint:
        return None
