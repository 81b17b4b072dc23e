"""From a reply's tokens to its text: whole characters, stop strings, and the place of each token."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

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


DeltaKind = Literal["answer", "thought", "call", "arguments"]


@dataclass(frozen=True)
class Delta:
    kind: DeltaKind
    text: str
    """Of a call, the whole name of the tool. Its arguments follow, as pieces of JSON."""


class Parser(Protocol):
    """Tells a reply's answer from its other parts."""

    @property
    def held_characters(self) -> int: ...

    @property
    def is_thinking(self) -> bool: ...

    def feed(self, text: str, *, is_last: bool = False) -> list[Delta]: ...


def text_of(deltas: Sequence[Delta], kind: DeltaKind) -> str:
    return "".join(delta.text for delta in deltas if delta.kind == kind)


@dataclass(frozen=True)
class TextPiece:
    deltas: list[Delta]
    tokens: list[TextToken]
    """Those that start within this piece."""
    stop: str | None = None
    """The stop string that ended the reply."""

    @property
    def text(self) -> str:
        return text_of(self.deltas, "answer")


class ReplyText:
    """Bytes that form no character become U+FFFD. Only the answer can meet a stop string."""

    def __init__(
        self,
        bytes_of: Callable[[int], bytes],
        prompt: Sequence[int],
        stops: Sequence[str],
        *,
        drops_first_space: bool,
        parser: Parser | None = None,
    ) -> None:
        """SentencePiece marks the first word of a text with a space, which is not part of that text."""
        self.thought_tokens = 0
        self._bytes_of = bytes_of
        self._stops = stops
        self._drops_space = drops_first_space
        self._parser = parser
        # The tokenizer's own stream cannot be flushed, and holds back all text while bytes are invalid.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # The prompt may end inside a character.
        self._decoder.decode(b"".join(map(bytes_of, prompt[-_LONGEST_CHARACTER_BYTES:])))
        self._unparsed = ""
        self.characters = 0
        """Of the answer, as far as it has been released."""
        self._held_text = ""
        self._held_tokens: list[TextToken] = []

    def add(self, token: int, logprobs: Logprobs = ()) -> None:
        printed = self._bytes_of(token)
        if self._drops_space and printed:
            printed, self._drops_space = printed.removeprefix(b" "), False
        # Bytes that wait for the rest of their character are invalid, unless this token continues it.
        if printed and printed[0] >> 6 != 0b10:
            self._unparsed += self._decoder.decode(b"", final=True)
        offset = self.characters + len(self._held_text) + len(self._unparsed)
        if self._parser:
            offset += self._parser.held_characters
            self.thought_tokens += self._parser.is_thinking
        self._held_tokens.append(TextToken(token, printed, offset, logprobs))
        self._unparsed += self._decoder.decode(printed)

    def release(self, *, is_last: bool = False) -> TextPiece:
        """The text that can no longer turn out to be part of a stop string or a marker."""
        if is_last:
            self._unparsed += self._decoder.decode(b"", final=True)
        text, self._unparsed = self._unparsed, ""
        deltas: list[Delta] = []
        stop = None
        for delta in self._parser.feed(text, is_last=is_last) if self._parser else [Delta("answer", text)]:
            if delta.kind == "answer":
                self._held_text += delta.text
            elif stop := self._release_answer(deltas, is_whole=True):
                break
            else:
                deltas.append(delta)
        stop = stop or self._release_answer(deltas, is_whole=is_last)
        takes_all = not stop and (is_last or bool(deltas and deltas[-1].kind != "answer"))
        tokens = [token for token in self._held_tokens if takes_all or token.offset < self.characters]
        self._held_tokens = self._held_tokens[len(tokens) :]
        return TextPiece(deltas, tokens, stop)

    def _release_answer(self, deltas: list[Delta], *, is_whole: bool) -> str | None:
        """Gives the stop string that it met."""
        text = self._held_text
        found = [(place, stop) for stop in self._stops if (place := text.find(stop)) >= 0]
        if found or is_whole:
            end = min(found)[0] if found else len(text)
        else:
            end = next(end for end in range(len(text) + 1) if self._may_start_a_stop(text[end:]))
        if end:
            deltas.append(Delta("answer", text[:end]))
        self.characters += end
        self._held_text = text[end:]
        return min(found)[1] if found else None

    def _may_start_a_stop(self, tail: str) -> bool:
        return not tail or any(stop.startswith(tail) for stop in self._stops)
