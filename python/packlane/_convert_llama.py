"""The llama family: what a checkpoint's config.json and tensors become in a GGUF file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import gguf
import numpy as np

from ._checkpoint import Floats
from ._fields import Fields
from ._progress import note

_NEUTRAL_CONFIG = {
    "hidden_act": "silu",
    "is_causal": True,
    "use_bidirectional_attention": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1.0,
    "no_rope_layers": [],
    "quantization_config": None,
}


@dataclass(frozen=True)
class Weight:
    stored_name: str
    gguf_name: str
    shape: tuple[int, ...]
    rotary_heads: int = 0
    """For Q and K: the heads whose rows change from split halves to adjacent pairs."""

    def arrange(self, values: Floats) -> Floats:
        if not self.rotary_heads:
            return values
        halves = values.reshape(self.rotary_heads, 2, -1, *self.shape[1:])
        return halves.swapaxes(1, 2).reshape(self.shape)


class Llama:
    architecture = "llama"

    def __init__(self, config: Fields) -> None:
        config.require_neutral(_NEUTRAL_CONFIG)
        self._config = config
        self.vocabulary_size = config.count("vocab_size")
        self._width = config.count("hidden_size")
        self._feed_forward = config.count("intermediate_size")
        self._layers = config.count("num_hidden_layers")
        self._heads = config.count("num_attention_heads")
        self._kv_heads = config.count("num_key_value_heads", self._heads)
        self._head_size = config.count("head_dim", self._width // self._heads)
        if self._heads % self._kv_heads:
            raise config.error("num_key_value_heads", f"must divide the {self._heads} attention heads")
        if self._head_size % 2:
            raise config.error("head_dim", f"must be even for rotary embedding, not {self._head_size}")
        self._trained_context = config.count("max_position_embeddings", 2048)
        self._rope = config.table("rope_parameters" if "rope_parameters" in config else "rope_scaling")
        self._rope.require_neutral({"partial_rotary_factor": 1.0, "full_attention": None})
        self._rope_type = self._rope.get("rope_type", str, self._rope.get("type", str, "default")).lower()
        self._rope_base = self._rope.positive("rope_theta", config.positive("rope_theta", 10000.0))

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        writer.add_block_count(self._layers)
        writer.add_context_length(self._exact_context())
        writer.add_embedding_length(self._width)
        writer.add_feed_forward_length(self._feed_forward)
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_layer_norm_rms_eps(self._config.positive("rms_norm_eps", 1e-6))
        writer.add_vocab_size(self.vocabulary_size)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(self._rope_base)
        self._write_rope_scaling(writer)

    def weights(self, stored_names: set[str]) -> Iterator[Weight]:
        """The weights that the checkpoint must have, in the order they are written."""
        table = (self.vocabulary_size, self._width)
        yield Weight("model.embed_tokens.weight", "token_embd.weight", table)
        for layer in range(self._layers):
            yield from self._layer_weights(f"model.layers.{layer}", f"blk.{layer}", stored_names)
        yield Weight("model.norm.weight", "output_norm.weight", (self._width,))
        if "lm_head.weight" in stored_names or not self._config.get("tie_word_embeddings", bool, False):
            yield Weight("lm_head.weight", "output.weight", table)

    def is_redundant(self, stored_name: str) -> bool:
        return stored_name.endswith(".rotary_emb.inv_freq")

    def computed_tensors(self) -> dict[str, Floats]:
        return {"rope_freqs.weight": self._llama3_divisors()} if self._rope_type == "llama3" else {}

    def _layer_weights(self, stored: str, block: str, stored_names: set[str]) -> Iterator[Weight]:
        width, wide = self._width, self._feed_forward
        queries, keys = self._heads * self._head_size, self._kv_heads * self._head_size
        yield Weight(f"{stored}.input_layernorm.weight", f"{block}.attn_norm.weight", (width,))
        yield Weight(f"{stored}.post_attention_layernorm.weight", f"{block}.ffn_norm.weight", (width,))
        for source, target, shape, rotary_heads, bias_switch in (
            ("self_attn.q_proj", "attn_q", (queries, width), self._heads, "attention_bias"),
            ("self_attn.k_proj", "attn_k", (keys, width), self._kv_heads, "attention_bias"),
            ("self_attn.v_proj", "attn_v", (keys, width), 0, "attention_bias"),
            ("self_attn.o_proj", "attn_output", (width, queries), 0, "attention_bias"),
            ("mlp.gate_proj", "ffn_gate", (wide, width), 0, "mlp_bias"),
            ("mlp.up_proj", "ffn_up", (wide, width), 0, "mlp_bias"),
            ("mlp.down_proj", "ffn_down", (width, wide), 0, "mlp_bias"),
        ):
            yield Weight(f"{stored}.{source}.weight", f"{block}.{target}.weight", shape, rotary_heads)
            bias = f"{stored}.{source}.bias"
            if bias in stored_names or self._config.get(bias_switch, bool, False):
                yield Weight(bias, f"{block}.{target}.bias", shape[:1], rotary_heads)

    def _exact_context(self) -> int:
        """A llama GGUF file cannot state a sliding window. Up to its size, the window changes nothing."""
        window = self._config.count("sliding_window", self._trained_context)
        if window < self._trained_context:
            note(f"warning: {self._config.source}: sliding_window limits the context to {window} tokens")
        return min(window, self._trained_context)

    def _write_rope_scaling(self, writer: gguf.GGUFWriter) -> None:
        if self._rope_type in ("default", "llama3"):
            return
        if self._rope_type not in ("linear", "yarn"):
            supported = "default, linear, yarn, llama3"
            raise self._rope.error("rope_type", f"{self._rope_type!r} is not supported ({supported} are)")
        factor = self._rope.positive("factor")
        writer.add_rope_scaling_type(gguf.RopeScalingType(self._rope_type))
        writer.add_rope_scaling_factor(factor)
        if self._rope_type == "yarn":
            # llama.cpp reads none of these from a llama file: it always uses the values given here.
            self._rope.require_neutral(
                {
                    "attention_factor": 1 + 0.1 * math.log(factor),
                    "attn_factor": 1.0,
                    "extrapolation_factor": 1.0,
                    "beta_fast": 32.0,
                    "beta_slow": 1.0,
                    "truncate": True,
                    "mscale": None,
                    "mscale_all_dim": None,
                }
            )
            writer.add_rope_scaling_orig_ctx_len(self._original_context(self._trained_context))

    def _original_context(self, default: int) -> int:
        key = "original_max_position_embeddings"
        return self._rope.count(key, self._config.count(key, default))

    def _llama3_divisors(self) -> Floats:
        """Slow frequencies are divided by `factor`, fast ones are kept, and those between are blended."""
        factor = self._rope.positive("factor", 8.0)
        low = self._rope.positive("low_freq_factor", 1.0)
        high = self._rope.positive("high_freq_factor", 4.0)
        if high <= low:
            raise self._rope.error("high_freq_factor", "must exceed low_freq_factor")
        frequencies = self._rope_base ** -(np.arange(0, self._head_size, 2) / self._head_size)
        turns = self._original_context(8192) * frequencies / (2 * math.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / factor), dtype=np.float32)
