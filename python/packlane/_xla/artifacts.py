"""A module's entry points as StableHLO's portable artifacts, and reading its text in JAX."""

from pathlib import Path
from typing import Any

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

from .._system.fields import read_text

VERSION = "1.0.0"
"""Every later StableHLO reads what this one wrote."""


def write_artifacts(module_path: Path, folder: Path) -> None:
    """Writes NAME.mlirbc for each entry point."""
    whole = stablehlo.serialize_portable_artifact_str(read_text(module_path), VERSION)
    folder.mkdir()
    with mlir.make_ir_context() as context:
        # MLIR frees a module's ops with the module, so it must outlive their use.
        original = _deserialized(whole, context)
        for name in [op.name.value for op in entry_points(original)]:
            module = _deserialized(whole, context)
            keep_as_main(module, name)
            (folder / f"{name}.mlirbc").write_bytes(stablehlo.serialize_portable_artifact(module, VERSION))


def without_quantized_types(text: str) -> str:
    """XLA and the reference interpreter have no quantized types, so StableHLO's own pass lowers them."""
    if "stablehlo.uniform_dequantize " not in text:
        return text
    stablehlo.register_stablehlo_passes()
    with mlir.make_ir_context() as context:
        module = _deserialized(stablehlo.serialize_portable_artifact_str(text, VERSION), context)
        passes = "func.func(stablehlo-legalize-quant-to-math,chlo-legalize-to-stablehlo,canonicalize)"
        passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)
        return str(module)


def entry_points(module: Any) -> list[Any]:
    return [op for op in module.body.operations if isinstance(op, func.FuncOp) and op.sym_visibility is None]


def keep_as_main(module: Any, name: str) -> Any:
    """Removes the other entry points and what only they call. Gives the one that is left."""
    functions = {op.name.value: op for op in entry_points(module)}
    kept = functions.pop(name)
    for other in functions.values():
        other.erase()
    ir.SymbolTable.set_symbol_name(kept, "main")
    passmanager.PassManager.parse("builtin.module(symbol-dce)", module.context).run(module.operation)
    return entry_points(module)[0]


def _deserialized(artifact: bytes, context: Any) -> Any:
    """JAX's parser of text lacks the dialect of quantized types, and this reader has it."""
    return stablehlo.deserialize_portable_artifact(context, artifact)
