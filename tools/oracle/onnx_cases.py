"""Runs ONNX's own node tests on the importer: `python -m tools.oracle.onnx_cases [--compiled]`."""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import packlane
from packlane import ops
from packlane._errors import PacklaneError
from packlane._onnx.call import CONVERTERS
from packlane._onnx.importer import Importer
from packlane._onnx.inputs import input_specs
from packlane._onnx.values import Traced, computed_as
from tools._process import run_tool

# The tests pass everything as an input. These decide a shape or a type, so a model has them as constants.
_CONSTANT_FROM = {
    **dict.fromkeys(("CumSum", "Dropout", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split"), 1),
    **dict.fromkeys(("CastLike", "Squeeze", "Tile", "TopK", "Unsqueeze"), 1),
    **{name: 1 for name in CONVERTERS if name.startswith("Reduce")},
}
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, NDArray[Any]]
    expected: list[NDArray[Any]]

    @property
    def op(self) -> str:
        return str(self.model.graph.node[0].op_type)

    def run_eagerly(self) -> list[NDArray[Any]]:
        """Raises a PacklaneError if the importer refuses the case."""
        inputs = {
            spec.name: Traced(
                ops.cast(ops.Tensor(self.inputs[spec.name]), computed_as(spec.dtype)), spec.dtype
            )
            for spec in input_specs(self.model.graph, {})
        }
        return [result.numpy() for result in Importer(self.model).run(inputs)]

    def traced(self) -> ops.Tape:
        with ops.Trace(self.name) as trace:
            inputs = {spec.name: spec.traced(trace) for spec in input_specs(self.model.graph, {})}
            return trace.finish(*Importer(self.model).run(inputs))

    def check(self, results: list[NDArray[Any]]) -> None:
        for actual, expected in zip(results, self.expected, strict=True):
            assert actual.shape == expected.shape, self.name
            tolerance = _TOLERANCES.get(expected.dtype.name, 1e-3)
            wide = [np.asarray(values).astype(np.float64) for values in (actual, expected)]
            np.testing.assert_allclose(wide[0], wide[1], tolerance, tolerance / 100, err_msg=self.name)


def node_cases() -> Iterator[Case]:
    """Those of one node, whose op has a converter and whose values are all tensors."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases()
    for test in tests:
        model, ((given, expected), *_) = test.model, test.data_sets or [((), ())]
        if model is None or len(model.graph.node) != 1 or model.graph.node[0].op_type not in CONVERTERS:
            continue
        if not all(
            isinstance(one, np.ndarray | np.generic | onnx.TensorProto) for one in (*given, *expected)
        ):
            continue
        # The functions of one program share the names of their weights.
        onnx.compose.add_prefix(model, f"{test.name}.", inplace=True)
        inputs = {value.name: _as_array(array) for value, array in zip(model.graph.input, given, strict=True)}
        node = model.graph.node[0]
        for name in filter(None, node.input[_CONSTANT_FROM.get(node.op_type, len(node.input)) :]):
            model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
        yield Case(test.name.replace("-", "minus_"), model, inputs, list(map(_as_array, expected)))


def _as_array(value: Any) -> NDArray[Any]:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def passing_cases(cases: list[Case], refusals: Counter[str] | None = None) -> list[Case]:
    """A case must be right or be refused."""
    passed = []
    for case in cases:
        try:
            results = case.run_eagerly()
        except PacklaneError as error:
            if refusals is not None:
                refusals[str(error).rpartition(": ")[2]] += 1
            continue
        case.check(results)
        passed.append(case)
    return passed


def check_compiled(cases: list[Case], folder: Path) -> None:
    """Each case is a function of one program."""
    program = packlane.load_program(packlane.compile_program([case.traced() for case in cases], folder))
    for case in cases:
        inputs = {name: np.asarray(ops.Tensor(array)) for name, array in case.inputs.items()}
        case.check(program.functions[case.name](**inputs))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.oracle.onnx_cases", description=__doc__)
    parser.add_argument("--compiled", action="store_true", help="also compile each case, and run it")
    options = parser.parse_args()
    cases, refusals = list(node_cases()), Counter[str]()
    passed = passing_cases(cases, refusals)
    if options.compiled:
        with tempfile.TemporaryDirectory() as folder:
            check_compiled(passed, Path(folder) / "bundle")
    op_count = len({case.op for case in passed})
    print(f"Of {len(cases)} cases of onnx {onnx.__version__}, {len(passed)} pass, for {op_count} ops.")
    for reason, count in refusals.most_common():
        print(f"{count:4} refused: {reason}")


if __name__ == "__main__":
    run_tool(main)
