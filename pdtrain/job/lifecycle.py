"""The files that change when a run of a job begins, and when it ends."""

import os

import msgspec

from pdtrain.core.builtin.metrics import nested_by_label
from pdtrain.job.bad_rows import deduplicate_bad_rows, warnings_of_missed
from pdtrain.job.directory import JobDir
from pdtrain.job.learning_curve import falling_metric
from pdtrain.job.recipe import read_recipe, write_recipe
from pdtrain.job.record import Record, write_record
from pdtrain.job.result import Result, SourceModel
from pdtrain.job.run.pin import pinned
from pdtrain.job.spec import JobSpec, checkpoint_at, checkpoints_folder
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files


def begin_run(job: JobDir, recipe: Recipe, record: Record) -> None:
    """Clear what the last run left. The record is the commit point, so it is written last."""
    with pinned(job):
        for stale in (job.result, job.status, job.announcement):
            files.remove(stale)
        write_recipe(job, recipe)
        record_file = job.record_file()
        record_file.read()
        write_record(record_file, record)


def write_result(job: JobDir, spec: JobSpec, record: Record) -> None:
    """Write `result.json` from the record of a job that has ended."""
    ending, head = record.ending, record.catalog.head
    assert ending is not None
    checkpoint = None if head is None else checkpoint_at(checkpoints_folder(job, spec), head)
    history = record.history[: ending.best_epoch]
    seconds = record.train_seconds
    falling = falling_metric(history)
    if falling and read_recipe(job).train.early_stopping.patience:
        falling = None
    origin, eval_digest = spec.source, history[-1].eval_digest if history else record.eval_digest
    result = Result(
        state=ending.state,
        error=ending.error,
        steps=ending.steps,
        examples=ending.examples,
        bad_rows=ending.bad_rows,
        recoveries=record.recoveries,
        train_seconds=round(seconds, 6),
        examples_per_s=round(ending.examples / seconds, 1) if seconds else 0.0,
        checkpoint=checkpoint and checkpoint.removeprefix(f"{job.path}{os.sep}"),
        eval=(nested_by_label(history[-1].metrics) or None) if history else None,
        progressive=record.catalog.head_progressive,
        best_epoch=ending.best_epoch,
        warnings=[
            *spec.warnings,
            *record.warnings,
            *warnings_of_missed(job, record.eval_digest),
            *([falling] if falling else []),
        ],
        source=SourceModel(origin.path, origin.digest) if origin and origin.digest else None,
        source_eval=origin.eval if origin and origin.eval_digest == eval_digest else None,
    )
    deduplicate_bad_rows(job)
    files.write(job.result, msgspec.json.format(msgspec.json.encode(result), indent=2) + b"\n")
