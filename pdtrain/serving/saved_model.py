"""Opening what a user calls MODEL: a checkpoint, a job, a published folder or an export."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

from pdtrain.checkpoint.manifest import MANIFEST, CorruptCheckpoint
from pdtrain.checkpoint.owner import owner_of
from pdtrain.checkpoint.published_folder import PublishedFolder, Version
from pdtrain.checkpoint.reader import Checkpoint, IsAnExport, IsPublished, open_checkpoint
from pdtrain.core.builtin.metrics import nested_by_label
from pdtrain.core.errors import PdtrainError
from pdtrain.data.parse.scaling import Scaling
from pdtrain.job.spec import read_spec
from pdtrain.serving.exported_model import ExportedModel, open_export
from pdtrain.storage import files

SavedModel = Checkpoint | ExportedModel
T = TypeVar("T")


def open_model(argument: str | os.PathLike[str]) -> SavedModel:
    """Read a model's description. Its weights are read later, and may be gone by then."""
    return read_model(argument, lambda saved: saved)


def read_model(argument: str | os.PathLike[str], read: Callable[[SavedModel], T]) -> T:
    """Open a model and call `read` with it: again, should its job or folder drop it meanwhile."""
    saved: SavedModel
    try:
        saved = open_checkpoint(argument)
    except IsAnExport as export:
        saved = ExportedModel(export.location, export.manifest)
    except IsPublished as published:
        return _read_current(published.folder, read)
    while True:
        try:
            return read(saved)
        except CorruptCheckpoint:
            if not isinstance(saved, Checkpoint) or not (job := saved.named_by_job):
                raise
            if files.exists(files.join(saved.location, MANIFEST)):
                raise
            if (head := open_checkpoint(job.path)).location == saved.location:
                raise
            saved = head


def recorded_metrics(saved: SavedModel) -> dict[str, Any] | None:
    """Return its job's evaluation of this very model, if there was one."""
    if isinstance(saved, ExportedModel):
        return saved.eval
    history = saved.manifest.position.history
    is_current = history and history[-1].step == saved.manifest.step
    return (nested_by_label(history[-1].metrics) or None) if is_current else None


def recorded_source_metrics(saved: SavedModel, digest: str) -> dict[str, Any] | None:
    """If its job began from the model of this digest: that one's metrics on the same rows."""
    if isinstance(saved, ExportedModel) or not (history := saved.manifest.position.history):
        return None
    with contextlib.suppress(PdtrainError):  # a checkpoint is complete without its job
        job = saved.named_by_job or owner_of(saved.location)
        origin = read_spec(job).source if job else None
        if origin and (origin.digest, origin.eval_digest) == (digest, history[-1].eval_digest):
            return origin.eval
    return None


def scaling_of(saved: SavedModel) -> Scaling:
    return saved.manifest.scaling if isinstance(saved, Checkpoint) else saved.scaling


def open_current(folder: PublishedFolder, version: Version) -> ExportedModel:
    model = open_export(folder.path_of(version.current))
    model.published = folder, version.number
    return model


def _read_current(folder: PublishedFolder, read: Callable[[SavedModel], T]) -> T:
    while version := folder.read():
        try:
            return read(open_current(folder, version))
        except PdtrainError:
            if folder.newest_number() == version.number:
                raise
    raise PdtrainError(f"nothing has been published in {folder.location}")
