"""Converts a safetensors checkpoint to a GGUF file."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Encoding

from ._checkpoint import Floats, StoredTensor, list_tensors
from ._convert_llama import Llama, Weight
from ._convert_vocabulary import write_vocabulary
from ._errors import PacklaneError
from ._fields import Fields
from ._files import whole_file
from ._progress import note, step

WEIGHT_TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1")

_FAMILIES = {"LlamaForCausalLM": Llama, "LLaMAForCausalLM": Llama, "MistralForCausalLM": Llama}
_STORED_TYPES = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class _OutputTensor:
    name: str
    shape: tuple[int, ...]
    encoding: Encoding
    load: Callable[[], Floats]

    @property
    def byte_count(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.encoding))


def convert(folder: Path, output: Path, weight_type: str = "Q8_0") -> None:
    """Writes the checkpoint in `folder` to `output`, with its matrices stored as `weight_type`."""
    encoding = parse_weight_type(weight_type)
    if not folder.is_dir():
        raise PacklaneError(f"{folder}: not a folder; expected one with config.json and safetensors files")
    if output.is_dir():
        raise PacklaneError(f"{output}: is a folder; name the GGUF file to write")
    config = Fields.from_json(folder / "config.json")
    family = family_of(config)

    writer = gguf.GGUFWriter(None, family.architecture)
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_name(_model_name(folder))
    writer.add_file_type(
        gguf.LlamaFileType["ALL_F32" if encoding == Encoding.F32 else f"MOSTLY_{encoding.name}"]
    )
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    family.write_parameters(writer)
    tensors = _plan_tensors(folder, family, encoding)
    write_vocabulary(writer, folder, config, family.vocabulary_size)
    try:
        with whole_file(output) as draft, closing(writer):
            _write(writer, draft, tensors, f"Converting to {encoding.name}")
    except OSError as error:
        raise PacklaneError(f"{output}: cannot be written: {error.strerror or error}") from error


def parse_weight_type(name: str) -> Encoding:
    if name.upper() not in WEIGHT_TYPES:
        raise PacklaneError(f"cannot convert to type {name!r}; the types are {', '.join(WEIGHT_TYPES)}")
    return Encoding[name.upper()]


def family_of(config: Fields) -> Llama:
    """Refuses a checkpoint that cannot be converted, from its config.json alone."""
    names = config.list_of("architectures", str)
    if not names or names[0] not in _FAMILIES:
        raise config.error("architectures", f"= {names} is not supported ({', '.join(_FAMILIES)} are)")
    return _FAMILIES[names[0]](config)


def _model_name(folder: Path) -> str:
    folder = folder.resolve()
    # The hub's cache keeps a checkpoint in models--USER--REPO/snapshots/COMMIT.
    name = folder.parents[1].name.split("--")[-1] if folder.parent.name == "snapshots" else folder.name
    return name.encode(errors="replace").decode()


def _plan_tensors(folder: Path, family: Llama, encoding: Encoding) -> list[_OutputTensor]:
    """Checks every name, type and shape before any weight is read."""
    unclaimed = list_tensors(folder)
    planned = []
    for weight in family.weights(set(unclaimed)):
        if (stored := unclaimed.pop(weight.stored_name, None)) is None:
            raise PacklaneError(f"{folder}: tensor {weight.stored_name} is missing")
        if stored.dtype not in _STORED_TYPES:
            raise stored.error(f"has type {stored.dtype}; expected one of {', '.join(_STORED_TYPES)}")
        if stored.shape != weight.shape:
            raise stored.error(f"has shape {list(stored.shape)}; config.json implies {list(weight.shape)}")
        chosen = _encoding_of(weight, encoding)
        load = partial(_load, stored, weight, chosen)
        planned.append(_OutputTensor(weight.gguf_name, weight.shape, chosen, load))
    for stored in unclaimed.values():
        if not family.is_redundant(stored.name):
            raise stored.error(f"is not part of the {family.architecture} architecture")
    for name, values in family.computed_tensors().items():
        planned.append(_OutputTensor(name, values.shape, Encoding.F32, values.copy))
    return planned


def _encoding_of(weight: Weight, wanted: Encoding) -> Encoding:
    """As in llama.cpp, vectors stay F32, and rows that do not divide into blocks become F16."""
    if len(weight.shape) == 1:
        return Encoding.F32
    block_size, _ = gguf.GGML_QUANT_SIZES[wanted]
    if weight.shape[-1] % block_size:
        note(f"warning: {weight.gguf_name} is stored as F16: its rows are not a multiple of {block_size}")
        return Encoding.F16
    return wanted


def _load(stored: StoredTensor, weight: Weight, encoding: Encoding) -> Floats:
    values = stored.load()
    peak = float(np.maximum(values.max(), -values.min()))
    if not math.isfinite(peak):
        raise stored.error("holds NaN or infinite values")
    # The block formats keep their scales and minima as F16.
    if peak > float(np.finfo(np.float16).max) and encoding not in (Encoding.F32, Encoding.BF16):
        raise stored.error(f"holds values up to {peak:g}, too large for {encoding.name}; use BF16 or F32")
    return weight.arrange(values)


def _write(writer: gguf.GGUFWriter, path: Path, tensors: list[_OutputTensor], title: str) -> None:
    for tensor in tensors:
        writer.add_tensor_info(
            tensor.name, tensor.shape, np.dtype(np.float32), tensor.byte_count, raw_dtype=tensor.encoding
        )
    done, total = 0, sum(tensor.byte_count for tensor in tensors)
    with step(title) as report:
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(gguf.quantize(tensor.load(), tensor.encoding))
            done += tensor.byte_count
            report(done, total)
