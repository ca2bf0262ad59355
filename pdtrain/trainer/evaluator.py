"""Scoring one task of the eval data."""

from pdtrain.models.objectives.tally import Tally
from pdtrain.protocol.messages import EvalPull
from pdtrain.trainer.context import GenerationContext, WindowLoader
from pdtrain.trainer.events import ByPserver, PreparedBatch, WindowId
from pdtrain.trainer.requests import Resumable

EVAL_BATCH = 4096  # fixed, since the bits of a torch model depend on the batch's size


class Evaluator:
    """Scores one eval task: read, pull, predict. `loop` is resumed like that of a lane."""

    def __init__(self, context: GenerationContext, number: int) -> None:
        self.number = number
        self.tally: bytes | None = None  # once it is done
        self.windows_scored = 0
        self.windows = WindowLoader(context)
        self.loop = self._run(context)

    def _run(self, context: GenerationContext) -> Resumable[None]:
        tally = Tally(context.recipe)
        window: WindowId | None = WindowId(context.generation, "eval", 0, self.number)
        while window:
            while (rows := self.windows.get(window)) is None:
                yield
            window = window._replace(window=rows.following) if rows.following else None
            if window:
                self.windows.load_ahead(window)
            for start in range(0, len(rows), EVAL_BATCH):
                taken = rows.take(start, start + EVAL_BATCH)
                batch = context.model.prepare([taken], training=False)
                context.list_bad_rows(batch.bad)
                pulled = yield from _pull(context, batch)
                context.model.score(batch, pulled, tally)
            self.windows_scored += 1
        self.windows.release()
        self.tally = tally.to_bytes()


def _pull(context: GenerationContext, batch: PreparedBatch) -> Resumable[list[ByPserver]]:
    """The pull may be cut into parts, but the batch is scored whole, so no bit changes."""
    parts: list[ByPserver] = []
    for part in range(batch.pulls):
        pull = EvalPull(context.requests.new_ticket(), context.generation)
        _, payloads = yield from context.requests.call(
            pull, context.model.encode_eval_pull(batch, part)
        )
        parts.append(payloads)
    return parts
