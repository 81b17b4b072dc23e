"""Converts a safetensors checkpoint to a GGUF file."""

import math
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np

from .._errors import PacklaneError
from .._system.fields import Fields
from .._system.output import Output
from . import bert, decoders, gemma
from .chat_templates import write_chat_templates
from .encoder import Encoder, Recipe, gguf_draft
from .family import Family
from .gpt2 import Gpt2
from .mixes import file_type_of, parse_mix
from .pooling import write_pooling
from .sampling import write_sampling
from .tensors import check_names, plan_tensors
from .vocabulary import Vocabulary

FAMILIES: dict[str, type[Family]] = {
    "BertForMaskedLM": bert.Bert,
    "BertForPreTraining": bert.Bert,
    "BertForSequenceClassification": bert.BertReranker,
    "BertModel": bert.Bert,
    "Gemma2ForCausalLM": gemma.Gemma2,
    "Gemma3ForCausalLM": gemma.Gemma3,
    "Gemma3ForConditionalGeneration": gemma.Gemma3,
    "GPT2LMHeadModel": Gpt2,
    "GraniteForCausalLM": decoders.Granite,
    "GraniteMoeHybridForCausalLM": decoders.Granite4,
    "LlamaForCausalLM": decoders.Llama,
    "LLaMAForCausalLM": decoders.Llama,
    "MistralForCausalLM": decoders.Mistral,
    "MixtralForCausalLM": decoders.Mixtral,
    "Phi3ForCausalLM": decoders.Phi3,
    "Qwen2ForCausalLM": decoders.Qwen2,
    "Qwen3ForCausalLM": decoders.Qwen3,
    "Qwen3MoeForCausalLM": decoders.Qwen3Moe,
    "SmolLM3ForCausalLM": decoders.SmolLm3,
    "XLMRobertaForMaskedLM": bert.XlmRoberta,
    "XLMRobertaForSequenceClassification": bert.XlmRobertaReranker,
    "XLMRobertaModel": bert.XlmRoberta,
}


def convert(folder: Path, output: Path, recipe: Recipe | None = None) -> None:
    """Writes the checkpoint in `folder` to `output`."""
    recipe = recipe or Recipe()
    mix = parse_mix(recipe.mix)
    if not folder.is_dir():
        raise PacklaneError(f"{folder}: not a folder; expected one with config.json and safetensors files")
    family = family_of(Fields.from_json(folder / "config.json"))
    tensors = plan_tensors(folder, family)
    writer = _describe(folder, family, mix)
    encoder = Encoder(recipe, {key: entry.value for key, entry in writer.kv_data[0].items()}, tensors)
    for tensor in tensors:
        kind = gguf.GGMLQuantizationType(encoder.ggml_type_of(tensor))
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
    try:
        with gguf_draft(Output(output, [recipe.imatrix, *recipe.loras], is_gguf=True)) as draft:
            with closing(writer):
                writer.write_header_to_file(draft)
                writer.write_kv_data_to_file()
                writer.write_ti_data_to_file()
            # The writer takes only whole tensors, and its `ndarray.tofile` can miss that the disk is full.
            encoder.append_tensors(draft, "Converting to")
    except UnicodeEncodeError as error:
        raise PacklaneError(f"{folder}: a token or chat template is not Unicode text: {error}") from error


def check_convertible(folder: Path, tensor_names: list[str] | None) -> None:
    """Refuses what `convert` would, as far as that shows without the weights."""
    family = family_of(Fields.from_json(folder / "config.json"))
    _describe(folder, family, "F32")
    if tensor_names is not None:
        check_names(folder, family, tensor_names)


def family_of(config: Fields) -> Family:
    """Refuses a checkpoint that cannot be converted, from its config.json alone."""
    names = config.list_of("architectures", str)
    if not names or names[0] not in FAMILIES:
        raise config.error("architectures", f"= {names} is not supported ({', '.join(FAMILIES)} are)")
    return FAMILIES[names[0]](config)


def _describe(folder: Path, family: Family, mix: str) -> gguf.GGUFWriter:
    """A writer that holds every key of the file."""
    vocabulary = Vocabulary(folder, family.vocabulary_size)
    writer = gguf.GGUFWriter(None, family.architecture)
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_name(vocabulary.signalling_name(_model_name(folder)))
    writer.add_file_type(file_type_of(mix))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    family.write_parameters(writer)
    write_sampling(writer, folder)
    write_pooling(writer, folder)
    vocabulary.write(writer, family.config)
    write_chat_templates(writer, folder)
    return writer


def _model_name(folder: Path) -> str:
    folder = folder.resolve()
    # The hub's cache keeps a checkpoint in models--USER--REPO/snapshots/COMMIT.
    name = folder.parents[1].name.split("--")[-1] if folder.parent.name == "snapshots" else folder.name
    return name.encode(errors="replace").decode()
