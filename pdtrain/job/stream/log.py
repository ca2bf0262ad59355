"""A stream's `tasks/`: an entry for each piece of input, and a summary of those that are trimmed.

An entry's file is made only if it does not exist. So of two masters that log at once, one wins, and
the other reads what it wrote. The summary holds the name of a trimmed file, as a hash, only for as
long as the file exists.
"""

import re
import threading
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

import msgspec

from pdtrain.core.errors import PdtrainError, TransientError
from pdtrain.core.host.reads import reading
from pdtrain.data.input.stream.entries import (
    Entry,
    LogExcerpt,
    Mark,
    name_hash,
    pack_sizes,
    unpack_sizes,
)
from pdtrain.job.directory import JobDir
from pdtrain.storage import files

_Stored = TypeVar("_Stored")
_NAME = re.compile(r"(before-)?(\d+)\.json")


class _Summary(msgspec.Struct, frozen=True):
    mark: Mark = Mark()
    files: bytes = b""  # by `pack_sizes`


class StreamLog:
    """The log as it was last read. One thread changes it, and any may ask for an excerpt."""

    def __init__(self, job: JobDir) -> None:
        self._job, self._lock = job, threading.RLock()
        while True:  # a master may be trimming it, which writes the new summary first
            start = _newest_summary(job)
            try:
                self._load(start)
            except TransientError:
                if start == _newest_summary(job):
                    raise
            if start == _newest_summary(job):
                break

    def _load(self, start: int) -> None:
        self.start, path = start, _summary_path(self._job, start)
        self._summary = _read(path, _Summary) if start or path.exists() else _Summary()
        self.trimmed_files = unpack_sizes(self._summary.files)
        self.kept_files: dict[int, int] = {}
        self.entries: list[Entry] = []  # from `start` on
        self.catch_up()

    @property
    def end(self) -> int:
        return self.start + len(self.entries)

    @property
    def start_mark(self) -> Mark:
        return self._summary.mark

    @property
    def mark(self) -> Mark:
        return self._mark_before(self.end)

    def catch_up(self) -> None:
        """Read the entries that another master has added."""
        with self._lock:
            while self._job.task_entry(self.end).exists():
                self._add(read_stream_entry(self._job, self.end))

    def append(self, entry: Entry) -> bool:
        """Store an entry durably, unless another master has taken its number."""
        if not self.entries:
            files.make_folder(self._job.task_log)
        with self._lock:
            if is_own := files.create(self._job.task_entry(self.end), msgspec.json.encode(entry)):
                self._add(entry)
            self.catch_up()
        return is_own

    def trim(self, start: int, gone: Collection[int]) -> None:
        """Remove the entries before `start`, and forget the trimmed files that are `gone`."""
        start = max(start, self.start)
        count, trimmed = start - self.start, self.trimmed_files.copy()
        for name in gone:
            trimmed.pop(name, None)
        for entry in self.entries[:count]:
            trimmed |= _sizes_by_name(entry)
        summary = _Summary(self._mark_before(start), pack_sizes(trimmed))
        files.write(_summary_path(self._job, start), msgspec.json.encode(summary))
        with self._lock:
            self.start, self.entries, self._summary = start, self.entries[count:], summary
            self.trimmed_files = trimmed
        self.kept_files = {k: size for k, size in self.kept_files.items() if k not in trimmed}
        for number, is_summary in _stored(self._job):
            if number < start:
                path = _summary_path(self._job, number)
                files.remove(path if is_summary else self._job.task_entry(number))

    def excerpt(self, start: int, stop: int, since: int = -1) -> LogExcerpt:
        """It may leave out the files of the entries before `since`."""
        with self._lock:
            self.catch_up()
            entries = self.entries[start - self.start : stop - self.start]
            first = since - self.start if self.start <= since <= start else None
            earlier = self.trimmed_files.copy() if first is None else {}
            for entry in self.entries[first : start - self.start]:
                earlier |= _sizes_by_name(entry)
            return LogExcerpt(
                start=start,
                before=self._mark_before(start),
                entries=tuple(entries),
                earlier=pack_sizes(earlier),
            )

    def _mark_before(self, number: int) -> Mark:
        return (
            self.entries[number - self.start - 1].after if number > self.start else self.start_mark
        )

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.kept_files |= _sizes_by_name(entry)


def begin_forked_log(job: JobDir, excerpt: LogExcerpt) -> None:
    """Write the log of a job that goes on from another's checkpoint."""
    files.make_folder(job.task_log)
    summary = _Summary(excerpt.before, excerpt.earlier)
    files.write(_summary_path(job, excerpt.start), msgspec.json.encode(summary))
    for number, entry in enumerate(excerpt.entries, excerpt.start):
        files.write(job.task_entry(number), msgspec.json.encode(entry))


def read_stream_entry(job: JobDir, number: int) -> Entry:
    return _read(job.task_entry(number), Entry)


def _sizes_by_name(entry: Entry) -> dict[int, int]:
    return {name_hash(stamp.path): stamp.size for stamp in entry.stamps if entry.arrival.files}


def _summary_path(job: JobDir, start: int) -> Path:
    return job.task_log / f"before-{start:06d}.json"


def _newest_summary(job: JobDir) -> int:
    return max((number for number, is_summary in _stored(job) if is_summary), default=0)


def _stored(job: JobDir) -> list[tuple[int, bool]]:
    """Return the number of each file, and whether it is a summary."""
    names = map(_NAME.fullmatch, files.names_in(job.task_log))
    return [(int(name[2]), bool(name[1])) for name in names if name]


def _read(path: Path, kind: type[_Stored]) -> _Stored:
    try:
        with reading(str(path)):
            return msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError as error:
        raise TransientError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise PdtrainError(
            f"{path} is damaged ({error}); `pdtrain checkpoint restore JOB --job-dir NEW` goes on "
            "from the job's last checkpoint without it"
        ) from None
