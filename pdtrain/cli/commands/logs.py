"""`pdtrain logs`."""

import sys
from typing import Annotated

import typer

from pdtrain.cli.options import NewestJob
from pdtrain.cli.views.output import exit_on_broken_pipe, out, plain, say

_ROLE_STYLES = {"master": "magenta", "pserver": "cyan", "trainer": "green"}


def logs(
    job: NewestJob = None,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this node, or this role. May be repeated."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing until the job ends.")
    ] = False,
) -> None:
    """Print the nodes' logs, merged by time."""
    from pdtrain.control.jobs import newest_job
    from pdtrain.monitor.logs import merged_lines

    exit_on_broken_pipe()
    found, count = newest_job(job), 0
    for line in merged_lines(found, node or [], follow):
        count += 1
        name = plain(f"{line.node:<10} ", _ROLE_STYLES.get(line.node.partition("-")[0], ""))
        parts = (plain(f"{line.time:<24} ", "dim"), name, plain(line.text))
        if out.is_terminal:
            out.print(*parts, sep="", soft_wrap=True)
        else:  # a hundred times as fast
            sys.stdout.write("".join(part.plain for part in parts) + "\n")
            if follow:
                sys.stdout.flush()
    if not count:
        say(f"nothing has been logged in {found}")
