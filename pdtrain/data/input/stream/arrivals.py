"""Which files of the followed folders are new and complete, in the order of their names.

A listing is no snapshot: it may show a file and miss one that came just before. So a file counts
only once an earlier listing has shown it too, and until then it holds up those with later names.
"""

import functools
import posixpath
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pdtrain.core.errors import UnreadableInput
from pdtrain.core.host.reads import reading
from pdtrain.data.input.stream.completeness import is_complete
from pdtrain.data.io.listing import DataFile, pattern_of
from pdtrain.data.io.natural_sort import natural_order
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stores.known_stores import Listing, is_remote
from pdtrain.recipe.data import Data
from pdtrain.recipe.units import seconds

_LONGEST_HOLD_SECONDS = 60.0  # then later files pass one that is still being written


class Arrival(NamedTuple):
    """The files of one entry."""

    files: list[DataFile]
    since: float  # when the first of them was first listed


class _Sighting(NamedTuple):
    file: DataFile
    order: tuple[str, str]
    first_at: float
    unchanged_since: float
    is_complete: bool = False


def list_followed(data: Data) -> list[DataFile]:
    """Return the data files that are there now. A folder that is not there has none."""
    listing, found = Listing(), dict[str, DataFile]()
    for path in as_list(data.train):
        try:
            with reading(path):
                files = listing.store_of(path).search(pattern_of(path, listing))
        except OSError as error:
            raise UnreadableInput(error.filename or path, error) from None
        found |= {file.path: file for file in files if file.size >= 0}
    return [file for path, file in found.items() if path.rpartition("/")[2] != data.done_file]


def skipped_by(data: Data) -> Callable[[str], bool]:
    """A stream's `data.skip` may name files, folders and globs that do not exist yet."""
    names = set(as_list(data.skip))
    patterns = [pattern_of(path, Listing()) for path in names]
    return lambda path: path in names or any(each.selects(path) for each in patterns)


class ArrivalWatcher:
    """Compares each listing with the one before."""

    def __init__(self, data: Data) -> None:
        self.incomplete: str | None = None  # the first file or folder that is being written
        self.is_undecided = False  # a file may count soon, without any change
        self._data, self._settle = data, seconds(data.settle)
        self._roots = [pattern_of(path, Listing()).folder for path in as_list(data.train)]
        self._sightings: dict[str, _Sighting] = {}  # of the new files, in order
        self._done: set[str] = set()  # folders that had their done-file before this listing
        self._unclosed: set[str] = set()  # the files of other folders

    @property
    def first_new(self) -> str | None:
        return next(iter(self._sightings), None)

    def waiting(self) -> list[Arrival]:
        """Return each new file of the last listing, complete or not, if it lacks no done-file."""
        sightings = (each for path, each in self._sightings.items() if path not in self._unclosed)
        return [Arrival([each.file], each.first_at) for each in sightings]

    def forget(self, files: list[DataFile]) -> None:
        for file in files:
            self._sightings.pop(file.path, None)

    def arrivals(self, new: list[DataFile], old_folders: set[str], wall: float) -> list[Arrival]:
        """Take a listing's files that are in no entry yet, and the folders of its others."""
        before, self.incomplete, self.is_undecided = self._sightings, None, False
        sightings = [self._sight(file, before.get(file.path), wall) for file in new]
        sightings.sort(key=lambda each: each.order)
        self._sightings = {each.file.path: each for each in sightings}
        if self._data.done_file:
            return list(self._closed_groups(old_folders, before, wall))
        arrivals = []
        for each in sightings:
            if self._is_complete(each, before, wall):
                arrivals += [Arrival([each.file], each.first_at)] if each.file.size else []
            elif self._holds_up_others(each.file.path, each.first_at, wall):
                break
        return arrivals

    def _sight(self, file: DataFile, last: _Sighting | None, wall: float) -> _Sighting:
        if last is None:
            return _Sighting(file, natural_order(file.path), wall, wall)
        return last if last.file == file else _Sighting(file, last.order, last.first_at, wall)

    def _is_complete(self, each: _Sighting, before: dict[str, _Sighting], wall: float) -> bool:
        path = each.file.path
        if before.get(path) is not each:
            return False
        if not each.is_complete and not is_remote(path):  # an object appears whole
            with reading(path):
                if not is_complete(each.file, wall - each.unchanged_since, self._settle, wall):
                    return False
            # An empty file may be opened again to be filled.
            self._sightings[path] = each._replace(is_complete=each.file.size > 0)
        return True

    def _holds_up_others(self, name: str, since: float, wall: float) -> bool:
        self.incomplete, self.is_undecided = self.incomplete or name, True
        return wall - since < _LONGEST_HOLD_SECONDS + 5 * self._settle

    def _closed_groups(
        self, old_folders: set[str], before: dict[str, _Sighting], wall: float
    ) -> Iterator[Arrival]:
        """A file belongs to the nearest folder above it that has the done-file."""
        above = functools.cache(self._folders_above)
        folders = {path: above(posixpath.dirname(path)) for path in self._sightings}
        was_done, self._done = self._done, self._with_done_file(set().union(*folders.values()))
        groups: dict[str, list[_Sighting]] = {}
        self._unclosed.clear()
        for path, each in self._sightings.items():
            if folder := next((each for each in folders[path] if each in self._done), None):
                groups.setdefault(folder, []).append(each)
            else:
                self.incomplete = self.incomplete or posixpath.dirname(path)
                self._unclosed.add(path)
        # The done-file says nothing of files that are added to its folder later.
        reopened = set().union(*map(above, old_folders))
        for folder, group in groups.items():
            since = min(each.first_at for each in group)
            if folder not in was_done:
                self.is_undecided = True
                return
            if folder not in reopened or all(self._is_complete(n, before, wall) for n in group):
                if files := [each.file for each in group if each.file.size]:
                    yield Arrival(files, since)
            elif self._holds_up_others(folder, since, wall):
                return

    def _folders_above(self, folder: str) -> list[str]:
        """Return a folder and its parents, up to the one that is followed."""
        folders = []
        while f"{folder}/".startswith(tuple(self._roots)) and folder:
            folders.append(folder)
            folder = folder.rpartition("/")[0]
        return folders

    def _with_done_file(self, folders: set[str]) -> set[str]:
        listing, found = Listing(), set()
        for folder in folders:
            path = f"{folder}/{self._data.done_file}"
            try:
                with reading(path):
                    is_done = folder in self._done or listing.store_of(path).describe([path])
            except OSError as error:
                raise UnreadableInput(path, error) from None
            found |= {folder} if is_done else set()
        return found
