"""Recording ops, so that they can be compiled."""

from collections.abc import Sequence
from typing import Self

from . import _core
from ._errors import PacklaneError
from ._tensor import DType, Tensor, TensorLike, to_core

Tape = _core.Tape
"""A function that has been traced."""


class Trace:
    """Records the ops that this thread calls within a `with` block, until `finish`."""

    def __init__(self, name: str = "main") -> None:
        """The name is that of the function in the module."""
        self._name = name
        self._open: _core.Trace | None = None

    def __enter__(self) -> Self:
        if _core.is_recording():
            raise PacklaneError(f"trace {self._name!r} cannot start while another is recording")
        self._open = _core.Trace(self._name)
        return self

    def __exit__(self, *exception: object) -> None:
        self._recording().close()
        self._open = None

    def input(self, name: str, shape: Sequence[int], dtype: DType = "f32") -> Tensor:
        return Tensor(self._recording().input(name, shape, dtype))

    def state(self, name: str, shape: Sequence[int], dtype: DType = "f32") -> Tensor:
        """A tensor that keeps its value between calls, and that functions share. It starts as zeros."""
        return Tensor(self._recording().state(name, shape, dtype))

    def update(self, state: Tensor, value: TensorLike) -> None:
        """Gives a state its value for the next call."""
        self._recording().update(to_core(state), to_core(value))

    def finish(self, *outputs: TensorLike) -> Tape:
        return self._recording().finish(to_core(outputs))

    def _recording(self) -> _core.Trace:
        if self._open is None:
            raise PacklaneError(f"trace {self._name!r} records only inside its `with` block")
        return self._open
