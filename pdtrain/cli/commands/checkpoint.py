"""`pdtrain checkpoint …`."""

import datetime
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from pdtrain.cli.commands.launch import run_prepared
from pdtrain.cli.options import (
    CheckpointArgument,
    Detach,
    Json,
    NewestJob,
    Overrides,
    RunningJob,
)
from pdtrain.cli.views.output import (
    announce_compilation,
    metrics_text,
    out,
    plain,
    say,
    say_warning,
    show,
    show_json,
    size,
    table,
)
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Save, restore and look at checkpoints.")


@app.command()
def save(job: RunningJob = None) -> None:
    """Checkpoint a running job now, and print the path once it is durable."""
    from pdtrain.control.client import ask
    from pdtrain.control.jobs import job_to_change
    from pdtrain.job.spec import checkpoint_at, checkpoints_folder, read_spec
    from pdtrain.protocol.messages import Save

    found = job_to_change(job)
    number = ask(found, Save()).checkpoint
    assert number is not None
    show(checkpoint_at(checkpoints_folder(found, read_spec(found)), number))


@app.command()
def restore(
    checkpoint: CheckpointArgument,
    overrides: Overrides = None,
    job_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Fork a new job here, and leave the old one.")
    ] = None,
    detach: Detach = False,
) -> None:
    """Make a checkpoint the head, and train on from its place in the data.

    A running job rolls back, and an ended one starts up. With nothing left to train, it only
    evaluates.
    """
    announce_compilation()
    from pdtrain.prepare.restore import prepare_restore

    with WarningLog(say_warning) as log:
        prepared = prepare_restore(checkpoint, overrides or (), job_dir, say)
    if prepared.how == "rolled back":
        show(f"job {prepared.job}: rolled back to step {prepared.step:,}, and still running")
    else:
        run_prepared(prepared, detach, log.warnings)


@app.command("list")
def list_(job: NewestJob = None, as_json: Json = False) -> None:
    """List a job's checkpoints, oldest first."""
    from pdtrain.control.checkpoints import list_checkpoints
    from pdtrain.control.jobs import copy_notice, newest_job

    found = newest_job(job)
    if notice := copy_notice(found):
        say(notice, "yellow")
    listed = list_checkpoints(found)
    if as_json:
        show_json(listed)
    elif not listed:
        show(f"{found} has no checkpoints yet")
    else:
        headers = ("number", "step", "time", "loss", "size", "kind", "reason", "")
        rows = table(*headers, right=("step", "loss", "size"))
        for each in listed:
            rows.add_row(*_cells(each), style="bold" if each["head"] else None)
        show(os.path.dirname(listed[0]["path"]), "bold")
        out.print(rows)


def _cells(each: dict[str, Any]) -> list[str]:
    marks = [mark for mark in ("head", "abandoned") if each[mark]] + ["damaged"] * ("error" in each)
    time = each["time"] and datetime.datetime.fromisoformat(each["time"]).astimezone()
    return [
        os.path.basename(each["path"]),
        f"{each['step']:,}",
        f"{time:%Y-%m-%d %H:%M:%S}" if time else "",
        "" if each["loss"] is None else f"{each['loss']:.4f}",
        "" if each["bytes"] is None else size(each["bytes"]),
        each["kind"],
        each["reason"],
        " ".join(marks),
    ]


@app.command()
def verify(checkpoint: CheckpointArgument) -> None:
    """Check every file that a checkpoint needs against its checksum."""
    from pdtrain.checkpoint.reader import open_checkpoint

    opened = open_checkpoint(checkpoint)
    opened.verify()
    parents = len(opened.chain) - 1
    show(f"{opened.location} is sound" + f", and so are the {parents} it builds on" * (parents > 0))


@app.command()
def inspect(
    checkpoint: CheckpointArgument,
    key: Annotated[
        str | None,
        typer.Option(metavar="SLOT=VALUE", help="Show one row: a slot's value, or a 64-bit key."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what a checkpoint holds, and its digest."""
    from pdtrain.checkpoint.reader import open_checkpoint
    from pdtrain.control.checkpoints import describe, describe_key

    opened = open_checkpoint(checkpoint)
    facts = describe(opened) if key is None else describe_key(opened, key)
    if as_json:
        show_json(facts)
    elif key is None:
        _show_checkpoint(facts)
    else:
        show(f"key {facts['key']}" + ("" if facts["tables"] else ": no table has a row for it"))
        for name, row in facts["tables"].items():
            fields = table("field", "value", title=f"table {name}")
            for field, value in row.items():
                fields.add_row(field, plain(value))
            out.print(fields)


def _show_checkpoint(facts: dict[str, Any]) -> None:
    show(facts["path"], "bold")
    show(f"{facts['kind']}, {facts['reason']}, saved {facts['time']}")
    show(f"step {facts['step']:,}, {facts['examples']:,} examples")
    show(f"{facts['model']} with {facts['dense_parameters']:,} dense parameters")
    for number, epoch in enumerate(facts["history"], start=1):
        if epoch["eval"]:
            show(metrics_text(epoch["eval"], f"epoch {number}: "))
    tables = table("table", "rows", "dim", "accessor", right=("rows", "dim"))
    for name, each in facts["tables"].items():
        tables.add_row(plain(name), f"{each['rows']:,}", str(each["dim"]), each["accessor"])
    if tables.row_count:
        out.print("", tables, "")
    show(f"digest {facts['digest']}")


@app.command()
def delete(checkpoint: CheckpointArgument) -> None:
    """Remove a checkpoint that nothing needs."""
    from pdtrain.control.checkpoints import delete_checkpoint

    show(f"deleted {delete_checkpoint(checkpoint, say)}")


@app.command()
def forget(
    checkpoint: CheckpointArgument,
    job_dir: Annotated[Path, typer.Option(metavar="DIR", help="The new job.")],
    key: Annotated[
        list[str] | None, typer.Option(metavar="SLOT=VALUE", help="An id to forget. Repeatable.")
    ] = None,
    keys: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Many: one SLOT=VALUE on each line. `-` is stdin."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a new job whose model lacks the rows of some ids, and is otherwise the same.

    It lists the checkpoints that still have those rows.
    """
    announce_compilation()
    from pdtrain.checkpoint.reader import open_checkpoint
    from pdtrain.control.named_keys import NamedKey, checkpoints_with, keys_by_slot, read_named_keys
    from pdtrain.job.directory import JobDir
    from pdtrain.prepare.forget import forget_keys

    opened, job = open_checkpoint(checkpoint), JobDir.at(job_dir)
    named = [NamedKey(each, f"--key {each}") for each in key or ()]
    with WarningLog(say_warning):
        by_slot = keys_by_slot(opened.recipe, [*named, *(read_named_keys(keys) if keys else ())])
    if not by_slot:
        raise InputError(
            "name what to forget: --key SLOT=VALUE, or --keys with a file of such lines"
        )
    removed = forget_keys(opened, by_slot, job, say)
    location, holders = open_checkpoint(job.path).location, list(checkpoints_with(by_slot, opened))
    if as_json:
        show_json({"checkpoint": location, "removed": removed, "still_in": holders})
        return
    for name, rows in removed.items():
        show(f"table {name}: removed {rows:,} row{'s' * (rows != 1)}")
    show(f"checkpoint: {location}", "bold")
    if holders:
        show("these checkpoints still have such rows, as do exports and forks of them:")
        for each in holders:
            show(f"  {each}")


@app.command("import")
def import_(
    paddle_dir: Annotated[Path, typer.Argument(help="A model that Paddle saved.")],
    recipe: Annotated[Path, typer.Option(help="A recipe with the same tables and layers.")],
    job_dir: Annotated[Path, typer.Option(metavar="DIR", help="The new job that gets it.")],
    overrides: Overrides = None,
) -> None:
    """Make a checkpoint from PaddlePaddle's saved tables."""
    announce_compilation()
    from pdtrain.checkpoint.reader import open_checkpoint
    from pdtrain.job.directory import JobDir
    from pdtrain.prepare.new_job import import_paddle
    from pdtrain.recipe.load import load_recipe

    with WarningLog(say_warning):
        import_paddle(paddle_dir, load_recipe(recipe, overrides or ()), JobDir.at(job_dir), say)
    imported = open_checkpoint(job_dir)
    for name, rows in imported.manifest.tables.items():
        say(f"table {name}: {rows:,} rows")
    show(imported.location)
