"""Converts a safetensors checkpoint to a GGUF file."""

from pathlib import Path

import gguf
from gguf import GGMLQuantizationType as Encoding

from .._errors import PacklaneError
from .._system.fields import Fields
from .._system.output import Output
from . import bert, decoders, gemma
from .chat_templates import write_chat_templates
from .family import Family
from .gpt2 import Gpt2
from .pooling import write_pooling
from .sampling import write_sampling
from .tensors import check_names, plan_tensors, write_file
from .vocabulary import Vocabulary

WEIGHT_TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1")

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


def convert(folder: Path, output: Path, weight_type: str = "Q8_0") -> None:
    """Writes the checkpoint in `folder` to `output`, with its matrices stored as `weight_type`."""
    encoding = parse_weight_type(weight_type)
    if not folder.is_dir():
        raise PacklaneError(f"{folder}: not a folder; expected one with config.json and safetensors files")
    family = family_of(Fields.from_json(folder / "config.json"))
    tensors = plan_tensors(folder, family, encoding)
    writer = _describe(folder, family, encoding)
    try:
        with Output(output, is_gguf=True).draft() as draft:
            write_file(writer, tensors, draft, f"Converting to {encoding.name}")
    except OSError as error:
        raise PacklaneError(f"{output}: cannot be written: {error.strerror or error}") from error
    except UnicodeEncodeError as error:
        raise PacklaneError(f"{folder}: a token or chat template is not Unicode text: {error}") from error


def check_convertible(folder: Path, tensor_names: list[str] | None) -> None:
    """Refuses what `convert` would, as far as that shows without the weights."""
    family = family_of(Fields.from_json(folder / "config.json"))
    _describe(folder, family, Encoding.F32)
    if tensor_names is not None:
        check_names(folder, family, tensor_names)


def parse_weight_type(name: str) -> Encoding:
    if name.upper() not in WEIGHT_TYPES:
        raise PacklaneError(f"cannot convert to type {name!r}; the types are {', '.join(WEIGHT_TYPES)}")
    return Encoding[name.upper()]


def family_of(config: Fields) -> Family:
    """Refuses a checkpoint that cannot be converted, from its config.json alone."""
    names = config.list_of("architectures", str)
    if not names or names[0] not in FAMILIES:
        raise config.error("architectures", f"= {names} is not supported ({', '.join(FAMILIES)} are)")
    return FAMILIES[names[0]](config)


def _describe(folder: Path, family: Family, encoding: Encoding) -> gguf.GGUFWriter:
    """A writer that holds every key of the file."""
    vocabulary = Vocabulary(folder, family.vocabulary_size)
    writer = gguf.GGUFWriter(None, family.architecture)
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_name(vocabulary.signalling_name(_model_name(folder)))
    writer.add_file_type(
        gguf.LlamaFileType["ALL_F32" if encoding == Encoding.F32 else f"MOSTLY_{encoding.name}"]
    )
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
