"""What the server keeps of each request: a line in its log, and sums for Prometheus. Neither has its text."""

import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_WAITING_LINES = 1000
_LONGEST_PATH = 80


@dataclass(frozen=True)
class Usage:
    """In tokens. The cached ones are among the prompt's, and the thoughts' among the reply's."""

    prompt: int = 0
    cached: int = 0
    reply: int = 0
    thoughts: int = 0


@dataclass
class Record:
    client: str
    method: str
    path: str
    status: int = 499
    """As in nginx, 499 says that the client left before the response began."""
    model: str = ""
    usage: Usage | None = None
    start: float = field(default_factory=time.perf_counter)
    first_token_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    def line(self) -> str:
        path = self.path[:_LONGEST_PATH].encode("unicode_escape").decode()
        parts = [time.strftime("%Y-%m-%d %H:%M:%S"), self.client, self.method, path, self.status, self.model]
        if usage := self.usage:
            parts.append(f"prompt={usage.prompt} cached={usage.cached} reply={usage.reply}")
        return " ".join(map(str, filter(None, [*parts, f"{self.seconds:.2f}s"])))


class Metrics:
    def __init__(self, requests: Callable[[], int], busy_slots: Mapping[str, Callable[[], int]]) -> None:
        """`busy_slots` has an entry for each model."""
        self._registry = registry = CollectorRegistry()

        def tokens(kind: str, meaning: str) -> Counter:
            return Counter(f"packlane_{kind}_tokens", meaning, ["model"], registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(
                f"packlane_{name}_seconds", meaning, ["model"], registry=registry, buckets=_SECONDS
            )

        self._requests = Counter(
            "packlane_requests", "Requests that have ended.", ["route", "model", "status"], registry=registry
        )
        self._prompt = tokens("prompt", "Tokens of prompts, the cached ones included.")
        self._cached = tokens("cached", "Tokens of prompts that did not have to run.")
        self._reply = tokens("generated", "Tokens of replies.")
        self._duration = seconds("request", "From a request's first byte to its response's last.")
        self._first_token = seconds(
            "first_token", "From a request's first byte to the first text of its reply."
        )
        Gauge("packlane_open_requests", "Requests that run or wait.", registry=registry).set_function(
            requests
        )
        busy = Gauge("packlane_busy_slots", "Slots that are working.", ["model"], registry=registry)
        for model, count in busy_slots.items():
            busy.labels(model).set_function(count)

    def add(self, record: Record, route: str) -> None:
        self._requests.labels(route, record.model, record.status).inc()
        if usage := record.usage:
            self._prompt.labels(record.model).inc(usage.prompt)
            self._cached.labels(record.model).inc(usage.cached)
            self._reply.labels(record.model).inc(usage.reply)
            self._duration.labels(record.model).observe(record.seconds)
        if record.first_token_seconds is not None:
            self._first_token.labels(record.model).observe(record.first_token_seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class Log:
    """Writes to stderr from a thread of its own, so that a pipe which no one reads cannot stop the server."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(_WAITING_LINES)
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str | None) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(line)

    def close(self) -> None:
        self.write(None)
        self._thread.join(timeout=0.5)

    def _run(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):
                os.write(2, f"{line}\n".encode(errors="replace"))
