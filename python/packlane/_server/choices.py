"""The jobs of one request, between the engine's thread and the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from .._runtime.job import Deliver, Job, Piece
from .call import Call
from .engine_thread import EngineThread


class Choices:
    """Each job that ends starts the next, so that other requests get their turn."""

    def __init__(
        self, call: Call, engine: EngineThread, count: int, make: Callable[[int, Deliver], Job]
    ) -> None:
        self.jobs: list[Job] = []
        self._call, self._engine, self._count, self._make = call, engine, count, make
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[tuple[int, Piece | Exception]] = asyncio.Queue()
        self._finished = 0
        self._is_cancelled = False
        call.cleanup.callback(self._cancel)

    def start_next(self) -> None:
        if (index := len(self.jobs)) < self._count and not self._is_cancelled:

            def deliver(outcome: Piece | Exception) -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._arrive, index, outcome)

            self.jobs.append(self._make(index, deliver))
            self._engine.submit(self.jobs[-1])

    async def pieces(self) -> AsyncIterator[tuple[int, Piece]]:
        unfinished = self._count
        while unfinished:
            index, outcome = await self._events.get()
            if isinstance(outcome, Exception):
                raise outcome
            unfinished -= outcome.finish_reason is not None
            yield index, outcome

    def _arrive(self, index: int, outcome: Piece | Exception) -> None:
        self._events.put_nowait((index, outcome))
        if self._call.record.first_token_seconds is None:
            self._call.record.first_token_seconds = self._call.record.seconds
        if isinstance(outcome, Exception):
            self._cancel()
            self._call.leave_queue()
        elif outcome.finish_reason:
            self._finished += 1
            self.start_next()
            if self._finished == self._count:
                self._call.leave_queue()

    def _cancel(self) -> None:
        self._is_cancelled = True
        for job in self.jobs:
            job.cancel()
