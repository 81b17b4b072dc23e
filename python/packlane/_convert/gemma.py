"""Gemma 2 and 3: norms around each block, and layers that attend within a window."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import gguf

from .._system.fields import Fields
from .decoder import Decoder
from .family import TANH_GELU, Weight
from .rope import rope_table, rope_type

_LAYER_TYPES = ("sliding_attention", "full_attention")


class _Gemma(Decoder):
    defaults: ClassVar[Mapping[str, Any]] = {
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "tie_word_embeddings": True,
    }
    neutral: ClassVar[Mapping[str, Any]] = {
        **Decoder.neutral,
        "hidden_act": ("gelu", *TANH_GELU),
        "hidden_activation": TANH_GELU,
    }
    norms: ClassVar[Mapping[str, str]] = {
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }
    # Checkpoints scale by 1 + weight, and GGUF files by the weight.
    norm_offset = 1.0

    usual_period: ClassVar[int]
    """Unless told otherwise, readers give every layer a window but the last of each period."""
    layers_of_27b: ClassVar[int]

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        # No key states the attention scale. Readers know the one model that differs by its depth.
        assumed = self.width // self.heads if self.layers == self.layers_of_27b else self.head_size
        self.config.require_neutral({"query_pre_attn_scalar": assumed})
        self.windowed = self._read_windowed_layers()

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        if any(self.windowed):
            writer.add_sliding_window(self.config.count("sliding_window"))
            if self.windowed != self._periodic(self.usual_period):
                writer.add_sliding_window_pattern(self.windowed)
        if "final_logit_softcapping" in self.config:
            writer.add_final_logit_softcapping(self.config.positive("final_logit_softcapping"))

    def stated_period(self) -> int:
        return self.usual_period

    def _periodic(self, period: int) -> list[bool]:
        return [(layer + 1) % period != 0 for layer in range(self.layers)]

    def _read_windowed_layers(self) -> list[bool]:
        if "layer_types" not in self.config:
            return self._periodic(self.stated_period())
        types = self.config.list_of("layer_types", str)
        if len(types) != self.layers or not set(types) <= set(_LAYER_TYPES):
            expected = f"{' or '.join(_LAYER_TYPES)} for each of the {self.layers} layers"
            raise self.config.error("layer_types", f"must hold {expected}")
        return [kind == "sliding_attention" for kind in types]


class Gemma2(_Gemma):
    architecture = "gemma2"
    defaults: ClassVar[Mapping[str, Any]] = {
        **_Gemma.defaults,
        "vocab_size": 256000,
        "max_position_embeddings": 8192,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    neutral: ClassVar[Mapping[str, Any]] = {**_Gemma.neutral, "tie_word_embeddings": True}
    unused = Decoder.unused + r"|lm_head\.weight"
    usual_period = 2
    layers_of_27b = 46

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        for key in ("attn_logit_softcapping", "final_logit_softcapping"):
            if key not in self.config:
                raise self.config.error(key, "= null is not supported: readers of gemma2 always cap")
        if not any(self.windowed):
            raise self.config.error("layer_types", "must give some layer a window, as readers of gemma2 do")

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        writer.add_attn_logit_softcapping(self.config.positive("attn_logit_softcapping"))

    def output_head(self, stored_names: Collection[str]) -> Iterator[Weight]:
        yield from ()


class Gemma3(_Gemma):
    """Of a checkpoint that also reads images, only the language model is converted."""

    architecture = "gemma3"
    defaults: ClassVar[Mapping[str, Any]] = {
        **_Gemma.defaults,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "rope_theta": 1e6,
    }
    neutral: ClassVar[Mapping[str, Any]] = {**_Gemma.neutral, "attn_logit_softcapping": None}
    renames: ClassVar[Mapping[str, str]] = {r"^(model\.)?language_model\.": "", **Decoder.renames}
    unused = Decoder.unused + r"|(model\.)?(vision_tower|multi_modal_projector)\..*"
    has_head_norms = True
    rope_types = ("default", "linear")
    usual_period = 6
    layers_of_27b = 62

    def __init__(self, config: Fields) -> None:
        text = {key: value for key, value in config.table("text_config").values.items() if value is not None}
        super().__init__(Fields({**config.values, **text}, config.source))
        local = rope_table(self.config).table("sliding_attention")
        if rope_type(local) != "default":
            raise local.error("rope_type", "is not supported: readers scale only the layers without a window")
        local.require_neutral({"partial_rotary_factor": 1.0})
        self._local_base = local.positive("rope_theta", self.config.positive("rope_local_base_freq", 10000.0))

    def global_rope_table(self) -> Fields:
        table = rope_table(self.config)
        return table.table("full_attention") if "full_attention" in table else table

    def stated_period(self) -> int:
        return self.config.count("sliding_window_pattern", self.usual_period)

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        writer.add_rope_freq_base_swa(self._local_base)
