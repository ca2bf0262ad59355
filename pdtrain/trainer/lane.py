"""The training loop of one leased lane: read, pull, compute, push."""

from msgspec.structs import replace

from pdtrain.core.progress import Cursor, Progress
from pdtrain.node.machine import Log
from pdtrain.protocol.frames import NO_PAYLOAD
from pdtrain.protocol.messages import Claim, LaneOrder, StepRequest
from pdtrain.trainer.batch_reader import BatchReader, Span, StreamReader
from pdtrain.trainer.context import GenerationContext
from pdtrain.trainer.events import ByPserver, ComputedPush, PreparedBatch
from pdtrain.trainer.requests import Answers, Resumable

_NO_PUSH = ComputedPush(None, 0.0, 0.0)


class Lane:
    """One lane under one lease. `loop` runs until it has to wait, and the machine resumes it."""

    def __init__(self, context: GenerationContext, order: LaneOrder, epoch: int) -> None:
        self.number, self.lease = order.lane, order.lease
        kind = StreamReader if context.recipe.data.follow else BatchReader
        self.reader = kind(context, order, epoch)
        self.loop = self._run()
        self._context = context
        self._has_pushed = False

    def _run(self) -> Resumable[None]:
        progress, has_ended = yield from self._claim()
        while True:
            if has_ended:
                self.reader.windows.release()
                cursor = Cursor(progress.cursor.epoch + 1)
                progress = replace(progress, cursor=cursor, epoch_start=progress.batches)
            while self.reader.last_epoch < progress.cursor.epoch:
                yield
            progress = yield from self._train_to_end_of_epoch(progress)
            has_ended = True

    def _train_to_end_of_epoch(self, progress: Progress) -> Resumable[Progress]:
        self.reader.seek(progress.cursor)
        span, batch = yield from self.reader.next_batch()
        pulled: ByPserver = ()
        if batch.rows:
            _, pulled = yield from self._push_and_pull(progress, None, 0, None, batch)
        while True:
            # The next batch's pull travels with this one's push, so it is read first.
            next_span, next_batch = yield from self.reader.next_batch()
            push = None
            if batch.rows:
                push = self._context.model.compute(self.number, progress, batch, pulled)
            after = self._progress_after(progress, span, batch, push or _NO_PUSH)
            answers, pulled = yield from self._push_and_pull(
                progress, after, batch.rows, push, next_batch
            )
            if not self._has_pushed:
                self._has_pushed = True
                self._context.emit(Log(f"lane {self.number} has completed step {after.batches}"))
            if answers[0].ended:
                return after
            self.reader.load_ahead()
            progress, span, batch = after, next_span, next_batch

    def _claim(self) -> Resumable[tuple[Progress, bool]]:
        """Take the lane over from wherever the pserver that is furthest behind has it."""
        requests = self._context.requests
        claim = Claim(requests.new_ticket(), self._context.generation, self.number, self.lease)
        nothing = [NO_PAYLOAD] * self._context.recipe.cluster.pservers
        answers, _ = yield from requests.call(claim, nothing)
        claimed = [(answer.progress, answer.ended) for answer in answers if answer.progress]
        return min(claimed, key=lambda each: each[0].pushes)

    def _push_and_pull(
        self,
        at: Progress,
        after: Progress | None,
        rows: int,
        push: ComputedPush | None,
        pull: PreparedBatch,
    ) -> Resumable[Answers]:
        requests, generation = self._context.requests, self._context.generation
        ticket, pulls = requests.new_ticket(), pull.rows > 0
        step = StepRequest(
            ticket, generation, self.number, self.lease, at.pushes, after, rows, pulls
        )
        payloads = self._context.model.encode(push, pull if pulls else None)
        first = replace(step, scored=push.scored) if push and push.scored else step
        return requests.call(step, payloads, first)

    def _progress_after(
        self, at: Progress, span: Span, batch: PreparedBatch, push: ComputedPush
    ) -> Progress:
        train = self._context.recipe.train
        bad = batch.bad if self.reader.is_first_pass else ()
        batches = 1 if train.mode == "sync" or span.days else -(-span.size // train.batch_size)
        return Progress(
            cursor=span.after,
            pushes=at.pushes + 1,
            batches=at.batches + batches,
            epoch_start=at.epoch_start,
            examples=at.examples + batch.rows,
            bad_rows=at.bad_rows + len(bad),
            last_bad_row=str(bad[-1]) if bad else at.last_bad_row,
            loss=at.loss + push.loss,
            weight=at.weight + push.weight,
            covered=at.covered + span.covered,
            days=at.days + span.days,
        )
