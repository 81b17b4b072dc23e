"""Renders chat templates in a child process, since a template is a program from an untrusted file.

Jinja2's sandbox keeps it from Python's internals, and the process bounds its time and memory.
"""

import atexit
import json
import os
import reprlib
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._errors import PacklaneError

MAX_CPU_SECONDS: float = 5
MAX_MEGABYTES = 500
MAX_CHARACTERS = 8_000_000

_PROGRAM = Path(__file__).with_name("_template_process.py")

# Some files hold the name of one of llama.cpp's formats in place of a template.
_NAMED_FORMATS = {
    "chatml": (
        "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
}


def prepare() -> None:
    """Starts the child without waiting for it, so that it can get ready while a model loads."""
    _renderer.prepare()


def render_chat(template: str, variables: Mapping[str, Any]) -> str:
    """`variables` hold only what JSON can, and include `messages`."""
    template = _NAMED_FORMATS.get(template, template)
    if "{" not in template:
        raise PacklaneError(f"the chat template {template[:40]!r} is not written in Jinja")
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    messages = list(map(_standard_message, variables["messages"]))
    request = {
        "template": template,
        "variables": {**defaults, **variables, "messages": messages},
        "seconds": MAX_CPU_SECONDS,
        "characters": MAX_CHARACTERS,
    }
    answer: dict[str, str] = json.loads(_renderer.ask(json.dumps(request).encode()))
    if "cause" in answer:
        raise PacklaneError(f"the chat template {answer['cause']}")
    return answer["text"]


def _standard_message(message: object) -> dict[str, Any]:
    """As in `transformers`, null counts as absent, and reasoning goes by each name that templates read."""
    if not isinstance(message, Mapping):
        raise PacklaneError(f"a message must have a role and content, not be {reprlib.repr(message)}")
    standard = {key: value for key, value in message.items() if value is not None}
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in standard:
            return {"thinking": standard[key]} | standard | {"reasoning_content": standard[key]}
    return standard


class _Renderer:
    """One child for all models and threads. It starts at the first request, and again after it ended."""

    def __init__(self) -> None:
        self.disown()

    def disown(self) -> None:
        """A fork must leave its parent's child alone."""
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        with self._lock:
            self._running_child()

    def ask(self, request: bytes) -> bytes:
        with self._lock:
            child = self._running_child()
            try:
                return _exchange(child, request)
            except BaseException:
                # After Ctrl-C, its answer would be taken for that of the next request.
                self.stop()
                raise

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()

    def _running_child(self) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._child = _start()
        return self._child


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # This process has found its packages already, which -S saves the child from doing again.
        [sys.executable, "-S", "-P", _PROGRAM, str(MAX_MEGABYTES)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,  # Out of the reach of Ctrl-C.
    )


def _exchange(child: subprocess.Popen[bytes], request: bytes) -> bytes:
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError):
        child.stdin.write(request + b"\n")
        child.stdin.flush()
    answer: bytes = child.stdout.readline()
    if answer.endswith(b"\n"):
        return answer
    if child.wait() == -signal.SIGPROF:
        raise PacklaneError(f"the chat template ran past the limit of {MAX_CPU_SECONDS} s of CPU time")
    raise PacklaneError(f"the chat template failed: its process ended with status {child.returncode}")


_renderer = _Renderer()
atexit.register(_renderer.stop)
os.register_at_fork(after_in_child=_renderer.disown)
