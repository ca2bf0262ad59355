"""`pdtrain master`, `pserver` and `trainer`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pdtrain.cli.output import announce_compilation

Job = Annotated[Path, typer.Argument(metavar="JOB", help="A job directory that `launch` prepared.")]
Index = Annotated[
    int | None, typer.Option(min=0, max=1023, metavar="N", help="Default: the first free one.")
]
Bind = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Listen on TCP, at HOST or HOST:PORT. Default: ipc."),
]
Advertise = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="The HOST or HOST:PORT that other nodes connect to."),
]


def master(job: Job, index: Index = None, bind: Bind = None, advertise: Advertise = None) -> None:
    """Run a job's master. A second one stands by."""
    _run("master", job, index, bind, advertise)


def pserver(job: Job, index: Index = None, bind: Bind = None, advertise: Advertise = None) -> None:
    """Run one of a job's parameter servers."""
    _run("pserver", job, index, bind, advertise)


def trainer(job: Job, index: Index = None, bind: Bind = None, advertise: Advertise = None) -> None:
    """Run one of a job's trainers."""
    _run("trainer", job, index, bind, advertise)


def _run(
    role: Literal["master", "pserver", "trainer"],
    job: Path,
    index: int | None,
    bind: str | None,
    advertise: str | None,
) -> None:
    from pdtrain.storage.job_dir import JobDir

    found = JobDir.open(job)
    announce_compilation()
    from pdtrain.launch.node import run_node
    from pdtrain.net.transport import Endpoint

    raise typer.Exit(run_node(role, found, index, Endpoint(bind, advertise)))
