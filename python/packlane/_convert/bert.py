"""BERT, as an encoder for embeddings."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import gguf

from .._system.fields import Fields
from .family import MOST_LAYERS, TANH_GELU, Family, Weight, with_bias


class Bert(Family):
    architecture = "bert"
    neutral: ClassVar[Mapping[str, Any]] = {
        # Readers compute the tanh form, which is within 0.0005 of the exact one.
        "hidden_act": ("gelu", *TANH_GELU),
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    renames: ClassVar[Mapping[str, str]] = {r"^bert\.": "", r"\.gamma$": ".weight", r"\.beta$": ".bias"}
    # The heads of pretraining play no part in an embedding.
    unused = r"embeddings\.position_ids|(pooler|cls)\..*"

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        self.width = config.count("hidden_size")
        self._feed_forward_width = config.count("intermediate_size")
        self._layers = config.count("num_hidden_layers", at_most=MOST_LAYERS)
        self._heads = self.heads_dividing_width("num_attention_heads")
        self._context = config.count("max_position_embeddings", 512)
        self._token_types = config.count("type_vocab_size", 2)
        self._epsilon = config.positive("layer_norm_eps", 1e-12)

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        writer.add_block_count(self._layers)
        writer.add_context_length(self._context)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self._feed_forward_width)
        writer.add_head_count(self._heads)
        writer.add_layer_norm_eps(self._epsilon)
        writer.add_causal_attention(False)
        writer.add_token_type_count(self._token_types)

    def weights(self, stored_names: Collection[str]) -> Iterator[Weight]:
        width, wide = self.width, self._feed_forward_width
        yield Weight("embeddings.word_embeddings.weight", "token_embd.weight", (self.vocabulary_size, width))
        for stored, target, rows in (
            ("token_type_embeddings", "token_types", self._token_types),
            ("position_embeddings", "position_embd", self._context),
        ):
            yield Weight(f"embeddings.{stored}.weight", f"{target}.weight", (rows, width), keeps_f32=True)
        yield from with_bias("embeddings.LayerNorm", "token_embd_norm", (width,))
        for layer in range(self._layers):
            for stored, target, shape in (
                ("attention.self.query", "attn_q", (width, width)),
                ("attention.self.key", "attn_k", (width, width)),
                ("attention.self.value", "attn_v", (width, width)),
                ("attention.output.dense", "attn_output", (width, width)),
                ("attention.output.LayerNorm", "attn_output_norm", (width,)),
                ("intermediate.dense", "ffn_up", (wide, width)),
                ("output.dense", "ffn_down", (width, wide)),
                ("output.LayerNorm", "layer_output_norm", (width,)),
            ):
                yield from with_bias(f"encoder.layer.{layer}.{stored}", f"blk.{layer}.{target}", shape)
