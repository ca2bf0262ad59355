"""Listing, inspecting and deleting a job's checkpoints."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from pdtrain.checkpoint.cleanup import remove_checkpoint
from pdtrain.checkpoint.manifest import MANIFEST, CorruptCheckpoint, read_manifest
from pdtrain.checkpoint.owner import keeps_checkpoints_in, owner_of
from pdtrain.checkpoint.reader import Checkpoint, locate_checkpoint_or_job
from pdtrain.control.client import ask
from pdtrain.control.jobs import acquire_launch_lock, is_running
from pdtrain.core.buckets import buckets_of
from pdtrain.core.builtin.metrics import nested_by_label
from pdtrain.core.errors import InputError, PdtrainError, did_you_mean
from pdtrain.data.parse import key_rule
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.record import read_record, write_record
from pdtrain.job.run.pin import pinned
from pdtrain.job.spec import checkpoint_at, checkpoints_folder, read_spec
from pdtrain.protocol.messages import Delete
from pdtrain.storage import files
from pdtrain.tables.row_chunks import describe_row


def list_checkpoints(job: JobDir) -> list[dict[str, Any]]:
    """Oldest first. One whose manifest cannot be read has an `error`."""
    catalog, folder = read_catalog(job), checkpoints_folder(job, read_spec(job))
    lineage, listed = {entry.number for entry in catalog.lineage()}, []
    for number, entry in sorted(catalog.entries.items()):
        path = checkpoint_at(folder, number)
        try:
            manifest = read_manifest(path)
            facts = {"time": manifest.time, "bytes": sum(each.bytes for each in manifest.files)}
        except CorruptCheckpoint as fault:
            if not files.exists(files.join(path, MANIFEST)) and number != catalog.head:
                continue  # it has just been rotated away, or was removed by hand
            facts = {"time": None, "bytes": None, "error": str(fault)}
        listed.append(
            {"path": path, "step": entry.step, "examples": entry.examples, "loss": entry.loss}
            | {"kind": "delta" if entry.is_delta else "full", "reason": entry.reason}
            | {"head": number == catalog.head, "abandoned": number not in lineage}
            | facts
        )
    return listed


def describe(checkpoint: Checkpoint) -> dict[str, Any]:
    manifest, tables = checkpoint.manifest, checkpoint.recipe.tables
    return {
        "path": checkpoint.location,
        "format_version": manifest.format_version,
        "kind": manifest.kind,
        "reason": manifest.reason,
        "parent": manifest.parent,
        "time": manifest.time,
        "step": manifest.step,
        "examples": manifest.examples,
        "loss": manifest.loss,
        "model": checkpoint.recipe.model.kind,
        "dense_parameters": sum(tensor.size for tensor in manifest.layout.tensors),
        "tables": {
            name: {"rows": rows, "dim": tables[name].dim, "accessor": tables[name].accessor}
            for name, rows in manifest.tables.items()
        },
        "history": [
            {"step": each.step, "eval": nested_by_label(each.metrics)}
            for each in manifest.position.history
        ],
        "digest": checkpoint.digest(),
    }


def describe_key(checkpoint: Checkpoint, asked: str) -> dict[str, Any]:
    """Return a key's row in each table that has one. `asked` is SLOT=VALUE, or the key itself."""
    slot, equals, value = asked.partition("=")
    data = checkpoint.recipe.data
    slots = data.slots
    if equals and slot not in slots:
        raise InputError(f"--key {asked}: the model has no such slot{did_you_mean(slot, slots)}")
    number = value if equals else asked
    if equals and not data.raw_keys:
        key = key_rule.key(key_rule.namespace_of(data, slot), value.strip())
    elif not (number.isascii() and number.isdigit()) or (key := int(number[:30])) >= 2**64:
        raise InputError(f"--key {asked}: expected SLOT=VALUE, or a number below 2^64")
    bucket, found = int(buckets_of(np.array([key], np.uint64))[0]), {}
    for table in checkpoint.manifest.tables:
        for chunk in checkpoint.rows(table, range(bucket, bucket + 1)):
            for index in np.flatnonzero(chunk["keys"] == np.uint64(key)):
                found[table] = describe_row(chunk, int(index))
    return {"key": key, "tables": found}


def delete_checkpoint(argument: str, say: Callable[[str], None]) -> str:
    location = locate_checkpoint_or_job(argument)
    if isinstance(location, JobDir):
        raise InputError(
            f"{argument} means the job's current checkpoint, which it needs; "
            f"`pdtrain checkpoint list {location}` shows the others"
        )
    folder, _, name = location.rpartition("/")
    if (job := owner_of(location)) is None or not name.isdigit():
        raise InputError(
            f"{argument} belongs to no job here, so pdtrain cannot tell whether others build on it"
        )
    if is_running(job):
        ask(job, Delete(int(name)))
    else:
        with contextlib.ExitStack() as stack:
            stack.enter_context(pinned(job))
            stack.callback(acquire_launch_lock(job, say).release)
            if not keeps_checkpoints_in(job, folder):
                raise InputError(f"{argument} is no longer a checkpoint of {job}")
            record = read_record(record_file := job.record_file())
            write_record(record_file, replace(record, catalog=record.catalog.without(int(name))))
            remove_checkpoint(folder, int(name))
    if files.exists(files.join(location, MANIFEST)):
        raise PdtrainError(f"{location} is still there; see the master's log")
    return location
