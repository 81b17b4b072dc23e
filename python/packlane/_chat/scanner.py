"""Matching on a text that is still arriving."""

import functools
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import regex

T = TypeVar("T")

Reading = Generator[None, None, T]
"""A step of a reader. It yields whenever it needs more text."""
Emit = Callable[[str], None]


@functools.lru_cache(maxsize=256)
def _compiled(expression: str) -> "regex.Pattern[str]":
    # Most models need no scanner, and so start without this import.
    import regex

    return regex.compile(expression)


class Scanner:
    """Holds the text that has arrived and is not yet read. How it was cut into pieces changes no result."""

    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        """How many characters have been read."""
        self.has_ended = False

    def advance(self, count: int) -> str:
        read, self.text = self.text[:count], self.text[count:]
        self.position += count
        return read

    def peek(self, expression: str) -> "Reading[regex.Match[str] | None]":
        """Waits until it is clear whether the text starts so."""
        pattern = _compiled(expression)
        while (found := pattern.match(self.text, partial=not self.has_ended)) and found.partial:
            yield
        return found

    def take(self, expression: str) -> "Reading[regex.Match[str] | None]":
        if found := (yield from self.peek(expression)):
            self.advance(found.end())
        return found

    def skip_space(self) -> Reading[None]:
        while True:
            self.advance(len(self.text) - len(self.text.lstrip()))
            if self.text or self.has_ended:
                return
            yield

    def drop_cut_off(self, expression: str) -> bool:
        """Drops the end of the text if it is only the start of a match."""
        found = self.has_ended and _compiled(expression).match(self.text, partial=True)
        if is_cut_off := bool(found and found.partial):
            self.advance(len(self.text))
        return is_cut_off

    def copy_until(self, expression: str, emit: Emit) -> Reading[bool]:
        """Emits the text before the first match, which stays unread. Gives False if the text ends first."""
        while True:
            found = _compiled(expression).search(self.text, partial=not self.has_ended)
            emit(self.advance(found.start() if found else len(self.text)))
            if found and not found.partial:
                return True
            if self.has_ended:
                return False
            yield
