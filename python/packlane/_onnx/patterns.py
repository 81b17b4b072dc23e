"""Finds the norms, activations and attention that a graph spells out, so that the kernels get them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx

from .. import ops
from .call import Weights
from .values import Traced, Value

Pattern: TypeAlias = str | float | tuple[Any, ...]
"""A variable, a constant of one number, or an op with its operands."""
Found: TypeAlias = dict[str, str]


def _root_mean_square(x: Pattern) -> Pattern:
    return ("Sqrt", ("Add", ("ReduceMean", ("Pow", x, 2.0)), "epsilon"))


_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_TWICE_THE_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_PRODUCTS = ("MatMul", "x", "keys")
_SCALED: list[Pattern] = [("Div", _PRODUCTS, "divisor"), ("Mul", _PRODUCTS, "factor"), _PRODUCTS]
_BIASED: list[Pattern] = [("Add", scores, "bias") for scores in _SCALED]
_PATTERNS: list[tuple[str, Pattern]] = [
    ("layer_norm", ("Add", ("Mul", ("Div", _CENTRED, _root_mean_square(_CENTRED)), "weight"), "bias")),
    ("rms_norm", ("Mul", ("Mul", "x", ("Div", 1.0, _root_mean_square("x"))), "weight")),
    ("gelu", ("Mul", ("Mul", "x", _TWICE_THE_GATE), 0.5)),
    ("gelu", ("Mul", ("Mul", "x", 0.5), _TWICE_THE_GATE)),
    ("silu", ("Mul", "x", ("Sigmoid", "x"))),
    *(("attention", ("MatMul", ("Softmax", scores), "values")) for scores in _BIASED + _SCALED),
]


class Patterns:
    """The nodes before the last of a pattern have been traced too, and are dropped as dead code."""

    def __init__(self, values: Mapping[str, Value], weights: Weights, opset: int) -> None:
        self._opset = opset
        self._values = values
        self._weights = weights
        self._producers: dict[str, onnx.NodeProto] = {}

    def add(self, node: onnx.NodeProto) -> None:
        if not node.domain and len(node.output) == 1:
            self._producers[node.output[0]] = node

    def fused(self, node: onnx.NodeProto) -> ops.Tensor | None:
        for op, pattern in _PATTERNS:
            for found in self._matches_of_node(node, pattern, {}):
                if (result := self._applied(op, found)) is not None:
                    return result
        return None

    def _applied(self, op: str, found: Found) -> ops.Tensor | None:
        x = self._values[found["x"]]
        if not isinstance(x, Traced) or not x.shape:
            return None
        if op == "attention":
            return self._attention(x.tensor, found)
        vectors = [found[role] for role in ("weight", "bias") if role in found]
        if any(self._values[name].shape != x.shape[-1:] for name in vectors):
            return None
        operands: list[Any] = [self._weights.tensor(name, self._values[name]) for name in vectors]
        if "epsilon" in found:
            if (epsilon := self._number(found["epsilon"])) is None:
                return None
            operands.append(epsilon)
        result: ops.Tensor = getattr(ops, op)(x.tensor, *operands)
        return result

    def _attention(self, queries: ops.Tensor, found: Found) -> ops.Tensor | None:
        keys, values = self._values[found["keys"]], self._values[found["values"]]
        factor, divisor = (
            self._number(found[role]) if role in found else 1 for role in ("factor", "divisor")
        )
        if not (isinstance(keys, Traced) and isinstance(values, Traced) and factor and divisor):
            return None
        if any(len(one.shape) != 4 or one.shape[:2] != queries.shape[:2] for one in (queries, keys, values)):
            return None
        bias = self._weights.tensor(found["bias"], self._values[found["bias"]]) if "bias" in found else None
        scores = (*queries.shape[:3], keys.shape[3])
        if bias is not None and np.broadcast_shapes(bias.shape, scores) != scores:
            return None
        return ops.dot_product_attention(queries, keys.tensor.T, values.tensor, factor / divisor, bias)

    def _number(self, name: str) -> float | None:
        value = self._values[name]
        return float(value.item()) if isinstance(value, np.ndarray) and value.shape in ((), (1,)) else None

    def _matches(self, name: str, pattern: Pattern, found: Found) -> Iterator[Found]:
        if isinstance(pattern, str):
            if found.get(pattern, name) == name:
                yield found | {pattern: name}
        elif isinstance(pattern, float):
            if math.isclose(self._number(name) or 0, pattern, rel_tol=1e-6):
                yield found
        elif name in self._producers:
            yield from self._matches_of_node(self._producers[name], pattern, found)

    def _matches_of_node(self, node: onnx.NodeProto, pattern: Any, found: Found) -> Iterator[Found]:
        op, *operands = pattern
        if node.op_type != op or node.domain:
            return
        if op == "ReduceMean":
            source, mean = (self._values[name].shape for name in (node.input[0], node.output[0]))
            if mean != (*source[:-1], 1):
                return
        if op == "Softmax" and [one.i for one in node.attribute] not in (
            [-1],
            [3],
            [] if self._opset >= 13 else None,
        ):
            return
        if len(operands) == 1:
            yield from self._matches(node.input[0], operands[0], found)
            return
        for first, second in (node.input, node.input[::-1])[: 2 if op in ("Add", "Mul") else 1]:
            for so_far in self._matches(first, operands[0], found):
                yield from self._matches(second, operands[1], so_far)
