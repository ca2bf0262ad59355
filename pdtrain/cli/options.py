"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RecipeArgument = Annotated[Path, typer.Argument(metavar="RECIPE", help="A TOML recipe.")]
CheckpointArgument = Annotated[
    str,
    typer.Argument(
        metavar="CHECKPOINT", help="A checkpoint's directory, or a job's for its current one."
    ),
]
NewestJob = Annotated[
    Path | None,
    typer.Argument(metavar="[JOB]", help="A job directory. Default: the newest under jobs/."),
]
RunningJob = Annotated[
    Path | None,
    typer.Argument(metavar="[JOB]", help="A job directory. Default: the one running under jobs/."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a recipe key. May be repeated."),
]
Detach = Annotated[bool, typer.Option("--detach", help="Start the job and return.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ResultAsJson = Annotated[
    bool, typer.Option("--json", help="Print result.json, and all else to standard error.")
]
MaxBadRows = Annotated[
    int | None, typer.Option(min=0, help="Unreadable rows to allow. Default: the recipe's.")
]
ModelFile = Annotated[
    Path | None, typer.Option(help="A torch model's Python file, which is then run.")
]
ModelFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--model-file",
        metavar="FILE",
        help="The Python file of the torch models, which is then run. Repeat it for one each.",
    ),
]
EvalFiles = Annotated[
    list[str] | None,
    typer.Option("--eval", metavar="FILE", help="Labelled rows to score on. May be repeated."),
]
