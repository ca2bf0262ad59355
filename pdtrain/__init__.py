"""Train models with huge sparse embedding tables on a parameter-server cluster."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pdtrain.serving.predictor import Predictor

__all__ = ["load"]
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
