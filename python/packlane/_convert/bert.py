"""BERT and XLM-R, as encoders for embeddings and as cross-encoders."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import gguf

from .._system.fields import Fields
from .family import MOST_LAYERS, TANH_GELU, Family, Weight, with_bias


class Bert(Family):
    architecture = "bert"
    neutral: ClassVar[Mapping[str, Any]] = {
        # Packlane computes the exact form. The tanh form is within 0.0005 of it.
        "hidden_act": ("gelu", *TANH_GELU),
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    renames: ClassVar[Mapping[str, str]] = {
        r"^(bert|roberta)\.": "",
        r"\.gamma$": ".weight",
        r"\.beta$": ".bias",
    }
    # The heads of pretraining play no part in an embedding.
    unused = r"embeddings\.position_ids|(pooler|cls|lm_head)\..*"
    classifier: ClassVar[tuple[str, str] | None] = None
    """The stored names of a cross-encoder's two last layers."""
    first_position = 0
    """The rows of the position table before this one are never used."""

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        self.width = config.count("hidden_size")
        self._feed_forward_width = config.count("intermediate_size")
        self._layers = config.count("num_hidden_layers", at_most=MOST_LAYERS)
        self._heads = self.heads_dividing_width("num_attention_heads")
        self._context = config.count("max_position_embeddings", 512) - self.first_position
        if self._context < 1:
            raise config.error("max_position_embeddings", "leaves no position for a token")
        if self.classifier and (labels := len(config.table("id2label").values) or 2) != 1:
            raise config.error("id2label", f"lists {labels} labels, and a reranker has one")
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
        if self.classifier:
            writer.add_pooling_type(gguf.PoolingType.RANK)

    def weights(self, stored_names: Collection[str]) -> Iterator[Weight]:
        width, wide = self.width, self._feed_forward_width
        yield Weight("embeddings.word_embeddings.weight", "token_embd.weight", (self.vocabulary_size, width))
        types = (self._token_types, width)
        yield Weight("embeddings.token_type_embeddings.weight", "token_types.weight", types, keeps_f32=True)
        yield Weight(
            "embeddings.position_embeddings.weight",
            "position_embd.weight",
            (self._context, width),
            (self.first_position + self._context, width),
            lambda rows: rows[self.first_position :],
            keeps_f32=True,
        )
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
        if self.classifier:
            hidden, output = self.classifier
            yield from with_bias(hidden, "cls", (width, width))
            yield Weight(f"{output}.weight", "cls.output.weight", (1, width), keeps_f32=True)
            yield Weight(f"{output}.bias", "cls.output.bias", (1,))


class BertReranker(Bert):
    classifier = ("pooler.dense", "classifier")


class XlmRoberta(Bert):
    neutral: ClassVar[Mapping[str, Any]] = {**Bert.neutral, "pad_token_id": 1}
    # Positions are counted from after the padding token's id.
    first_position = 2


class XlmRobertaReranker(XlmRoberta):
    classifier = ("classifier.dense", "classifier.out_proj")
