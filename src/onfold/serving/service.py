"""A guard behind a queue, with the limits and counters of a server."""

import asyncio
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from starlette.requests import Request

from onfold.core.errors import DataError
from onfold.core.progress import log
from onfold.core.settings import ServeSettings
from onfold.core.texts import Text, as_texts, fields
from onfold.guard.guard import Guard
from onfold.serving.batching import Batcher, Overloaded, Work
from onfold.serving.metrics import Metrics


class Refusal(Exception):
    """(status, error_type, message)"""


class Answer(NamedTuple):
    logits: np.ndarray
    flagged: bool
    rejected: bool


class Service:
    def __init__(self, guard: Guard, settings: ServeSettings) -> None:
        self.guard = guard
        self.settings = settings
        self.metrics = Metrics()
        self.healthy = True
        self._batcher = Batcher(settings.max_waiting, self.metrics.batch.observe)
        self.metrics.waiting.set_function(lambda: self._batcher.waiting)
        # Whatever loads on first use does so now.
        guard.inspect(["A wаrm-up sentance."])

    def check(self, values: Sequence[Any]) -> list[Text]:
        settings = self.settings
        if not values:
            raise Refusal(400, "empty", "`inputs` is empty. Send at least one text.")
        if len(values) > settings.max_batch:
            raise Refusal(
                413, "validation", f"{len(values)} texts are over the limit of {settings.max_batch}. Send fewer."
            )
        try:
            texts = as_texts(values)
        except DataError as error:
            raise Refusal(413, "validation", str(error)) from error
        if (longest := max(sum(map(len, fields(text))) for text in texts)) > settings.max_characters:
            raise Refusal(
                413, "validation", f"A text has {longest:,} characters and the limit is {settings.max_characters:,}."
            )
        return texts

    async def run(self, work: Work, texts: list[Text], request: Request) -> Sequence[Any]:
        try:
            answer = self._batcher.submit(work, texts)
        except Overloaded:
            raise Refusal(429, "overloaded", "The queue is full. Try again shortly.") from None
        # The body has been read, so the next message can only say that the client has gone.
        gone = asyncio.ensure_future(request.receive())
        await asyncio.wait((answer, gone), return_when=asyncio.FIRST_COMPLETED)
        gone.cancel()
        if answer.cancel():
            raise Refusal(499, "abandoned", "The client closed the connection.")
        error = answer.exception()
        if isinstance(error, DataError):
            raise Refusal(422, "validation", str(error))
        if error:
            # An exception's message may quote the text, so only its type and place are logged.
            log.error("%s in %s", type(error).__name__, traceback.extract_tb(error.__traceback__)[-1])
            self.healthy = await asyncio.to_thread(self.still_works)
            raise Refusal(424, "backend", f"The guard failed with {type(error).__name__}.")
        self.healthy = True
        self.metrics.texts.inc(len(texts))
        self.metrics.flagged.inc(sum(result.flagged for result in answer.result()))
        return answer.result()

    def answer(self, texts: list[Text]) -> list[Answer]:
        guard = self.guard.remembering() if self.settings.shadow else self.guard
        seen = guard.assess(texts)
        if not np.isfinite(seen.logits).all():
            raise FloatingPointError
        logits, rejected = seen.logits, seen.rejected
        if self.settings.shadow:
            logits, rejected = guard.backbone.encode(texts).logits.cpu().numpy(), np.zeros_like(rejected)
            differ = ~guard.task.correct(seen.logits, guard.task.decide(logits)) | seen.rejected
            self.metrics.disagreements.inc(int(differ.sum()))
        return list(map(Answer, logits, seen.flagged.tolist(), rejected.tolist()))

    def answer_whole(self, texts: list[Text]) -> list[Answer]:
        """For a client that has ruled out truncation."""
        tokenize = self.guard.backbone.tokenize
        for text in texts if tokenize.has_spans and (self.settings.shadow or not self.guard.windows) else ():
            if sum(len(tokenize.token_starts(part)) for part in fields(text)) > tokenize.room(len(fields(text))):
                raise DataError(f"A text is over the model's {tokenize.limit} tokens. Shorten it, or allow `truncate`.")
        return self.answer(texts)

    def still_works(self) -> bool:
        try:
            return bool(np.isfinite(self.guard.assess(["health"], ask_always=True).logits).all())
        except Exception:
            return False
