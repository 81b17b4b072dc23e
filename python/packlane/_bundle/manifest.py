"""Reading and checking a bundle's manifest, which docs/architecture.md describes."""

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from .._errors import PacklaneError
from .._system.fields import Fields
from .migration import from_format_1
from .options import CompileOptions

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

_LARGEST_BYTES = 64_000_000
_LARGEST_RANK = 4
_LARGEST_ARGUMENT = 2**28
_LARGEST_TENSOR = 2**48
_DECODER_FUNCTIONS = ("prefill", "decode", "head")
_TEXT_OPTIONS = (
    *("target", "kernels", "profile", "cache_type_k", "cache_type_v"),
    *("block_order", "weights", "pre_tokenizer"),
)
# A wrong value under one of these keys could change a result without contradicting any part.
_SEALED_KEYS = ("context", "pooling", "entry_points", "text")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Every value that Packlane uses is there, with the right type and within its limits."""
    path = folder / MANIFEST
    if not path.is_file():
        raise PacklaneError(f"{folder}: not a bundle, as it has no {MANIFEST}")
    if path.stat().st_size > _LARGEST_BYTES:
        raise PacklaneError(f"{path}: larger than the limit of {_LARGEST_BYTES} bytes")
    manifest = Fields.from_json(path)
    if "packlane_bundle" not in manifest:
        raise PacklaneError(f"{path}: not the manifest of a Packlane bundle")
    if (version := manifest.count("packlane_bundle")) > FORMAT_VERSION:
        raise PacklaneError(f"{folder}: bundle format {version} needs a newer Packlane")
    for key in ("architecture", "target", "kernels"):
        manifest.get(key, str)
    for key in ("source", "iree", "options", "entry_points", "kernel_work", "text", "tensors", "files"):
        manifest.get(key, dict)
    manifest.get("pooling", str, "")
    manifest.list_of("report", str)
    manifest.table("source").get("path", str)
    manifest.table("source").get("sha256", str)
    manifest.table("iree").get("version", str)
    manifest.table("iree").list_of("flags", str)
    _check_options(manifest.table("options"))
    _check_parts(manifest)
    _check_tensors(manifest)
    _check_entry_points(manifest)
    _check_slots(manifest)
    for work in _tables_in(manifest.table("kernel_work")).values():
        work.get("description", str)
        _size(work, "weight_bytes")
        _size(work, "weight_elements")
    if version == 1:
        return from_format_1(dict(manifest.values))
    manifest.count("trained_context")
    manifest.require_neutral({"sampled_parts": None})
    manifest.table("gpu_check").list_of("tokens", int, [])
    manifest.table("gpu_check").list_of("values", float, [])
    if manifest.get("checksum", str) != manifest_checksum(manifest.values):
        raise PacklaneError(f"{path}: was changed after it was written; compile the bundle again")
    return dict(manifest.values)


def manifest_checksum(manifest: Mapping[str, Any]) -> str:
    sealed = {key: manifest.get(key) for key in _SEALED_KEYS}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()


def parts_in(folder: Path) -> list[Path]:
    """The files that Packlane wrote into a bundle, with the manifest last. Another folder has none."""
    with suppress(PacklaneError):
        return [folder / name for name in (*read_manifest(folder)["files"], MANIFEST)]
    return []


def _tables_in(table: Fields) -> dict[str, Fields]:
    return {name: table.table(name) for name in table.values}


def _size(table: Fields, key: str) -> int:
    if not 0 <= (size := table.get(key, int)) < 2**63:
        raise table.error(key, f"is not a size: {size}")
    return size


def _shape(table: Fields, largest: int) -> list[int]:
    shape = table.list_of("shape", int)
    if len(shape) > _LARGEST_RANK or min(shape, default=1) < 1 or math.prod(shape) > largest:
        raise table.error("shape", f"must have at most {_LARGEST_RANK} axes and 1 to {largest} elements")
    return shape


def _check_options(options: Fields) -> None:
    for key in filter(options.__contains__, options.values):
        if key not in CompileOptions.__annotations__ or key == "dump_passes":
            raise options.error(key, "is not an option of a bundle")
        if key in ("context", "inline_limit", "shard"):
            _size(options, key)
        elif key == "slots":
            options.count(key)
        else:
            options.get(key, str if key in _TEXT_OPTIONS else bool)


def _check_parts(manifest: Fields) -> None:
    files, fingerprints = manifest.table("files"), manifest.table("fingerprints")
    for name in files.values:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not name.isprintable():
            raise files.error(repr(name), "is not a path inside the bundle")
        _size(files, name)
        fingerprints.get(name, str)
    for name in ("model.mlir", "model.irpa"):
        files.get(name, int)


def _check_tensors(manifest: Fields) -> None:
    context = manifest.count("context")
    for name, tensor in _tables_in(manifest.table("tensors")).items():
        tensor.get("encoding", str)
        _size(tensor, "bytes")
        layout = tensor.table("layout")
        layout.get("kind", str)
        shape = _shape(layout, _LARGEST_TENSOR)
        if name.endswith("_cache") and (len(shape) != 3 or shape[1] < context):
            raise manifest.error("context", f"is {context}, but {name} has the shape {shape}")


def _check_entry_points(manifest: Fields) -> None:
    entries = manifest.table("entry_points")
    for name in ("embed",) if "embed" in entries else _DECODER_FUNCTIONS:
        entries.get(name, dict)
    if "embed" in entries:
        manifest.table("tensors").get("token_embd.weight", dict)
    for function, entry in _tables_in(entries).items():
        fewest = {"inputs": 1, "outputs": 0} if function == "copy_slot" else {"inputs": 2, "outputs": 1}
        for key, least in fewest.items():
            values = entry.list_of(key, dict)
            if len(values) < least:
                raise entry.error(key, f"must have at least {least} items")
            for value in values:
                spec = Fields(value, f"{entry.source}: {key}")
                is_integer = spec.get("dtype", str) == "i32" and key == "inputs"
                rank = len(_shape(spec, _LARGEST_ARGUMENT))
                if rank != (1 if is_integer else 2) or not (is_integer or value["dtype"] == "f32"):
                    raise entry.error(key, f"cannot hold {value['dtype']} with {rank} axes")
        for name in entry.list_of("weight_arguments", str):
            if name not in manifest.table("tensors"):
                raise entry.error("weight_arguments", f"names {name!r}, which is not among the tensors")
    if "embed" not in entries:
        given = [spec["shape"][-1] for spec in entries.values["prefill"]["outputs"][1:]]
        taken = [spec["shape"][-1] for spec in entries.values["head"]["inputs"][:-1]]
        if given != taken:
            raise entries.error("head", f"takes widths of {taken}, but prefill gives {given}")


def _check_slots(manifest: Fields) -> None:
    options, entries = manifest.table("options"), manifest.values["entry_points"]
    if "embed" in entries:
        return
    slots = options.values.get("slots") or 1
    spans = {"prefill": 2, "decode": 2}
    if slots > 1:
        spans = {"prefill": 3, "decode": 3, "decode_slots": 2 + 2 * slots, "copy_slot": 3}
    for name, size in spans.items():
        entry = manifest.table("entry_points").get(name, dict)
        if (shape := entry["inputs"][-1]["shape"]) != [size]:
            raise options.error("slots", f"is {slots}, but {name} takes a span of the shape {shape}")
