"""The thread that owns the model, and shares its slots among jobs."""

import threading
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .._runtime.slots import Slots
from .job import Job

# A slot's text is given up for a match only if that covers this much of the prompt.
_WORTHWHILE_SHARE = 0.1


@dataclass(eq=False)
class _Slot:
    index: int
    cached: list[int] = field(default_factory=list)
    cache_scope: Hashable = None
    job: Job | None = None

    def reusable_by(self, job: Job) -> int:
        return job.sequence.reusable(self.cached) if job.cache_scope == self.cache_scope else 0


class Engine:
    """Each round runs one batch of one prompt, and then one token of every reply in a single pass."""

    def __init__(self, slots: Slots, batch_tokens: int) -> None:
        self._model = slots
        self._batch_tokens = batch_tokens
        # The one that got its job longest ago comes first.
        self._slots = [_Slot(index) for index in range(slots.count)]
        self._waiting: deque[Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def busy_slots(self) -> int:
        with self._changed:
            return sum(slot.job is not None for slot in self._slots)

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting = deque(one for one in (*self._waiting, job) if not one.is_over)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while work := self._next_work():
            if prompts := [(slot, job) for slot, job in work if len(job.tokens) - len(slot.cached) > 1]:
                with _failing([prompts[0][1]]):
                    self._prefill(*prompts[0])
            replies = [(slot, job) for slot, job in work if len(job.tokens) - len(slot.cached) == 1]
            self._decode([(slot, job) for slot, job in replies if not job.is_over])
            del work, prompts, replies

    def _next_work(self) -> list[tuple[_Slot, Job]]:
        """Waits until there is some, or gives none once the engine is closed."""
        with self._changed:
            while not self._is_closed:
                for slot in self._slots:
                    if slot.job and slot.job.is_over:
                        slot.job = None
                while self._waiting and (free := [slot for slot in self._slots if not slot.job]):
                    self._seat(self._waiting.popleft(), free)
                if work := [(slot, slot.job) for slot in self._slots if slot.job]:
                    return work
                self._changed.wait()
            return []

    def _seat(self, job: Job, free: list[_Slot]) -> None:
        if job.is_over:
            return
        reusable = {slot: slot.reusable_by(job) for slot in free}
        slot = max(free, key=reusable.__getitem__)
        if reusable[slot] < _WORTHWHILE_SHARE * len(job.tokens):
            slot = free[0]
        job.cached_tokens = reusable[slot]
        del slot.cached[job.cached_tokens :]
        slot.job, slot.cache_scope = job, job.cache_scope
        self._slots.remove(slot)
        self._slots.append(slot)

    def _prefill(self, slot: _Slot, job: Job) -> None:
        self._copy_longest_prefix(slot, job)
        position = len(slot.cached)
        tokens = job.tokens[position : position + self._batch_tokens]
        logits = self._model.forward(slot.index, tokens, position)
        slot.cached += tokens
        if len(slot.cached) == len(job.tokens):
            job.advance(logits[0])

    def _copy_longest_prefix(self, slot: _Slot, job: Job) -> None:
        """Only now, not when it is seated, can a job profit from those that came with it."""
        reusable = {other: other.reusable_by(job) for other in self._slots}
        source = max(reusable, key=reusable.__getitem__)
        if (count := reusable[source]) > len(slot.cached):
            self._model.copy(source.index, slot.index, count)
            job.cached_tokens += count - len(slot.cached)
            slot.cached = source.cached[:count]

    def _decode(self, work: list[tuple[_Slot, Job]]) -> None:
        if not work:
            return
        with _failing([job for _, job in work]):
            rows = [(slot.index, job.tokens[-1], len(slot.cached)) for slot, job in work]
            logits: NDArray[np.float32] = self._model.decode(rows)
            for (slot, job), row in zip(work, logits, strict=True):
                slot.cached.append(job.tokens[-1])
                with _failing([job]):
                    job.advance(row)


@contextmanager
def _failing(jobs: list[Job]) -> Iterator[None]:
    """An error ends these jobs, and the engine goes on."""
    try:
        yield
    except Exception as error:
        for job in jobs:
            job.fail(error)
