"""Hands the events of the core's scheduler to the jobs that they belong to."""

import time

from .. import _core
from .._errors import PacklaneError
from .job import Job


class Engine:
    """One thread may use it at a time."""

    def __init__(self, session: _core.Session, speculation: _core.Speculation) -> None:
        self.scheduler = _core.Scheduler(session, speculation)
        self._jobs: dict[int, Job] = {}

    @property
    def is_idle(self) -> bool:
        self._drop_ended_jobs()
        return not self._jobs

    def submit(self, job: Job) -> None:
        self._drop_ended_jobs()
        request = self.scheduler.submit(job.request)
        self._jobs[request] = job
        job.cached_tokens = self.scheduler.cached_tokens(request)

    def step(self) -> None:
        self._drop_ended_jobs()
        try:
            start = time.perf_counter()
            events = self.scheduler.step()
            for job in self._jobs.values():
                job.add_time(time.perf_counter() - start)
            for event in events:
                self._hand_over(event)
        except BaseException:
            # Ctrl-C may have made a job miss a token.
            for job in self._jobs.values():
                if not job.is_over:
                    job.fail(PacklaneError("this reply was interrupted"))
            raise

    def _hand_over(self, event: _core.Event) -> None:
        job, error = self._jobs[event.request], event.error
        if error is None:
            # A step may give several tokens, of which an earlier one may have met a stop string.
            if not job.is_over:
                job.advance(event)
        elif isinstance(error, Exception):
            job.fail(error)
        else:
            raise error

    def _drop_ended_jobs(self) -> None:
        # The latest goes first, so that a slot is not given to a job that has ended too.
        for request, job in reversed(list(self._jobs.items())):
            if job.is_over:
                self.scheduler.cancel(request)
                del self._jobs[request]
