"""Compares a module's first results on a GPU with a few that the CPU computed when it was compiled.

IREE's GPU code has given wrong results without any error, and drivers differ. So each pair of a module
and a GPU is checked once, and the cache notes that it passed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .. import _core
from .._bundle.bundle import Bundle
from .._bundle.checksums import note_path, write_note
from .._errors import PacklaneError
from .._system.progress import note
from .devices import Device

_TOKENS = 4
_VALUES = 256
# A race or a wrong layout gives a relative error of about 1.
_FLOAT_TOLERANCE, _ROUNDED_TOLERANCE = 0.05, 0.3


def expected_results(program: _core.ModelProgram) -> tuple[list[int], list[float]]:
    """A few tokens, and a sample of the results after them."""
    tokens = [(1009 * number + 1) % program.vocabulary for number in range(min(_TOKENS, program.context))]
    values = _sample(program.eager_result(tokens))
    if not all(map(math.isfinite, values)):
        raise PacklaneError("the model's results are not finite; its weights may be damaged")
    return tokens, values


def check_first_use(bundle: Bundle, session: _core.Session, device: Device) -> None:
    tokens, expected = bundle.manifest.check_tokens, bundle.manifest.check_values
    if not tokens:
        note(f"note: {bundle.folder} has no results to check the GPU against; compiling it again adds them")
        return
    gpu, passed = _gpu_and_note(bundle, device)
    if passed.exists():
        return
    options = bundle.options
    rounds = options["kernels"] == "tuned" and _core.find_target(bundle.manifest.target).rounds_activations
    is_exact = not rounds and options["cache_type_k"] == options["cache_type_v"] == "f16"
    for function, result in _results(bundle, session, tokens):
        error = math.dist(_sample(result), expected) / (math.hypot(*expected) or 1)
        if not error <= (_FLOAT_TOLERANCE if is_exact else _ROUNDED_TOLERANCE):
            raise _disagreement(gpu, function, error)
    write_note(passed, gpu)


def check_program_on_first_use(
    bundle: Bundle, load: Callable[[], _core.PythonModule], device: Device
) -> None:
    """A program's bundle has its graphs, so the CPU computes the expected results now."""
    gpu, passed = _gpu_and_note(bundle, device)
    if passed.exists():
        return
    for comparison in _core.StoredProgram(bundle.folder).compare_results(load()):
        if comparison.diverges:
            raise _disagreement(gpu, comparison.op, comparison.error)
    write_note(passed, gpu)


def _gpu_and_note(bundle: Bundle, device: Device) -> tuple[str, Path]:
    """The GPU's name, and the note that says that this bundle has passed on it."""
    from .._bundle.iree_compiler import installed_version
    from .iree_devices import find_gpu

    _, gpu = find_gpu(device)
    facts = bundle.fingerprints, bundle.manifest.check_values, installed_version(), gpu["name"], gpu["path"]
    return gpu["name"], note_path(*facts)


def _disagreement(gpu: str, result: str, error: float) -> PacklaneError:
    return PacklaneError(
        f"{gpu} computes other results than the CPU for this model: {result} has a "
        f"relative error of {error:.2g}; run it on the CPU, or find the op with `packlane verify`"
    )


def _results(bundle: Bundle, session: _core.Session, tokens: list[int]) -> Iterator[tuple[str, list[float]]]:
    """Each entry point's way to the same values."""
    if bundle.task != "generate":
        yield bundle.task, session.embed(tokens)[0].ravel().tolist()
        return
    yield "prefill", session.append(0, tokens)[0].tolist()
    session.memory.keep_prefix(0, 0)
    yield "head", session.logits(session.prefill(0, tokens), 0)[-1].tolist()
    session.memory.keep_prefix(0, 0)
    yield "decode", [session.append(0, [token]) for token in tokens][-1][0].tolist()


def _sample(values: Sequence[float]) -> list[float]:
    return list(values[:: math.ceil(len(values) / _VALUES)])
