"""`pdtrain serve`: a model behind HTTP."""

import os
import sys
from typing import Annotated

import typer

from pdtrain.cli.commands.use_model import SavedModel
from pdtrain.cli.options import ModelFile
from pdtrain.cli.views.output import announce_compilation, say, show
from pdtrain.core.errors import import_extra


def serve(
    model: SavedModel,
    follow: Annotated[
        bool, typer.Option("--follow", help="Take up each new checkpoint or published model.")
    ] = False,
    host: Annotated[
        str,
        typer.Option(
            "--host", metavar="HOST", help="Beyond loopback, it needs PDTRAIN_SERVE_TOKEN."
        ),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes, one core each.")] = 1,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Ask for no token, on any host.")
    ] = False,
    model_file: ModelFile = None,
) -> None:
    """Score rows over HTTP: POST /predict, or the Open Inference Protocol."""
    for module in ("uvicorn", "uvloop", "httptools", "prometheus_client"):
        import_extra(module, "serve", "pdtrain serve")
    from pdtrain.serving.server import run
    from pdtrain.serving.server.app import TOKEN_VARIABLE

    token = None if no_auth else os.environ.get(TOKEN_VARIABLE, "").strip() or None
    listener = run.listen(host, port, is_open_to_others=no_auth or bool(token))

    def announce(step: int) -> None:
        doing = "following" if follow else "serving"
        say(f"{doing} {model} at step {step:,}" + ", for clients with the token" * bool(token))
        show(run.url_of(listener))
        sys.stdout.flush()

    announce_compilation()
    run.serve(
        model,
        model_file,
        listener,
        workers=workers,
        token=token,
        follow=follow,
        say=say,
        on_ready=announce,
    )
