"""`result.json`: how a job's last run ended."""

from typing import Any, Literal

import msgspec

from pdtrain.core.data_warning import DataWarning
from pdtrain.core.errors import PdtrainError
from pdtrain.job.directory import JobDir

EndState = Literal["finished", "stopped", "failed"]
EXIT_STATUS: dict[str, int] = {"finished": 0, "failed": 1, "stopped": 3}


class SourceModel(msgspec.Struct, frozen=True):
    """The model that a job was started from with `--from`."""

    path: str
    digest: str


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The outcome of a job's last run, with its final counts and metrics."""

    state: EndState
    error: str | None = None
    steps: int
    examples: int
    bad_rows: int
    recoveries: int
    train_seconds: float
    examples_per_s: float
    checkpoint: str | None  # relative to the job directory, if it is in there
    eval: dict[str, Any] | None  # as `nested_by_label` gives it
    progressive: dict[str, Any] | None = None  # of a stream
    best_epoch: int | None = None
    warnings: list[DataWarning] | None = None  # always written; 0.1.0 wrote none
    source: SourceModel | None = None
    source_eval: dict[str, Any] | None = None  # the source's metrics on the data of `eval`


def read_result(job: JobDir) -> Result | None:
    try:
        return msgspec.json.decode(job.result.read_bytes(), type=Result)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise PdtrainError(f"{job.result} is damaged: {error}") from None


class JobEnded(PdtrainError):
    """The job ended while this node waited as a standby."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.error or f"the job has {result.state}")
        self.exit_status = EXIT_STATUS[result.state]
