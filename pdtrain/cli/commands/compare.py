"""`pdtrain jobs` and `pdtrain compare`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from pdtrain.cli.commands.options import EvalFiles, Json, MaxBadRows, ModelFile
from pdtrain.cli.views.output import (
    announce_compilation,
    main_metric_text,
    out,
    plain,
    say,
    short_path,
    show_json,
    size,
    table,
)
from pdtrain.cli.views.scoring_progress import showing_progress

_STYLES = {"finished": "green", "running": "cyan", "stopped": "yellow", "prepared": "dim"}


def jobs(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where the jobs are.")] = Path(
        "jobs"
    ),
    as_json: Json = False,
) -> None:
    """List the jobs in a folder, oldest first."""
    from pdtrain.monitor.job_list import list_jobs

    found = list_jobs(folder) if folder != Path("jobs") or folder.exists() else []
    if as_json:
        show_json(found)
        return
    if not found:
        say(f"there are no jobs in {folder}; `pdtrain launch RECIPE` makes one")
        return
    headers = ("job", "state", "age", "model", "examples", "metric", "size", "from")
    lines = table(*headers, right=("age", "examples", "size"))
    for column in lines.columns[1:-1]:
        column.no_wrap = True
    for job in found:
        source = job.source or ""
        is_beside = os.path.dirname(source) == os.path.dirname(job.path)
        lines.add_row(
            plain(job.name, one_line=True),
            plain(job.state, _STYLES.get(job.state, "red")),
            _age(job.age_s),
            job.model or "",
            "" if job.examples is None else _count(job.examples),
            main_metric_text(job.eval),
            "" if job.bytes is None else size(job.bytes),
            plain(os.path.basename(source) if is_beside else short_path(source), one_line=True),
        )
    out.print(lines)
    for job in found:
        if job.state == "damaged":
            say(f"{job.name}: {job.error}", "yellow")


def _age(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def _count(number: int) -> str:
    for unit, scale in (("G", 1e9), ("M", 1e6)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:,}"


def compare(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL", help="Jobs, checkpoints, published folders or exports."),
    ],
    eval_files: EvalFiles = None,
    as_json: Json = False,
    any_label: Annotated[
        bool, typer.Option("--any-label", help="Also list models of different labels.")
    ] = False,
    max_bad_rows: MaxBadRows = None,
    model_file: ModelFile = None,
) -> None:
    """Show models' metrics, best first, and the settings in which they differ.

    With --eval they are scored on the same rows, and each is compared with the first.
    """
    announce_compilation()
    from pdtrain.cli.views.comparison import show_comparison
    from pdtrain.serving.analysis.compare import compare_models
    from pdtrain.serving.analysis.same_rows import EvalRows

    with showing_progress("compare") as watcher:
        rows = EvalRows(
            paths=eval_files or [],
            listener=watcher,
            max_bad_rows=max_bad_rows,
            model_file=model_file,
        )
        comparison = compare_models(models, rows, any_label=any_label)
    if as_json:
        show_json(comparison)
    else:
        show_comparison(comparison)
