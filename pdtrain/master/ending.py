"""What a run leaves behind: `result.json`, and no half-written checkpoint."""

import contextlib
import os

import msgspec
from msgspec.structs import replace

from pdtrain.checkpoint.catalog import Catalog
from pdtrain.checkpoint.manifest import MANIFEST
from pdtrain.checkpoint.spec import JobSpec, checkpoint_at, checkpoints_folder, read_spec
from pdtrain.master.record import Ending, Record, read_record, write_record
from pdtrain.net.posted import read_status
from pdtrain.storage import files
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.status import EndState, Result


def write_result(job: JobDir, spec: JobSpec, record: Record) -> None:
    ending, head = record.ending, record.catalog.head
    assert ending is not None
    checkpoint = None if head is None else checkpoint_at(checkpoints_folder(job, spec), head)
    history = record.history[: ending.best_epoch]
    seconds = record.train_seconds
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
        eval=(history[-1].metrics or None) if history else None,
        best_epoch=ending.best_epoch,
    )
    with contextlib.suppress(OSError):  # a replayed batch lists its bad rows again
        lines = dict.fromkeys(job.bad_rows.read_bytes().splitlines(keepends=True))
        files.write(job.bad_rows, lines, durable=False)
    files.write(job.result, msgspec.json.format(msgspec.json.encode(result), indent=2) + b"\n")


def end_from_outside(job: JobDir, state: EndState, error: str) -> None:
    """Give a job whose nodes are gone its result, unless it has one. It also fences any master."""
    if job.result.exists():
        return
    ledger, spec = job.ledger(), read_spec(job)
    record = read_record(ledger)
    if record.ending is None:
        (steps, examples), status = record.catalog.head_counts, read_status(job)
        ending = Ending(state, steps, examples, status.bad_rows if status else 0, error)
        write_record(ledger, record := replace(record, ending=ending))
    remove_leftovers(checkpoints_folder(job, spec), record.catalog)
    write_result(job, spec, record)


def remove_checkpoint(folder: str, number: int) -> None:
    """The manifest goes first, so that what is left after a crash is no checkpoint."""
    location = checkpoint_at(folder, number)
    files.remove(files.join(location, MANIFEST))
    files.remove(location)


def remove_leftovers(folder: str, catalog: Catalog) -> None:
    """Remove the folders of saves that never committed. Call it only while none is under way."""
    with contextlib.suppress(OSError):
        for name in files.names_in(folder):
            number = int(name) if name.isascii() and name.isdigit() else 0
            if 0 < number <= catalog.issued and number not in catalog.entries:
                remove_checkpoint(folder, number)
