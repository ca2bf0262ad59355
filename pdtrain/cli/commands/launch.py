"""`pdtrain launch`."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pdtrain.cli.options import Detach, Overrides, RecipeArgument, ResultAsJson
from pdtrain.cli.views.output import announce_compilation, say, say_warning, show, show_json
from pdtrain.core.data_warning import DataWarning, WarningLog
from pdtrain.core.errors import InputError

if TYPE_CHECKING:
    from pdtrain.job.directory import JobDir
    from pdtrain.prepare.prepared import PreparedJob


def launch(
    recipe: RecipeArgument,
    overrides: Overrides = None,
    job_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: jobs/NAME, by the job's name.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="CHECKPOINT", help="Start a new job from an earlier model."),
    ] = None,
    only_tables: Annotated[
        bool,
        typer.Option(
            "--only-tables", help="With --from: take its tables, and start the layers afresh."
        ),
    ] = False,
    detach: Detach = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would run, and write nothing.")
    ] = False,
    as_json: ResultAsJson = False,
) -> None:
    """Check a recipe, start its cluster, train, evaluate and save.

    Safe to repeat: an unfinished job resumes, and a finished one prints its result.
    """
    from pdtrain.recipe.load import load_recipe

    if only_tables and not source:
        raise InputError("--only-tables takes the tables of a model; name that with --from")
    asked = load_recipe(recipe, overrides or ())
    if as_json and (detach or dry_run or asked.cluster.launcher == "manual"):
        why = "--detach" if detach else "--dry-run" if dry_run else 'cluster.launcher = "manual"'
        raise InputError(
            f"with {why}, a launch returns before the job has a result. Launch it without --json; "
            "`pdtrain wait --json` prints the result of a job that runs"
        )
    announce_compilation()
    from pdtrain.job.directory import JobDir
    from pdtrain.job.result import read_result
    from pdtrain.launch.compile_ahead import compiling_ahead
    from pdtrain.launch.launcher import launcher_for
    from pdtrain.launch.roles import warm_up
    from pdtrain.prepare.new_job import default_job, prepare_new_job
    from pdtrain.prepare.resume import prepare_resume

    job = JobDir.at(job_dir) if job_dir else default_job(asked)
    if not (job.exists() and (result := read_result(job)) and result.state == "finished"):
        launcher_for(job, asked).check(dry_run=dry_run)
    prepare = prepare_resume if job.exists() else prepare_new_job
    with result_as_json(job) if as_json else contextlib.nullcontext():
        with compiling_ahead(), WarningLog(say_warning) as log:
            prepared = prepare(asked, job, source, say, dry_run=dry_run, only_tables=only_tables)
            if not dry_run and prepared.how != "finished":
                warm_up(prepared.recipe)
        if dry_run:
            _show_plan(prepared)
            show(launcher_for(job, prepared.recipe).describe())
        else:
            run_prepared(prepared, detach, log.warnings)


@contextlib.contextmanager
def result_as_json(job: "JobDir") -> Iterator[None]:
    """Print `result.json` as the command exits, and nothing else, whatever a torch module says."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except typer.Exit:
        show_json(json.loads(job.result.read_bytes()))
        raise


def run_prepared(prepared: "PreparedJob", detached: bool, shown: list[DataWarning]) -> None:
    """Start a prepared job, and exit as it does."""
    from pdtrain.cli.views.progress import ProgressView, show_result
    from pdtrain.control.follow import detach, follow
    from pdtrain.job.result import read_result
    from pdtrain.launch.launcher import launcher_for

    job = prepared.job
    _show_plan(prepared)
    if prepared.how == "finished":
        raise typer.Exit(show_result(job, shown))
    launcher = launcher_for(job, prepared.recipe)
    if not launcher.is_followed:
        launcher.start()
        say("start these, in any order; add --bind HOST to each for a job on several hosts:")
        show(launcher.describe())
    elif detached:
        detach(launcher)
        if (result := read_result(job)) and result.state == "failed":
            raise typer.Exit(show_result(job))
        say("started; follow it with `pdtrain stat --watch` or `pdtrain wait`")
        show(job)
    else:
        with ProgressView(job) as view:

            def refresh() -> None:
                if update := launcher.status_update():
                    with contextlib.suppress(OSError):  # as after a hang-up
                        say(update)
                view.refresh()

            signal = follow(launcher, refresh, say)
        status = show_result(job, shown)
        raise typer.Exit(128 + signal if signal and status else status)


def _show_plan(prepared: "PreparedJob") -> None:
    recipe, train, cluster = prepared.recipe, prepared.recipe.train, prepared.recipe.cluster
    origin = f", from a model at step {prepared.step:,}" if prepared.step else ""
    how = {
        "new": f"new{origin}",
        "afresh": f"starting afresh{origin}",
        "finished": "already finished",
    }.get(prepared.how, f"{prepared.how} at step {prepared.step:,}")
    say(f"job {prepared.job}: {how}", "bold")
    if prepared.how != "finished":
        nodes = f"{_count(cluster.pservers, 'pserver')} and {_count(cluster.trainers, 'trainer')}"
        lanes = f"{_count(recipe.lanes, 'lane')} × {train.batch_size:,}"
        rows = f"{recipe.lanes * train.batch_size:,} rows per step ({lanes})"
        say(f"{recipe.model.kind} in {train.mode} mode on {nodes}; {rows}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
