"""One request to a model, from the end of its body to the end of its work."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from typing import Any, Protocol, TypeVar

from starlette.responses import Response

from .errors import ApiError
from .records import Record

T = TypeVar("T")


class Queue:
    """Counts the requests that are running or waiting."""

    def __init__(self, capacity: int, workers: Executor) -> None:
        self.workers = workers
        self.requests = 0
        self._capacity = capacity

    def admit(self, client: Hashable, record: Record) -> "Call":
        if self.requests >= self._capacity:
            raise ApiError(429, f"the server is busy with {self.requests} requests", code="queue_full")
        self.requests += 1
        return Call(self, client, record)


class Call:
    """It keeps its place in the queue for as long as work is done for it, whatever its client does."""

    def __init__(self, queue: Queue, client: Hashable, record: Record) -> None:
        self.body: dict[str, Any] = {}
        self.client = client
        self.record = record
        self.cleanup = ExitStack()
        """Runs when the response has been sent, or the client has gone."""
        self._queue = queue
        self._work: Future[Any] | None = None
        self._has_place = True

    async def in_thread(self, work: Callable[[], T], workers: Executor | None = None) -> T:
        self._work = future = (workers or self._queue.workers).submit(work)
        return await asyncio.wrap_future(future)

    def leave_queue(self) -> None:
        """For when its work is done, which may be long before a slow client has read the response."""
        self._queue.requests -= self._has_place
        self._has_place = False

    def close(self) -> None:
        self.cleanup.close()
        if self._work is None or self._work.cancel() or self._work.done():
            self.leave_queue()
        else:
            # A thread cannot be stopped. Its result, or its error, is no longer of interest.
            asyncio.wrap_future(self._work).add_done_callback(self._abandon)

    def _abandon(self, work: "asyncio.Future[Any]") -> None:
        work.exception()
        self.leave_queue()


Handler = Callable[[Call], Awaitable[Response]]


class Service(Protocol):
    """A loaded model, with the routes that it answers."""

    name: str
    slots: int

    @property
    def routes(self) -> Mapping[str, Handler]: ...

    @property
    def busy_slots(self) -> int: ...

    def close(self) -> None: ...
