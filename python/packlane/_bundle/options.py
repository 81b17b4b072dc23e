"""What can be chosen when compiling. The core declares the options."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from .. import _core
from .._errors import PacklaneError
from .._text.pretokenizers import find_pre_tokenizer
from .cross import offer_arm_kernels
from .option_types import CompileOptions as CompileOptions

RuntimeName = Literal["iree", "xla"]

offer_arm_kernels()


def core_options(options: Mapping[str, Any]) -> _core.CompileOptions:
    checked = _core.CompileOptions(**options)
    if (name := options.get("pre_tokenizer")) is not None:
        find_pre_tokenizer(name)
    return checked


def runtime_of(target: str) -> RuntimeName:
    return "xla" if target.lower() in ("xla", "stablehlo") else "iree"


def options_for_runtime(runtime: RuntimeName | None, options: CompileOptions) -> CompileOptions:
    """Each target has one runtime, so naming XLA is naming its target."""
    if runtime not in (None, *get_args(RuntimeName)):
        raise PacklaneError(f"runtime must be iree or xla, not {runtime!r}")
    if runtime and "target" in options and (own := runtime_of(options["target"])) != runtime:
        raise PacklaneError(f"target {options['target']} runs on {own}, not on {runtime}")
    return {"target": "xla", **options} if runtime == "xla" else options
