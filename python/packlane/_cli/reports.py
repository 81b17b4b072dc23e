"""The commands that describe or check a model."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .. import _api, _core
from .._bundle.bundle import Bundle
from .._bundle.options import CompileOptions, core_options
from .._bundle.source import source_of
from .._errors import PacklaneError
from .._measure.plan import memory_plan, program_plan
from .._system import progress
from .._system.output import Output
from . import flags
from .compile_flags import with_compile_flags
from .tables import print_table, printable, size_text

Tensors = Mapping[str, Mapping[str, Any]]

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


@with_compile_flags()
def inspect(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    as_json: flags.AsJson = False,
    graph: Annotated[
        Path | None, Option(metavar="FILE.svg", help="Draw the first layer as compiled.")
    ] = None,
) -> None:
    """List tensors with their encodings, block orders and sizes."""
    path = flags.model_path(model, hub_name, offline)
    if graph:
        if program := _program_at(path, options):
            result, picture = Output(graph, [path]), _core.StoredProgram(program.folder).draw()
        else:
            file, options = _source_and_options(path, options)
            result = Output(graph, [path, *file.paths])
            picture = _core.draw_layer(file, core_options(options))
        with result.draft() as draft:
            draft.write_text(picture, encoding="utf-8")
        progress.note(f"Wrote {graph}")
        return
    if path.is_dir():
        manifest = Bundle(path).manifest
        facts = {key: getattr(manifest, key) for key in ("architecture", "target", "kernels", "context")}
        if manifest.architecture == "program":
            del facts["context"]
            facts |= _signatures(manifest)
        tensors = manifest.tensors()
    else:
        file = _core.GgufFile(path)
        facts = file.metadata(longest=16)
        tensors = file.tensors()
    if as_json:
        print(json.dumps({"metadata": facts, "tensors": tensors}, indent=2))
        return
    print_table(["key", "value"], ([key, printable(str(value)[:60])] for key, value in facts.items()))
    print()
    print_table(
        ["tensor", "shape", "encoding", "order", "size"], (_tensor_row(*item) for item in tensors.items())
    )
    print()
    print_table(["encoding", "tensors", "size"], _totals(tensors, lambda tensor: (tensor["encoding"],)))


def _signatures(manifest: _core.Manifest) -> dict[str, str]:
    facts: dict[str, str] = {}
    for function, entry in manifest.entry_points().items():
        named = [(f"input {spec['name']}", spec) for spec in entry["inputs"]]
        named += [(f"result {index}", spec) for index, spec in enumerate(entry["outputs"])]
        facts |= {f"{function}: {name}": f"{spec['dtype']}{spec['shape']}" for name, spec in named}
    return facts


def _program_at(path: Path, options: CompileOptions) -> Bundle | None:
    bundle = _api.open_bundle(path, options) if path.is_dir() else None
    return bundle if bundle and bundle.task == "program" else None


def _tensor_row(name: str, tensor: Mapping[str, Any]) -> list[object]:
    layout = tensor["layout"]
    order = layout.get("block_order", "ROW_MAJOR")
    return [name, layout["shape"], tensor["encoding"], order, size_text(tensor["bytes"])]


def _totals(tensors: Tensors, group_of: Callable[[Mapping[str, Any]], tuple[str, ...]]) -> list[list[object]]:
    """For each group: its first column, the count and size of its tensors, then its other columns."""
    sizes = defaultdict(list)
    for tensor in tensors.values():
        sizes[group_of(tensor)].append(tensor["bytes"])
    groups = sorted(sizes, key=lambda group: -sum(sizes[group]))
    return [[group[0], len(sizes[group]), size_text(sum(sizes[group])), *group[1:]] for group in groups]


def _source_and_options(path: Path, options: CompileOptions) -> tuple[_core.GgufFile, CompileOptions]:
    if not path.is_dir():
        return _core.GgufFile(path), options
    bundle = _api.open_bundle(path, options)
    return source_of(bundle), bundle.options


@with_compile_flags()
def plan(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    budget: Annotated[
        str | None, Option(metavar="SIZE", help="Fail above this, such as 1.5GB or 512MiB.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Show the memory that a run needs and why, from the file's header alone."""
    limit = None if budget is None else _parse_size(budget)
    path = flags.model_path(model, hub_name, offline)
    if program := _program_at(path, options):
        result = program_plan(program)
        kept, reasons = "states", ("what functions keep between calls", "activations", "Python and IREE")
    else:
        file, options = _source_and_options(path, options)
        result = memory_plan(file, options)
        slots = options.get("slots") or 1
        each = f" in each of {slots} slots" if slots > 1 else ""
        cache = f"keys and values of {result.context} tokens{each}"
        kept, reasons = (
            "kv_cache",
            (cache, "activations of one prefill batch", "Python, IREE and the tokenizer"),
        )
    parts = [
        ("weights", result.weight_bytes, "as above"),
        (kept, result.cache_bytes, reasons[0]),
        ("scratch", result.scratch_bytes, reasons[1]),
        ("runtime", result.runtime_bytes, reasons[2]),
        ("total", result.total_bytes, ""),
    ]
    if as_json:
        sizes = {f"{name}_bytes": size for name, size, _ in parts}
        print(json.dumps({"context": result.context, **sizes, "tensors": result.weights()}, indent=2))
    else:
        print_table(["encoding", "tensors", "size", "form", "placement"], _totals(result.weights(), _reasons))
        print()
        print_table(
            ["part", "size", "for"], ([name, size_text(size), reason] for name, size, reason in parts)
        )
    if limit is not None and (shortfall := result.shortfall(limit)):
        raise PacklaneError(f"{path}: {shortfall}")


def _reasons(tensor: Mapping[str, Any]) -> tuple[str, ...]:
    decisions = tensor["decisions"]
    return tensor["encoding"], decisions["form"], f"{decisions['placement']}: {decisions['placement_reason']}"


def _parse_size(text: str) -> int:
    size = _SIZE.fullmatch(text.strip())
    if not size:
        raise PacklaneError(f"--budget takes a size such as 800MB, 1.5G or 2GiB, not {text!r}")
    power = "kmgt".index(size[2].lower()) + 1 if size[2] else 0
    return min(int(float(size[1]) * (1024 if size[3] else 1000) ** power), 2**60)


@with_compile_flags()
def verify(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    source: Annotated[Path | None, Option(help="A bundle's GGUF file, if it has moved.")] = None,
    threads: flags.Threads = None,
) -> None:
    """Compare the compiled model with eager execution, op by op."""
    from .._measure import verify

    path = flags.model_path(model, hub_name, offline)
    bundle = _api.open_bundle(path, options, afresh=True)
    comparisons = verify.verify(bundle, source, threads)
    layers = defaultdict(list)
    for comparison in comparisons:
        layers[comparison.layer].append(comparison)
    worst = [
        max(group, key=lambda one: math.inf if math.isnan(one.error) else one.error)
        for group in layers.values()
    ]
    print_table(
        ["layer", "largest relative error", "in"], ([one.layer, f"{one.error:.2g}", one.op] for one in worst)
    )
    if first := next((one for one in comparisons if one.diverges), None):
        cause = f"relative error {first.error:.2g}, above {first.tolerance}"
        if math.isnan(first.error):
            cause = "its result is not finite"
        raise PacklaneError(f"{path}: the first to diverge is {first.op}: {cause}")
    print(f"\nAll {len(comparisons)} results agree with eager execution.")
