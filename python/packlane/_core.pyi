from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from ._bundle import options

class GgufFile:
    paths: list[Path]
    def __init__(self, path: Path) -> None: ...
    def metadata(self, longest: int | None = None) -> dict[str, Any]: ...
    def element_count(self, key: str) -> int: ...
    def tensors(self) -> dict[str, dict[str, Any]]: ...
    def decoded_bytes(self, name: str) -> bytes: ...

class TruncationGuard:
    def __init__(self, mapped: GgufFile | memoryview, /) -> None: ...

class Executor: ...

class PythonExecutor(Executor):
    def __init__(
        self,
        forward: Callable[[list[int], int], NDArray[np.float32]],
        context: int,
        batch: int,
        vocabulary: int,
    ) -> None: ...

class SamplingOptions:
    def __init__(
        self,
        temperature: float,
        top_k: int,
        top_p: float,
        min_p: float,
        repeat_penalty: float,
        repeat_last_n: int,
        seed: int,
    ) -> None: ...
    def check(self) -> None: ...

class Generator:
    def __init__(
        self,
        executor: Executor,
        prompt: list[int],
        options: SamplingOptions,
        stop_tokens: list[int],
        max_tokens: int,
    ) -> None: ...
    def reuse(self, cached: list[int]) -> int: ...
    def next(self) -> int | None: ...
    def stop_reason(self) -> _StopReason: ...

_StopReason = Literal["running", "stop_token", "max_tokens", "context_full"]

class SequenceLimits:
    def __init__(self, context: int, vocabulary: int, stop_tokens: list[int], max_tokens: int, /) -> None: ...

class Steering:
    def __init__(self, biases: dict[int, float], presence: float, frequency: float, /) -> None: ...

class Sequence:
    def __init__(
        self, prompt: list[int], options: SamplingOptions, limits: SequenceLimits, steering: Steering, /
    ) -> None: ...
    def reusable(self, cached: list[int]) -> int: ...
    def pick(self, logits: NDArray[np.float32], allowed: bytes) -> int | None: ...
    def stop_reason(self) -> _StopReason: ...

def log_chances(logits: NDArray[np.float32], token: int, count: int) -> list[tuple[int, float]]: ...

class RunningMean:
    count: int
    mean: float
    standard_error: float

class TextScore:
    loss: RunningMean
    base_loss: RunningMean
    divergence: RunningMean
    same_top: RunningMean
    def add(
        self, token: int, logits: NDArray[np.float32], base_logits: NDArray[np.float32] | None = None
    ) -> None: ...

class CompileOptions:
    def __init__(self, **options: Unpack[options.CompileOptions]) -> None: ...

class Module:
    iree_flags: list[str]
    def entry_points(self) -> dict[str, dict[str, Any]]: ...
    def tensors(self) -> dict[str, dict[str, Any]]: ...
    def kernel_work(self) -> dict[str, dict[str, Any]]: ...
    def write_text(self, folder: Path) -> None: ...
    def write_archive(self, path: Path, progress: Callable[[int, int], None]) -> None: ...

class Target:
    name: str
    tuned_kernels: bool
    device: str
    instruction_set: str
    order: str
    iree_flags: list[str]
    def tuned(self) -> Target: ...

class CompiledModel:
    module: Module
    target: Target
    architecture: str
    context: int
    trained_context: int
    pooling: str
    report: list[str]

class ModelProgram:
    target: Target
    context: int
    vocabulary: int
    def __init__(self, file: GgufFile, options: CompileOptions) -> None: ...
    def eager_result(self, tokens: list[int]) -> list[float]: ...

class MemoryPlan:
    context: int
    weight_bytes: int
    cache_bytes: int
    scratch_bytes: int
    runtime_bytes: int
    total_bytes: int
    def shortfall(self, budget: int) -> str | None: ...
    def weights(self) -> dict[str, dict[str, Any]]: ...

class Comparison:
    layer: str
    op: str
    error: float
    tolerance: float
    diverges: bool

class Verifier:
    probe: Module
    def __init__(self, file: GgufFile, options: CompileOptions) -> None: ...
    def run(
        self, call: Callable[[str, list[list[int]]], list[NDArray[np.float32]]], model: Executor
    ) -> list[Comparison]: ...

def compile_model(file: GgufFile, options: CompileOptions) -> CompiledModel: ...
def draw_layer(file: GgufFile, options: CompileOptions) -> str: ...
def eager_logits(file: GgufFile, options: CompileOptions, tokens: list[int]) -> list[float]: ...
def find_target(name: str) -> Target: ...
def formats() -> list[dict[str, Any]]: ...
def target_names() -> list[str]: ...
def host_can_run(target: str) -> bool: ...
def release_free_memory() -> None: ...
def plan_memory(file: GgufFile, options: CompileOptions) -> MemoryPlan: ...
