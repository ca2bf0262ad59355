"""The process that `pdtrain.train` starts: the command line, with its errors as JSON."""

import os
import signal
import sys

from pdtrain.cli.main import main
from pdtrain.cli.views.output import show_json
from pdtrain.core.errors import InputError, PdtrainError, RecipeError
from pdtrain.launch.nodes import die_with_parent


def run(arguments: list[str], parent: int) -> None:
    # A process inherits the signals that its caller blocks or ignores.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if sys.platform == "linux":
        die_with_parent(signal.SIGTERM)  # on which a job stops after a checkpoint
    if os.getppid() == parent:
        main(arguments, _show_as_json)


def _show_as_json(error: PdtrainError) -> None:
    problems = error.problems if isinstance(error, RecipeError) else []
    show_json(
        {"message": str(error), "is_input": isinstance(error, InputError), "problems": problems}
    )
