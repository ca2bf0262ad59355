"""What a trainer's lanes and its evaluation share during one generation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pdtrain.core.batch import BadRow
from pdtrain.core.errors import PdtrainError, too_many_bad_rows
from pdtrain.recipe.schema import Recipe
from pdtrain.trainer.events import (
    ListBadRows,
    LoadedWindow,
    LoadWindow,
    TrainerInstruction,
    TrainerModel,
    WindowId,
)
from pdtrain.trainer.lane_tasks import LaneTasks
from pdtrain.trainer.requests import PendingRequests


@dataclass(frozen=True)
class GenerationContext:
    """The recipe, the model and the way to the pservers, which hold for a whole generation."""

    generation: int
    recipe: Recipe
    tasks: LaneTasks
    model: TrainerModel
    requests: PendingRequests
    emit: Callable[[TrainerInstruction], None]
    corpora: dict[int, Any] = field(default_factory=dict)  # of `two_tower`: the last, by its epoch

    def list_bad_rows(self, bad: Sequence[BadRow]) -> None:
        """List them for the user. The master counts them, and drops the lines that repeat."""
        if bad:
            self.emit(ListBadRows(bad))
            data = self.recipe.data  # only the master knows what a share of the rows is
            if len(bad) > data.max_bad_rows and not (data.max_bad_share or data.follow):
                raise PdtrainError(too_many_bad_rows(str(bad[0]), data.max_bad_rows, 0))


class WindowLoader:
    """The window that a lane or an evaluation holds in memory or waits for, and the next one."""

    def __init__(self, context: GenerationContext) -> None:
        self.rows: LoadedWindow | None = None  # of the current window
        self._current: WindowId | None = None
        self._ahead: WindowId | None = None
        self._rows_ahead: LoadedWindow | None = None
        self._emit = context.emit

    @property
    def is_loading(self) -> bool:
        return self._current is not None and self.rows is None

    def get(self, window: WindowId) -> LoadedWindow | None:
        """Return the window's rows, or None until they have been loaded."""
        if window != self._current:
            self.load_ahead(window)
            self._current, self.rows = window, self._rows_ahead
            self._ahead = self._rows_ahead = None
        return self.rows

    def load_ahead(self, window: WindowId) -> None:
        if window != self._ahead:
            self._ahead, self._rows_ahead = window, None
            self._emit(LoadWindow(window, self.rows if window.window else None))

    def awaits(self, window: WindowId) -> bool:
        if window == self._ahead:
            return self._rows_ahead is None
        return window == self._current and self.rows is None

    def accept(self, window: WindowId, rows: LoadedWindow) -> None:
        if window == self._ahead:
            self._rows_ahead = rows
        else:
            self.rows = rows

    def release(self) -> None:
        """Let go of an epoch's last window. A stream may be loading its next entry by now."""
        self._current = self.rows = None
