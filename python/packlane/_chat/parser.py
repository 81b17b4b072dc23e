"""Splits the text of a reply into thoughts, answer and tool calls while it arrives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from .._text.reply_text import Delta, DeltaKind
from .arguments import read_arguments
from .patterns import Pattern, expression
from .scanner import Reading, Scanner
from .syntaxes import CallSyntax, ThoughtSyntax
from .tools import NAME, Tool

if TYPE_CHECKING:
    import regex

Phase = Literal["start", "thought", "answer", "call"]
"""At the start of a message it is still open which of the others follows."""

_NOTHING = "(?!)"
_NAME = f"(?P<name>{NAME})(?=[^A-Za-z0-9_.-])"


@dataclass(frozen=True)
class Layout:
    """What one reply may consist of."""

    thoughts: ThoughtSyntax | None = None
    calls: CallSyntax | None = None
    tools: Sequence[Tool] = ()
    first_phase: Phase = "start"
    is_answer_bound: bool = False
    """Whether a grammar binds the answer. Markers inside it are then text."""


class ReplyParser:
    """Any text can be read: what only looks like the start of a marker is given out as it stands."""

    def __init__(self, layout: Layout) -> None:
        self.phase = layout.first_phase
        self.phase_start = 0
        """Where in the text the current message or run of calls began."""
        self._layout = layout
        self._thoughts = layout.thoughts or ThoughtSyntax((), "", "")
        self._tools = {tool.name: tool for tool in layout.tools}
        self._scanner = Scanner()
        self._deltas: list[Delta] = []
        self._reading = self._read_reply()

    @property
    def held_characters(self) -> int:
        return len(self._scanner.text)

    @property
    def is_thinking(self) -> bool:
        return self.phase == "thought"

    def feed(self, text: str, *, is_last: bool = False) -> list[Delta]:
        self._scanner.text += text
        self._scanner.has_ended = is_last
        next(self._reading, None)
        deltas, self._deltas = self._deltas, []
        return deltas

    def _emit(self, kind: DeltaKind, text: str) -> None:
        if text:
            self._deltas.append(Delta(kind, text))

    def _peek_call(self, pattern: str) -> "Reading[regex.Match[str] | None]":
        """A match counts only if the tool that it names is there."""
        found = yield from self._scanner.peek(pattern)
        name = found and found.groupdict().get("name")
        return None if name and name not in self._tools else found

    def _enter(self, phase: Phase) -> None:
        self.phase, self.phase_start = phase, self._scanner.position

    def _read_reply(self) -> Reading[None]:
        steps = {
            "start": self._read_start,
            "thought": self._read_thought,
            "answer": self._read_answer,
            "call": self._read_calls,
        }
        while self._scanner.text or not self._scanner.has_ended:
            yield from steps[self.phase]()

    def _read_start(self) -> Reading[None]:
        scanner, thoughts, calls = self._scanner, self._thoughts, self._layout.calls
        yield from scanner.take(_marker(thoughts.renewal))
        if (yield from scanner.take(_marker(thoughts.opening))):
            self._enter("thought")
        elif calls and (yield from self._peek_call(_marker(calls.opening))):
            self._enter("call")
        else:
            is_opened = yield from scanner.take(_marker(thoughts.answer_opening))
            if thoughts.renewal and not is_opened:
                parts = (thoughts.renewal, thoughts.opening, thoughts.answer_opening, calls and calls.opening)
                scanner.drop_cut_off("|".join(_marker(part or "") for part in parts))
            self.phase = "answer"
            if self.phase_start or self._layout.is_answer_bound:
                yield from scanner.skip_space()

    def _read_thought(self) -> Reading[None]:
        closing = _marker(self._thoughts.closing)
        yield from self._scanner.skip_space()
        yield from self._scanner.copy_until(closing, partial(self._emit, "thought"))
        yield from self._scanner.take(closing)
        self._enter("start")

    def _read_answer(self) -> Reading[None]:
        scanner, calls = self._scanner, self._layout.calls
        closing = _marker(self._thoughts.answer_closing)
        opening = _marker(calls.opening if calls and not calls.starts_message else "")
        end = _NOTHING if self._layout.is_answer_bound else f"{closing}|{opening}"
        if (yield from scanner.copy_until(end, partial(self._emit, "answer"))):
            self._enter("start" if (yield from scanner.take(closing)) else "call")

    def _read_calls(self) -> Reading[None]:
        scanner, syntax = self._scanner, self._layout.calls
        assert syntax
        first = _marker(syntax.opening, syntax.head)
        later = _NOTHING if syntax.separator is None else _marker(syntax.tail, syntax.separator, syntax.head)
        end = _marker(syntax.tail, syntax.closing)
        if not (head := (yield from self._peek_call(first))):
            if not scanner.drop_cut_off(first) and (
                opening := (yield from scanner.take(_marker(syntax.opening)))
            ):
                self._emit("answer", opening[0])
            self._enter("answer")
            return
        while head:
            scanner.advance(head.end())
            self._emit("call", head["name"])
            yield from read_arguments(
                scanner, syntax, self._tools[head["name"]].parameters, partial(self._emit, "arguments")
            )
            head = yield from self._peek_call(later)
        if not scanner.drop_cut_off(f"{later}|{end}"):
            yield from scanner.take(end)
        self._enter("start")


def _marker(*parts: Pattern) -> str:
    return expression(*parts, name=_NAME) or _NOTHING
