"""A trainer's requests to the pservers, from the first send until every one has answered."""

import itertools
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import msgspec

from pdtrain.protocol.frames import NO_PAYLOAD, Payload
from pdtrain.protocol.messages import Answer, Request, StepRequest
from pdtrain.telemetry.vitals import Wait
from pdtrain.trainer.events import AnswerReceived, ByPserver, SendRequest, TrainerInstruction

_Result = TypeVar("_Result")
# A generator that yields whenever it cannot go on. Resuming it too early does no harm.
Resumable = Generator[None, None, _Result]
Answers = tuple[list[Answer], list[Payload]]  # by pserver

_FIRST_RESEND_SECONDS = 1.0
_LONGEST_RESEND_SECONDS = 8.0


class PendingRequest(msgspec.Struct):
    """One request, which has gone to every pserver under the same ticket."""

    requests: list[Request]  # by pserver
    sender: Resumable[None] | None  # what goes on once it is answered
    unanswered: dict[int, Payload]  # by pserver: the payload to send again
    answers: list[Any]  # by pserver
    payloads: list[Payload]  # of the answers
    sent_at: float | None = None  # set by the first tick after the send
    resend_at: float = 0.0


class PendingRequests:
    """The requests that still lack an answer, by ticket."""

    def __init__(self, emit: Callable[[TrainerInstruction], None]) -> None:
        self.sent = 0
        self.by_ticket: dict[int, PendingRequest] = {}
        self._emit = emit
        self._tickets = itertools.count(1)
        self._running: Resumable[None] | None = None

    def new_ticket(self) -> int:
        return next(self._tickets)

    def resume(self, sender: Resumable[None]) -> None:
        """Let a lane or an evaluation go on until it has to wait."""
        self._running = sender
        next(sender, None)

    def call(
        self, request: Request, payloads: ByPserver, first: Request | None = None
    ) -> Resumable[Answers]:
        """Send a request with each pserver's payload, and return all the answers with theirs.

        The first pserver may get a request of its own.
        """
        unanswered, count = dict(enumerate(payloads)), len(payloads)
        requests = [first or request] + [request] * (count - 1)
        pending = self.by_ticket[request.ticket] = PendingRequest(
            requests, self._running, unanswered, [None] * count, [NO_PAYLOAD] * count
        )
        self._emit(SendRequest(requests, unanswered.copy(), isinstance(request, StepRequest)))
        self.sent += 1
        del payloads  # or their buffers could not be used again
        try:
            while unanswered:
                yield
        finally:
            del self.by_ticket[request.ticket]
        return pending.answers, pending.payloads

    def receive(self, event: AnswerReceived) -> None:
        """The last answer to a request resumes its sender."""
        pending, pserver = self.by_ticket.get(event.answer.ticket), event.pserver
        if pending and pending.unanswered.pop(pserver, None) is not None:
            pending.answers[pserver], pending.payloads[pserver] = event.answer, event.payload
            if not pending.unanswered and pending.sender:
                self.resume(pending.sender)

    def resend_overdue(self, now: float) -> None:
        for pending in self.by_ticket.values():
            if pending.sent_at is None:
                pending.sent_at, pending.resend_at = now, now + _FIRST_RESEND_SECONDS
            elif now >= pending.resend_at:
                pending.resend_at = now + min(now - pending.sent_at, _LONGEST_RESEND_SECONDS)
                self._emit(SendRequest(pending.requests, pending.unanswered.copy()))

    def lacks_only(self, pserver: int, ticket: int) -> bool:
        """Whether this pserver's answer would complete the request."""
        pending = self.by_ticket.get(ticket)
        return pending is not None and pending.unanswered.keys() == {pserver}

    def wait(self, now: float) -> Wait | None:
        """Describe the oldest request. Any thread may call this."""
        for pending in list(self.by_ticket.values())[:1]:
            seconds = 0.0 if pending.sent_at is None else now - pending.sent_at
            return Wait("an answer", seconds, pservers=tuple(pending.unanswered.copy()))
        return None
