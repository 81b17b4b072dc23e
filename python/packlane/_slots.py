"""The sequences that a model's KV cache holds, and the calls that extend them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ._runtime import Runtime


class Slots:
    def __init__(self, runtime: "Runtime", manifest: Mapping[str, Any]) -> None:
        self._runtime = runtime
        self.count = 1

    def forward(self, slot: int, tokens: list[int], position: int) -> "NDArray[np.float32]":
        """Runs at most a batch of tokens, and gives the last one's logits, `[1, vocabulary]`."""
        function = "decode" if len(tokens) == 1 else "prefill"
        return self._runtime.call(function, [tokens, self.span(slot, position, len(tokens))])[0]

    def decode(self, rows: list[tuple[int, int, int]]) -> "NDArray[np.float32]":
        """One row of logits for each (slot, token, position)."""
        ((slot, token, position),) = rows
        return self.forward(slot, [token], position)

    def span(self, slot: int, position: int, count: int) -> list[int]:
        return [position, count]
