"""How each family differs from the shared decoder."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import gguf

from .._system.fields import Fields
from .decoder import Decoder, Experts, Layer, half_of_rows
from .family import Weight


def _neutral_except(*keys: str) -> Mapping[str, Any]:
    return {key: value for key, value in Decoder.neutral.items() if key not in keys}


class Llama(Decoder):
    architecture = "llama"
    defaults: ClassVar[Mapping[str, Any]] = {"max_position_embeddings": 2048}
    neutral = _neutral_except("attention_bias", "mlp_bias")
    rope_types = (*Decoder.rope_types, "llama3")
    rotates_adjacent_pairs = True

    def has_bias(self, layer: Layer, stored: str) -> bool:
        switch = "mlp_bias" if stored.startswith("mlp.") else "attention_bias"
        return layer.has(f"{stored}.bias") or self.config.get(switch, bool, False)


class Mistral(Llama):
    defaults: ClassVar[Mapping[str, Any]] = {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    }

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        if "sliding_window" in self.config:
            writer.add_sliding_window(self.config.count("sliding_window"))


class Mixtral(Mistral):
    defaults: ClassVar[Mapping[str, Any]] = {
        **Mistral.defaults,
        "sliding_window": None,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
    }
    renames: ClassVar[Mapping[str, str]] = {
        **Decoder.renames,
        r"\.block_sparse_moe\.": ".mlp.",
        r"\.w1\.": ".gate_proj.",
        r"\.w2\.": ".down_proj.",
        r"\.w3\.": ".up_proj.",
    }

    def read_experts(self) -> Experts:
        count, used = self.config.count("num_local_experts", 8), self.config.count("num_experts_per_tok", 2)
        return Experts(count, used, self.feed_forward_width)


class Granite(Llama):
    architecture = "granite"

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        writer.add_attention_scale(self.config.positive("attention_multiplier", 1.0))
        writer.add_embedding_scale(self.config.positive("embedding_multiplier", 1.0))
        writer.add_residual_scale(self.config.positive("residual_multiplier", 1.0))
        writer.add_logit_scale(self.config.positive("logits_scaling", 1.0))


class Granite4(Granite):
    """Its class may also have Mamba layers and experts. Without them it is a plain Granite."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **Granite.defaults,
        "num_local_experts": 8,
        "shared_intermediate_size": 1024,
    }
    neutral: ClassVar[Mapping[str, Any]] = {
        **Granite.neutral,
        "num_local_experts": 0,
        "normalization_function": "rmsnorm",
    }

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        if not set(self.config.list_of("layer_types", str, ["mamba"])) <= {"attention", "full_attention"}:
            raise self.config.error("layer_types", "is supported only with attention in every layer")
        self.feed_forward_width = self.config.count("shared_intermediate_size")

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        # In this architecture the key switches the rope on and off.
        writer.add_rope_scaling_finetuned(self.config.get("position_embedding_type", str, "") == "rope")

    def feed_forward(self, layer: Layer) -> Iterator[Weight]:
        inner = self.feed_forward_width
        for half, part in enumerate(("gate", "up")):
            weight = layer.weight("shared_mlp.input_linear.weight", f"ffn_{part}.weight", (inner, self.width))
            yield replace(weight, stored_shape=(2 * inner, self.width), arrange=partial(half_of_rows, half))
        yield layer.weight("shared_mlp.output_linear.weight", "ffn_down.weight", (self.width, inner))


class _SwitchedWindow(Decoder):
    """These configs name a window even where no layer uses it."""

    def has_unstated_window(self) -> bool:
        layer_types = self.config.list_of("layer_types", str, [])
        return self.config.get("use_sliding_window", bool, False) or "sliding_attention" in layer_types


class SmolLm3(_SwitchedWindow):
    architecture = "smollm3"
    defaults: ClassVar[Mapping[str, Any]] = {
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    }
    neutral = _neutral_except("no_rope_layers")
    rotates_adjacent_pairs = True

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        # Despite its name, the list holds 1 for a layer that rotates. Readers skip every fourth layer.
        assumed = [int((layer + 1) % 4 != 0) for layer in range(self.layers)]
        if "no_rope_layers" not in config:
            config.require_neutral({"no_rope_layer_interval": 4})
        elif config.list_of("no_rope_layers", int)[: self.layers] != assumed:
            raise config.error("no_rope_layers", "is supported only with a 0 for every fourth layer")


class Qwen2(_SwitchedWindow):
    architecture = "qwen2"
    defaults: ClassVar[Mapping[str, Any]] = {"max_position_embeddings": 32768, "sliding_window": 4096}
    neutral = _neutral_except("attention_bias")
    heads_fill_width = True

    def has_bias(self, layer: Layer, stored: str) -> bool:
        return stored in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")


class Qwen3(_SwitchedWindow):
    architecture = "qwen3"
    defaults: ClassVar[Mapping[str, Any]] = {**Qwen2.defaults, "head_dim": 128}
    has_head_norms = True


class Qwen3Moe(Qwen3):
    architecture = "qwen3moe"
    defaults: ClassVar[Mapping[str, Any]] = {
        **Qwen2.defaults,
        "num_key_value_heads": 4,
        "norm_topk_prob": False,
    }
    neutral: ClassVar[Mapping[str, Any]] = {
        **Decoder.neutral,
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
    }

    def read_experts(self) -> Experts:
        count = self.config.count("num_local_experts", self.config.count("num_experts", 128))
        used = self.config.count("num_experts_per_tok", 8)
        return Experts(count, used, self.config.count("moe_intermediate_size"))

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        writer.add_expert_feed_forward_length(self.read_experts().width)


class Phi3(Decoder):
    architecture = "phi3"
    defaults: ClassVar[Mapping[str, Any]] = {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    }
    heads_fill_width = True
    rope_types = ("default", "longrope", "su", "yarn")
    rotates_whole_heads = False

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        super().write_parameters(writer)
        writer.add_rope_scaling_orig_ctx_len(self.rope.original_context)
        writer.add_sliding_window(
            self.config.count("sliding_window") if "sliding_window" in self.config else 0
        )

    def attention(self, layer: Layer) -> Iterator[Weight]:
        rows = (self.heads + 2 * self.kv_heads) * self.head_size
        yield from layer.linear("self_attn.qkv_proj", "attn_qkv", (rows, self.width))
        yield from layer.linear("self_attn.o_proj", "attn_output", (self.width, self.width))

    def feed_forward(self, layer: Layer) -> Iterator[Weight]:
        yield from layer.linear("mlp.gate_up_proj", "ffn_up", (2 * self.feed_forward_width, self.width))
        yield from layer.linear("mlp.down_proj", "ffn_down", (self.width, self.feed_forward_width))
