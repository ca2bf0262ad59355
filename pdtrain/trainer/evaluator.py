"""Scoring one task of the eval data."""

from typing import TYPE_CHECKING

import numpy as np

from pdtrain.data.input.items import ItemRows
from pdtrain.models.objectives.tally import Tally
from pdtrain.protocol.messages import EvalPull
from pdtrain.trainer.context import GenerationContext, WindowLoader
from pdtrain.trainer.events import ByPserver, PreparedBatch, WindowId
from pdtrain.trainer.requests import Resumable

if TYPE_CHECKING:
    from pdtrain.models.corpus import Corpus

EVAL_BATCH = 4096  # fixed, since the bits of a torch model depend on the batch's size


class Evaluator:
    """Scores one eval task: read, pull, predict. `loop` is resumed like that of a lane."""

    def __init__(self, context: GenerationContext, epoch: int, number: int) -> None:
        self.number = number
        self.tally: bytes | None = None  # once it is done
        self.windows_scored = 0
        self.windows = WindowLoader(context)
        self.loop = self._run(context, epoch)

    def _run(self, context: GenerationContext, epoch: int) -> Resumable[None]:
        if context.recipe.model.item and epoch not in context.corpora:
            context.corpora.clear()
            context.corpora[epoch] = yield from self._embed_corpus(context)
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
                if corpus := context.corpora.get(epoch):
                    context.model.rank(batch, pulled, corpus, tally)
                    self.windows_scored += 1  # a batch against a large corpus takes as long
                else:
                    context.model.score(batch, pulled, tally)
            self.windows_scored += 1
        self.windows.release()
        self.tally = tally.to_bytes()

    def _embed_corpus(self, context: GenerationContext) -> Resumable["Corpus"]:
        """The model stands still, so the vectors serve all of this epoch's eval tasks."""
        from pdtrain.models.corpus import Corpus

        while (items := self.windows.get(WindowId(context.generation, "items", 0, 0))) is None:
            yield
        assert isinstance(items, ItemRows)
        vectors = []
        for start in range(0, len(items), EVAL_BATCH):
            batch = context.model.prepare([items.take(start, start + EVAL_BATCH)], training=False)
            vectors.append(context.model.embed_items(batch, (yield from _pull(context, batch))))
            self.windows_scored += 1
        return Corpus(np.concatenate(vectors), items.identities, items.excluded_as)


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
