"""Compiles quantized GGUF models to StableHLO without unpacking them, and runs them on IREE.

The names listed here are the public API. Every module whose name starts with `_` is internal.
"""

from ._api import compile, load, load_embedder
from ._embedder import Embedder
from ._errors import PacklaneError
from ._model import Model, Reply
from ._options import CompileOptions, Sampling

__all__ = [
    "CompileOptions",
    "Embedder",
    "Model",
    "PacklaneError",
    "Reply",
    "Sampling",
    "compile",
    "load",
    "load_embedder",
]
