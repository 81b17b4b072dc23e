"""The functions that most programs need."""

from pathlib import Path
from typing import Literal, Unpack

from . import _core
from ._bundle import Bundle
from ._cache import cached_bundle
from ._devices import device_for, parse_device
from ._embedder import Embedder
from ._errors import PacklaneError
from ._model import Model
from ._options import CompileOptions, RuntimeName, core_options, options_for_runtime

_DEFAULTS = {"profile": "desktop", "weights": "archive", "slots": 1, "shard": 1}


def compile(
    model: str | Path,
    output: str | Path,
    *,
    emit: Literal["mlir", "vmfb"] = "vmfb",
    **options: Unpack[CompileOptions],
) -> Path:
    """Compiles a GGUF file to a bundle in the folder `output`, and returns that folder."""
    from ._compiler import compile_bundle

    if emit not in ("mlir", "vmfb"):
        raise PacklaneError(f"emit must be mlir or vmfb, not {emit!r}")
    compile_bundle(Path(model), Path(output), options, with_vmfb=emit == "vmfb")
    return Path(output)


def load(
    model: str | Path,
    *,
    threads: int | None = None,
    device: str | None = None,
    runtime: RuntimeName | None = None,
    **options: Unpack[CompileOptions],
) -> Model:
    """Opens a bundle, or a GGUF file, which is compiled into the cache on first use."""
    return Model(open_bundle(Path(model), options, device, runtime), threads, device)


def load_embedder(
    model: str | Path,
    *,
    threads: int | None = None,
    device: str | None = None,
    runtime: RuntimeName | None = None,
    **options: Unpack[CompileOptions],
) -> Embedder:
    """As `load`, for a model that gives embeddings."""
    return Embedder(open_bundle(Path(model), options, device, runtime), threads, device)


def open_bundle(
    model: Path, options: CompileOptions, device: str | None = None, runtime: RuntimeName | None = None
) -> Bundle:
    """For running. A GGUF file is compiled for the device, once that is known to be there."""
    options = options_for_runtime(runtime, options)
    if not model.is_dir():
        if device and (kind := parse_device(device).kind) != "cpu":
            options = {"target": kind, **options}
        core_options(options)
        device_for(_core.find_target(options.get("target", "host")).name, device)
        return cached_bundle(model, options)
    bundle = Bundle(model)
    bundle.require_runtime(runtime)
    core_options(options)
    for key, value in options.items():
        if _settled(key, bundle.options.get(key)) != _settled(key, value):
            was = f"{key} {bundle.options.get(key, 'unset')}"
            raise PacklaneError(f"{model}: was compiled with {was}; compile it again to use {value}")
    return bundle


def _settled(key: str, value: object) -> object:
    """The same for all spellings of one choice."""
    value = value or _DEFAULTS.get(key)
    if not isinstance(value, str):
        return value
    return _core.find_target(value).name if key == "target" else value.lower()
