"""One node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from .. import ops
from .._errors import PacklaneError
from .values import Array, Integers, Traced, Value, computed_as

Results: TypeAlias = ops.Tensor | Value | Sequence[ops.Tensor | Value]
Converter: TypeAlias = Callable[["Call"], Results]

CONVERTERS: dict[str, Converter] = {}
"""By the op's name, which for another domain than ONNX's own is DOMAIN.NAME."""

# A constant with fewer values is written into the module's text.
_FEWEST_NAMED = 32


def converts(*names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def unsupported(what: str) -> PacklaneError:
    return PacklaneError(f"{what} is not supported")


class Weights:
    """Each constant becomes one tensor for each form that it is used in."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._made: dict[Hashable, ops.Tensor | None] = {}
        self._names: set[str] = set()

    def made(self, name: str, form: Hashable, make: Callable[[], ops.Tensor | None]) -> ops.Tensor | None:
        if (name, form) not in self._made:
            tensor, own = make(), name
            while own in self._names:
                own += "'"
            if tensor is not None and np.prod(tensor.shape) >= _FEWEST_NAMED:
                tensor = tensor.named(own)
                self._names.add(own)
            self._made[name, form] = tensor
        return self._made[name, form]

    def tensor(self, name: str, value: Value, *, keeps_width: bool = False) -> ops.Tensor:
        """f32, i32 or i1. With `keeps_width`, 16-bit floats stay as they are."""
        if isinstance(value, Traced):
            return value.tensor
        array = self.array(value)
        is_narrow = array.dtype.name in ("int4", "uint4")
        stored = self.made(name, "plain", lambda: ops.Tensor(array.astype(np.int8) if is_narrow else array))
        assert stored is not None
        kind = computed_as(array.dtype)
        return stored if keeps_width and kind == "f32" else ops.cast(stored, kind)

    def array(self, value: Array | Integers) -> Array:
        if not isinstance(value, Integers):
            return value
        line = f"tensor {value.name!r} becomes floats: no product reads it in groups of 32 that share a scale"
        self.notes += [line] * (line not in self.notes)
        return value.floats()

    def packed(self, weight: Integers, rows: Sequence[int]) -> ops.Tensor | None:
        return self.made(weight.name, (weight.axes, *rows), lambda: weight.packed(rows))


class Call:
    def __init__(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], opset: int, weights: Weights
    ) -> None:
        self.op = node.op_type
        self.inputs = inputs
        self.output_count = max((index + 1 for index, name in enumerate(node.output) if name), default=0)
        self.opset = opset
        self.weights = weights
        self._names: Sequence[str] = node.input
        self._given = {attribute.name: _value_of(attribute) for attribute in node.attribute}
        known = onnx.defs.get_schema(self.op, opset).attributes if not node.domain else {}
        self._defaults = {name: _value_of(entry.default_value) for name, entry in known.items()}
        self._read: set[str] = set()

    def attribute(self, name: str, default: Any = None) -> Any:
        """The node's, or else the standard's default, or else `default`."""
        self._read.add(name)
        value = self._given.get(name, self._defaults.get(name))
        return default if value is None else value

    def refuse_unread_attributes(self) -> None:
        """A converter that has not looked at a setting would compute something else."""
        for name, value in self._given.items():
            if name not in self._read and value != self._defaults.get(name):
                raise unsupported(f"its attribute {name} = {str(value)[:40]}")

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def name(self, index: int) -> str:
        return self._names[index]

    def value(self, index: int) -> Value:
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            raise PacklaneError(f"its input {index} is missing")
        return value

    def tensor(self, index: int = 0, *, keeps_width: bool = False) -> ops.Tensor:
        value = self.value(index)
        return self.weights.tensor(self.name(index), value, keeps_width=keeps_width)

    def tensors(self) -> list[ops.Tensor]:
        return [self.tensor(index) for index in range(len(self.inputs))]

    def constant(self, index: int) -> Array:
        value = self.value(index)
        if isinstance(value, Traced):
            raise PacklaneError(f"its input {self.name(index)!r} must be known when the model is compiled")
        return self.weights.array(value)

    def numbers(self, name: str, index: int, default: Sequence[Any] = ()) -> list[Any]:
        """A list that older opsets have as an attribute, and newer ones as an input."""
        given = self.constant(index) if self.has(index) else self.attribute(name, default)
        return list(np.ravel(given).tolist())

    def axis(self, axis: int, rank: int | None = None) -> int:
        """A place among the first input's axes, or among `rank` axes."""
        rank = len(self.value(0).shape) if rank is None else rank
        if not -rank <= axis < rank:
            raise PacklaneError(f"the axis {axis} is not among {rank}")
        return axis % rank


def _value_of(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute) if attribute.type else None
    return value.decode(errors="replace") if isinstance(value, bytes) else value
