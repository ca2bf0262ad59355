"""One worker's model: scoring with it, keeping it up to date, and its figures."""

import datetime
import threading
import time
from collections.abc import Callable

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core import jit
from pdtrain.core.arrays import F32x2
from pdtrain.core.errors import PdtrainError
from pdtrain.serving.predictor import Predictor
from pdtrain.serving.server.metrics import SharedFigures
from pdtrain.serving.server.request_reader import Cells, RequestReader
from pdtrain.serving.server.traffic import TrafficComparison, WorkerFigures

_LOOK_SECONDS = 0.1  # between two looks for a newer model
_RETRY_SECONDS = 1.0
_NEWS_SECONDS = 60.0  # between two lines about a new step


def warm_up(model: Predictor) -> None:
    """Load every kernel that a request may need."""
    row = dict.fromkeys(model.recipe.data.input_columns)
    model.predict_batch(RequestReader(model.recipe, model.scaling).from_rows([row], {}))
    jit.load_all()


class ModelService:
    """A model, with what is made for its recipe. `follow` has a thread, and all else another."""

    def __init__(
        self, model: Predictor, shared: SharedFigures, worker: int, say: Callable[[str], None]
    ) -> None:
        self.model, self._shared, self._worker, self._say = model, shared, worker, say
        self.figures, self._taken_up_at = WorkerFigures(), time.time()
        self._recipe = model.recipe
        self._prepare()

    @property
    def width(self) -> int:
        """That of a prediction. The caller holds the model's lock."""
        self._keep_up()
        return self._width

    def score(self, cells: list[Cells] | Cells, shared: Cells) -> tuple[F32x2, int]:
        """Return the predictions for rows or columns, and the step of the model that made them."""
        with self.model.lock:
            self._keep_up()
            if isinstance(cells, list):
                batch = self._reader.from_rows(cells, shared)
            else:
                batch = self._reader.from_columns(cells, shared)
            predictions = self.model.predict_batch(batch, self._comparison)
            self._comparison.add_rows(batch, are_candidates=bool(shared))
            self.figures.rows += len(batch)
            return predictions, self.model.step

    def share_figures(self) -> None:
        with self.model.lock:
            self._keep_up()
            self._comparison.report(self.figures)
            self.figures.step, self.figures.saved_at = self.model.step, self._taken_up_at
            if isinstance(saved := self.model.saved, Checkpoint):
                saved_at = datetime.datetime.fromisoformat(saved.manifest.time)
                self.figures.saved_at = saved_at.timestamp()
        self._shared.write(self._worker, self.figures)

    def metrics_text(self) -> bytes:
        self.share_figures()
        return self._shared.text()

    def follow(self, stopped: threading.Event) -> None:
        """Refresh the model until stopped. Nothing that goes wrong ends this."""
        figures, trouble, pause, next_news = self.figures, "", 0.0, 0.0
        announced = self.model.saved
        while not stopped.wait(pause):
            began, before, pause = time.monotonic(), self.model.saved, _LOOK_SECONDS
            step_before = self.model.step
            try:
                self.model.refresh()
            except Exception as error:
                figures.failed_updates += 1
                # A large model may take long to turn out damaged.
                pause = max(_RETRY_SECONDS, time.monotonic() - began)
                reason = str(error) if isinstance(error, PdtrainError | OSError) else repr(error)
                if reason != trouble and (not trouble or began > next_news):
                    self._say(f"cannot update, and serving step {self.model.step:,} on: {reason}")
                    trouble, next_news = reason, began + _NEWS_SECONDS
            else:
                # A job may save every second, but each publication and restore is news.
                is_routine = isinstance(before, Checkpoint) and self.model.step >= step_before
                is_due = began > next_news or not is_routine
                if trouble or (self.model.saved is not announced and is_due):
                    self._say(f"serving step {self.model.step:,}")
                    trouble, announced, next_news = "", self.model.saved, began + _NEWS_SECONDS
            figures.is_stale = bool(trouble)
            if self.model.saved is not before:
                figures.updates, self._taken_up_at = figures.updates + 1, time.time()

    def _keep_up(self) -> None:
        if self.model.recipe is not self._recipe:
            self._comparison.report(self.figures)
            self._recipe, self.figures.warnings = self.model.recipe, []
            self._prepare()

    def _prepare(self) -> None:
        self._reader = RequestReader(self._recipe, self.model.scaling)
        self._comparison = TrafficComparison(self.model, self._say)
        self._width: int = self.model.predict_batch(self._reader.from_rows([], {})).shape[1]
