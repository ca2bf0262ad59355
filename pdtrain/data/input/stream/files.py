"""A stream's entries from the files that appear in folders, on a disk or in a store."""

import collections

from msgspec.structs import replace

from pdtrain.core.errors import InputError, TransientError
from pdtrain.core.stream import Backlog, Deletable
from pdtrain.data.input.direct.estimate import stamps_of
from pdtrain.data.input.stream.arrivals import Arrival, ArrivalWatcher, list_followed, skipped_by
from pdtrain.data.input.stream.entries import Entry, LoggedInput, name_hash, plan_entry
from pdtrain.data.input.stream.start_after import before_the_start
from pdtrain.data.io.byte_source import FileChanged
from pdtrain.data.io.listing import DataFile
from pdtrain.data.io.natural_sort import natural_order, natural_sorted
from pdtrain.data.io.stamp import FileStamp, name_files
from pdtrain.recipe.schema import Recipe


class FileSource:
    """A `StreamSource` of files. One is new if the log does not know its name."""

    most_ahead = 256

    def __init__(self, recipe: Recipe) -> None:
        self.notices: list[str] = []
        self.incomplete: str | None = None
        self._recipe, self._watcher = recipe, ArrivalWatcher(recipe.data)
        self._is_skipped, self._is_early = skipped_by(recipe.data), before_the_start(recipe.data)
        self._early: set[str] = set()  # the listed files that `data.start_after` leaves out
        self._ready: collections.deque[Arrival] = collections.deque()
        self._backlog = Backlog(0.0)
        self._rows_per_byte = 0.0  # of the last entry
        self._gone: set[int] = set()
        self._changed: set[str] = set()
        self._logged: list[tuple[int, str]] = []  # the listed files that the log has
        self._first_new: str | None = None

    def look(self, log: LoggedInput, wall: float) -> None:
        listed, new, changed = list_followed(self._recipe.data), [], set()
        early, self._logged = set(), []
        for file in listed:
            name = name_hash(file.path)
            if (size := log.kept_files.get(name, log.trimmed_files.get(name))) is not None:
                self._logged.append((name, file.path))
                changed |= {file.path} if size != file.size else set()
            elif self._is_skipped(file.path):
                continue
            elif file.path in self._early or self._is_early(file.path):
                early.add(file.path)
            else:
                new.append(file)
        if fresh := natural_sorted(early - self._early):
            self.notices.append(f"data.start_after leaves out {name_files(fresh[::-1])}")
        self._early = early
        # A folder that is not mounted just now looks empty.
        self._gone = log.trimmed_files.keys() - dict(self._logged).keys() if listed else set()
        if fresh := sorted(changed - self._changed):
            self.notices.append(
                f"{name_files(fresh)} changed after it was taken for complete, and is not learnt "
                "again. Give new rows a new name, and see data.settle and data.done_file"
            )
        self._changed = changed
        folders = {path.rpartition("/")[0] for _, path in self._logged}
        self._ready = collections.deque(self._watcher.arrivals(new, folders, wall))
        self.incomplete = self._watcher.incomplete
        waiting = [each for each in self._watcher.waiting() if each.files[0].size]
        self._first_new = self._watcher.first_new
        since = min((each.since for each in waiting), default=wall)
        self._backlog = Backlog(since, len(waiting), sum(each.files[0].size for each in waiting))

    def next_entry(self, log: LoggedInput, number: int) -> Entry | None:
        if not self._ready:
            return None
        (files, since), mark, backlog = self._ready.popleft(), log.mark, self._backlog
        # Another master may have logged them since the last look.
        if any(name_hash(file.path) in log.kept_files for file in files) or not (
            stamps := self._stamps(files)
        ):
            self._ready.clear()
            return None
        self._watcher.forget(files)
        size, rows = sum(each.size for each in stamps), sum(each.rows for each in stamps)
        self._rows_per_byte = rows / size
        oldest = self._ready[0].since if self._ready else backlog.since
        self._backlog = Backlog(oldest, backlog.files - len(files), backlog.bytes - size)
        last = natural_order(mark.last)
        if late := [file.path for file in files if natural_order(file.path) < last]:
            self.notices += [f"{name_files(late)} came late, after {mark.last}"] * (
                not mark.late_files  # the others are only counted
            )
        after = replace(
            mark,
            last=max(mark.last, files[-1].path, key=natural_order),
            files=mark.files + len(files),
            late_files=mark.late_files + len(late),
        )
        tasks, arrival = plan_entry(stamps, self._recipe, number), (since, len(files), size, rows)
        return Entry(stamps=tuple(stamps), tasks=tasks, arrival=Backlog(*arrival), after=after)

    def backlog(self) -> Backlog:
        return replace(self._backlog, rows=round(self._backlog.bytes * self._rows_per_byte))

    def deletable(self, log: LoggedInput) -> Deletable:
        count, last = (
            sum(name in log.trimmed_files for name, _ in self._logged),
            log.start_mark.last,
        )
        needs_earlier = log.mark.late_files > log.start_mark.late_files or (
            self._first_new is not None and natural_order(self._first_new) < natural_order(last)
        )
        return Deletable(files=count, through=None if needs_earlier else last or None)

    def gone_files(self) -> set[int]:
        return self._gone

    def _stamps(self, files: list[DataFile]) -> list[FileStamp]:
        """Return nothing if one of the files has changed since it was listed."""
        try:
            return stamps_of(files, self._recipe)
        except FileChanged:
            return []
        except InputError as error:
            if isinstance(error, TransientError):
                raise
        # A trainer will name the damaged file, once all before it has been learnt.
        return [FileStamp(file.path, 1, file.version, file.size, ()) for file in files]
