"""What every kind of model needs to run: its module in a runtime, and its tokenizer."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from .. import _core
from .._bundle.bundle import ARCHIVE, MLIR, Bundle
from .._bundle.cache import runnable_module
from .._errors import PacklaneError
from .._system.machine import memory_bytes
from .._text.tokenizer import Tokenizer
from .devices import GPU_KINDS, Device, device_for

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class LoadedModule(Protocol):
    """In IREE or in XLA."""

    def call(self, name: str, inputs: "Sequence[NDArray[Any]]") -> "list[NDArray[Any]]": ...


def load_parts(
    bundle: Bundle, threads: int | None, device: str | None, chat_template: str | None = None
) -> tuple[LoadedModule, Future[Tokenizer]]:
    """A bundle without a usable tokenizer still takes ids, so that error waits in the future."""
    bundle.require_language_model()
    chosen = _checked_device(bundle, device)
    # Both take long to load. The tokenizer's temporaries are gone before the KV cache is made.
    with ThreadPoolExecutor(1) as loader:
        tokenizer = loader.submit(bundle.load_tokenizer, chat_template)
        if bundle.runtime == "xla":
            return _load_module(bundle, threads, chosen), tokenizer
        from . import iree_module  # noqa: F401
    _core.release_free_memory()
    module = _load_module(bundle, threads, chosen)
    if chosen.kind != "cpu":
        from .gpu_check import check_first_use

        check_first_use(bundle, open_session(bundle, module), chosen)
    return module, tokenizer


def load_program_module(
    bundle: Bundle, threads: int | None, device: str | None, *, checks_gpu: bool = True
) -> LoadedModule:
    chosen = _checked_device(bundle, device)
    if chosen.kind in GPU_KINDS and checks_gpu:
        from .gpu_check import check_program_on_first_use

        # The check changes the states, so it has a module of its own.
        check_program_on_first_use(
            bundle, lambda: _core.PythonModule(_load_module(bundle, threads, chosen)), chosen
        )
    return _load_module(bundle, threads, chosen)


def _load_module(bundle: Bundle, threads: int | None, device: Device) -> LoadedModule:
    if bundle.runtime == "xla":
        from .._xla.runtime import XlaRuntime

        return XlaRuntime(bundle.folder / MLIR, bundle.folder / ARCHIVE, threads)
    from .iree_module import Runtime

    manifest = bundle.manifest
    module, archive = runnable_module(bundle), bundle.folder / ARCHIVE
    return Runtime(module, archive, manifest.entry_points(), manifest.tensors(), threads, device)


def open_session(bundle: Bundle, module: LoadedModule) -> _core.Session:
    return _core.Session(bundle.manifest, _core.PythonModule(module))


def check_tokens(tokens: Sequence[int], context: int, vocabulary: int) -> None:
    if not 1 <= len(tokens) <= context:
        raise PacklaneError(f"got {len(tokens)} tokens; the context holds from 1 to {context}")
    if outside := [token for token in tokens if not 0 <= token < vocabulary]:
        raise PacklaneError(f"token {outside[0]} is outside the vocabulary of {vocabulary}")


def require_finite(values: "NDArray[np.float32]", name: str) -> None:
    import numpy as np

    if not np.isfinite(values).all():
        raise PacklaneError(f"{name} holds NaN or infinite values; the model's weights may be damaged")


def _checked_device(bundle: Bundle, name: str | None) -> Device:
    try:
        device = device_for(bundle.manifest.target, name)
    except PacklaneError as error:
        raise PacklaneError(f"{bundle.folder}: {error}") from error
    if device.kind in GPU_KINDS:
        _check_gpu(bundle, device)
    else:
        _check_memory(bundle)
    return device


def _check_gpu(bundle: Bundle, device: Device) -> None:
    from .gpu_needs import check_gpu
    from .iree_devices import find_gpu

    driver, gpu = find_gpu(device)
    check_gpu(gpu["name"], driver.dump_device_info(gpu["device_id"]), bundle.manifest)


def _check_memory(bundle: Bundle) -> None:
    cache, slots = sum(state.bytes for state in bundle.manifest.states), bundle.manifest.slots
    memory = memory_bytes()
    if cache > memory and bundle.task == "program":
        raise PacklaneError(f"{bundle.folder}: its states need {cache / 1e9:.1f} GB of {memory / 1e9:.1f} GB")
    if cache > memory:
        each = f" in each of {slots} slots" if slots > 1 else ""
        raise PacklaneError(
            f"a context of {bundle.manifest.context} tokens{each} "
            f"needs a KV cache of {cache / 1e9:.1f} GB, "
            f"and this process may use {memory / 1e9:.1f} GB of memory"
        )
