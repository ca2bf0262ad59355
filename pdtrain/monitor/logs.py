"""The nodes' logs, merged by time."""

import heapq
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pdtrain.control.jobs import has_processes
from pdtrain.core.errors import InputError, did_you_mean
from pdtrain.core.host.clock import polling
from pdtrain.job.directory import JobDir

_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z) (.*)", re.DOTALL)
_CHUNK_BYTES = 1 << 16
_LONGEST_LINE = 1 << 20  # a longer one comes in pieces
_POLL_SECONDS = 0.2


class LogLine(NamedTuple):
    """One line of a node's log."""

    time: str  # in UTC, so that it sorts; a line without one has that of the line before
    node: str
    text: str


class _LogReader:
    """One file, read a chunk at a time and not kept open: there may be thousands."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._time = path, 0, ""

    def new_lines(self, is_complete: bool) -> Iterator[LogLine]:
        """Unless the file is complete, leave a line that is half written for later."""
        rest = b""
        if self._offset and not self._read(self._offset - 1):  # a stream's log has been rotated
            self._offset = 0
        while chunk := self._read(self._offset + len(rest)):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                self._offset += len(line) + 1
                yield self._parse(line)
            if len(rest) > _LONGEST_LINE:
                self._offset += len(rest)
                yield self._parse(rest)
                rest = b""
        if rest and is_complete:
            self._offset += len(rest)
            yield self._parse(rest)

    def _read(self, offset: int) -> bytes:
        try:
            with open(self._path, "rb") as file:
                return os.pread(file.fileno(), _CHUNK_BYTES, offset)
        except FileNotFoundError:
            return b""

    def _parse(self, raw: bytes) -> LogLine:
        text = raw.decode(errors="backslashreplace")
        if stamped := _STAMPED.match(text):
            self._time, text = stamped.groups()
        return LogLine(self._time, self._path.stem, text)


def merged_lines(job: JobDir, nodes: Sequence[str], follow: bool) -> Iterator[LogLine]:
    """Yield the lines of these nodes or roles, or of all. Following ends with the job."""
    known = sorted({path.stem for path in job.log_files()})
    for name in nodes:
        may_come = follow and re.fullmatch(r"master|(pserver|trainer)(-\d+)?", name)
        if not may_come and not any(_is_wanted(each, [name]) for each in known):
            there = f"there are {', '.join(known[:12])}" if known else "no node has started"
            raise InputError(f"{job} has no log of {name}{did_you_mean(name, known)}; {there}")
    logs: dict[Path, _LogReader] = {}
    for _ in polling(math.inf, _POLL_SECONDS):
        is_last = not (follow and has_processes(job))
        for path in job.log_files():
            if path not in logs and _is_wanted(path.stem, nodes):
                logs[path] = _LogReader(path)
        streams = [log.new_lines(is_last) for log in logs.values()]
        yield from heapq.merge(*streams, key=lambda line: line.time)
        if is_last:
            return


def _is_wanted(name: str, nodes: Sequence[str]) -> bool:
    return not nodes or name in nodes or name.partition("-")[0] in nodes
