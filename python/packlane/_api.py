"""The functions that most programs need."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Unpack

from . import _core
from ._bundle.bundle import Bundle
from ._bundle.cache import cached_bundle
from ._bundle.options import CompileOptions, RuntimeName, core_options, options_for_runtime
from ._chat.tools import ToolCall
from ._errors import PacklaneError
from ._runtime.devices import device_for, parse_device
from ._runtime.embedder import Embedder
from ._runtime.model import Model
from ._runtime.program import Program
from ._runtime.reply import Reply
from ._runtime.reranker import Reranker
from ._runtime.sampling import Sampling
from ._runtime.speculation import Speculation
from ._text.chat_formats import template_source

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


def compile(
    model: str | Path,
    output: str | Path,
    *,
    emit: Literal["mlir", "vmfb"] = "vmfb",
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    **options: Unpack[CompileOptions],
) -> Path:
    """Compiles a GGUF or ONNX file to a bundle in the folder `output`, and returns that folder.

    `shapes` has the shapes of an ONNX file's inputs, or the sizes of its named axes.
    """
    from ._bundle.compiler import bundle_draft, compile_bundle, write_program

    source, with_vmfb = Path(model), _wants_vmfb(emit)
    if source.suffix.lower() == ".onnx":
        from ._onnx import trace_file

        core_options(options)
        with bundle_draft(Path(output)) as draft:
            tape, notes = trace_file(source, shapes or {})
            write_program([tape], draft, options, with_vmfb=with_vmfb, source=source, notes=notes)
    elif shapes:
        raise PacklaneError(f"{source}: only an ONNX file takes shapes, and its name ends in .onnx")
    else:
        compile_bundle(source, Path(output), options, with_vmfb=with_vmfb)
    return Path(output)


def compile_program(
    functions: _core.Tape | Sequence[_core.Tape],
    output: str | Path,
    *,
    emit: Literal["mlir", "vmfb"] = "vmfb",
    **options: Unpack[CompileOptions],
) -> Path:
    """As `compile`, for what `packlane.ops.Trace` has recorded."""
    from ._bundle.compiler import bundle_draft, write_program

    tapes = [functions] if isinstance(functions, _core.Tape) else functions
    with bundle_draft(Path(output)) as draft:
        write_program(tapes, draft, options, with_vmfb=_wants_vmfb(emit))
    return Path(output)


def _wants_vmfb(emit: str) -> bool:
    if emit not in ("mlir", "vmfb"):
        raise PacklaneError(f"emit must be mlir or vmfb, not {emit!r}")
    return emit == "vmfb"


def load_program(bundle: str | Path, *, threads: int | None = None, device: str | None = None) -> Program:
    """Opens the bundle of an ONNX file or of traced functions."""
    return Program(Bundle(Path(bundle)), threads, device)


def load(
    model: str | Path,
    *,
    threads: int | None = None,
    device: str | None = None,
    runtime: RuntimeName | None = None,
    chat_template: str | None = None,
    speculation: Speculation | None = None,
    **options: Unpack[CompileOptions],
) -> Model:
    """Opens a bundle, or a GGUF file, which is compiled into the cache on first use.

    `chat_template` is Jinja or the name of a format, and takes the place of the model's own.
    """
    template = None if chat_template is None else template_source(chat_template)
    speculation = speculation or Speculation()
    bundle = open_bundle(Path(model), options_for(speculation, options), device, runtime)
    return open_model(bundle, threads, device, template, speculation)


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


def load_reranker(
    model: str | Path,
    *,
    threads: int | None = None,
    device: str | None = None,
    runtime: RuntimeName | None = None,
    **options: Unpack[CompileOptions],
) -> Reranker:
    """As `load`, for a model that scores documents for a query."""
    return Reranker(open_bundle(Path(model), options, device, runtime), threads, device)


def options_for(speculation: Speculation, options: CompileOptions) -> CompileOptions:
    needs_head = speculation.source == _core.DraftSource.PREDICTION_HEAD
    return {**options, "prediction_head": True} if needs_head else options


def open_model(
    bundle: Bundle, threads: int | None, device: str | None, template: str | None, speculation: Speculation
) -> Model:
    """A draft model's GGUF file is compiled with the model's context and slots."""
    draft = None
    if speculation.draft_model and speculation.source == _core.DraftSource.DRAFT_MODEL:
        path, manifest = Path(speculation.draft_model), bundle.manifest
        alike: CompileOptions = {"context": manifest.context, "slots": manifest.slots}
        draft = open_bundle(path, {} if path.is_dir() else alike, device)
    return Model(bundle, threads, device, template, speculation, draft)


def open_bundle(
    model: Path,
    options: CompileOptions,
    device: str | None = None,
    runtime: RuntimeName | None = None,
    *,
    afresh: bool = False,
) -> Bundle:
    """For running. A GGUF file is compiled for the device, once that is known to be there."""
    options = options_for_runtime(runtime, options)
    if not model.is_dir():
        if device and (kind := parse_device(device).kind) != "cpu":
            options = {"target": kind, **options}
        core_options(options)
        device_for(_core.find_target(options.get("target", "host")).name, device)
        return cached_bundle(model, options, afresh=afresh)
    bundle = Bundle(model, afresh=afresh)
    bundle.require_runtime(runtime)
    asked, built = core_options(options).values(), core_options(bundle.options).values()
    asked["target"] = _core.find_target(asked["target"]).name
    if asked.get("context") == 0:
        asked["context"] = bundle.manifest.trained_context
    for key, value in options.items():
        if value is not None and asked.get(key) != built.get(key):
            was = f"{key} {built.get(key, 'unset')}"
            raise PacklaneError(f"{model}: was compiled with {was}; compile it again to use {asked[key]}")
    return bundle
