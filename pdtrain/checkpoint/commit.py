"""Committing a checkpoint: its manifest is written last, so a folder without one is no checkpoint.

The master does this once every pserver has written its files, and then makes it the job's head.
"""

import datetime
import errno
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from pdtrain.checkpoint.manifest import MANIFEST, Manifest, encode_manifest, read_manifest
from pdtrain.checkpoint.writer import (
    Arrays,
    write_shard_files,
)
from pdtrain.core.arrays import F32x2
from pdtrain.core.progress import Position, examples_of, step_of
from pdtrain.data.input.stream.entries import LogExcerpt
from pdtrain.job.catalog import SaveReason
from pdtrain.job.spec import JobSpec
from pdtrain.recipe.load import to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files


def commit_checkpoint(location: str, manifest: Manifest) -> None:
    """Write the manifest, atomically and only once. The files that it lists are synced by now."""
    if missing := {file.name for file in manifest.files} - set(files.names_in(location)):
        raise FileNotFoundError(errno.ENOENT, f"{min(missing)} is not there", location)
    files.write(files.join(location, MANIFEST), encode_manifest(manifest), overwrite=False)


def copy_checkpoint(source: str, target: str) -> None:
    """Copy it byte for byte, the manifest last."""
    files.make_folder(target)
    for name in (*(os.path.basename(file.name) for file in read_manifest(source).files), MANIFEST):
        files.write(files.join(target, name), files.read(files.join(source, name)), overwrite=False)


def write_first_checkpoint(
    location: str,
    *,
    spec: JobSpec,
    job_dir: str,
    recipe: Recipe,
    reason: SaveReason,
    position: Position,
    tables: Mapping[str, Iterable[Arrays]],
    dense: F32x2,
    number: int = 1,
    stream: LogExcerpt | None = None,
) -> Manifest:
    """Write and commit a job's first checkpoint, all from one process."""
    shard_files = write_shard_files(location, "0", tables, dense, range(spec.layout.blocks))
    manifest = new_manifest(
        spec=spec,
        job_dir=job_dir,
        recipe=recipe,
        position=position,
        unix_time=time.time(),
        number=number,
        kind="full",
        parent=None,
        reason=reason,
        loss=None,
        tables={
            name: sum(each.rows for each in shard_files if each.table == name) for name in tables
        },
        files=tuple(shard_files),
        stream=stream,
    )
    commit_checkpoint(location, manifest)
    return manifest


def new_manifest(
    *, spec: JobSpec, recipe: Recipe, position: Position, unix_time: float, **fields: Any
) -> Manifest:
    """Fill in what follows from the job and the position; `fields` are the manifest's others."""
    return Manifest(
        job=spec.id,
        time=datetime.datetime.fromtimestamp(unix_time, datetime.UTC).isoformat(
            timespec="milliseconds"
        ),
        step=step_of(position.lanes),
        examples=examples_of(position.lanes),
        position=position,
        recipe=to_tree(recipe),
        data=spec.files,
        scaling=spec.scaling,
        layout=spec.layout,
        first_step=spec.first_step,
        profile=spec.profile,
        asked=spec.asked,
        **fields,
    )
