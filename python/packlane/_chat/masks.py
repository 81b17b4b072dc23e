"""Decides which tokens may come next in a reply, by following where the reply stands."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .matchers import OptionError, Vocabulary
from .parser import Layout, ReplyParser

if TYPE_CHECKING:
    import llguidance

_UNCONSTRAINED = b""


@dataclass(frozen=True)
class Rule:
    option: str
    """The option of the request that it comes from."""
    matcher: "llguidance.LLMatcher"


@dataclass(frozen=True)
class Constraints:
    vocabulary: Vocabulary
    answer: Rule | None = None
    calls: Rule | None = None
    thought: Rule | None = None
    """Matches a text that opens a thought. With it, a bound reply may think first."""
    is_bound: bool = False
    """Whether the reply must end as one of `answer` and `calls`."""
    budget: int | None = None
    """The most tokens of thought."""
    thought_ending: Sequence[int] = ()
    """The tokens that are forced when the budget is spent."""


class Masks:
    """For one reply. It is called with the token just generated, and gives a bit for each token."""

    def __init__(self, layout: Layout, constraints: Constraints) -> None:
        self._constraints = constraints
        self._vocabulary = constraints.vocabulary
        self._parser = ReplyParser(layout)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="surrogateescape")
        self._text = ""
        self._place: tuple[bool, bool, int] | None = None
        self._live: list[Rule] = []
        self._forced: list[int] = []
        self._thought_tokens = 0

    def __call__(self, previous: int | None) -> bytes:
        if previous is not None:
            self._read(previous)
        constraints = self._constraints
        is_spent = constraints.budget is not None and self._thought_tokens >= constraints.budget
        if self._parser.is_thinking and is_spent and not self._forced:
            self._forced = list(constraints.thought_ending)
        if self._forced:
            self._live, self._place = [], None
            return self._mask(1 << self._forced.pop(0))
        self._follow_parser()
        if self._live:
            return self._mask(self._allowed_by_rules())
        if constraints.is_bound:
            # The thought is free, but the reply must not end in it.
            stops = sum(1 << token for token in set(self._vocabulary.stop_tokens))
            return self._mask(((1 << self._vocabulary.size) - 1) & ~stops)
        return _UNCONSTRAINED

    def _read(self, token: int) -> None:
        self._live = [rule for rule in self._live if rule.matcher.try_consume_tokens([token])]
        self._thought_tokens += self._parser.is_thinking
        text = self._decoder.decode(self._vocabulary.bytes_of(token))
        self._text += text
        self._parser.feed(text)

    def _follow_parser(self) -> None:
        """Starts the rules that hold from here on. Those of calls hold until the reply ends."""
        parser, constraints = self._parser, self._constraints
        place = (parser.is_thinking, parser.phase == "call", parser.phase_start)
        is_in_calls = bool(self._live and self._place and self._place[1])
        if place != self._place and not is_in_calls:
            self._place = place
            if parser.phase == "call":
                self._start(constraints.calls)
            elif constraints.is_bound and not parser.is_thinking:
                self._start(
                    constraints.answer, constraints.calls, None if parser.phase_start else constraints.thought
                )
            else:
                self._start()
        if constraints.is_bound and not self._live and not parser.is_thinking:
            rule = constraints.answer or constraints.calls
            assert rule
            raise OptionError(rule.option, "the model's last token left no way to meet it")

    def _start(self, *rules: Rule | None) -> None:
        """The token that began this phase may hold some of its text already."""
        self._live = []
        for rule in filter(None, rules):
            begun = self._text[self._parser.phase_start :].encode(errors="surrogateescape")
            tokens = list(self._vocabulary.encode_bytes(begun + self._decoder.getstate()[0]))
            matcher = rule.matcher.deep_copy()
            if matcher.try_consume_tokens(tokens) == len(tokens):
                self._live.append(Rule(rule.option, matcher))

    def _allowed_by_rules(self) -> int:
        bits = 0
        for rule in self._live:
            bits |= int.from_bytes(rule.matcher.compute_bitmask(), "little")
            if rule.matcher.is_error():
                raise OptionError(rule.option, rule.matcher.get_error())
        return bits

    def _mask(self, bits: int) -> bytes:
        return bits.to_bytes(max(self._vocabulary.size, bits.bit_length()) // 8 + 1, "little")
