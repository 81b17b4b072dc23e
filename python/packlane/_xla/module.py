"""The functions of a model.mlir, as operations that JAX can trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, sdy
from jax.interpreters import mlir

from .._errors import PacklaneError
from .._system.fields import read_text
from .artifacts import entry_points, keep_as_main, without_quantized_types

_DTYPES = {
    "i1": jnp.bool_,
    "i4": jnp.int4,
    "i8": jnp.int8,
    "i32": jnp.int32,
    "f16": jnp.float16,
    "bf16": jnp.bfloat16,
    "f32": jnp.float32,
}


@dataclass(frozen=True)
class Argument:
    shape: tuple[int, ...]
    dtype: Any
    weight: str | None
    state: str | None
    is_split: bool
    """Along its first axis."""


@dataclass(frozen=True, eq=False)
class Function:
    """Its results are its own, and then the new value of each state among its arguments."""

    name: str
    arguments: list[Argument]
    results: list[jax.core.ShapedArray]
    module_text: str

    def __call__(self, values: Sequence[Any]) -> list[jax.Array]:
        results: list[jax.Array] = _CALL.bind(*values, function=self)
        return results

    def __repr__(self) -> str:
        return self.name


class Module:
    def __init__(self, path: Path) -> None:
        text = without_quantized_types(read_text(path))
        self.shards = 1
        self.functions: dict[str, Function] = {}
        try:
            module = ir.Module.parse(text, mlir.make_ir_context())
        except ir.MLIRError as error:
            cause = error.error_diagnostics[0].message[:400]
            raise PacklaneError(f"{path}: JAX {jax.__version__} cannot read it: {cause}") from error
        for op in module.body.operations:
            if isinstance(op, sdy.MeshOp):
                self.shards = sdy.MeshAxisAttr(sdy.MeshAttr(op.mesh).axes[0]).size
        for op in entry_points(module):
            attributes = op.arg_attrs if "arg_attrs" in op.attributes else [[]] * len(op.type.inputs)
            arguments = list(map(_argument, op.type.inputs, attributes))
            results = [jax.core.ShapedArray(*_shape_and_dtype(result)) for result in op.type.results]
            self.functions[op.name.value] = Function(op.name.value, arguments, results, text)


def _shape_and_dtype(tensor: Any) -> tuple[tuple[int, ...], Any]:
    return tuple(tensor.shape), jnp.dtype(_DTYPES[str(tensor.element_type)])


def _argument(tensor: Any, attributes: Any) -> Argument:
    found = {entry.name: entry.attr for entry in attributes}
    weight, state = (
        found[key].value if key in found else None for key in ("packlane.parameter", "packlane.state")
    )
    is_split = "sdy.sharding" in found and any(
        sdy.DimensionShardingAttr(axis).axes
        for axis in sdy.TensorShardingAttr(found["sdy.sharding"]).dimension_shardings
    )
    return Argument(*_shape_and_dtype(tensor), weight, state, is_split)


def _check_call(*values: Any, function: Function) -> list[jax.core.ShapedArray]:
    for index, (value, wanted) in enumerate(zip(values, function.arguments, strict=True)):
        if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
            raise PacklaneError(
                f"{function.name}: {wanted.weight or wanted.state or f'input {index}'} must be "
                f"{wanted.dtype}{list(wanted.shape)}, not {value.dtype}{list(value.shape)}"
            )
    return function.results


def _lower_call(context: Any, *values: Any, function: Function) -> Any:
    """Copies the function into the module that JAX is writing, and calls it."""
    outer = context.module_context
    inner = ir.Module.parse(function.module_text, outer.context)
    result_types = keep_as_main(inner, function.name).type.results
    name = mlir.merge_mlir_modules(outer.module, function.name, inner, outer.symbol_table)
    return func.CallOp(result_types, ir.FlatSymbolRefAttr.get(name), list(values)).results


# `jax.export.Exported` would do the same, but one can be made only from a function that JAX has traced.
_CALL = Primitive("packlane_call")
_CALL.multiple_results = True
_CALL.def_abstract_eval(_check_call)
mlir.register_lowering(_CALL, _lower_call)
