"""What `Model.generate` and `Model.chat` give."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._chat.tools import ToolCall, calls_in
from .._errors import PacklaneError
from .._text.reply_text import Delta, ReplyText, text_of
from .engine import Engine
from .job import Job, Piece


class Reply:
    """Text as it is generated. Iterate over it for the pieces of the answer, or call `text` for all of it."""

    def __init__(
        self, engine: Engine, lock: "threading.RLock", request: _core.Request, text: ReplyText
    ) -> None:
        self.prompt_tokens = request.prompt
        self._engine = engine
        self._lock = lock
        self._thread = threading.current_thread()
        self._seen: list[Delta] = []
        self._unseen: deque[Delta] = deque()
        self._calls: list[ToolCall] | None = None
        # While another thread steps the engine, this reply's pieces wait here.
        self._ahead: deque[Piece | Exception] = deque()
        self._job = Job(request, len(self.prompt_tokens), text, self._ahead.append)
        self.tokens = self._job.tokens
        engine.submit(self._job)
        weakref.finalize(self, self._job.cancel)

    @property
    def cached_tokens(self) -> int:
        """How many tokens of the prompt the KV cache held already."""
        return self._job.cached_tokens

    @property
    def drafted_tokens(self) -> int:
        """How many guesses speculation has run."""
        return self._job.drafted_tokens

    @property
    def accepted_tokens(self) -> int:
        """How many of those were right."""
        return self._job.accepted_tokens

    @property
    def prompt_seconds(self) -> float:
        """The time until the first token was picked."""
        return self._job.prompt_seconds

    @property
    def generation_seconds(self) -> float:
        return self._job.generation_seconds

    @property
    def stop_reason(self) -> str:
        """One of running, stop_token, max_tokens, context_full and superseded."""
        return self._job.stop_reason

    @property
    def reasoning(self) -> str:
        """The thoughts up to the last piece that was read."""
        return text_of(self._seen, "thought")

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Generates what is left, and gives the calls that the model makes."""
        self.text()
        if self._calls is None:
            self._calls = calls_in(self._seen)
        return self._calls

    @property
    def message(self) -> dict[str, Any]:
        """Generates what is left, and gives the reply as a message for the next call of `chat`."""
        calls = [call.for_message() for call in self.tool_calls]
        parts = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text()} | {
            key: part for key, part in parts.items() if part
        }

    def text(self) -> str:
        """Generates what is left, and gives the whole answer."""
        for _ in self:
            pass
        return text_of(self._seen, "answer")

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while delta := self._next_delta():
            if delta.kind == "answer":
                return delta.text
        raise StopIteration

    def _next_delta(self) -> Delta | None:
        with self._lock:
            while not self._unseen and (self._ahead or not self._job.is_over):
                if not self._ahead:
                    self._engine.step()
                elif isinstance(piece := self._ahead.popleft(), Exception):
                    raise piece
                else:
                    self._unseen += piece.deltas
            if not self._unseen:
                return None
            self._seen.append(self._unseen.popleft())
            return self._seen[-1]

    def _supersede(self) -> None:
        """A later call of its own thread ends a reply. The calls of other threads wait for it."""
        if self._thread is threading.current_thread() and not self._job.is_over:
            self._job.stop_reason = "superseded"
            self._job.fail(
                PacklaneError("this reply cannot go on: a later call has taken over the model's KV cache")
            )
