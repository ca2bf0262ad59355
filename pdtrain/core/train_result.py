"""What `pdtrain.train` returns, and what it raises for a job that does not finish."""

from typing import Any, Literal, NotRequired, TypedDict

from pdtrain.core.errors import PdtrainError


class TrainResult(TypedDict):
    """A job's `result.json`."""

    state: Literal["finished", "stopped", "failed"]
    error: NotRequired[str]
    steps: int
    examples: int
    bad_rows: int
    recoveries: int
    train_seconds: float
    examples_per_s: float
    checkpoint: str | None
    eval: dict[str, Any] | None
    best_epoch: NotRequired[int]
    warnings: NotRequired[list[dict[str, str | None]]]
    source: NotRequired[dict[str, str]]
    source_eval: NotRequired[dict[str, Any] | None]
    progressive: NotRequired[dict[str, Any]]


class JobFailed(PdtrainError):
    """The job began, and failed. `result` is its `result.json`."""

    def __init__(self, result: TrainResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"the job failed: {self.result.get('error')}"


class JobStopped(PdtrainError):
    """The job was stopped from outside. `result` is its `result.json`."""

    exit_status = 3

    def __init__(self, result: TrainResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"the job was stopped at step {self.result['steps']:,}; the same call resumes it"
