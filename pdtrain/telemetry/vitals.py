"""What a node says of its own health in each heartbeat."""

from collections.abc import Mapping
from typing import Any

import msgspec

from pdtrain.core.data_warning import DataWarning
from pdtrain.telemetry.identity import node_name
from pdtrain.telemetry.timers import TimerSummary


class TableSize(msgspec.Struct, frozen=True):
    """The size of one pserver's part of a table."""

    rows: int
    admitted: int
    bytes: int


class Wait(msgspec.Struct, frozen=True):
    """What an idle node waits for, and for how long it has."""

    what: str
    seconds: float
    lanes: tuple[int, ...] = ()  # it waits for whoever holds these
    pservers: tuple[int, ...] = ()
    file: str | None = None  # that it reads

    def awaited(self, holders: Mapping[int, str]) -> list[str]:
        """Name the nodes that it waits for, given each lane's holder."""
        trainers = dict.fromkeys(holders[lane] for lane in self.lanes if lane in holders)
        return [*(node_name("pserver", index) for index in sorted(self.pservers)), *trainers]


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """How a node spent a period of time: running, queued for a core or paused."""

    seconds: float = 0.0
    cpu_s: float = 0.0  # of all its threads
    running_s: float = 0.0  # its working thread had a core
    queued_s: float = 0.0  # or was ready to run and had none
    paused_s: float = 0.0  # the whole process stood still
    lags: dict[int, float] = {}  # a trainer's longest waits for one pserver after all the others


class Vitals(msgspec.Struct, frozen=True, kw_only=True):
    """A node's resource use and timers, as sent in a heartbeat."""

    uptime_s: float = 0.0
    cpu_s: float = 0.0
    memory_bytes: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    requests: int = 0  # a trainer's round trips
    staleness: float | None = None  # a pserver's mean updates between a lane's pull and its push
    tables: dict[str, TableSize] = {}
    progressive: dict[str, Any] | None = None  # a stream's metrics, on the first pserver
    warnings: tuple[DataWarning, ...] = ()  # about the rows that a stream's trainer has lately read
    wait: Wait | None = None
    timers: dict[str, TimerSummary] = {}
    recent_timers: dict[str, TimerSummary] = {}
    usage: Usage = Usage()
    recent_usage: Usage = Usage()
