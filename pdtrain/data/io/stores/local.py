"""Data files on this host's disks and mounts."""

import collections
import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from pdtrain.core.errors import InputError
from pdtrain.data.io.stores.pattern import Pattern
from pdtrain.data.io.stores.store import DataFile, FileChanged, RangeReader, Store, check_same
from pdtrain.data.io.stores.table_markers import (
    ICEBERG_FOLDER,
    MARKERS,
    TableFormat,
    is_iceberg_metadata,
)

SCHEME = "file://"


def on_disk(path: str) -> str:
    return path.removeprefix(SCHEME)


def absolute(path: str) -> str:
    return (SCHEME if path.startswith(SCHEME) else "") + os.path.abspath(on_disk(path))


def _data_file(path: str, status: os.stat_result) -> DataFile:
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file; training reads a file more than once")
    return DataFile(path, status.st_size, str(status.st_mtime_ns))


class LocalStore(Store):
    """Plain paths, and `file://` URLs."""

    def spelled(self, folder: str) -> str:
        return absolute(folder).removesuffix("/") + "/"

    def describe(self, paths: list[str]) -> list[DataFile]:
        found = []
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
                if not stat.S_ISDIR((status := os.stat(on_disk(path))).st_mode):
                    found.append(_data_file(path, status))
        return found

    def search(self, pattern: Pattern) -> list[DataFile]:
        if not os.path.isdir(on_disk(pattern.folder)):
            return []
        return list(self._walk(pattern, ""))

    def _walk(self, pattern: Pattern, below: str) -> Iterator[DataFile]:
        with os.scandir(on_disk(pattern.folder) + below) as listing:
            entries = collections.deque(listing)
        while entries:
            entry = entries.popleft()  # it would keep its `stat`, which takes a kilobyte
            name = below + entry.name
            with contextlib.suppress(FileNotFoundError):  # a stream's old files are being deleted
                if entry.is_dir():
                    if pattern.enters(name):
                        yield from self._walk(pattern, f"{name}/")
                elif pattern.selects(path := pattern.folder + name):
                    is_broken = entry.is_symlink() and not os.path.exists(entry)
                    yield DataFile(path, -1, "") if is_broken else _data_file(path, entry.stat())

    def table_format(self, folder: str) -> TableFormat | None:
        for marker, kind in MARKERS.items():
            if os.path.isdir(f"{on_disk(folder)}/{marker}"):
                return kind
        with contextlib.suppress(OSError):
            if any(map(is_iceberg_metadata, os.listdir(f"{on_disk(folder)}/{ICEBERG_FOLDER}"))):
                return "Iceberg"
        return None

    @staticmethod
    def open(file: DataFile) -> RangeReader:
        return _LocalReader(file)


class _LocalReader(RangeReader):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._opened = open(on_disk(file.path), "rb", buffering=0)  # noqa: SIM115
        try:
            self._check()
        except BaseException:
            self.close()
            raise

    def read(self, start: int, end: int) -> bytes:
        content = b""
        try:
            while start + len(content) < end:  # one call reads 2 GiB at most
                at = start + len(content)
                if not (more := os.pread(self._opened.fileno(), end - at, at)):
                    raise FileChanged(self.file.path)
                content += more
        except OSError as error:
            if error.errno == errno.ESTALE:  # another host has replaced or removed it
                self._check()
            raise
        self._check()
        return content

    def _check(self) -> None:
        """Go by the name: the open file would not show that it was replaced, moved or removed."""
        status = os.stat(on_disk(self.file.path))
        check_same(self.file, status.st_size, str(status.st_mtime_ns))

    def close(self) -> None:
        self._opened.close()
