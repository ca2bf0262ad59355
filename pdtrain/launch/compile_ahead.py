"""On the first launch after an install, other cores compile the nodes' kernels meanwhile.

numba compiles on one thread, so the helpers are processes. They meet the launcher in the cache.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

from pdtrain.core import jit
from pdtrain.telemetry.identity import usable_cores

_MOST_HELPERS = 3  # the slowest kernel takes about a fifth of the whole time


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """Start the helpers once a kernel turns out not to be in the cache, and end them on exit."""
    helpers: list[subprocess.Popen[bytes]] = []
    ended = threading.Event()

    def start() -> None:
        is_wanted = not ended.is_set() and jit.has_cache()
        for _ in range(min(usable_cores() - 1, _MOST_HELPERS) if is_wanted else 0):
            command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            with contextlib.suppress(OSError):  # the launcher then compiles all by itself
                helpers.append(
                    subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
                )

    jit.on_first_compilation(start)
    try:
        yield
    finally:
        ended.set()
        for helper in helpers:
            helper.kill()
            helper.communicate()


def _exit_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    from pdtrain.launch.roles import import_roles

    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    import_roles()
    jit.help_to_compile()
    os._exit(0)
