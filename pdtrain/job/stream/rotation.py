"""Keeping the files that only grow short, in a job that never ends."""

import contextlib
import os
from pathlib import Path

from pdtrain.storage import files

MOST_BYTES = 1 << 20


def older_part(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def rotate(path: Path) -> None:
    """Move what a file holds to NAME.1, once that is too much.

    It is copied and cut, since other processes have it open to append. A line that comes between
    the two is lost.
    """
    with contextlib.suppress(OSError):
        if path.stat().st_size > MOST_BYTES:
            files.write(older_part(path), path.read_bytes(), durable=False)
            os.truncate(path, 0)
