"""Carries the control tokens that a user spelled through a chat template, so that they stay text."""

import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._errors import PacklaneError

_DIGITS = 24
_DEEPEST_NESTING = 64
_MOST_SPELLINGS = 100_000


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """Captures the longest of the spellings. With none, it matches nothing."""
    choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


def random_digits() -> str:
    """A text that no message holds, and that no filter of a template changes or escapes."""
    return f"{secrets.randbelow(10**_DIGITS):0{_DIGITS}}"


class Disguise:
    """Swaps each spelling for a random number."""

    def __init__(self, spellings_in: Callable[[str], list[str]]) -> None:
        self._spellings_in = spellings_in
        self._numbers: dict[str, str] = {}
        self._count = 0

    @property
    def is_used(self) -> bool:
        return bool(self._numbers)

    def hide(self, table: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
        """A copy of `table`, made only of what JSON can hold."""
        return {self._hide_text(str(key)): self._hide(value, depth + 1) for key, value in table.items()}

    def reveal(self, text: str) -> str:
        spellings = {number: spelling for spelling, number in self._numbers.items()}
        return any_of(spellings).sub(lambda number: spellings[number[0]], text)

    def _hide(self, value: Any, depth: int) -> Any:
        if depth > _DEEPEST_NESTING:
            raise PacklaneError(f"the conversation is nested more than {_DEEPEST_NESTING} levels deep")
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, str):
            return self._hide_text(value)
        if isinstance(value, Mapping):
            return self.hide(value, depth)
        if isinstance(value, Sequence) and not isinstance(value, bytes):
            return [self._hide(item, depth + 1) for item in value]
        raise PacklaneError(f"a conversation cannot hold a value of type {type(value).__name__}")

    def _hide_text(self, text: str) -> str:
        spellings = self._spellings_in(text)
        return any_of(spellings).sub(self._number_for, text) if spellings else text

    def _number_for(self, spelling: re.Match[str]) -> str:
        self._count += 1
        if self._count > _MOST_SPELLINGS:
            raise PacklaneError(f"the conversation spells control tokens more than {_MOST_SPELLINGS} times")
        if spelling[0] not in self._numbers:
            self._numbers[spelling[0]] = random_digits()
        return self._numbers[spelling[0]]
