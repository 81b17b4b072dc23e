"""What can be chosen when compiling."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from .. import _core
from .._errors import PacklaneError
from .._text.pretokenizers import find_pre_tokenizer

Kernels = Literal["tuned", "portable"]
RuntimeName = Literal["iree", "xla"]
WeightPlacement = Literal["archive", "inline", "by-size", "arguments"]


class CompileOptions(TypedDict, total=False):
    """The keyword arguments of `compile` and `load`. Each is the flag of that name in docs/cli.md."""

    target: str
    kernels: Kernels
    profile: str
    context: int
    slots: int
    cache_type_k: str
    cache_type_v: str
    strict: bool
    block_order: str
    weights: WeightPlacement
    inline_limit: int
    encodings_on_types: bool
    quant_types: bool
    dump_passes: str | Path
    shard: int
    pre_tokenizer: str


_DEFAULTS = {"profile": "desktop", "weights": "archive", "slots": 1, "shard": 1} | dict.fromkeys(
    ("cache_type_k", "cache_type_v"), "f16"
)


def core_options(options: CompileOptions) -> _core.CompileOptions:
    if unknown := sorted(options.keys() - CompileOptions.__annotations__.keys()):
        known = ", ".join(CompileOptions.__annotations__)
        raise PacklaneError(f"unknown option {unknown[0]!r}; the options are {known}")
    for_core = options.copy()
    if (name := for_core.pop("pre_tokenizer", None)) is not None:
        find_pre_tokenizer(name)
    return _core.CompileOptions(**for_core)


def settled(options: Mapping[str, Any]) -> dict[str, Any]:
    """The same for all spellings of the same choices. Those that are the default are left out."""
    spelled = {key: value.lower() if isinstance(value, str) else value for key, value in options.items()}
    return {key: value for key, value in spelled.items() if value and value != _DEFAULTS.get(key)}


def runtime_of(target: str) -> RuntimeName:
    return "xla" if target.lower() == "xla" else "iree"


def options_for_runtime(runtime: RuntimeName | None, options: CompileOptions) -> CompileOptions:
    """Each target has one runtime, so naming XLA is naming its target."""
    if runtime not in (None, *get_args(RuntimeName)):
        raise PacklaneError(f"runtime must be iree or xla, not {runtime!r}")
    if runtime and "target" in options and (own := runtime_of(options["target"])) != runtime:
        raise PacklaneError(f"target {options['target']} runs on {own}, not on {runtime}")
    return options | {"target": "xla"} if runtime == "xla" else options
