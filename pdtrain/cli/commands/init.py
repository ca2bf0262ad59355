"""`pdtrain init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pdtrain.cli.options import Overrides
from pdtrain.cli.views.output import announce_compilation, out, plain, say, say_warning, show, table
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import InputError

_SHOWN_COLUMNS = 100
_STYLES = {"label": "bold", "ignore": "yellow"}


def init(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="Files, folders or globs. One named like `test` or `valid` is for evaluation.",
        ),
    ],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for several."),
    ] = None,
    overrides: Overrides = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="RECIPE", help="Where to write the recipe.")
    ] = Path("recipe.toml"),
) -> None:
    """Look at data files, and write a recipe that fits them."""
    from pdtrain.check.init.propose import write_recipe

    announce_compilation()
    with WarningLog() as log:
        proposal = write_recipe(files, label or (), output, overrides or ())
    columns = table("column", "taken for", "why", "examples", title=f"{proposal.format} data")
    for name, role, reason, examples in proposal.findings[:_SHOWN_COLUMNS]:
        short = ", ".join(text if len(text) <= 20 else text[:19] + "…" for text in examples)
        cells = name, role, reason, short
        columns.add_row(*(plain(cell, _STYLES.get(role, ""), one_line=True) for cell in cells))
    out.print(columns)
    if len(proposal.findings) > _SHOWN_COLUMNS:
        show(f"and {len(proposal.findings) - _SHOWN_COLUMNS} more columns")
    for notice in proposal.notices:
        say(notice, "yellow")
    for warning in log.warnings:
        say_warning(warning)
    if proposal.problems:
        raise InputError(
            "\n".join(map(str, proposal.problems))
            + f"\nwrote {output}, with each problem marked PROBLEM. Mend them, and then run: "
            f"pdtrain check {shlex.quote(str(output))}"
        )
    show(f"\nwrote {output}. To train: pdtrain launch {shlex.quote(str(output))}")
