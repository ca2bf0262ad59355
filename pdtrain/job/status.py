"""`status.json`: what the master writes of the job and its nodes, for `stat` and scripts."""

import os
from typing import Any, Literal

import msgspec

from pdtrain.core.data_warning import DataWarning
from pdtrain.core.progress import Epoch
from pdtrain.core.stream import Lag, StreamFigures
from pdtrain.job.directory import JobDir
from pdtrain.job.result import EXIT_STATUS, EndState
from pdtrain.storage import files
from pdtrain.telemetry.identity import Identity
from pdtrain.telemetry.vitals import Vitals


class NodeStatus(msgspec.Struct, frozen=True, kw_only=True):
    """What the master knows of one node."""

    identity: Identity
    state: Literal["starting", "loading", "running", "spare", "lost", "exited"]
    silent_s: float
    restarts: int
    lanes: tuple[int, ...] = ()
    vitals: Vitals = Vitals()


class Notice(msgspec.Struct, frozen=True):
    """A message from the master for the person who watches the job."""

    time: float
    text: str


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """A snapshot of a job's progress and nodes, which the master writes twice a second."""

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
    total_examples: int  # with the `direct` reader, an estimate
    covered: float | None = None  # with that reader, the share of all epochs' bytes that is done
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
    stream: StreamFigures | None = None
    lag: Lag | None = None
    progressive: dict[str, Any] | None = None
    warnings: tuple[DataWarning, ...] = ()  # about a stream's recent rows
    prometheus: str | None = None  # the URL that the master serves

    @property
    def progress(self) -> float:
        if self.state == "finished":
            return 1.0
        if self.stream:
            return 0.0
        if self.covered is not None:
            return min(1.0, round(self.covered, 9))
        return min(1.0, self.examples / max(1, self.total_examples))

    @property
    def eta_s(self) -> float | None:
        if self.state in EXIT_STATUS or self.stream or not self.examples_per_s:
            return None
        total = self.examples / self.covered if self.covered else self.total_examples
        return max(0, total - self.examples) / self.examples_per_s


def read_status(job: JobDir) -> Status | None:
    try:
        return msgspec.json.decode(job.status.read_bytes(), type=Status)
    except (OSError, msgspec.DecodeError):  # it is not synced, so a power cut can leave it torn
        return None


def write_status(job: JobDir, status: Status) -> None:
    files.write(job.status, msgspec.json.encode(status), durable=False)


def touch_status(job: JobDir) -> None:
    """Show that the master is alive. Others read it with `last_sign_of_life`."""
    os.utime(job.status)
