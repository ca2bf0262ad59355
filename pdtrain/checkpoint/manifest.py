"""A checkpoint's manifest: its fields, its checksum, and reading it."""

import hashlib
from typing import Any, Literal

import msgspec

from pdtrain.core.dense_layout import DenseLayout
from pdtrain.core.errors import PdtrainError, TransientError
from pdtrain.core.host.reads import reading
from pdtrain.core.progress import Position, days_of, entries_learnt
from pdtrain.data.input.stream.entries import LogExcerpt
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.profile.stored import Profile
from pdtrain.job.catalog import CatalogEntry, SaveReason, StreamPlace
from pdtrain.storage import files
from pdtrain.storage.shard_file import ShardFile

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_BLANK = "0" * 64


class CorruptCheckpoint(PdtrainError):
    """A checkpoint cannot be used. The message names the file."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The description of one checkpoint: its job, its place in the data, and its files."""

    format_version: int = FORMAT_VERSION
    checksum: str = _BLANK  # SHA-256 of this file, with zeros in this place
    job: str  # the id of the job that wrote it
    job_dir: str
    number: int
    kind: Literal["full", "delta"]  # a delta holds the rows that changed since its parent
    parent: int | None  # the job's head when it was saved
    reason: SaveReason
    time: str  # ISO 8601
    step: int
    examples: int
    loss: float | None  # the mean training loss since the parent
    tables: dict[str, int]  # the rows of each, with those that a delta leaves to its parents
    position: Position
    recipe: dict[str, Any]
    data: tuple[FileStamp, ...]
    scaling: Scaling
    layout: DenseLayout
    files: tuple[ShardFile, ...]
    first_step: int = 0  # from which the job's schedule counts
    profile: Profile | None = None  # of the job's training data; 0.1.0 stored none
    stream: LogExcerpt | None = None
    asked: dict[str, Any] | None = None  # see `JobSpec`

    def descends_from(self, parent: "Manifest") -> bool:
        """A copy of a job builds on what its original saved, and its id extends the original's."""
        return self.parent == parent.number and f"{self.job}-".startswith(f"{parent.job}-")

    def tells_changes_from(self, parent: "Manifest") -> bool:
        """A delta does, and so does a stream's full checkpoint, unless all rows have aged."""
        has_aged = days_of(self.position.lanes) != days_of(parent.position.lanes)
        has_them_apart = self.stream is not None and not has_aged
        return self.descends_from(parent) and (self.kind == "delta" or has_them_apart)

    def is_listed_as(self, entry: CatalogEntry) -> bool:
        """Whether this is the checkpoint that a job's catalog has under its number."""
        listed = (entry.number, entry.reason, entry.step, entry.examples)
        return (self.number, self.reason, self.step, self.examples) == listed

    def catalog_entry(self) -> CatalogEntry:
        lanes = self.position.lanes
        return CatalogEntry(
            number=self.number,
            reason=self.reason,
            is_delta=self.kind == "delta",
            parent=self.parent,
            step=self.step,
            examples=self.examples,
            loss=self.loss,
            loss_sums=(sum(lane.loss for lane in lanes), sum(lane.weight for lane in lanes)),
            epochs=len(self.position.history),
            queue=self.position.queue,
            stream=self._stream_place() if self.recipe["data"].get("follow") else None,
        )

    def _stream_place(self) -> StreamPlace:
        lanes, progressive = self.position.lanes, self.position.progressive
        return StreamPlace(
            entries=entries_learnt(lanes),
            pushes=sum(lane.pushes for lane in lanes),
            days=days_of(lanes),
            bytes=sum(file.bytes for file in self.files),
            progressive=progressive.metrics if progressive else None,
        )


def encode_manifest(manifest: Manifest) -> bytes:
    blank = msgspec.structs.replace(manifest, checksum=_BLANK)
    raw = msgspec.json.format(msgspec.json.encode(blank), indent=1) + b"\n"
    checksum = hashlib.sha256(raw).hexdigest()
    return raw.replace(_BLANK.encode(), checksum.encode(), 1)


def read_manifest(location: str) -> Manifest:
    path = files.join(location, MANIFEST)
    raw = read_file(path)
    try:
        tree = msgspec.json.decode(raw, type=dict[str, Any])
        version, checksum = tree.get("format_version"), str(tree.get("checksum"))
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CorruptCheckpoint(
                f"{path} has format version {version}, and this pdtrain reads up to version "
                f"{FORMAT_VERSION}; upgrade pdtrain"
            )
        blank = raw.replace(checksum.encode(), _BLANK.encode(), 1)
        if hashlib.sha256(blank).hexdigest() != checksum:
            raise CorruptCheckpoint(f"{path} is damaged: it does not match its checksum")
        return msgspec.json.decode(raw, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CorruptCheckpoint(f"{path} is damaged: {error}") from None


def read_file(path: str) -> bytes:
    try:
        with reading(path):
            return files.read(path)
    except FileNotFoundError:
        raise CorruptCheckpoint(f"{path} is missing") from None
    except OSError as error:
        # It may be readable later, so this is no reason to fall back to an older checkpoint.
        raise TransientError(f"cannot read {path}: {error.strerror or error}") from None
