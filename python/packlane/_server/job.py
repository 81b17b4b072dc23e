"""One prompt's generation: from logits to pieces of text."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal

import llguidance
import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._text.reply_text import ReplyText, TextToken
from .grammars import schema_error

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Piece:
    text: str
    tokens: list[TextToken]
    finish_reason: FinishReason | None = None


@dataclass(eq=False)
class Job:
    """After it is submitted, only the engine's thread changes it, but for `cancel`."""

    tokens: list[int]
    """The prompt, then what was generated."""
    cache_scope: Hashable
    """It shares cached prefixes only with jobs of the same scope."""
    sequence: _core.Sequence
    text: ReplyText
    alternatives: int | None
    """None asks for no log-probabilities."""
    matcher: llguidance.LLMatcher | None
    deliver: Callable[[Piece | Exception], None]

    is_over: bool = False
    cached_tokens: int = 0
    generated_tokens: int = 0

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.tokens)

    def cancel(self) -> None:
        self.is_over = True

    def fail(self, error: Exception) -> None:
        self.is_over = True
        self.deliver(error)

    def advance(self, logits: NDArray[np.float32]) -> None:
        """Picks a token, and delivers the text that can no longer turn out to be a stop string."""
        if self.sequence.stop_reason() == "running":
            self._pick(logits)
        reason = self.sequence.stop_reason()
        piece = self.text.release(is_last=reason != "running")
        finish_reason: FinishReason | None = None
        if piece.met_stop or reason != "running":
            finish_reason = "stop" if piece.met_stop or reason == "stop_token" else "length"
            self.is_over = True
        if piece.text or finish_reason:
            self.deliver(Piece(piece.text, piece.tokens, finish_reason))

    def _pick(self, logits: NDArray[np.float32]) -> None:
        allowed = self.matcher.compute_bitmask() if self.matcher else b""
        if self.matcher and self.matcher.is_error():
            raise schema_error(self.matcher.get_error())
        self.generated_tokens += 1
        if (token := self.sequence.pick(logits, allowed)) is None:
            return
        if self.matcher:
            self.matcher.consume_token(token)
        self.tokens.append(token)
        self.text.add(
            token, () if self.alternatives is None else _core.log_chances(logits, token, self.alternatives)
        )
