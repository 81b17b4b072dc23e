"""What can be chosen when compiling and when sampling."""

import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypedDict, get_args

from . import _core
from ._errors import PacklaneError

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


def core_options(options: CompileOptions) -> _core.CompileOptions:
    if unknown := sorted(options.keys() - CompileOptions.__annotations__.keys()):
        known = ", ".join(CompileOptions.__annotations__)
        raise PacklaneError(f"unknown option {unknown[0]!r}; the options are {known}")
    return _core.CompileOptions(**options)


def runtime_of(target: str) -> RuntimeName:
    return "xla" if target.lower() == "xla" else "iree"


def options_for_runtime(runtime: RuntimeName | None, options: CompileOptions) -> CompileOptions:
    """Each target has one runtime, so naming XLA is naming its target."""
    if runtime not in (None, *get_args(RuntimeName)):
        raise PacklaneError(f"runtime must be iree or xla, not {runtime!r}")
    if runtime and "target" in options and (own := runtime_of(options["target"])) != runtime:
        raise PacklaneError(f"target {options['target']} runs on {own}, not on {runtime}")
    return options | {"target": "xla"} if runtime == "xla" else options


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How the next token is picked. The meanings and defaults are llama.cpp's."""

    temperature: float = 0.8
    """0 picks the likeliest token."""
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    repeat_last_n: int = 64
    seed: int | None = None
    """None or a negative number gives a new one for each reply."""


def core_sampling(sampling: Sampling) -> _core.SamplingOptions:
    seed = secrets.randbits(64) if sampling.seed is None or sampling.seed < 0 else sampling.seed % 2**64
    return _core.SamplingOptions(**asdict(sampling) | {"seed": seed})
