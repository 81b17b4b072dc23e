"""One prompt's generation, as the pieces of text that its tokens make."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from .. import _core
from .._text.reply_text import Logprobs, ReplyText, TextPiece

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Piece(TextPiece):
    finish_reason: FinishReason | None = None


Deliver = Callable[[Piece | Exception], None]


@dataclass(eq=False)
class Job:
    """After it is submitted, only the thread that steps the engine changes it, but for `cancel`."""

    request: _core.Request
    prompt_tokens: int
    text: ReplyText
    deliver: Deliver

    is_over: bool = False
    stop_reason: str = "running"
    tokens: list[int] = field(default_factory=list)
    prompt_logprobs: list[Logprobs] = field(default_factory=list)
    """For each token of the prompt but the first, if the request scores them."""
    stop_logprobs: Logprobs = ()
    cached_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    prompt_seconds: float = 0
    generation_seconds: float = 0

    @property
    def generated_tokens(self) -> int:
        """A stop token counts too."""
        return len(self.tokens) + (self.stop_reason == "stop_token")

    def cancel(self) -> None:
        self.is_over = True

    def fail(self, error: Exception) -> None:
        self.is_over = True
        self.deliver(error)

    def add_time(self, seconds: float) -> None:
        if self.tokens:
            self.generation_seconds += seconds
        else:
            self.prompt_seconds += seconds

    def advance(self, event: _core.Event) -> None:
        """Delivers the text that can no longer turn out to be a stop string."""
        self.cached_tokens, self.stop_reason = event.cached_tokens, event.stop_reason
        self.drafted_tokens, self.accepted_tokens = event.drafted_tokens, event.accepted_tokens
        if event.is_of_prompt:
            self.prompt_logprobs.append(event.logprobs)
        elif event.token is None:
            self.stop_logprobs = event.logprobs
        else:
            self.tokens.append(event.token)
            self.text.add(event.token, event.logprobs)
        has_ended = event.stop_reason != "running"
        piece = self.text.release(is_last=has_ended)
        finish_reason: FinishReason | None = None
        if piece.stop or has_ended:
            finish_reason = "stop" if piece.stop or event.stop_reason == "stop_token" else "length"
            self.is_over = True
        if piece.deltas or finish_reason:
            self.deliver(Piece(piece.deltas, piece.tokens, piece.stop, finish_reason))
