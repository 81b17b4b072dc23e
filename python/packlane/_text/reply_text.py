"""From a reply's tokens to its text: whole characters, stop strings, and the place of each token."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LONGEST_CHARACTER_BYTES = 4

Logprobs = Sequence[tuple[int, float]]
"""The chosen token and its log-probability, and then the likeliest tokens with theirs."""


@dataclass(frozen=True)
class TextToken:
    id: int
    printed: bytes
    """What it adds to the text. A control token adds nothing."""
    offset: int
    """The characters of the reply that are complete before it."""
    logprobs: Logprobs


@dataclass(frozen=True)
class TextPiece:
    text: str
    tokens: list[TextToken]
    """Those that start within this text."""
    met_stop: bool


class ReplyText:
    """Bytes that form no character become U+FFFD."""

    def __init__(
        self,
        bytes_of: Callable[[int], bytes],
        prompt: Sequence[int],
        stops: Sequence[str],
        *,
        drops_first_space: bool,
    ) -> None:
        """SentencePiece marks the first word of a text with a space, which is not part of that text."""
        self._bytes_of = bytes_of
        self._stops = stops
        self._drops_space = drops_first_space
        # The tokenizer's own stream cannot be flushed, and holds back all text while bytes are invalid.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # The prompt may end inside a character.
        self._decoder.decode(b"".join(map(bytes_of, prompt[-_LONGEST_CHARACTER_BYTES:])))
        self._released = 0
        self._held_text = ""
        self._held_tokens: list[TextToken] = []

    def add(self, token: int, logprobs: Logprobs = ()) -> None:
        printed = self._bytes_of(token)
        if self._drops_space and printed:
            printed, self._drops_space = printed.removeprefix(b" "), False
        # Bytes that wait for the rest of their character are invalid, unless this token continues it.
        if printed and printed[0] >> 6 != 0b10:
            self._held_text += self._decoder.decode(b"", final=True)
        self._held_tokens.append(TextToken(token, printed, self._released + len(self._held_text), logprobs))
        self._held_text += self._decoder.decode(printed)

    def release(self, *, is_last: bool = False) -> TextPiece:
        """The text that can no longer turn out to be part of a stop string."""
        if is_last:
            self._held_text += self._decoder.decode(b"", final=True)
        text = self._held_text
        found = [place for stop in self._stops if (place := text.find(stop)) >= 0]
        if found or is_last:
            end = min(found, default=len(text))
        else:
            end = next(end for end in range(len(text) + 1) if self._may_start_a_stop(text[end:]))
        self._released += end
        takes_all = is_last and not found
        tokens = [token for token in self._held_tokens if takes_all or token.offset < self._released]
        self._held_text, self._held_tokens = text[end:], self._held_tokens[len(tokens) :]
        return TextPiece(text[:end], tokens, bool(found))

    def _may_start_a_stop(self, tail: str) -> bool:
        return not tail or any(stop.startswith(tail) for stop in self._stops)
