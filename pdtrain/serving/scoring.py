"""Reading files to score, a piece at a time, and writing their predictions."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from pdtrain.core.batch import BadRow
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.data.input.sequential import FileBatch, expand_inputs, read_batches
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.schema import Recipe
from pdtrain.serving.predictor import Predictor
from pdtrain.storage import files

# A kept value must not add a column or a line to the output.
ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class ScoringListener(Protocol):
    """Is told of progress and of bad rows while files are scored."""

    def begin(self, title: str, /) -> None:
        """Take the name of a stage that starts."""

    def shuffled(self, columns: int, total: int, /) -> None:
        """Take the number of columns whose importance is known."""

    def advance(self, rows: int, progress: float | None, /) -> None:
        """Take the number of rows so far, and their share of the input if that is known."""

    def bad_row(self, row: BadRow) -> None:
        """Take a bad row that was skipped."""


def header_line(predictor: Predictor, keep: Sequence[str]) -> bytes:
    """Name the columns of `predict_lines`. A prediction gives way to a kept column of its name."""
    names = [
        f"{name}_predicted" if name in keep else name for name in predictor.recipe.prediction_names
    ]
    line = "\t".join(name.translate(ESCAPES) for name in [*keep, *names])
    return f"{line}\n".encode(errors="surrogateescape")


def predict_lines(
    predictor: Predictor,
    paths: Sequence[str],
    keep: Sequence[str],
    max_bad_rows: int | None,
    listener: ScoringListener,
) -> Iterator[bytes]:
    """Yield one tab-separated line per row: the kept columns, then the prediction."""
    comparison = predictor.comparison()
    pieces = read_pieces(
        predictor.recipe,
        predictor.scaling,
        paths,
        labels=False,
        keep=keep,
        max_bad_rows=max_bad_rows,
        listener=listener,
    )
    for piece in pieces:
        good = predictor.predict_batch(piece.batch, comparison)
        comparison.add_rows(piece.batch, labels=False)
        predictions = np.full((len(piece.good), good.shape[1]), np.nan, np.float32)
        predictions[piece.good] = good
        kept = [[text.translate(ESCAPES) for text in column] for column in piece.kept]
        # numpy writes the shortest digits that read back as the same float32.
        columns = [*kept, *predictions.T.astype(str).tolist()]
        lines = [*map("\t".join, zip(*columns, strict=True)), ""]
        yield "\n".join(lines).encode(errors="surrogateescape")
    comparison.warn()


def check_output(output: str, inputs: Sequence[str]) -> None:
    """Refuse an output that cannot work, or would replace an input, before any work is done."""
    if output == "-" or files.is_url(output):
        return
    if os.path.isdir(output):
        raise InputError(f"--output {output} is a folder; name a file")
    if not os.path.isdir(os.path.dirname(os.path.realpath(output))):
        raise InputError(f"--output {output}: its folder does not exist")
    local = expand_inputs([path for path in inputs if not files.is_url(path)])
    names = (file if isinstance(file, str) else file.path for file in local)
    if os.path.realpath(output) in map(os.path.realpath, names):
        raise InputError(f"--output {output} is also an input; choose another file")


def write_lines(output: str, lines: Iterable[bytes]) -> None:
    """Write to standard output ("-"), a pipe or a device, or to a file that appears when whole."""
    try:
        if output == "-":
            for text in lines:
                sys.stdout.buffer.write(text)
                sys.stdout.buffer.flush()
        elif files.is_url(output):
            files.write(output, lines)
        elif os.path.exists(output) and not os.path.isfile(output):
            with open(output, "wb") as device:
                device.writelines(lines)
        else:
            files.write(os.path.realpath(output), lines)
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if output == "-" else output
        raise PdtrainError(f"cannot write {name}: {error.strerror or error}") from None


def read_pieces(
    recipe: Recipe,
    scaling: Scaling,
    paths: Sequence[str],
    *,
    labels: bool,
    keep: Sequence[str] = (),
    max_bad_rows: int | None,
    listener: ScoringListener,
) -> Iterator[FileBatch]:
    """Yield the files' rows in order, and refuse more bad ones than are allowed."""
    rows = bad_rows = 0
    allowed = recipe.data.max_bad_rows if max_bad_rows is None else max_bad_rows
    by_share, last_bad = max_bad_rows is None and recipe.data.max_bad_share > 0, None
    for piece in read_batches(recipe, scaling, paths, labels=labels, keep=keep):
        for row in piece.batch.bad:
            bad_rows, last_bad = bad_rows + 1, row
            if bad_rows > allowed and not by_share:
                raise _too_many(row, allowed)
            listener.bad_row(row)
        yield piece
        rows += len(piece.good)
        listener.advance(rows, piece.progress)
    if by_share and last_bad and bad_rows > (allowed := recipe.data.bad_row_limit(rows)):
        raise _too_many(last_bad, allowed)


def _too_many(row: BadRow, allowed: int) -> InputError:
    return InputError(
        f"{row}\nThat is more than the {allowed:,} bad rows allowed; "
        "fix the row, or allow more with --max-bad-rows"
    )
