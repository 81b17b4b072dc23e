"""Imports an ONNX file as a traced function. docs/onnx.md lists what it takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .. import ops
from .._errors import PacklaneError
from .._system import progress

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise PacklaneError(f"reading ONNX needs its package: pip install 'packlane[onnx]' ({error})") from error


def trace_file(path: Path, shapes: Mapping[str, Sequence[int] | int]) -> tuple[ops.Tape, list[str]]:
    """The function `main`, and a line for each weight that could not stay packed."""
    from .importer import Importer
    from .inputs import input_specs
    from .model_file import read_model

    try:
        with progress.step(f"Importing {path.name}"), ops.Trace() as trace:
            model = read_model(path)
            importer = Importer(model)
            inputs = {spec.name: spec.traced(trace) for spec in input_specs(model.graph, shapes)}
            return trace.finish(*importer.run(inputs)), importer.notes
    except PacklaneError as error:
        raise PacklaneError(f"{path}: {error}") from error
