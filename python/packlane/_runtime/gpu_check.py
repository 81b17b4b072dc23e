"""Compares a module's first results on a GPU with a few that the CPU computed when it was compiled.

IREE's GPU code has given wrong results without any error, and drivers differ. So each pair of a module
and a GPU is checked once, and the cache notes that it passed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _core
from .._bundle.bundle import Bundle
from .._bundle.checksums import note_path, write_note
from .._errors import PacklaneError
from .._system.progress import note
from .devices import Device

if TYPE_CHECKING:
    from .loading import LoadedModule

_TOKENS = 4
_VALUES = 256
# A race or a wrong layout gives a relative error of about 1.
_FLOAT_TOLERANCE, _ROUNDED_TOLERANCE = 0.05, 0.3


def expected_results(program: _core.ModelProgram) -> dict[str, Any]:
    """The manifest's `gpu_check`."""
    tokens = [(1009 * number + 1) % program.vocabulary for number in range(min(_TOKENS, program.context))]
    values = _sample(program.eager_result(tokens))
    if not all(map(math.isfinite, values)):
        raise PacklaneError("the model's results are not finite; its weights may be damaged")
    return {"tokens": tokens, "values": values}


def check_first_use(bundle: Bundle, module: "LoadedModule", device: Device) -> None:
    from .._bundle.iree_compiler import installed_version
    from .iree_devices import find_gpu

    if not (expected := bundle.manifest.get("gpu_check")):
        note(f"note: {bundle.folder} has no results to check the GPU against; compiling it again adds them")
        return
    _, gpu = find_gpu(device)
    passed = note_path(
        bundle.manifest["fingerprints"], expected, installed_version(), gpu["name"], gpu["path"]
    )
    if passed.exists():
        return
    options = bundle.options
    is_exact = (options["kernels"], options["cache_type_k"], options["cache_type_v"]) == (
        "portable",
        "f16",
        "f16",
    )
    for function, result in _results(bundle, module, expected["tokens"]):
        error = math.dist(_sample(result), expected["values"]) / (math.hypot(*expected["values"]) or 1)
        if not error <= (_FLOAT_TOLERANCE if is_exact else _ROUNDED_TOLERANCE):
            raise PacklaneError(
                f"{gpu['name']} computes other results than the CPU for this model: {function} has a "
                f"relative error of {error:.2g}; run it on the CPU, or find the op with `packlane verify`"
            )
    write_note(passed, gpu["name"])


def _results(bundle: Bundle, module: "LoadedModule", tokens: list[int]) -> Iterator[tuple[str, list[float]]]:
    """Each entry point's way to the same values."""
    count = len(tokens)
    if bundle.is_embedding_model:
        yield "embed", module.call("embed", [tokens, [0, count]])[0].ravel().tolist()
        return
    logits, *hidden = module.call("prefill", [tokens, [0, count]])
    yield "prefill", logits[0].tolist()
    yield "head", module.call("head", [*(rows[:count] for rows in hidden), [0, count]])[0][count - 1].tolist()
    yield "decode", module.call("decode", [tokens[-1:], [count - 1, 1]])[0][0].tolist()


def _sample(values: Sequence[float]) -> list[float]:
    return list(values[:: math.ceil(len(values) / _VALUES)])
