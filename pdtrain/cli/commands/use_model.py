"""The commands that use a trained model: predict, eval and export."""

import contextlib
import enum
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

import pdtrain
from pdtrain.cli.options import Json, MaxBadRows, ModelFile
from pdtrain.cli.views.output import (
    err,
    require_standard_output,
    say,
    show,
    show_json,
    spell_out,
)
from pdtrain.cli.views.scoring_progress import ScoringProgress, showing_progress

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
LinesOutput = Annotated[
    str, typer.Option(metavar="FILE", help="Where to write; - is standard output.")
]
Exclude = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Do not rank the items that it lists.")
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
    output: LinesOutput = "-",
    header: Annotated[
        bool, typer.Option("--header", help="Begin with a line that names the columns.")
    ] = False,
    max_bad_rows: MaxBadRows = None,
    model_file: ModelFile = None,
) -> None:
    """Write a prediction for each row of some files."""
    from pdtrain.serving.scoring import header_line, predict_lines

    check_lines_output(output, files)
    predictor = pdtrain.load(checkpoint, model_file=model_file)
    with writing_lines("predict", output, has_text=bool(keep or header)) as (watcher, write):
        lines = predict_lines(predictor, files, keep or [], max_bad_rows, watcher)
        write(itertools.chain([header_line(predictor, keep or [])], lines) if header else lines)
    if watcher.bad_rows:
        say(f"{watcher.bad_rows:,} of {watcher.records:,} rows were bad, and got nan", "yellow")
    if output != "-":
        say(f"wrote {watcher.records:,} predictions to {output}")


def check_lines_output(output: str, inputs: list[str]) -> None:
    from pdtrain.serving.scoring import check_output

    if output == "-":
        require_standard_output("redirect it, or name a file with --output")
    check_output(output, inputs)


@contextlib.contextmanager
def writing_lines(
    title: str, output: str, *, has_text: bool
) -> Iterator[tuple[ScoringProgress, Callable[[Iterable[bytes]], None]]]:
    """Give a command its progress, and the function that writes its lines."""
    from pdtrain.serving.scoring import write_lines

    to_terminal = sys.stdout.isatty() if output == "-" else Path(output).is_char_device()

    def write(lines: Iterable[bytes]) -> None:
        write_lines(output, map(_for_terminal, lines) if to_terminal and has_text else lines)

    try:
        # A bar would garble lines that go to the same screen.
        with showing_progress(title, bar=not to_terminal) as watcher:
            yield watcher, write
    except BrokenPipeError:
        # The reader has seen enough. Without this, Python's last flush would complain too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None


def _for_terminal(lines: bytes) -> bytes:
    """Kept columns are the data's own text, which must not act on the terminal."""
    cells = lines.decode(errors="surrogateescape").split("\t")
    return "\t".join(map(spell_out, cells)).encode()


def evaluate(
    checkpoint: SavedModel,
    files: Files,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Add the metrics of each of its values.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Add the mean AUC within its values.")
    ] = None,
    calibration: Annotated[
        bool, typer.Option("--calibration", help="Add predictions beside outcomes, in ten bins.")
    ] = False,
    importance: Annotated[
        bool, typer.Option("--importance", help="Add what shuffling each input costs.")
    ] = False,
    items: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="two_tower: the items to rank. Default: data.items."),
    ] = None,
    exclude: Exclude = None,
    as_json: Json = False,
    max_bad_rows: MaxBadRows = None,
    model_file: ModelFile = None,
) -> None:
    """Compute a model's metrics on labelled files."""
    require_standard_output("redirect it to a file")
    from pdtrain.cli.views.evaluation import show_evaluation
    from pdtrain.serving.analysis.evaluate import EvalOptions, evaluate_files, load_to_evaluate
    from pdtrain.serving.saved_model import read_model

    options = EvalOptions(
        by=by,
        group=group,
        calibration=calibration,
        importance=importance,
        max_bad_rows=max_bad_rows,
    )
    with showing_progress("eval") as watcher:
        predictor = read_model(
            checkpoint, lambda saved: load_to_evaluate(saved, model_file, items, exclude)
        )
        result = evaluate_files(predictor, files, options, watcher)
    if as_json:
        show_json(result)
    else:
        show_evaluation(result, predictor.recipe, by)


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
    model_file: ModelFile = None,
) -> None:
    """Write a model as files that other programs serve."""
    from pdtrain.checkpoint.reader import open_checkpoint
    from pdtrain.serving.export import export_checkpoint

    opened, earlier = open_checkpoint(checkpoint), None if since is None else open_checkpoint(since)
    with err.status("exporting") if err.is_terminal else contextlib.nullcontext():
        export_checkpoint(
            opened,
            format.value,
            output,
            min_score=min_score,
            since=earlier,
            shards=shards,
            model_file=model_file,
        )
    show(output)
