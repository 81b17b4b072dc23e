"""A reply as a list of blocks, which is how the Responses API and Anthropic's API give it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._runtime.job import Piece
from .._text.reply_text import DeltaKind
from .events import Json, named_event
from .records import Usage
from .replies import Replies, new_id


@dataclass
class Block:
    """A thought, a text or a call."""

    kind: DeltaKind
    index: int
    name: str
    """Of a call's tool."""
    id: str = field(default_factory=lambda: new_id(""))
    pieces: list[str] = field(default_factory=list)
    """For a call, those of its arguments."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockReplies(Replies):
    def __init__(self, *, shows_thoughts: bool = True) -> None:
        self._shows_thoughts = shows_thoughts
        self._blocks: list[Block] = []
        self._last = Piece([], [])

    def whole(self, choices: Sequence[Piece], usage: Usage) -> Json:
        self._add(choices[0])
        return self._whole(usage)

    def events(self, choice: int, piece: Piece) -> str:
        return self._sent(self._add(piece))

    def _add(self, piece: Piece) -> list[Json]:
        events: list[Json] = []
        for delta in piece.deltas:
            if delta.kind == "thought" and not self._shows_thoughts:
                continue
            kind = "call" if delta.kind == "arguments" else delta.kind
            if delta.kind == "call" or not self._blocks or self._blocks[-1].kind != kind:
                events += self._block_end(self._blocks[-1]) if self._blocks else []
                self._blocks.append(Block(kind, len(self._blocks), delta.text if kind == "call" else ""))
                events += self._block_start(self._blocks[-1])
            if delta.kind != "call":
                self._blocks[-1].pieces.append(delta.text)
                events.append(self._block_delta(self._blocks[-1], delta.text))
        self._last = piece
        return events + (self._block_end(self._blocks[-1]) if piece.finish_reason and self._blocks else [])

    def _sent(self, events: list[Json]) -> str:
        return "".join(map(named_event, events))

    @abstractmethod
    def _whole(self, usage: Usage) -> Json: ...

    @abstractmethod
    def _block_start(self, block: Block) -> list[Json]: ...

    @abstractmethod
    def _block_delta(self, block: Block, text: str) -> Json: ...

    @abstractmethod
    def _block_end(self, block: Block) -> list[Json]: ...
