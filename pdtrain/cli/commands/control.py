"""`pdtrain wait`, `stop` and `scale`."""

import contextlib
from typing import Annotated

import typer

from pdtrain.cli.commands.launch import result_as_json
from pdtrain.cli.options import NewestJob, ResultAsJson, RunningJob
from pdtrain.cli.views.output import say, show
from pdtrain.core.errors import InputError, PdtrainError


def wait(job: NewestJob = None, as_json: ResultAsJson = False) -> None:
    """Follow a detached job to its end, and exit as `launch` would."""
    from pdtrain.cli.views.progress import ProgressView, show_result
    from pdtrain.control.jobs import await_job, copy_notice, newest_job

    found = newest_job(job)
    if notice := copy_notice(found):
        if not found.result.exists():
            raise PdtrainError(f"the job is not running, and has no result: {notice}")
        say(notice, "yellow")
    with ProgressView(found) as view:
        await_job(found, view.refresh, say)
    with result_as_json(found) if as_json else contextlib.nullcontext():
        raise typer.Exit(show_result(found))


def stop(
    job: RunningJob = None,
    checkpoint: Annotated[
        bool, typer.Option(" /--no-checkpoint", help="Stop at once, without a checkpoint.")
    ] = True,
) -> None:
    """Save a checkpoint and end every node. `launch` resumes the job."""
    from pdtrain.cli.views.progress import show_result
    from pdtrain.control.client import stop_job
    from pdtrain.control.jobs import job_to_change

    found = job_to_change(job)
    if not stop_job(found, checkpoint=checkpoint):
        say(f"the job {found} was not running")
    elif show_result(found) == 1:
        raise typer.Exit(1)


def scale(
    job: RunningJob = None,
    trainers: Annotated[int | None, typer.Option(min=1, metavar="N", help="Trainers.")] = None,
    pservers: Annotated[int | None, typer.Option(min=1, metavar="N", help="Pservers.")] = None,
) -> None:
    """Add or remove trainers and pservers while the job runs. The model does not change."""
    from pdtrain.check.host import check_scale
    from pdtrain.control.client import scale_job
    from pdtrain.control.jobs import job_to_change
    from pdtrain.job.recipe import read_recipe
    from pdtrain.protocol.messages import Scale

    if trainers is None and pservers is None:
        raise InputError("say what to scale: --trainers N, --pservers N, or both")
    found = job_to_change(job)
    check_scale(found, pservers, trainers)
    scale_job(found, Scale(trainers, pservers))
    recipe = read_recipe(found)
    show(f"{found}: {recipe.cluster.pservers} pservers, {recipe.cluster.trainers} trainers")
    if recipe.lanes_notice:
        say(recipe.lanes_notice, "yellow")
    if recipe.cluster.launcher == "manual":
        say("start any new nodes by hand; those that are no longer needed exit")
