"""Scores small requests together when they arrive together. None waits for others to come.

One row costs a model nearly as much as ten. A built-in model's prediction does not depend on the
rows beside it, so no answer shows whether it was batched.
"""

import asyncio
import contextlib

from pdtrain.core.arrays import F32x2
from pdtrain.serving.server.request_reader import Cells
from pdtrain.serving.server.service import ModelService

_SMALL_REQUEST_ROWS, _MOST_REQUESTS = 8, 64
Scored = tuple[F32x2, int]  # the predictions, and the model's step
_Waiting = tuple[list[Cells], asyncio.Future[Scored | None]]


class RequestBatcher:
    """Gathers the requests of one turn of the event loop."""

    def __init__(self, service: ModelService) -> None:
        self._service = service
        self._waiting: dict[tuple[str, ...], list[_Waiting]] = {}  # by their columns

    async def score(self, cells: list[Cells] | Cells, shared: Cells) -> Scored:
        rows = None if shared or self._service.model.recipe.model.kind == "torch" else _small(cells)
        if rows:
            loop = asyncio.get_running_loop()
            if not self._waiting:
                loop.call_soon(self._score_waiting)
            future: asyncio.Future[Scored | None] = loop.create_future()
            self._waiting.setdefault(tuple(rows[0]), []).append((rows, future))
            if scored := await future:
                return scored
        return self._service.score(cells, shared)

    def _score_waiting(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for alike in waiting.values():
            for start in range(0, len(alike), _MOST_REQUESTS):
                self._score_together(alike[start : start + _MOST_REQUESTS])

    def _score_together(self, requests: list[_Waiting]) -> None:
        scored, start = None, 0
        with contextlib.suppress(Exception):  # each is then scored alone, and gets its own error
            scored = self._service.score([row for rows, _ in requests for row in rows], {})
        for rows, future in requests:
            if not future.cancelled():
                future.set_result(scored and (scored[0][start : start + len(rows)], scored[1]))
            start += len(rows)


def _small(cells: list[Cells] | Cells) -> list[Cells] | None:
    """Return the rows of a small request: a few rows, or columns of one row."""
    if isinstance(cells, list):
        return cells if len(cells) <= _SMALL_REQUEST_ROWS else None
    if all(type(column) is list and len(column) == 1 for column in cells.values()):
        return [{name: column[0] for name, column in cells.items()}]
    return None
