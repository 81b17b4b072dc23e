"""The core's memory plan, with what this package needs for itself."""

from .. import _core
from .._bundle.bundle import Bundle
from .._bundle.options import CompileOptions, core_options

# Resident memory of `run` beyond the module's, measured on x86-64 Linux.
_PYTHON_AND_IREE_BYTES = 56_000_000
_TOKENIZER_BYTES_PER_TOKEN = 560


def memory_plan(file: _core.GgufFile, options: CompileOptions) -> _core.MemoryPlan:
    result = _core.plan_memory(file, core_options(options))
    tokens = file.element_count("tokenizer.ggml.tokens")
    result.runtime_bytes = _PYTHON_AND_IREE_BYTES + tokens * _TOKENIZER_BYTES_PER_TOKEN
    return result


def program_plan(bundle: Bundle) -> _core.MemoryPlan:
    result = _core.StoredProgram(bundle.folder).plan()
    result.runtime_bytes = _PYTHON_AND_IREE_BYTES
    return result
