"""What `Model.generate` and `Model.chat` give."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator

from .. import _core
from .._errors import PacklaneError
from .._text.reply_text import ReplyText
from .engine import Engine
from .job import Job, Piece


class Reply:
    """Text as it is generated. Iterate over it for the pieces, or call `text` for all of it."""

    def __init__(
        self, engine: Engine, lock: "threading.RLock", request: _core.Request, text: ReplyText
    ) -> None:
        self.prompt_tokens = request.prompt
        self._engine = engine
        self._lock = lock
        self._thread = threading.current_thread()
        self._seen: list[str] = []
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

    def text(self) -> str:
        """Generates what is left, and gives the whole reply."""
        for _ in self:
            pass
        return "".join(self._seen)

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        with self._lock:
            while not self._ahead and not self._job.is_over:
                self._engine.step()
            piece = self._ahead.popleft() if self._ahead else None
            if isinstance(piece, Exception):
                raise piece
            if piece is None or not piece.text:
                raise StopIteration
            self._seen.append(piece.text)
            return piece.text

    def _supersede(self) -> None:
        """A later call of its own thread ends a reply. The calls of other threads wait for it."""
        if self._thread is threading.current_thread() and not self._job.is_over:
            self._job.stop_reason = "superseded"
            self._job.fail(
                PacklaneError("this reply cannot go on: a later call has taken over the model's KV cache")
            )
