"""Train models with huge sparse embedding tables on a parameter-server cluster."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pdtrain.core.errors import InputError, PdtrainError, RecipeError
from pdtrain.core.train_result import JobFailed, JobStopped, TrainResult

if TYPE_CHECKING:
    from pdtrain.serving.predictor import Predictor

__all__ = [
    "InputError",
    "JobFailed",
    "JobStopped",
    "PdtrainError",
    "RecipeError",
    "TrainResult",
    "load",
    "train",
]
__version__ = "0.2.0"


def load(
    checkpoint: str | os.PathLike[str],
    *,
    model_file: str | os.PathLike[str] | None = None,
    threads: int = 1,
) -> "Predictor":
    """Load a checkpoint, a job's head, a published folder or a whole `parquet` export.

    A checkpoint holds no code, so a torch model needs the Python file of its module: `model_file`.
    A built-in model scores a large batch on up to `threads` threads, which change no bit.
    """
    # Imported here so that the command line starts without numpy and numba.
    from pdtrain.serving.predictor import Predictor
    from pdtrain.serving.saved_model import read_model

    return read_model(checkpoint, lambda saved: Predictor(saved, model_file, threads))


def train(
    recipe: str | os.PathLike[str],
    *,
    set: Mapping[str, object] | None = None,
    job_dir: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | None = None,
    only_tables: bool = False,
    quiet: bool = False,
) -> TrainResult:
    """Do what `pdtrain launch` does, and return the finished job's `result.json`.

    `set` overrides recipe keys, as in `{"train.epochs": 2}`, and `source` is `--from`. Progress
    goes to `sys.stderr`, unless `quiet`. Like `launch`, it is safe to repeat. Any thread may call
    it; an exception in that thread, such as KeyboardInterrupt, stops the job after a checkpoint.

    Raises `RecipeError` or `InputError` before a node starts, then `JobFailed` or `JobStopped`.
    """
    from pdtrain.control.train import run_launch

    named = {"--job-dir": job_dir, "--from": source}
    options = [f"{name}={os.fspath(path)}" for name, path in named.items() if path is not None]
    options += ["--only-tables"] * only_tables
    return run_launch([*options, "--", os.fspath(recipe)], set or {}, quiet)
