"""One request's generation: from logits to pieces of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import llguidance
import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import PacklaneError
from .._tokenizer import Tokenizer

Chances = list[tuple[int, float]]
"""A token and its log-probability, and then the likeliest ones with theirs."""


@dataclass(frozen=True)
class Piece:
    text: str
    chances: list[Chances]
    finish_reason: Literal["stop", "length"] | None = None


@dataclass(eq=False)
class Job:
    """After it is submitted, only the engine's thread changes it, but for `cancel`."""

    tokens: list[int]
    """The prompt, then what was generated."""
    sequence: _core.Sequence
    tokenizer: Tokenizer
    stops: Sequence[str]
    alternatives: int | None
    """None asks for no log-probabilities."""
    matcher: llguidance.LLMatcher | None
    deliver: Callable[[Piece | Exception], None]

    is_over: bool = False
    cached_tokens: int = 0
    generated_tokens: int = 0
    _held_text: str = ""
    _held_chances: list[Chances] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.tokens)
        self._decoder = self.tokenizer.decoder_after(self.tokens)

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
        if reason != "running":
            self._held_text += self._decoder.decode(b"", final=True)
        text = self._held_text
        if found := [place for stop in self.stops if (place := text.find(stop)) >= 0]:
            self._release(min(found), "stop")
        elif reason != "running":
            self._release(len(text), "stop" if reason == "stop_token" else "length")
        elif end := next(end for end in range(len(text) + 1) if self._may_start_a_stop(text[end:])):
            self._release(end, None)

    def _pick(self, logits: NDArray[np.float32]) -> None:
        allowed = self.matcher.compute_bitmask() if self.matcher else b""
        if self.matcher and self.matcher.is_error():
            raise PacklaneError(f"response_format: {self.matcher.get_error()}")
        self.generated_tokens += 1
        if (token := self.sequence.pick(logits, allowed)) is None:
            return
        if self.matcher:
            self.matcher.consume_token(token)
        self.tokens.append(token)
        self._held_text += self._decoder.decode(self.tokenizer.bytes_of(token))
        if self.alternatives is not None:
            self._held_chances.append(_core.log_chances(logits, token, self.alternatives))

    def _may_start_a_stop(self, tail: str) -> bool:
        return not tail or any(stop.startswith(tail) for stop in self.stops)

    def _release(self, end: int, finish_reason: Literal["stop", "length"] | None) -> None:
        piece = Piece(self._held_text[:end], self._held_chances, finish_reason)
        self._held_text, self._held_chances = self._held_text[end:], []
        self.is_over = self.is_over or finish_reason is not None
        self.deliver(piece)
