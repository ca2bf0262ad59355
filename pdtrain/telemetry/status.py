"""What nodes say of themselves, and what the master writes of the job for `stat` and scripts."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from pdtrain.core.progress import Epoch
from pdtrain.telemetry.timers import TimerSummary

Role = Literal["master", "pserver", "trainer"]
EndState = Literal["finished", "stopped", "failed"]
EXIT_STATUS: dict[str, int] = {"finished": 0, "failed": 1, "stopped": 3}


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    """One process that is a node. A name is not an identity: two processes can have the same."""

    role: Role
    index: int
    incarnation: str
    started: float  # Unix time; of two processes with one name, the later one counts
    host: str
    machine: str  # the same for two processes only if they see each other's pids
    pid: int
    cores: int

    @property
    def name(self) -> str:
        return node_name(self.role, self.index)


def node_name(role: Role, index: int) -> str:
    return role if role == "master" else f"{role}-{index}"


class TableSize(msgspec.Struct, frozen=True):
    rows: int
    admitted: int
    bytes: int


class Wait(msgspec.Struct, frozen=True):
    """Why a node does nothing."""

    what: str
    seconds: float
    lanes: tuple[int, ...] = ()  # it waits for whoever holds these
    pservers: tuple[int, ...] = ()

    def awaited(self, holders: Mapping[int, str]) -> list[str]:
        """Name the nodes that it waits for, given each lane's holder."""
        trainers = dict.fromkeys(holders[lane] for lane in self.lanes if lane in holders)
        return [*(node_name("pserver", index) for index in sorted(self.pservers)), *trainers]


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """What became of a stretch of a node's time."""

    seconds: float = 0.0
    cpu_s: float = 0.0  # of all its threads
    running_s: float = 0.0  # its working thread had a core
    queued_s: float = 0.0  # or was ready to run and had none
    paused_s: float = 0.0  # the whole process stood still
    lags: dict[int, float] = {}  # a trainer's longest waits for one pserver after all the others


class Vitals(msgspec.Struct, frozen=True, kw_only=True):
    uptime_s: float = 0.0
    cpu_s: float = 0.0
    memory_bytes: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    requests: int = 0  # a trainer's round trips
    staleness: float | None = None  # a pserver's mean updates between a lane's pull and its push
    tables: dict[str, TableSize] = {}
    wait: Wait | None = None
    timers: dict[str, TimerSummary] = {}
    recent_timers: dict[str, TimerSummary] = {}
    usage: Usage = Usage()
    recent_usage: Usage = Usage()


class NodeStatus(msgspec.Struct, frozen=True, kw_only=True):
    identity: Identity
    state: Literal["starting", "loading", "running", "spare", "lost", "exited"]
    silent_s: float
    restarts: int
    lanes: tuple[int, ...] = ()
    vitals: Vitals = Vitals()


class Notice(msgspec.Struct, frozen=True):
    """Something that the person who watches the job should be told."""

    time: float
    text: str


class Status(msgspec.Struct, frozen=True, kw_only=True):
    time: float  # Unix time of writing
    name: str
    state: Literal["starting", "running", "recovering", "stopping"] | EndState
    waiting_for: str  # what keeps the job from training, in words; or nothing
    evaluating: bool
    generation: int
    epoch: int  # counted from 1
    epochs: int
    step: int
    examples: int
    total_examples: int
    examples_per_s: float  # over the last seconds
    loss: float | None  # likewise
    train_seconds: float
    bad_rows: int
    recoveries: int
    history: tuple[Epoch, ...]
    checkpoint: int | None  # the head
    checkpoint_step: int | None
    saving: int | None
    nodes: tuple[NodeStatus, ...]
    notices: tuple[Notice, ...]
    prometheus: str | None = None  # the URL that the master serves

    @property
    def progress(self) -> float:
        if self.state == "finished":
            return 1.0
        return min(1.0, self.examples / max(1, self.total_examples))

    @property
    def eta_s(self) -> float | None:
        if self.state in EXIT_STATUS or not self.examples_per_s:
            return None
        return max(0, self.total_examples - self.examples) / self.examples_per_s


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`result.json`."""

    state: EndState
    error: str | None = None
    steps: int
    examples: int
    bad_rows: int
    recoveries: int
    train_seconds: float
    examples_per_s: float
    checkpoint: str | None  # relative to the job directory, if it is in there
    eval: dict[str, int | float | None] | None
    best_epoch: int | None = None
