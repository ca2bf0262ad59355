"""`pdtrain publish`."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from pdtrain.cli.options import EvalFiles, Json, MaxBadRows, ModelFiles
from pdtrain.cli.views.output import announce_compilation, out, say, short_path, show, show_json
from pdtrain.cli.views.scoring_progress import showing_progress
from pdtrain.core.errors import InputError, PdtrainError

if TYPE_CHECKING:
    from pdtrain.serving.publishing.publish import Outcome

_USAGE = "pdtrain publish MODEL FOLDER, pdtrain publish --rollback FOLDER or --history FOLDER"


def publish(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL", help="A job, a checkpoint, an export or a published folder."
        ),
    ] = None,
    folder: Annotated[
        str | None, typer.Argument(metavar="FOLDER", help="A folder or an s3:// URL.")
    ] = None,
    eval_files: EvalFiles = None,
    max_drop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC=AMOUNT",
            help="How much worse than the current model it may be. Default: auc=0.01, "
            "accuracy=0.01 or rmse=2%.",
        ),
    ] = None,
    max_miscalibration: Annotated[
        float,
        typer.Option(metavar="FACTOR", help="How far off its mean prediction may be."),
    ] = 1.5,
    force: Annotated[bool, typer.Option("--force", help="Publish what the gate refuses.")] = False,
    any_label: Annotated[
        bool, typer.Option("--any-label", help="Replace a model of other labels.")
    ] = False,
    keep: Annotated[
        int, typer.Option(min=1, metavar="N", help="Models to keep, with the current one.")
    ] = 3,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="With only a FOLDER: go back to the model before.")
    ] = False,
    history: Annotated[
        bool, typer.Option("--history", help="With only a FOLDER: list its models.")
    ] = False,
    as_json: Json = False,
    max_bad_rows: MaxBadRows = None,
    model_files: ModelFiles = None,
) -> None:
    """Make a model a folder's current one, unless it is worse or badly calibrated.

    The switch is atomic, and the command is safe to repeat.
    """
    if rollback or history:
        if not model or folder or eval_files or max_drop or force or (rollback and history):
            raise InputError(f"--rollback and --history take only a folder: {_USAGE}")
        _roll_back_or_list(model, rollback, as_json)
        return
    if not model or not folder:
        raise InputError(f"name a model and a folder: {_USAGE}")
    announce_compilation()
    from pdtrain.checkpoint.published_folder import PublishedFolder
    from pdtrain.serving.analysis.same_rows import EvalRows
    from pdtrain.serving.publishing import publish as publishing
    from pdtrain.serving.publishing.gate import Gate
    from pdtrain.serving.saved_model import read_model

    with showing_progress("publish") as watcher:
        gate = Gate(
            rows=EvalRows(
                paths=eval_files or [],
                listener=watcher,
                max_bad_rows=max_bad_rows,
                model_files=model_files or [],
            ),
            max_drops=max_drop or [],
            max_miscalibration=max_miscalibration,
            any_label=any_label,
        )
        target = PublishedFolder(folder)
        outcome = read_model(
            model,
            lambda saved: publishing.publish(saved, target, gate, keep=keep, force=force, say=say),
        )
    if as_json:
        show_json(outcome)
    elif outcome.gate and outcome.gate.changes:
        from pdtrain.cli.views.comparison import verdict_table

        out.print(verdict_table(outcome.gate))
    _conclude(outcome, model, folder, bool(eval_files), say if as_json else show)


def _conclude(
    outcome: "Outcome", model: str, folder: str, has_rows: bool, tell: Callable[[str], None]
) -> None:
    failures = outcome.gate.failures if outcome.gate else []
    if outcome.state == "refused":
        reasons = "".join(f"\n  {failure}" for failure in failures)
        raise PdtrainError(
            f"{model} was not published, and {folder} is as it was:{reasons}\n"
            "To publish it all the same, add --force"
        )
    for failure in failures:
        say(f"warning: {failure}", "yellow")
    assert outcome.version
    if outcome.state == "unchanged":
        tell(f"{model} is already the current model of {folder}")
        return
    changes = outcome.gate.changes if outcome.gate else []
    is_compared = has_rows or any(each.current is not None for each in changes)
    if not is_compared and outcome.version.number > 1:
        say("warning: without --eval, it was not compared with the model before", "yellow")
    step, number = outcome.version.current.step, outcome.version.number
    tell(f"published {model} at step {step:,} as version {number} of {folder}")


def _roll_back_or_list(location: str, is_rollback: bool, as_json: bool) -> None:
    from pdtrain.checkpoint.published_folder import PublishedFolder
    from pdtrain.cli.views.comparison import history_table
    from pdtrain.serving.publishing.publish import read_published, roll_back

    folder = PublishedFolder(location)
    version = roll_back(folder, say) if is_rollback else read_published(folder)
    if as_json:
        show_json(version)
    else:
        out.print(history_table(version))
    if is_rollback:
        undo = [short_path(folder.path_of(version.withdrawn[0])), location, "--force"]
        say(f"rolled back. To undo that: pdtrain publish {shlex.join(undo)}")
