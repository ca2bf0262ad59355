"""Finding the version that has replaced a loaded model, and the deltas that lead to it."""

from pdtrain.checkpoint.reader import Checkpoint, open_checkpoint
from pdtrain.job.catalog import read_catalog
from pdtrain.job.spec import checkpoint_at, read_job_id
from pdtrain.serving.saved_model import SavedModel, open_model


def has_versions(saved: SavedModel) -> bool:
    """Say whether it was named by a job or a published folder, which may move on to another."""
    return bool(saved.named_by_job if isinstance(saved, Checkpoint) else saved.published)


def successor(saved: SavedModel) -> SavedModel | None:
    """Return the job's head or the folder's current model, unless that is still this one."""
    if not isinstance(saved, Checkpoint):
        if saved.published is None:
            return None
        folder = saved.published[0]
        if (version := folder.read()) and folder.path_of(version.current) == saved.location:
            return None
        return open_model(folder.location)
    if (job := saved.named_by_job) is None:
        return None
    if job.exists() and read_job_id(job) == saved.manifest.job:
        entry = read_catalog(job).head_entry
        if entry and saved.manifest.is_listed_as(entry):  # this spares reading a manifest
            return None
    head = open_checkpoint(job.path)
    return None if head.manifest.checksum == saved.manifest.checksum else head


def versions_between(old: SavedModel, new: SavedModel) -> list[SavedModel]:
    """Return the versions through which `old` best gets to `new`, oldest first and with `new`.

    Those are the deltas after `old`, or else a later full checkpoint and its deltas.
    """
    if not (isinstance(old, Checkpoint) and isinstance(new, Checkpoint)):
        return [new]
    link, way, folder = new, [new], new.location.rpartition("/")[0]
    while link.manifest.kind == "delta" and not tells_changes(old, link):
        if (number := link.manifest.parent or 0) <= old.manifest.number:
            return [new]  # after a restore, or in another job
        parent = Checkpoint(checkpoint_at(folder, number), new.named_by_job)
        if not tells_changes(parent, link):
            return [new]  # whose own chain says what is wrong
        way.append(link := parent)
    return [*reversed(way)]


def tells_changes(old: SavedModel, new: SavedModel) -> bool:
    if not (isinstance(old, Checkpoint) and isinstance(new, Checkpoint)):
        return False
    return new.manifest.tells_changes_from(old.manifest)


def predicts_alike(old: SavedModel, new: SavedModel) -> bool:
    """Say whether two versions differ only in their weights."""
    if (
        isinstance(old, Checkpoint)
        and isinstance(new, Checkpoint)
        and old.manifest.recipe == new.manifest.recipe
    ):
        new.recipe = old.recipe  # to read it again would hold up predictions
    return _all_but_weights(old) == _all_but_weights(new)


def _all_but_weights(saved: SavedModel) -> tuple[object, ...]:
    described, recipe = saved.manifest if isinstance(saved, Checkpoint) else saved, saved.recipe
    return described.scaling, described.profile, recipe.data, recipe.model, recipe.tables
