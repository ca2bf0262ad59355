"""The commands that use a `two_tower` model: retrieve and embed."""

import enum
from typing import Annotated

import typer

import pdtrain
from pdtrain.cli.commands.use_model import (
    Exclude,
    Files,
    LinesOutput,
    SavedModel,
    check_lines_output,
    writing_lines,
)
from pdtrain.cli.options import MaxBadRows
from pdtrain.cli.views.output import say
from pdtrain.cli.views.scoring_progress import showing_progress
from pdtrain.core.errors import InputError

MOST_TOP = 10_000


class TowerName(enum.Enum):
    """The towers whose vectors `embed` can write."""

    query = "query"
    item = "item"


def retrieve(
    checkpoint: SavedModel,
    files: Files,
    items: Annotated[
        list[str], typer.Option(metavar="FILE", help="The items; the first column names each.")
    ],
    top: Annotated[
        int, typer.Option(min=1, max=MOST_TOP, metavar="K", help="How many items a row gets.")
    ] = 10,
    exclude: Exclude = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy in front of the items."),
    ] = None,
    output: LinesOutput = "-",
    max_bad_rows: MaxBadRows = None,
) -> None:
    """Write each row's best items, by a two_tower model."""
    from pdtrain.data.input.items import other_naming_column
    from pdtrain.recipe.towers import require_towers
    from pdtrain.serving.retrieval.outputs import InputRows, retrieve_lines
    from pdtrain.serving.retrieval.ranker import Ranker
    from pdtrain.serving.saved_model import open_model, read_model

    check_lines_output(output, [*files, *items])
    require_towers(open_model(checkpoint).recipe, "retrieve")
    with writing_lines("retrieve", output, has_text=True) as (watcher, write):
        watcher.begin("embedding the items")
        ranker = read_model(checkpoint, lambda saved: Ranker(saved, items, exclude))
        if column := other_naming_column(ranker.recipe):
            say(
                f'items are named by the first column of --items, "{column}". For their ids, put '
                f'"{ranker.recipe.model.item[0]}" first'
            )
        watcher.begin("retrieve")
        write(retrieve_lines(ranker, InputRows(files, keep or [], max_bad_rows, watcher), top))
    if watcher.bad_rows:
        say(
            f"{watcher.bad_rows:,} of {watcher.records:,} rows were bad, and got no items", "yellow"
        )
    if output != "-":
        say(f"wrote the best items of {watcher.records:,} rows to {output}")


def embed(
    checkpoint: SavedModel,
    files: Files,
    tower: Annotated[TowerName, typer.Option(help="Whose vectors to write.")],
    output: Annotated[str, typer.Option(metavar="FILE", help="The Parquet file to write.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy. Default: an item's id."),
    ] = None,
    max_bad_rows: MaxBadRows = None,
) -> None:
    """Write each row's vector, by one tower of a two_tower model."""
    from pdtrain.recipe.towers import require_towers
    from pdtrain.serving.retrieval.outputs import VECTOR, InputRows, parquet_of_vectors
    from pdtrain.serving.saved_model import open_model
    from pdtrain.serving.scoring import check_output, write_lines

    if output == "-":
        raise InputError("--output: embed writes Parquet, so name a file")
    check_output(output, files)
    recipe = open_model(checkpoint).recipe
    require_towers(recipe, "embed")
    kept = list(dict.fromkeys(keep or (recipe.model.item[:1] if tower is TowerName.item else [])))
    if VECTOR in kept:
        raise InputError(f'cannot keep the column "{VECTOR}", which is the name of the result')
    predictor = pdtrain.load(checkpoint)
    with showing_progress("embed") as watcher:
        rows = InputRows(files, kept, max_bad_rows, watcher)
        write_lines(output, parquet_of_vectors(predictor, tower.value, rows))
    if watcher.bad_rows:
        say(f"{watcher.bad_rows:,} of {watcher.records:,} rows were bad, and got null", "yellow")
    say(f"wrote {watcher.records:,} vectors to {output}")
