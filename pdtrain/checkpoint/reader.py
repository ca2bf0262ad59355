"""Opening and reading a checkpoint, on any number of pservers. Every byte is checked first."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pdtrain.checkpoint.manifest import (
    MANIFEST,
    CorruptCheckpoint,
    Manifest,
    read_file,
    read_manifest,
)
from pdtrain.checkpoint.owner import original_of
from pdtrain.checkpoint.published_folder import MODELS, PublishedFolder
from pdtrain.core.arrays import U64, F32x2
from pdtrain.core.buckets import BUCKETS, buckets_of
from pdtrain.core.dense_layout import BLOCK
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir
from pdtrain.job.spec import checkpoint_at, checkpoints_folder, read_spec
from pdtrain.recipe.load import from_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files
from pdtrain.storage.shard_file import ShardFile
from pdtrain.tables.row_chunks import RowChunk, row_hashes, select

ALL_BUCKETS = range(BUCKETS)


class IsAnExport(InputError):
    """An export was named where a checkpoint is needed."""

    def __init__(self, location: str, manifest: dict[str, Any]) -> None:
        super().__init__(
            f"{location} is an export, which has no optimizer state and no place in the data. "
            "This command needs a checkpoint: name the job that it was exported from"
        )
        self.location, self.manifest = location, manifest


class IsPublished(InputError):
    """A published folder was named where a checkpoint is needed."""

    def __init__(self, folder: PublishedFolder) -> None:
        super().__init__(
            f"{folder.location} is a published folder, whose models have no optimizer state. This "
            "command needs a checkpoint: name the one that the model was published from, which "
            "`pdtrain publish --history` shows"
        )
        self.folder = folder


class NoCheckpointYet(InputError):
    """A job was named that has saved nothing so far."""


class Checkpoint:
    """A committed checkpoint, opened for reading."""

    def __init__(self, location: str, job: JobDir | None = None) -> None:
        self.location = location.rstrip("/")  # an absolute path or a URL
        self.manifest: Manifest = read_manifest(location)
        self.named_by_job = job  # the job whose head it is, where the user named only the job

    @functools.cached_property
    def recipe(self) -> Recipe:
        return from_tree(self.manifest.recipe)

    @functools.cached_property
    def chain(self) -> list["Checkpoint"]:
        """This checkpoint and those that it needs, newest first. The last is a full one."""
        chain = [self]
        while chain[-1].manifest.kind == "delta":
            number = chain[-1].manifest.parent
            assert number is not None
            parent = Checkpoint(checkpoint_at(self.location.rpartition("/")[0], number))
            if not chain[-1].manifest.descends_from(parent.manifest):
                raise CorruptCheckpoint(
                    f"{parent.location} is not the parent of {chain[-1].location}"
                )
            chain.append(parent)
        return chain

    def rows(self, table: str, buckets: range = ALL_BUCKETS) -> Iterator[RowChunk]:
        """Stream a table's rows, each once and as of this checkpoint, in no set order."""
        newer: U64 = np.empty(
            0, np.uint64
        )  # sorted: the keys that a later delta changed or evicted
        for checkpoint in self.chain:
            superseded = [newer]
            for file in checkpoint._files_of(table, buckets):
                chunk = checkpoint._read(file)
                keys = chunk["keys"] if "keys" in chunk else chunk["evicted"]
                wanted = np.ones(len(keys), bool)
                if file.span[0] < buckets.start or file.span[1] > buckets.stop:
                    bucket = buckets_of(keys)
                    wanted &= (bucket >= buckets.start) & (bucket < buckets.stop)
                if len(newer):
                    wanted &= newer.take(newer.searchsorted(keys), mode="clip") != keys
                if checkpoint.manifest.kind == "delta":
                    superseded.append(keys[wanted])
                if "keys" in chunk and wanted.any():
                    yield chunk if wanted.all() else select(chunk, wanted)
            newer = np.sort(np.concatenate(superseded))

    def own_chunks(self, table: str) -> Iterator[RowChunk]:
        """Stream this checkpoint's files alone: for a delta, changed rows and evicted keys."""
        return map(self._read, self._files_of(table, ALL_BUCKETS))

    def changed_chunks(self, table: str) -> Iterator[RowChunk]:
        """Stream what differs from the parent, where the manifest `tells_changes_from` that."""
        return (
            self._read(each) for each in self._files_of(table, ALL_BUCKETS) if not each.unchanged
        )

    def dense(self, blocks: range | None = None) -> F32x2:
        """Return dense blocks (default: all): the parameters in row 0, then optimizer state."""
        blocks = range(self.manifest.layout.blocks) if blocks is None else blocks
        arrays = 1 + self.recipe.train.optimizer.state_arrays
        state = np.zeros((arrays, len(blocks) * BLOCK), np.float32)
        for file in self._files_of(None, blocks):
            first, end = max(blocks.start, file.span[0]), min(blocks.stop, file.span[1])
            here, there = (
                slice((first - base) * BLOCK, (end - base) * BLOCK)
                for base in (blocks.start, file.span[0])
            )
            state[:, here] = self._read(file)["state"][:, there]
        return state

    def digest(self) -> str:
        """Hash all parameters and optimizer state, whatever the order of the rows."""
        digest = hashlib.sha256(self.dense().data)
        for table in sorted(self.manifest.tables):
            total = np.zeros(3, np.uint64)
            for chunk in self.rows(table):
                total[:2] += row_hashes(chunk).sum(axis=0, dtype=np.uint64)
                total[2] += len(chunk["keys"])
            digest.update(table.encode() + b"\0" + total.tobytes())
        return digest.hexdigest()

    def verify(self) -> None:
        """Read every file that this checkpoint needs. An error names each bad one."""
        errors = []
        for checkpoint in self.chain:
            for file in checkpoint.manifest.files:
                try:
                    if file.table is not None or checkpoint is self:
                        checkpoint._checked_bytes(file)
                except CorruptCheckpoint as error:
                    errors.append(str(error))
        if errors:
            raise CorruptCheckpoint("\n".join(errors))

    def _files_of(self, table: str | None, span: range) -> list[ShardFile]:
        return [
            file
            for file in self.manifest.files
            if file.table == table and max(file.span[0], span.start) < min(file.span[1], span.stop)
        ]

    def _read(self, file: ShardFile) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load(self._checked_bytes(file))

    def _checked_bytes(self, file: ShardFile) -> bytes:
        path = files.join(self.location, os.path.basename(file.name))
        raw = read_file(path)
        if len(raw) != file.bytes:
            raise CorruptCheckpoint(
                f"{path} is damaged: it has {len(raw):,} bytes, not {file.bytes:,}"
            )
        if hashlib.sha256(raw).hexdigest() != file.sha256:
            raise CorruptCheckpoint(f"{path} is damaged: it does not match its checksum")
        return raw


def open_checkpoint(argument: str | os.PathLike[str]) -> Checkpoint:
    """Open what a user calls CHECKPOINT: a checkpoint's folder, or a job, which means its head."""
    location = locate_checkpoint_or_job(os.fspath(argument))
    if isinstance(location, str):
        try:
            return Checkpoint(location)
        except CorruptCheckpoint:
            _refuse_an_export(location)
            raise
    head = read_catalog(location).head_entry
    if head is None:
        raise NoCheckpointYet(f"the job {location} has no checkpoint yet")
    path = checkpoint_at(checkpoints_folder(location, read_spec(location)), head.number)
    try:
        checkpoint = Checkpoint(path, location)
    except CorruptCheckpoint as fault:
        if (original := original_of(location)) and not files.exists(files.join(path, MANIFEST)):
            copy = f"{location} is a copy of the job that was launched in {original}"
            raise CorruptCheckpoint(f"{fault}; {copy}, which may have removed it") from None
        raise
    if not checkpoint.manifest.is_listed_as(head):
        raise CorruptCheckpoint(
            f"{path} is not the checkpoint that {location} saved there at step {head.step:,}: "
            f"it has step {checkpoint.manifest.step:,}, and is from {checkpoint.manifest.job_dir}. "
            f"`pdtrain checkpoint list {location}` shows the job's others"
        )
    return checkpoint


def _refuse_an_export(location: str) -> None:
    with contextlib.suppress(CorruptCheckpoint, msgspec.DecodeError, UnicodeError):
        tree = msgspec.json.decode(read_file(files.join(location, MANIFEST)), type=dict[str, Any])
        if "key_rule" in tree and "checksum" not in tree:
            raise IsAnExport(location, tree) from None


def locate_checkpoint_or_job(argument: str) -> str | JobDir:
    """Return the checkpoint's folder (even a damaged one) or the job that an argument names."""
    location = argument.rstrip("/") if files.is_url(argument) else os.path.abspath(argument)
    try:
        names = files.names_in(location)
    except OSError as error:
        raise PdtrainError(f"cannot read {argument}: {error.strerror or error}") from None
    if MANIFEST in names or any(name.endswith(".safetensors") for name in names):
        return location
    if MODELS in names and (published := PublishedFolder(location)).newest_number():
        raise IsPublished(published)
    if files.is_url(argument):
        raise InputError(f"there is no checkpoint at {argument}")
    if (owner := JobDir.at(os.path.dirname(os.path.dirname(location)))).exists():
        raise InputError(
            f"there is no checkpoint at {argument}; `pdtrain checkpoint list {owner}` lists them"
        )
    return JobDir.open(argument)
