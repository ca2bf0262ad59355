"""The kind of store for a path, and what one command has learned from its stores."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pdtrain.data.io.stores import http, local, other, s3
from pdtrain.data.io.stores.store import DataFile, Store
from pdtrain.data.io.stores.table_markers import TableFormat
from pdtrain.storage.files import is_url

_KEPT_BYTES = 32 << 20


def is_remote(path: str) -> bool:
    return is_url(path) and not path.startswith(local.SCHEME)


def is_chain(url: str) -> bool:
    """Say whether a URL leads through others, as to a file in an archive in a bucket."""
    return is_url(url) and "::" in re.sub(r"\[.*?\]|\?.*", "", url)  # but for IPv6 and a query


def store_type(path: str) -> type[Store]:
    if not is_remote(path):
        return local.LocalStore
    if is_chain(path):
        return other.OtherStore
    if path.startswith(s3.SCHEME):
        return s3.S3Store
    return http.HttpStore if path.startswith(http.SCHEMES) else other.OtherStore


@dataclass
class Listing:
    """What one command has asked of its stores, so that it asks for nothing twice."""

    files: dict[str, DataFile] = field(default_factory=dict)
    searches: dict[str, list[str]] = field(default_factory=dict)
    snapshots: dict[tuple[str, int | None], Any] = field(default_factory=dict)  # of Delta tables
    first_entries: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # of streams
    temporary: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    ranges: dict[tuple[DataFile, int, int], bytes] = field(default_factory=dict)
    _stores: dict[tuple[object, ...], Store] = field(default_factory=dict)
    _formats: dict[str, TableFormat | None] = field(default_factory=dict)
    _kept_bytes: int = 0

    def store_of(self, path: str) -> Store:
        key = store_type(path), *(path.split("/")[:3] if is_remote(path) else ())
        if key not in self._stores:
            self._stores[key] = store_type(path)()
        return self._stores[key]

    def table_format(self, folder: str) -> TableFormat | None:
        if folder not in self._formats:
            self._formats[folder] = self.store_of(folder).table_format(folder)
        return self._formats[folder]

    def keep(self, file: DataFile, start: int, content: bytes) -> None:
        """Keep the first remote reads. They are the samples, which are taken several times."""
        if self._kept_bytes + len(content) <= _KEPT_BYTES:
            self._kept_bytes += len(content)
            self.ranges[file, start, start + len(content)] = content


_current: list[Listing] = []
os.register_at_fork(after_in_child=_current.clear)


def current_listing() -> Listing | None:
    return next(iter(_current), None)


@contextlib.contextmanager
def one_listing() -> Iterator[Listing]:
    """Within this, every thread sees a path as it was when first listed. It may be nested."""
    if listing := current_listing():
        yield listing
        return
    _current.append(listing := Listing())
    try:
        with listing.temporary:
            yield listing
    finally:
        _current.clear()
