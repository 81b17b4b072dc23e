"""The thread that owns the model."""

import threading

from .._runtime.engine import Engine
from .._runtime.job import Job


class EngineThread:
    """Steps the engine for as long as it has jobs. Any thread may submit one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._arrived: list[Job] = []
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def busy_slots(self) -> int:
        return self._engine.scheduler.busy_slots

    def submit(self, job: Job) -> None:
        self._engine.scheduler.check(job.request)
        with self._changed:
            self._arrived = [one for one in (*self._arrived, job) if not one.is_over]
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while self._wait_for_work():
            self._engine.step()

    def _wait_for_work(self) -> bool:
        """Gives False once the thread is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._arrived or not self._engine.is_idle)
            while self._arrived:
                self._engine.submit(self._arrived.pop(0))
            return not self._is_closed
