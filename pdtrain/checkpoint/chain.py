"""Whether a checkpoint's files, and those that it builds on, are still there."""

import time

from pdtrain.checkpoint.cleanup import numbers_in
from pdtrain.checkpoint.manifest import CorruptCheckpoint
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.job.spec import checkpoint_at
from pdtrain.storage import files

_WHOLE_CHECK_SECONDS = 60.0


def missing_from_chain(location: str) -> str | None:
    """Name what is gone. It reads only manifests and listings, so it is quick for any model.

    Storage that cannot be read just now raises an error, since that says nothing of the chain.
    """
    try:
        return _missing_from(Checkpoint(location).chain)
    except CorruptCheckpoint as fault:
        return str(fault)


class GrowingChain:
    """Checks a stream's chain, which is too long to read again at every save.

    Between two whole checks, it looks only into the newest checkpoint, and for the others' folders.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._numbers: list[int] = []  # of the chain that was last found whole, oldest first
        self._whole_check_due = 0.0

    def missing(self, number: int) -> str | None:
        numbers, self._numbers = self._numbers, []
        try:
            newest = Checkpoint(checkpoint_at(self._folder, number))
            parent = newest.manifest.parent if newest.manifest.kind == "delta" else None
            is_known = bool(numbers) and numbers[-1] in (number, parent)
            if is_known and time.monotonic() < self._whole_check_due:
                there = set(numbers_in(self._folder))
                if there.issuperset(numbers) and not _missing_from([newest]):
                    self._numbers = numbers + [number] * (numbers[-1] != number)
                    return None
            if (missing := _missing_from(newest.chain)) is None:
                self._numbers = [each.manifest.number for each in reversed(newest.chain)]
                self._whole_check_due = time.monotonic() + _WHOLE_CHECK_SECONDS
            return missing
        except CorruptCheckpoint as fault:
            return str(fault)


def _missing_from(checkpoints: list[Checkpoint]) -> str | None:
    for checkpoint in checkpoints:
        names = set(files.names_in(checkpoint.location))
        for file in checkpoint.manifest.files:
            if file.name not in names:
                return f"{files.join(checkpoint.location, file.name)} is missing"
    return None
