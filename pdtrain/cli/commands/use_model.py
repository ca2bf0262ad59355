"""The commands that use a trained model: predict, eval and export."""

import contextlib
import enum
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pdtrain
from pdtrain.cli.commands.options import Json
from pdtrain.cli.views.output import (
    err,
    metrics_text,
    require_standard_output,
    say,
    say_warning,
    show,
    show_json,
    spell_out,
)
from pdtrain.core.data_warning import WarningLog

if TYPE_CHECKING:
    from pdtrain.core.batch import BadRow

_LINE_SECONDS = 10.0  # between progress lines, where standard error is not a terminal

ModelCheckpoint = Annotated[
    str, typer.Argument(metavar="CHECKPOINT", help="A checkpoint, or a job for its current one.")
]
SavedModel = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A job, a checkpoint, a published folder or an export."),
]
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="Files, folders or globs; - is standard input."),
]
MaxBadRows = Annotated[
    int | None, typer.Option(min=0, help="Unreadable rows to allow. Default: the recipe's.")
]
ModelFile = Annotated[
    Path | None, typer.Option(help="A torch model's Python file, which is then run.")
]


class ExportFormat(enum.Enum):
    """The formats that `export` can write."""

    parquet = "parquet"
    onnx = "onnx"
    paddle = "paddle"


def predict(
    checkpoint: SavedModel,
    files: Files,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy in front of the prediction."),
    ] = None,
    output: Annotated[
        str, typer.Option(metavar="FILE", help="Where to write; - is standard output.")
    ] = "-",
    max_bad_rows: MaxBadRows = None,
    model_file: ModelFile = None,
) -> None:
    """Write a prediction for each row of some files."""
    if output == "-":
        require_standard_output("redirect it, or name a file with --output")
    from pdtrain.serving.scoring import check_output, predict_lines, write_lines

    check_output(output, files)
    predictor = pdtrain.load(checkpoint, model_file=model_file)
    to_terminal = sys.stdout.isatty() if output == "-" else Path(output).is_char_device()
    try:
        # A bar would garble predictions that go to the same screen.
        with _showing_progress("predict", bar=not to_terminal) as watcher:
            lines = predict_lines(predictor, files, keep or [], max_bad_rows, watcher)
            write_lines(output, map(_for_terminal, lines) if to_terminal and keep else lines)
    except BrokenPipeError:
        # The reader has seen enough. Without this, Python's last flush would complain too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None
    if watcher.bad_rows:
        say(f"{watcher.bad_rows:,} of {watcher.records:,} rows were bad, and got nan", "yellow")
    if output != "-":
        say(f"wrote {watcher.records:,} predictions to {output}")


def _for_terminal(lines: bytes) -> bytes:
    """Kept columns are the data's own text, which must not act on the terminal."""
    cells = lines.decode(errors="surrogateescape").split("\t")
    return "\t".join(map(spell_out, cells)).encode()


def evaluate(
    checkpoint: SavedModel,
    files: Files,
    as_json: Json = False,
    max_bad_rows: MaxBadRows = None,
    model_file: ModelFile = None,
) -> None:
    """Compute a model's metrics on labelled files."""
    require_standard_output("redirect it to a file")
    from pdtrain.serving.scoring import evaluate_files

    predictor = pdtrain.load(checkpoint, model_file=model_file)
    with _showing_progress("eval", bar=True) as watcher:
        metrics, unseen = evaluate_files(predictor, files, max_bad_rows, watcher)
    if as_json:
        show_json(metrics | {"unseen": unseen})
    else:
        show(metrics_text(metrics))


def export(
    checkpoint: ModelCheckpoint,
    format: Annotated[ExportFormat, typer.Option(help="What to write.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    min_score: Annotated[
        float | None, typer.Option(help="Leave out the keys with a lower score.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="CHECKPOINT", help="Only the rows that differ from this one's."),
    ] = None,
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=99_999, help="Paddle's `shard_num`. Default: `paddle_shard_num`."),
    ] = None,
) -> None:
    """Write a model as files that other programs serve."""
    from pdtrain.checkpoint.reader import open_checkpoint
    from pdtrain.serving.export import export_checkpoint

    opened, earlier = open_checkpoint(checkpoint), None if since is None else open_checkpoint(since)
    with err.status("exporting") if err.is_terminal else contextlib.nullcontext():
        export_checkpoint(
            opened, format.value, output, min_score=min_score, since=earlier, shards=shards
        )
    show(output)


class _ScoringProgress:
    """Shows progress on standard error: as a bar, or as a line now and then."""

    def __init__(self, title: str, bar: bool) -> None:
        from rich import progress

        self.records = self.bad_rows = 0
        self._title, self._last_line = title, time.monotonic()
        self.bar = progress.Progress(
            title,
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            "{task.fields[records]:,} rows",
            progress.TimeRemainingColumn(),
            console=err,
            transient=True,
            redirect_stdout=False,
            disable=not (bar and err.is_terminal),
        )
        self._task = self.bar.add_task(title, total=None, records=0)

    def advance(self, records: int, progress: float | None) -> None:
        self.records = records
        total = None if progress is None else 1
        self.bar.update(self._task, total=total, completed=progress, records=records)
        if not err.is_terminal and time.monotonic() > self._last_line + _LINE_SECONDS:
            self._last_line = time.monotonic()
            say(f"{self._title}: {records:,} rows" + (f" ({progress:.0%})" if progress else ""))

    def bad_row(self, row: "BadRow") -> None:
        self.bad_rows += 1
        say(f"bad row: {row}", "yellow")


@contextlib.contextmanager
def _showing_progress(title: str, *, bar: bool) -> Iterator[_ScoringProgress]:
    watcher = _ScoringProgress(title, bar)
    with WarningLog(say_warning), contextlib.nullcontext() if watcher.bar.disable else watcher.bar:
        yield watcher
