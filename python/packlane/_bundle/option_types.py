"""`python -m tools.codegen.option_types` writes this file, for type checkers."""

from pathlib import Path
from typing import Literal, TypedDict


class CompileOptions(TypedDict, total=False):
    """The keyword arguments of `compile` and `load`. Each is the flag of that name in docs/cli.md."""

    target: str
    kernels: Literal["tuned", "portable"]
    profile: str
    context: int
    slots: int
    cache_type_k: str
    cache_type_v: str
    strict: bool
    block_order: str
    shard: int
    pre_tokenizer: str
    prediction_head: bool
    weight_type: str
    weights: Literal["archive", "inline", "by-size", "arguments"]
    inline_limit: int
    encodings_on_types: bool
    quant_types: bool
    dump_passes: str | Path
