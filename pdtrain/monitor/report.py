"""What `stat` says of a job. The fields of `JobReport` are those of `stat --json`."""

from typing import Any, Literal

import msgspec

from pdtrain.core.data_warning import DataWarning
from pdtrain.core.progress import Epoch
from pdtrain.core.stream import Lag, StreamFigures
from pdtrain.job.result import EndState
from pdtrain.job.status import Notice
from pdtrain.telemetry.identity import Role
from pdtrain.telemetry.timers import Summaries
from pdtrain.telemetry.vitals import TableSize, Usage

JobState = Literal[
    "prepared", "starting", "running", "recovering", "stopping", "unresponsive", "crashed", EndState
]
NodeState = Literal[
    "absent",
    "starting",
    "loading",
    "running",
    "spare",
    "frozen",
    "lost",
    "dead",
    "unknown",
    "exited",
]
FindingKind = Literal[
    "crashed",
    "lost_node",
    "slow_node",
    "stalled",
    "uneven_lanes",
    "input_bound",
    "compute_bound",
    "pserver_bound",
    "network_bound",
    "oversubscribed",
    "falling_metric",
]
SlowCause = Literal["frozen", "paused", "work", "starved", "network"]
StallCause = Literal["read"]
ACTIVE_STATES = ("starting", "loading", "running", "spare")


class Finding(msgspec.Struct, frozen=True):
    """One diagnosis of a job: a fault or a bottleneck, with advice."""

    kind: FindingKind
    node: str | None
    text: str  # what is the case, then what to change
    cause: SlowCause | StallCause | None = None


class Waiting(msgspec.Struct, frozen=True):
    """What a node waits for, from which nodes, and since when."""

    what: str
    nodes: tuple[str, ...]  # from whom
    seconds: float
    since: float  # Unix time
    file: str | None = None  # that it reads


class NodeReport(msgspec.Struct, frozen=True, kw_only=True):
    """What `stat` says of one node."""

    name: str
    role: Role
    host: str | None = None  # None for a node that has not joined
    pid: int | None = None
    state: NodeState = "absent"
    restarts: int = 0
    lanes: tuple[int, ...] = ()
    machine: str | None = None
    cores: int | None = None
    silent_s: float = 0.0
    uptime_s: float = 0.0
    cpu_s: float = 0.0
    memory_bytes: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    requests: int = 0
    staleness: float | None = None
    waiting: Waiting | None = None
    tables: dict[str, TableSize] = {}
    usage: Usage = Usage()
    recent_usage: Usage = Usage()
    timers: Summaries = {}
    recent_timers: Summaries = {}

    def measurements(self, whole_run: bool) -> tuple[Summaries, Usage]:
        """Return the timers and usage of the whole run, or of the last seconds."""
        if whole_run:
            return self.timers, self.usage
        is_recent = self.state in ACTIVE_STATES or self.state == "unknown"
        return (self.recent_timers, self.recent_usage) if is_recent else ({}, Usage())


class JobReport(msgspec.Struct, frozen=True, kw_only=True):
    """What `stat` says of a job."""

    name: str
    path: str
    state: JobState
    error: str | None = None
    mode: str
    timed: bool  # timers.enabled
    age_s: float | None = None  # since the master last showed life
    waiting_for: str = ""
    evaluating: bool = False
    epoch: int = 1
    epochs: int
    step: int = 0
    examples: int = 0
    total_examples: int | None = None
    total_is_estimate: bool = False
    progress: float = 0.0
    eta_s: float | None = None
    examples_per_s: float = 0.0
    train_seconds: float = 0.0
    loss: float | None = None
    loss_trend: tuple[float, ...] = ()
    eval: dict[str, Any] | None = None  # as in `result.json`
    history: tuple[Epoch, ...] = ()
    # Of a stream:
    progressive: dict[str, Any] | None = None
    progressive_trend: tuple[float, ...] = ()  # of its main metric on the recent rows
    lag: Lag | None = None
    stream: StreamFigures | None = None
    warnings: tuple[DataWarning, ...] = ()
    checkpoint: int | None = None
    checkpoint_step: int | None = None
    saving: int | None = None
    recoveries: int = 0
    bad_rows: int = 0
    prometheus: str | None = None
    notices: tuple[Notice, ...] = ()
    nodes: tuple[NodeReport, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def is_over(self) -> bool:
        """Its figures are then those of the whole run, and not of the last seconds."""
        return self.state in ("finished", "stopped", "failed", "crashed")


def abbreviate(names: list[str] | tuple[str, ...], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
