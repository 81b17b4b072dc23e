"""The sequences that a module's KV cache holds, and the calls that go on with them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from .loading import LoadedModule


class Slots:
    """Each slot is a sequence of its own, which goes on from any position that it has reached."""

    def __init__(self, runtime: "LoadedModule", count: int) -> None:
        self._runtime = runtime
        self.count = count

    def span(self, slot: int, position: int, count: int) -> list[int]:
        """The second argument of `prefill` and of `decode`."""
        self._check([slot])
        return [position, count] if self.count == 1 else [position, count, slot]

    def forward(self, slot: int, tokens: Sequence[int], position: int) -> "NDArray[np.float32]":
        """`[1, vocabulary]` after the last of at most one batch of tokens."""
        function = "decode" if len(tokens) == 1 else "prefill"
        return self._runtime.call(function, [tokens, self.span(slot, position, len(tokens))])[0]

    def decode(self, rows: Sequence[tuple[int, int, int]]) -> "NDArray[np.float32]":
        """`[rows, vocabulary]` for one slot, token and position each, in one pass over the weights."""
        slots, tokens, positions = zip(*rows, strict=True)
        if len(rows) == 1:
            return self.forward(slots[0], tokens, positions[0])
        self._check(slots)
        padding = [0] * (self.count - len(rows))
        span = [0, len(rows), *slots, *padding, *positions, *padding]
        return self._runtime.call("decode_slots", [tokens, span])[0][: len(rows)]

    def copy(self, source: int, destination: int, count: int) -> None:
        """The destination can then go on from any of the source's first `count` positions."""
        self._check([source, destination])
        self._runtime.call("copy_slot", [[source, destination, count]])

    def _check(self, slots: Sequence[int]) -> None:
        """The module would mix two sequences without a word."""
        if len(set(slots).intersection(range(self.count))) != len(slots):
            raise ValueError(f"{list(slots)} are not distinct slots of {self.count}")
