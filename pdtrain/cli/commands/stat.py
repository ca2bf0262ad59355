"""`pdtrain stat`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from pdtrain.cli.options import Json, NewestJob
from pdtrain.cli.views.output import exit_on_broken_pipe, out, say, show, show_json
from pdtrain.core.errors import InputError

if TYPE_CHECKING:
    from pdtrain.job.directory import JobDir

_WATCH_SECONDS = 1.0


def stat(
    job: NewestJob = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Refresh every second until the job ends.")
    ] = False,
    layers: Annotated[
        bool, typer.Option("--layers", help="Also show each layer, and each table's update.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="List every node, however many there are.")
    ] = False,
    as_json: Json = False,
    deletable: Annotated[
        bool, typer.Option("--deletable", help="List the files that a stream no longer needs.")
    ] = False,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Record all nodes as a Chrome or Perfetto trace."),
    ] = None,
    seconds: Annotated[
        float, typer.Option(metavar="N", help="The length of the trace, up to 60.")
    ] = 3.0,
) -> None:
    """Show a job's progress, its nodes and their timers, and say what is slow."""
    from pdtrain.control.jobs import newest_job
    from pdtrain.monitor.build_report import build_report

    exit_on_broken_pipe()
    found = newest_job(job)
    if deletable:
        if watch or trace:
            raise InputError("--deletable prints one list; leave out --watch and --trace")
        _show_deletable(found, as_json)
    elif trace:
        if watch or as_json:
            raise InputError("--trace writes a file; leave out --watch and --json")
        _trace(found, trace, seconds)
    elif watch:
        _watch(found, layers, everything, as_json)
    elif as_json:
        show_json(build_report(found))
    else:
        from pdtrain.cli.views.stat import render

        out.print(render(build_report(found), layers, everything))


def _show_deletable(job: "JobDir", as_json: bool) -> None:
    from pdtrain.monitor.deletable import deletable_files

    paths = deletable_files(job)
    if as_json:
        show_json(paths)
    else:  # a name with a line break would read as two others
        sys.stdout.writelines(f"{path}\n" for path in paths if "\n" not in path)


def _watch(job: "JobDir", layers: bool, everything: bool, as_json: bool) -> None:
    from rich.live import Live

    from pdtrain.cli.views.stat import render
    from pdtrain.monitor.build_report import build_report

    if out.is_terminal and not out.is_dumb_terminal and not as_json:
        with Live(console=out, auto_refresh=False, transient=True) as live:
            while not (report := build_report(job)).is_over:
                live.update(render(report, layers, everything, out.height), refresh=True)
                time.sleep(_WATCH_SECONDS)
    while True:
        report = build_report(job)
        if as_json:
            print(msgspec.json.encode(report).decode(), flush=True)
        else:
            out.print(render(report, layers, everything), "")
        if report.is_over:
            return
        time.sleep(_WATCH_SECONDS)


def _trace(job: "JobDir", output: Path, seconds: float) -> None:
    from pdtrain.monitor.report import abbreviate
    from pdtrain.monitor.trace import record_trace

    if not 0 < seconds <= 60:
        raise InputError(f"--seconds {seconds:g}: a trace lasts more than 0 and up to 60 seconds")
    recorded = record_trace(job, output, seconds)
    if recorded.silent:
        say(f"warning: nothing came from {abbreviate(recorded.silent)}", "yellow")
    if recorded.cut_short:
        say(f"warning: too many events, so {abbreviate(recorded.cut_short)} end early", "yellow")
    show(f"{output}: {seconds:g} s of {len(recorded.nodes)} nodes; open it in Perfetto or Chrome")
