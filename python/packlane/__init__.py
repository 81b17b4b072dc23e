"""Compiles quantized GGUF models to StableHLO without unpacking them, and runs them on IREE.

The public API is the names listed here, `packlane.ops` and `packlane.jax`.
Every module whose name starts with `_` is internal.
"""

import importlib

# Importing `typing` for this constant would take longer than all the rest of this file.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import compile, compile_program, load, load_embedder, load_program, load_reranker
    from ._bundle.options import CompileOptions
    from ._chat.tools import ToolCall
    from ._errors import PacklaneError
    from ._runtime.embedder import Embedder
    from ._runtime.model import Model
    from ._runtime.program import Program
    from ._runtime.reply import Reply
    from ._runtime.reranker import Reranker
    from ._runtime.sampling import Sampling
    from ._runtime.speculation import Speculation

__all__ = [
    "CompileOptions",
    "Embedder",
    "Model",
    "PacklaneError",
    "Program",
    "Reply",
    "Reranker",
    "Sampling",
    "Speculation",
    "ToolCall",
    "compile",
    "compile_program",
    "load",
    "load_embedder",
    "load_program",
    "load_reranker",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The API is imported on first use, so that the command can first prepare for Ctrl-C."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("._api", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
