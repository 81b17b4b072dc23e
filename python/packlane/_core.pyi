import enum
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

ops: Any

class Tensor:
    shape: list[int]
    dtype: str
    encoding: str
    is_packed: bool
    is_traced: bool
    def __init__(self, array: NDArray[Any], /) -> None: ...
    def named(self, name: str, /) -> Tensor: ...
    def numpy(self) -> NDArray[Any]: ...
    def stored_bytes(self) -> NDArray[np.int8]: ...

class Filters:
    matrix: Tensor
    shape: list[int]
    def __init__(self, matrix: Tensor, shape: Sequence[int], /) -> None: ...

class Tape: ...

class Trace:
    def __init__(self, name: str, /) -> None: ...
    def input(self, name: str, shape: Sequence[int], dtype: str, /) -> Tensor: ...
    def state(self, name: str, shape: Sequence[int], dtype: str, /) -> Tensor: ...
    def update(self, state: Tensor, value: Tensor, /) -> None: ...
    def finish(self, outputs: Sequence[Tensor], /) -> Tape: ...
    def close(self) -> None: ...

class GgufFile:
    paths: list[Path]
    def __init__(self, path: Path) -> None: ...
    def metadata(self, longest: int | None = None) -> dict[str, Any]: ...
    def element_count(self, key: str) -> int: ...
    def tensors(self) -> dict[str, dict[str, Any]]: ...
    def weight(self, name: str, /) -> Tensor: ...
    def rewritten_header(self, keys: dict[str, int | str], types: list[tuple[str, int]], /) -> bytes: ...
    def decoded_bytes(self, name: str) -> bytes: ...

class TruncationGuard:
    def __init__(self, mapped: GgufFile | memoryview, /) -> None: ...

class Part:
    bytes: int
    fingerprint: str
    is_sampled: bool
    def __init__(self, size: int, fingerprint: str, /) -> None: ...

class KernelWork:
    description: str
    weight_bytes: int
    weight_elements: int

class StateInfo:
    name: str
    bytes: int
    capacity: int

class Manifest:
    source_path: Path
    source_sha256: str
    architecture: str
    pooling: str
    target: str
    kernels: str
    context: int
    trained_context: int
    options: dict[str, Any]
    iree_version: str
    iree_flags: list[str]
    parts: dict[str, Part]
    states: list[StateInfo]
    kernel_work: dict[str, KernelWork]
    report: list[str]
    text: str
    check_tokens: list[int]
    check_values: list[float]
    slots: int
    vocabulary: int
    def entry_points(self) -> dict[str, dict[str, Any]]: ...
    def tensors(self) -> dict[str, dict[str, Any]]: ...
    def write(self, folder: Path) -> None: ...

class _Callee(Protocol):
    def call(self, name: str, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]: ...

class PythonModule:
    def __init__(self, runtime: _Callee, /) -> None: ...

class SequenceMemory:
    can_rewind_anywhere: bool
    def keep_prefix(self, slot: int, length: int, /) -> int: ...
    def copy(self, source: int, destination: int, length: int, /) -> int: ...
    def mark(self, slot: int, length: int, /) -> None: ...

class Prefilled:
    logits: NDArray[np.float32]
    count: int

class Session:
    memory: SequenceMemory
    batch_tokens: int
    step_rows: int
    def __init__(self, manifest: Manifest, module: PythonModule, /) -> None: ...
    def append(self, slot: int, tokens: Sequence[int], /) -> NDArray[np.float32]: ...
    def prefill(self, slot: int, tokens: Sequence[int], /) -> Prefilled: ...
    def logits(self, batch: Prefilled, first: int, /) -> NDArray[np.float32]: ...
    def decode(self, rows: Sequence[tuple[int, int]], /) -> NDArray[np.float32]: ...
    def embed_some(self, texts: Sequence[Sequence[int]], /) -> list[NDArray[np.float32]]: ...
    def embed(self, tokens: Sequence[int], /) -> list[NDArray[np.float32]]: ...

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

class LogitAdjustments:
    def __init__(self, biases: dict[int, float], presence: float, frequency: float, /) -> None: ...

class Request:
    prompt: list[int]
    adjustments: LogitAdjustments
    top_logprobs: int | None
    cache_scope: str
    suppressed_tokens: list[int]
    stable_tokens: int | None
    is_repeatable: bool
    scores_prompt: bool
    def __init__(
        self, prompt: list[int], sampling: SamplingOptions, stop_tokens: list[int], max_tokens: int, /
    ) -> None: ...
    def constrain(self, allowed: Callable[[int | None], bytes], /) -> None: ...

class Event:
    request: int
    token: int | None
    is_of_prompt: bool
    logprobs: list[tuple[int, float]]
    cached_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    stop_reason: Literal["running", "stop_token", "max_tokens", "context_full", "error"]
    error: BaseException | None

class DraftSource(enum.Enum):
    NONE = 0
    NGRAMS = 1
    DRAFT_MODEL = 2
    PREDICTION_HEAD = 3

class Speculation:
    def __init__(
        self, source: DraftSource, draft_model: Session | None, min_draft: int, max_draft: int
    ) -> None: ...

class Scheduler:
    busy_slots: int
    def __init__(self, session: Session, speculation: Speculation, /) -> None: ...
    def check(self, request: Request, /) -> None: ...
    def submit(self, request: Request, /) -> int: ...
    def cancel(self, request: int, /) -> None: ...
    def step(self) -> list[Event]: ...
    def cached_tokens(self, request: int, /) -> int: ...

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

class Option:
    name: str
    type: Literal["flag", "integer", "word", "path"]
    choices: list[str]
    flags: list[str]
    help: str
    changes_archive: bool
    is_for_export: bool
    least: int

class CompileOptions:
    def __init__(self, **options: Any) -> None: ...
    def values(self) -> dict[str, Any]: ...

class Module:
    iree_flags: list[str]
    def entry_points(self) -> dict[str, dict[str, Any]]: ...
    def tensors(self) -> dict[str, dict[str, Any]]: ...
    def write_text(self, folder: Path) -> None: ...
    def write_archive(self, path: Path, progress: Callable[[int, int], None]) -> None: ...

class Target:
    name: str
    tuned_kernels: bool
    device: str
    instruction_set: str
    order: str
    iree_flags: list[str]
    rounds_activations: bool

class CompiledModel:
    module: Module
    target: Target
    manifest: Manifest
    graphs: str
    report: list[str]

class ModelProgram:
    options: CompileOptions
    generates: bool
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
    def run(self, probe: PythonModule, model: Session, /) -> list[Comparison]: ...

class StoredProgram:
    def __init__(self, folder: Path, /) -> None: ...
    def plan(self) -> MemoryPlan: ...
    def draw(self) -> str: ...
    def probe(self) -> Module: ...
    def verify(self, probe: PythonModule, program: PythonModule, /) -> list[Comparison]: ...
    def compare_results(self, program: PythonModule, /) -> list[Comparison]: ...

def compile_program(functions: Sequence[Tape], options: CompileOptions, /) -> CompiledModel: ...
def is_recording() -> bool: ...
def set_kernel_builder(sets: list[str], names: list[str], build: Callable[[str, str], str], /) -> None: ...
def weight_type_for_rows(name: str, columns: int, /) -> str: ...
def architectures() -> dict[str, str]: ...
def all_options() -> list[Option]: ...
def read_manifest(folder: Path, /) -> Manifest: ...
def is_unbuilt_cpu_target(name: str, /) -> bool: ...
def compile_model(file: GgufFile, options: CompileOptions) -> CompiledModel: ...
def draw_layer(file: GgufFile, options: CompileOptions) -> str: ...
def eager_logits(file: GgufFile, options: CompileOptions, tokens: list[int]) -> list[float]: ...
def find_target(name: str) -> Target: ...
def formats() -> list[dict[str, Any]]: ...
def target_names() -> list[str]: ...
def host_can_run(target: str) -> bool: ...
def release_free_memory() -> None: ...
def plan_memory(file: GgufFile, options: CompileOptions) -> MemoryPlan: ...
