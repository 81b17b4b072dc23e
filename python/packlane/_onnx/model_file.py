"""Reading an ONNX file, with the weights that it keeps in files beside it."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from .._errors import PacklaneError

OLDEST_OPSET = 7
# No protocol buffer is larger.
_LARGEST_FILE = 2**31


def read_model(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise PacklaneError("there is no such file")
    if path.stat().st_size >= _LARGEST_FILE:
        raise PacklaneError("an ONNX file is smaller than 2 GiB, and keeps larger weights as external data")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        raise PacklaneError("not an ONNX file, or a truncated one") from error
    if not model.graph.output or not model.opset_import:
        raise PacklaneError("not an ONNX file, or a truncated one: it lacks a graph's outputs or an opset")
    version, newest = opsets_of(model).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= version <= newest:
        raise PacklaneError(f"its opset is {version}, and those from {OLDEST_OPSET} to {newest} can be read")
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise PacklaneError(f"its functions are malformed: {str(error).splitlines()[0][:300]}") from error
    for tensor in _tensors_in(model.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_bytes(tensor, path)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}


def _tensors_in(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    if graph.sparse_initializer:
        raise PacklaneError(
            f"tensor {graph.sparse_initializer[0].values.name!r} is sparse, which is not supported"
        )
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (
            attribute.t,
            *attribute.tensors,
            attribute.sparse_tensor.values,
            attribute.sparse_tensor.indices,
        )
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors_in(inner)


def _external_bytes(tensor: onnx.TensorProto, model: Path) -> bytes:
    facts = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = facts.get("location", "")
    subject = f"the external data {location!r} of tensor {tensor.name!r}"
    # In the hub's cache both files are links into one other folder.
    file = (model.parent / location).resolve() if location.isprintable() else Path("/")
    is_beside = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    if Path(location).is_absolute() or ".." in Path(location).parts or not is_beside:
        raise PacklaneError(f"{subject} lies outside the model's folder")
    if not file.is_file():
        raise PacklaneError(f"{subject} is missing")
    size = file.stat().st_size
    if not all(
        facts.get(key, "0").isdecimal() and len(facts.get(key, "")) < 20 for key in ("offset", "length")
    ):
        raise PacklaneError(f"{subject} has an offset or a length that is no number")
    offset = int(facts.get("offset", 0))
    length = int(facts.get("length", max(size - offset, 0)))
    if offset + length > size:
        raise PacklaneError(
            f"{subject} is truncated: it has {size} bytes, and the tensor ends at {offset + length}"
        )
    with file.open("rb") as stream:
        stream.seek(offset)
        return stream.read(length)
