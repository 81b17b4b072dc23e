"""Runs what a file or a client supplies in a child process, whose time and memory are limited."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import PacklaneError

MAX_MEGABYTES = 500

_MAIN = Path(__file__).with_name("sandbox_process.py")


class Sandbox:
    """One child for all threads. It starts at the first request, and again after it has ended."""

    _child: subprocess.Popen[bytes] | None

    def __init__(self, program: Path, subject: str) -> None:
        """`program` defines `answer(request)`, without this package. `subject` starts each error."""
        self._program = program
        self._subject = subject
        self._disown()
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._disown)

    def prepare(self) -> None:
        """Starts the child without waiting for it. If it cannot start, the first request says why."""
        with self._lock, suppress(OSError):
            self._running_child()

    def ask(self, request: Any, cpu_seconds: float) -> Any:
        """The request and the answer hold only what JSON can."""
        line = json.dumps([cpu_seconds, request]).encode()
        with self._lock:
            child = self._running_child()
            try:
                reply = json.loads(self._exchange(child, line, cpu_seconds))
            except BaseException:
                # After Ctrl-C, its answer would be taken for that of the next request.
                self.stop()
                raise
        if "answer" not in reply:
            raise PacklaneError(f"{self._subject} needs more than the limit of {MAX_MEGABYTES} MB of memory")
        return reply["answer"]

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()

    def _disown(self) -> None:
        """A fork must leave its parent's child alone."""
        self._lock = threading.Lock()
        self._child = None

    def _running_child(self) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._child = subprocess.Popen(
                # This process has found its packages already, which -S saves the child from doing again.
                [sys.executable, "-S", "-P", _MAIN, self._program, str(MAX_MEGABYTES)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Out of the reach of Ctrl-C.
            )
        return self._child

    def _exchange(self, child: subprocess.Popen[bytes], request: bytes, cpu_seconds: float) -> bytes:
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):
            child.stdin.write(request + b"\n")
            child.stdin.flush()
        answer: bytes = child.stdout.readline()
        if answer.endswith(b"\n"):
            return answer
        if child.wait() == -signal.SIGPROF:
            raise PacklaneError(f"{self._subject} ran past the limit of {cpu_seconds} s of CPU time")
        raise PacklaneError(f"{self._subject} is too deep or too large for the limits on stack and memory")
