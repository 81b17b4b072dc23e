"""Walks an ONNX graph. A node of constants is computed now, and any other is traced."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from .. import ops
from .._errors import PacklaneError
from . import elementwise, layers, quantized, reductions, shapes, windows  # noqa: F401  (they fill the table)
from .call import CONVERTERS, Call, Results, Weights
from .model_file import opsets_of
from .patterns import Patterns
from .values import Array, Integers, Traced, Value, computed_as, wrapped

_LARGEST_CONSTANT = 2**28
_OF_SHAPES = ("Shape", "Size")
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_OVERFLOWING = ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "MatMul", "CumSum", "ReduceSum")
# What a malformed node can make NumPy, ONNX or a converter raise.
_FAULTS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError),
    *(onnx.checker.ValidationError, onnx.defs.SchemaError),
)


class Importer:
    """It refuses a model's unsupported ops, all at once, when it is made."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        self._opsets = opsets_of(model)
        self._weights = Weights()
        self._values: dict[str, Value] = {}
        self._patterns = Patterns(self._values, self._weights, self._opsets.get("", 0))
        self._checker = onnx.checker.C.CheckerContext()
        self._checker.ir_version = min(max(model.ir_version, 3), onnx.IR_VERSION)
        self._checker.opset_imports = {
            str(domain): min(max(version, 0), 1000) for domain, version in self._opsets.items()
        }
        self._readers: dict[str, set[str]] = defaultdict(set)
        if missing := sorted({*self._unsupported_ops(model.graph, set())}):
            raise PacklaneError(f"these ops are not supported: {', '.join(missing)}")

    @property
    def notes(self) -> list[str]:
        return self._weights.notes

    def run(self, inputs: Mapping[str, Traced]) -> list[ops.Tensor]:
        self._values.update(inputs)
        results = self._run_graph(self._graph)
        return [
            self._weights.tensor(one.name, value)
            for one, value in zip(self._graph.output, results, strict=True)
        ]

    def _unsupported_ops(self, graph: onnx.GraphProto, constants: set[str]) -> Iterator[str]:
        constants |= {"", *(tensor.name for tensor in graph.initializer)}
        for node in graph.node:
            node.domain = "" if node.domain == "ai.onnx" else node.domain
            for name in node.input:
                self._readers[name].add(node.op_type)
            is_constant = constants.issuperset(node.input)
            if _name_of(node) == "If" and is_constant:
                for branch in node.attribute:
                    yield from self._unsupported_ops(branch.g, constants)
                constants.update(node.output)
            elif (is_constant and self._can_fold(node)) or _name_of(node) in _OF_SHAPES:
                constants.update(node.output)
            elif _name_of(node) not in CONVERTERS:
                name = _name_of(node)
                yield name if name.isprintable() else repr(name)

    def _can_fold(self, node: onnx.NodeProto) -> bool:
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        is_standard = _name_of(node) == node.op_type and onnx.defs.has(node.op_type)
        return is_standard and not has_body and not node.op_type.startswith(_RANDOM)

    def _run_graph(self, graph: onnx.GraphProto) -> list[Value]:
        for tensor in graph.initializer:
            try:
                self._values[tensor.name] = onnx.numpy_helper.to_array(tensor)
            except _FAULTS as error:
                raise PacklaneError(f"tensor {tensor.name!r} is malformed: {_first_line(error)}") from error
        for node in graph.node:
            try:
                results = self._run_node(node)
                wanted = [index for index, name in enumerate(node.output) if name]
                if wanted and wanted[-1] >= len(results):
                    raise PacklaneError(f"its output {wanted[-1]} is not supported")
            except (PacklaneError, *_FAULTS) as error:
                name = node.name or next(iter(node.output), "")
                raise PacklaneError(f"node {name!r} ({node.op_type}): {_first_line(error)}") from error
            for index in wanted:
                if node.output[index] in self._values:
                    raise PacklaneError(f"the value {node.output[index]!r} is defined twice")
                self._values[node.output[index]] = results[index]
            self._patterns.add(node)
        return [self._value_of(output.name) for output in graph.output]

    def _value_of(self, name: str) -> Value:
        if name not in self._values:
            raise PacklaneError(f"nothing defines the value {name!r} before it is used")
        return self._values[name]

    def _run_node(self, node: onnx.NodeProto) -> list[Value]:
        inputs = [self._value_of(name) if name else None for name in node.input]
        call = Call(node, inputs, self._opsets.get("", 0), self._weights)
        if _name_of(node) == "If":
            return self._run_graph(
                call.attribute("then_branch" if call.constant(0).item() else "else_branch")
            )
        if not node.domain:
            onnx.checker.check_node(node, self._checker)
        if not any(isinstance(value, Traced) for value in inputs) and self._is_folded(node, inputs):
            return self._folded(node, call)
        if (fused := self._patterns.fused(node)) is not None:
            return [Traced(fused, np.dtype(np.float32))]
        if _name_of(node) not in CONVERTERS:
            raise PacklaneError("the op is supported only for constants")
        results = CONVERTERS[_name_of(node)](call)
        call.refuse_unread_attributes()
        return _typed(results, call)

    def _is_folded(self, node: onnx.NodeProto, inputs: Sequence[Value | None]) -> bool:
        """Folding would expand a quantized weight, or copy a matrix that an embedding shares."""
        if node.op_type in ("Transpose", "Identity", *_OF_SHAPES) and isinstance(inputs[0], Integers):
            return False
        if node.op_type == "Transpose" and self._readers[node.output[0]] == {"MatMul"}:
            return self._readers[node.input[0]] == {"Transpose"}
        return self._can_fold(node) and not quantized.is_packable(node.op_type, inputs)

    def _folded(self, node: onnx.NodeProto, call: Call) -> list[Value]:
        arrays = {name: call.constant(index) for index, name in enumerate(node.input) if name}
        if _folded_size(node.op_type, [arrays[name] for name in node.input if name]) > _LARGEST_CONSTANT:
            raise PacklaneError(f"it makes a constant above the limit of {_LARGEST_CONSTANT} values")
        outputs = [name for name in node.output if name]
        function = onnx.helper.make_function(
            "packlane", "fold", list(arrays), outputs, [node], [onnx.helper.make_opsetid("", call.opset)]
        )
        with np.errstate(all="ignore"):
            results = dict(
                zip(outputs, ReferenceEvaluator(function).run(None, arrays, attributes={}), strict=True)
            )
        return [np.asarray(results.get(name, ())) for name in node.output]


def _name_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else str(node.op_type)


def _folded_size(op: str, inputs: Sequence[Array]) -> float:
    """For the ops whose result can be far larger than their inputs."""
    if op in ("ConstantOfShape", "Expand", "Tile"):
        return float(
            math.prod(map(abs, inputs[-1].ravel().tolist())) * (inputs[0].size if op == "Tile" else 1)
        )
    if op == "Range":
        return float(inputs[1].item() - inputs[0].item()) / float(inputs[2].item())
    if op in ("Add", "Sub", "Mul", "Div", "Pow", "Where", "Equal", "Less", "Greater", "And", "Or"):
        return math.prod(np.broadcast_shapes(*(array.shape for array in inputs)))
    return 0


def _typed(results: Results, call: Call) -> list[Value]:
    """A plain tensor has the type of the first input that is computed in the same way."""

    def with_type(tensor: ops.Tensor) -> Traced:
        usual: dict[str, Any] = {"f32": np.float32, "i32": np.int64, "i1": np.bool_}
        alike = (
            one.dtype for one in call.inputs if one is not None and computed_as(one.dtype) == tensor.dtype
        )
        dtype = next(alike, np.dtype(usual[tensor.dtype]))
        return Traced(wrapped(tensor, dtype) if call.op in _OVERFLOWING else tensor, dtype)

    listed = results if isinstance(results, Sequence) else [results]
    return [with_type(result) if isinstance(result, ops.Tensor) else result for result in listed]


def _first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:600]
