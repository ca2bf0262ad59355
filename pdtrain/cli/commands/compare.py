"""`pdtrain jobs` and `pdtrain compare`."""

from pathlib import Path
from typing import Annotated

import typer

from pdtrain.cli.options import EvalFiles, Json, MaxBadRows, ModelFiles
from pdtrain.cli.views.output import announce_compilation, out, say, show_json
from pdtrain.cli.views.scoring_progress import showing_progress


def jobs(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where the jobs are.")] = Path(
        "jobs"
    ),
    as_json: Json = False,
) -> None:
    """List the jobs in a folder, oldest first."""
    from pdtrain.cli.views.job_list import jobs_table
    from pdtrain.monitor.job_list import list_jobs

    found = list_jobs(folder) if folder != Path("jobs") or folder.exists() else []
    if as_json:
        show_json(found)
        return
    if not found:
        say(f"there are no jobs in {folder}; `pdtrain launch RECIPE` makes one")
        return
    out.print(jobs_table(found))
    for job in found:
        if job.state == "damaged":
            say(f"{job.name}: {job.error}", "yellow")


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
    model_files: ModelFiles = None,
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
            model_files=model_files or [],
        )
        comparison = compare_models(models, rows, any_label=any_label)
    if as_json:
        show_json(comparison)
    else:
        show_comparison(comparison)
