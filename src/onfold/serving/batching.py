"""Joins the requests that are waiting into batches, off the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from onfold.core.texts import Text, fields

# Texts -> one result each.
Work = Callable[[list[Text]], Sequence[Any]]

# A larger request goes to a lane of its own, where it delays only other large ones.
_LARGE_CHARACTERS = 4000
_BATCH_CHARACTERS = 8000


class Overloaded(Exception):
    pass


@dataclass(frozen=True, eq=False)
class _Job:
    work: Work
    texts: list[Text]
    characters: int
    answer: asyncio.Future[Sequence[Any]]


class Batcher:
    """No request waits for company: a batch is whatever arrived while the last one ran."""

    def __init__(self, max_waiting: int, on_batch: Callable[[int], None]) -> None:
        # Large requests may take only a share of the places, so that they cannot crowd small ones out.
        self._small, self._large = _Lane(max_waiting, on_batch), _Lane(max(1, max_waiting // 8), on_batch)

    @property
    def waiting(self) -> int:
        return len(self._small.queue) + len(self._large.queue)

    def submit(self, work: Work, texts: list[Text]) -> asyncio.Future[Sequence[Any]]:
        """Cancelling the future takes the request out of the queue."""
        # Even an empty text costs a few tokens.
        characters = sum(16 + len(part.encode()) for text in texts for part in fields(text))
        job = _Job(work, texts, characters, asyncio.get_running_loop().create_future())
        (self._large if characters > _LARGE_CHARACTERS else self._small).add(job)
        return job.answer


class _Lane:
    def __init__(self, capacity: int, on_batch: Callable[[int], None]) -> None:
        self.queue: deque[_Job] = deque()
        self._capacity = capacity
        self._on_batch = on_batch
        self._thread = ThreadPoolExecutor(1, "onfold")
        self._draining: asyncio.Task[None] | None = None

    def add(self, job: _Job) -> None:
        if len(self.queue) >= self._capacity:
            self.queue = deque(waiting for waiting in self.queue if not waiting.answer.done())
            if len(self.queue) >= self._capacity:
                raise Overloaded
        self.queue.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self.queue:
            jobs = [self.queue.popleft()]
            room = _BATCH_CHARACTERS - jobs[0].characters
            while self.queue and self.queue[0].work == jobs[0].work and self.queue[0].characters <= room:
                jobs.append(self.queue.popleft())
                room -= jobs[-1].characters
            await self._run(jobs)

    async def _run(self, jobs: list[_Job]) -> None:
        jobs = [job for job in jobs if not job.answer.done()]
        if not jobs:
            return
        texts = [text for job in jobs for text in job.texts]
        self._on_batch(len(texts))
        try:
            results = iter(await asyncio.get_running_loop().run_in_executor(self._thread, jobs[0].work, texts))
        except Exception as error:
            # One bad request must not fail the others in its batch.
            for job in jobs:
                if len(jobs) > 1:
                    await self._run([job])
                elif not job.answer.done():
                    job.answer.set_exception(error)
            return
        for job in jobs:
            answers = [next(results) for _ in job.texts]
            if not job.answer.done():
                job.answer.set_result(answers)
