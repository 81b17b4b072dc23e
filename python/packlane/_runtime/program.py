"""A traced or imported program, loaded."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from .._bundle.bundle import Bundle
from .._errors import PacklaneError
from .loading import load_program_module

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Program:
    """Made by `packlane.load_program`. Its functions share their states, and run one at a time."""

    functions: "Mapping[str, Callable[..., list[NDArray[Any]]]]"
    """Each takes its inputs in order or by name, and gives a list of arrays."""

    def __init__(self, bundle: Bundle, threads: int | None, device: str | None) -> None:
        bundle.require_task("program")
        self._module = load_program_module(bundle, threads, device)
        self._entry_points = bundle.manifest.entry_points()
        self._lock = threading.Lock()
        self.functions = {name: partial(self._call, name) for name in self._entry_points}

    def __call__(self, /, *values: "ArrayLike", **inputs: "ArrayLike") -> "list[NDArray[Any]]":
        """Calls the only function, or else `main`."""
        names = list(self.functions)
        if len(names) > 1 and "main" not in names:
            raise PacklaneError(f"the program has the functions {', '.join(names)}; call one in `functions`")
        return self._call(names[0] if len(names) == 1 else "main", *values, **inputs)

    def _call(self, function: str, /, *values: "ArrayLike", **inputs: "ArrayLike") -> "list[NDArray[Any]]":
        specs = self._entry_points[function]["inputs"]
        names = [spec["name"] for spec in specs]
        if len(values) > len(names) or inputs.keys() != set(names[len(values) :]):
            given = [f"{len(values)} without a name"] * bool(values) + list(inputs)
            raise PacklaneError(
                f"{function} takes {', '.join(names) or 'nothing'}; got {', '.join(given) or 'nothing'}"
            )
        inputs |= zip(names, values, strict=False)
        arrays = [_checked(inputs[spec["name"]], spec) for spec in specs]
        with self._lock:
            return [result.copy() for result in self._module.call(function, arrays)]


def _checked(value: "ArrayLike", spec: Mapping[str, Any]) -> "NDArray[Any]":
    import numpy as np

    wanted = np.dtype({"i1": "?", "i8": "i1", "i32": "i4", "f16": "f2", "f32": "f4"}[spec["dtype"]])
    array, subject = np.asarray(value), f"input {spec['name']!r}"
    if list(array.shape) != spec["shape"]:
        raise PacklaneError(f"{subject} must have the shape {spec['shape']}, not {list(array.shape)}")
    if array.dtype.kind not in ("biuf" if wanted.kind == "f" else "biu"):
        raise PacklaneError(f"{subject} must be {spec['dtype']}, not {array.dtype}")
    converted = array.astype(wanted, copy=False)
    if wanted.kind != "f" and (converted != array).any():
        raise PacklaneError(
            f"{subject} holds {array[converted != array].flat[0]}, which is no {spec['dtype']}"
        )
    return converted
