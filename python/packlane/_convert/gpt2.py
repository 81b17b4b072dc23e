"""GPT-2: learned positions, layer norms, and matrices that checkpoints store as [in, out]."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import gguf
import numpy as np

from .._system.fields import Fields
from .family import MOST_LAYERS, TANH_GELU, Family, Weight, with_bias


class Gpt2(Family):
    architecture = "gpt2"
    defaults: ClassVar[Mapping[str, Any]] = {"tie_word_embeddings": True}
    neutral: ClassVar[Mapping[str, Any]] = {
        "activation_function": TANH_GELU,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    }
    renames: ClassVar[Mapping[str, str]] = {r"^transformer\.": ""}
    # These are the causal mask.
    unused = r"h\.\d+\.attn\.(masked_)?bias"

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        self.width = config.count("n_embd")
        self._feed_forward_width = config.count("n_inner", 4 * self.width)
        self._layers = config.count("n_layer", at_most=MOST_LAYERS)
        self._heads = self.heads_dividing_width("n_head")
        self._context = config.count("n_positions", 1024)
        self._epsilon = config.positive("layer_norm_epsilon", 1e-5)

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        writer.add_block_count(self._layers)
        writer.add_context_length(self._context)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self._feed_forward_width)
        writer.add_head_count(self._heads)
        writer.add_layer_norm_eps(self._epsilon)

    def weights(self, stored_names: Collection[str]) -> Iterator[Weight]:
        width, wide = self.width, self._feed_forward_width
        yield Weight("wte.weight", "token_embd.weight", (self.vocabulary_size, width))
        yield Weight("wpe.weight", "position_embd.weight", (self._context, width), keeps_f32=True)
        for layer in range(self._layers):
            for stored, target, shape in (
                ("ln_1", "attn_norm", (width,)),
                ("attn.c_attn", "attn_qkv", (3 * width, width)),
                ("attn.c_proj", "attn_output", (width, width)),
                ("ln_2", "ffn_norm", (width,)),
                ("mlp.c_fc", "ffn_up", (wide, width)),
                ("mlp.c_proj", "ffn_down", (width, wide)),
            ):
                for weight in with_bias(f"h.{layer}.{stored}", f"blk.{layer}.{target}", shape):
                    yield replace(weight, stored_shape=weight.shape[::-1], arrange=np.transpose)
        yield from with_bias("ln_f", "output_norm", (width,))
        yield from self.output_head(stored_names)
