"""Carries the control tokens that a user spelled through a chat template, so that they stay text."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._errors import PacklaneError
from .tokenizer import TextTooLong, Tokenizer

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

    def __init__(self, tokenizer: Tokenizer, markers: Sequence[str] = ()) -> None:
        """`markers` are user-defined tokens that `hide_markers` treats as `hide` treats control tokens."""
        self._tokenizer = tokenizer
        self._markers = markers
        self._any_marker = any_of(markers)
        self._numbers: dict[str, str] = {}
        self._count = 0

    def hide(self, table: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
        """A copy of `table`, made only of what JSON can hold."""
        return {self._hide_text(str(key)): self._hide(value, depth + 1) for key, value in table.items()}

    def hide_markers(self, value: Any) -> Any:
        """For a value that `hide` has made."""
        if isinstance(value, dict):
            return {self.hide_markers(key): self.hide_markers(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_markers, value))
        return self._any_marker.sub(self._number_for, value) if isinstance(value, str) else value

    def encode(self, prompt: str, limit: int | None) -> list[int]:
        """The control tokens left in `prompt` are the template's own. What lies between them is text."""
        tokenizer = self._tokenizer
        if not self._numbers:
            return tokenizer.encode(prompt, add_bos=False, limit=limit)
        tokens = {tokenizer.controls[token].content: token for token in tokenizer.controls_in(prompt)}
        parts = any_of(tokens).split(prompt)
        markers = [tokens[spelling] for spelling in parts[1::2]]
        ids: list[int] = []
        for before, text, after in zip([None, *markers], parts[::2], [*markers, None], strict=True):
            if before is not None and tokenizer.controls[before].rstrip:
                text = text.lstrip()
            if after is not None and tokenizer.controls[after].lstrip:
                text = text.rstrip()
            first, *others = self._reveal(text)
            if before is None or tokenizer.adds_space_after_controls or tokenizer.settings.byte_level:
                ids += tokenizer.encode(first, add_bos=False, parse_special=False, limit=limit)
            else:
                ids += tokenizer.encode_within(first, limit)
            for piece in others:
                if limit is None or len(ids) <= limit:
                    ids += tokenizer.encode_within(piece, limit)
            ids += [] if after is None else [after]
            if limit is not None and len(ids) > limit:
                raise TextTooLong(f"the text has more than {limit} tokens")
        return ids

    def _reveal(self, text: str) -> list[str]:
        """The text, cut inside each hidden marker: the tokenizer would find a whole one."""
        spellings = {number: spelling for spelling, number in self._numbers.items()}
        pieces: list[list[str]] = [[]]
        for place, part in enumerate(any_of(spellings).split(text)):
            part = spellings[part] if place % 2 else part
            if place % 2 and part in self._markers:
                pieces[-1].append(part[0])
                pieces.append([part[1:]])
            else:
                pieces[-1].append(part)
        return list(map("".join, pieces))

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
        spellings = [self._tokenizer.controls[token].content for token in self._tokenizer.controls_in(text)]
        return any_of(spellings).sub(self._number_for, text) if spellings else text

    def _number_for(self, spelling: re.Match[str]) -> str:
        self._count += 1
        if self._count > _MOST_SPELLINGS:
            raise PacklaneError(f"the conversation spells control tokens more than {_MOST_SPELLINGS} times")
        if spelling[0] not in self._numbers:
            self._numbers[spelling[0]] = random_digits()
        return self._numbers[spelling[0]]
