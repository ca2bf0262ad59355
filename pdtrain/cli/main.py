"""The `pdtrain` command. Commands import what they need when they run, so `--help` stays quick."""

import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
import typer.core

import pdtrain
from pdtrain.cli.commands import (
    check,
    checkpoint,
    compare,
    control,
    init,
    launch,
    logs,
    nodes,
    publish,
    retrieval,
    serve,
    stat,
    synth,
    use_model,
)
from pdtrain.cli.views.output import show, show_error
from pdtrain.core.errors import PdtrainError
from pdtrain.core.host.descriptors import EXHAUSTED, OutOfDescriptors

_SETTINGS = {"help_option_names": ["-h", "--help"]}


class _Commands(typer.core.TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _show_flags_without_a_type(self, ctx)
        return super().parse_args(ctx, args)


def _show_flags_without_a_type(command: Any, context: Any) -> None:
    """Newer versions of typer write `<bool>` after a flag, as if it took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _show_flags_without_a_type(subcommand, context)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings=_SETTINGS,
    rich_markup_mode="markdown",
)

_PANELS: dict[str, dict[str, Any]] = {
    "Train": {
        "launch": launch.launch,
        "wait": control.wait,
        "stop": control.stop,
        "scale": control.scale,
    },
    "Watch": {"stat": stat.stat, "logs": logs.logs, "jobs": compare.jobs},
    "Prepare": {"init": init.init, "check": check.check, "synth": synth.synth},
    "Use a model": {
        "predict": use_model.predict,
        "eval": use_model.evaluate,
        "retrieve": retrieval.retrieve,
        "embed": retrieval.embed,
        "compare": compare.compare,
        "publish": publish.publish,
        "export": use_model.export,
        "serve": serve.serve,
    },
    "Run one node": {
        "master": nodes.master,
        "pserver": nodes.pserver,
        "trainer": nodes.trainer,
        "node": nodes.node,
    },
}
for panel, commands in _PANELS.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=panel)(command)
app.add_typer(checkpoint.app, name="checkpoint", rich_help_panel="Train")


def _show_version(asked: bool) -> None:
    if asked:
        show(f"pdtrain {pdtrain.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Train models with huge sparse embedding tables on a parameter-server cluster."""


def _fill_closed_streams() -> None:
    """Or the next files to be opened, such as the job's lock, would become the standard streams."""
    for number, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:
            os.dup2(null := os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            if null != number:
                os.close(null)
            setattr(sys, name, open(number, mode, errors="backslashreplace", closefd=False))  # noqa: SIM115


def main(
    arguments: list[str] | None = None, report: Callable[[PdtrainError], None] = show_error
) -> None:
    _fill_closed_streams()
    # Before numpy is imported: the number of BLAS threads changes a torch model's bits.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    os.environ.setdefault("SPT_NOENV", "1")  # a process title must not overwrite the environment
    gc.set_threshold(100_000)  # importing numba makes objects by the million, and frees few
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every locale can spell every name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="pdtrain")
    except PdtrainError as error:
        report(error)
        sys.exit(error.exit_status)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        why = OutOfDescriptors(error.errno) if error.errno in EXHAUSTED else error.strerror or error
        report(PdtrainError(f"{where}{why}"))
        sys.exit(1)
