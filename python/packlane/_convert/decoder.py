"""The decoder that most families share: RMS norms, rotary attention, and a gated feed-forward or experts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import gguf

from .._system.fields import Fields
from .._system.progress import note
from .checkpoint import Floats
from .family import EACH_EXPERT, MOST_LAYERS, Family, Shape, Weight
from .rope import Rope, rope_table

_LARGEST_HEAD = 4096


@dataclass(frozen=True)
class Experts:
    count: int
    used: int
    width: int


class Decoder(Family):
    neutral: ClassVar[Mapping[str, Any]] = {
        "hidden_act": ("silu", "swish"),
        "is_causal": True,
        "use_bidirectional_attention": False,
        "rope_interleaved": False,
        "no_rope_layers": [],
        "attention_bias": False,
        "mlp_bias": False,
    }
    renames: ClassVar[Mapping[str, str]] = {r"^(?=(embed_tokens|layers|norm)\.)": "model."}
    unused = r".*\.rotary_emb\.inv_freq"

    norms: ClassVar[Mapping[str, str]] = {
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "ffn_norm",
    }
    norm_offset: ClassVar[float] = 0.0
    has_head_norms: ClassVar[bool] = False
    heads_fill_width: ClassVar[bool] = False
    """Readers take the head size to be the width over the heads."""
    rope_types: ClassVar[Collection[str]] = ("default", "linear", "yarn")
    rotates_adjacent_pairs: ClassVar[bool] = False
    """Checkpoints pair element i of a head with element i + half. If readers do not, rows of Q and K move."""
    rotates_whole_heads: ClassVar[bool] = True

    def __init__(self, config: Fields) -> None:
        super().__init__(config)
        config = self.config
        self.width = config.count("hidden_size")
        self.feed_forward_width = config.count("intermediate_size")
        self.layers = config.count("num_hidden_layers", at_most=MOST_LAYERS)
        self.heads = config.count("num_attention_heads")
        self.kv_heads = config.count("num_key_value_heads", self.heads)
        self.head_size = config.count("head_dim", self.width // self.heads, at_most=_LARGEST_HEAD)
        if self.heads % self.kv_heads:
            raise config.error("num_key_value_heads", f"must divide the {self.heads} attention heads")
        if self.heads_fill_width and self.heads * self.head_size != self.width:
            raise config.error("head_dim", f"= {self.head_size} must be hidden_size over num_attention_heads")
        self.rope = Rope(self.global_rope_table(), config, self.head_size, self.rope_types)
        if self.rotates_whole_heads and self.rope.dimensions != self.head_size:
            raise config.error("partial_rotary_factor", f"is not supported for {self.architecture}")
        self.epsilon = config.positive("rms_norm_eps", 1e-6)
        self.experts = self.read_experts()
        if self.experts and self.experts.used > self.experts.count:
            raise config.error("num_experts_per_tok", f"exceeds the {self.experts.count} experts")

    def global_rope_table(self) -> Fields:
        return rope_table(self.config)

    def read_experts(self) -> Experts | None:
        return None

    def has_unstated_window(self) -> bool:
        """Whether `sliding_window` applies to some layer although readers attend to the whole context."""
        return False

    def has_bias(self, layer: "Layer", stored: str) -> bool:
        return False

    def write_parameters(self, writer: gguf.GGUFWriter) -> None:
        writer.add_block_count(self.layers)
        writer.add_context_length(self._exact_context())
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.feed_forward_width)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.epsilon)
        writer.add_vocab_size(self.vocabulary_size)
        self.rope.write(writer)
        if self.experts:
            writer.add_expert_count(self.experts.count)
            writer.add_expert_used_count(self.experts.used)

    def weights(self, stored_names: Collection[str]) -> Iterator[Weight]:
        yield Weight("model.embed_tokens.weight", "token_embd.weight", (self.vocabulary_size, self.width))
        for index in range(self.layers):
            layer = Layer(self, index, stored_names)
            for stored, target in self.norms.items():
                yield layer.norm(stored, target, self.width)
            yield from self.attention(layer)
            yield from self._expert_weights(layer, self.experts) if self.experts else self.feed_forward(layer)
        yield Weight("model.norm.weight", "output_norm.weight", (self.width,), offset=self.norm_offset)
        yield from self.output_head(stored_names)

    def computed_tensors(self) -> dict[str, Floats]:
        return self.rope.tensors

    def attention(self, layer: "Layer") -> Iterator[Weight]:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        for letter, rows in (("q", queries), ("k", keys)):
            for weight in layer.linear(f"self_attn.{letter}_proj", f"attn_{letter}", (rows, self.width)):
                yield replace(weight, arrange=self._pair_up) if self.rotates_adjacent_pairs else weight
            if self.has_head_norms:
                yield layer.norm(f"self_attn.{letter}_norm", f"attn_{letter}_norm", self.head_size)
        yield from layer.linear("self_attn.v_proj", "attn_v", (keys, self.width))
        yield from layer.linear("self_attn.o_proj", "attn_output", (self.width, queries))

    def feed_forward(self, layer: "Layer") -> Iterator[Weight]:
        yield from layer.linear("mlp.gate_proj", "ffn_gate", (self.feed_forward_width, self.width))
        yield from layer.linear("mlp.up_proj", "ffn_up", (self.feed_forward_width, self.width))
        yield from layer.linear("mlp.down_proj", "ffn_down", (self.width, self.feed_forward_width))

    def _expert_weights(self, layer: "Layer", experts: Experts) -> Iterator[Weight]:
        """Checkpoints hold a matrix for each expert, or two stacks with gate and up joined in one."""
        router = layer.weight("mlp.gate.weight", "ffn_gate_inp.weight", (experts.count, self.width))
        yield replace(router, keeps_f32=True)
        widening = (experts.count, experts.width, self.width)
        narrowing = (experts.count, self.width, experts.width)
        if not layer.has("mlp.experts.gate_up_proj"):
            for part, shape in (("gate", widening), ("up", widening), ("down", narrowing)):
                stored = f"mlp.experts.{EACH_EXPERT}.{part}_proj.weight"
                yield replace(layer.weight(stored, f"ffn_{part}_exps.weight", shape), stored_shape=shape[1:])
            return
        joined = (experts.count, 2 * experts.width, self.width)
        for half, part in enumerate(("gate", "up")):
            weight = layer.weight("mlp.experts.gate_up_proj", f"ffn_{part}_exps.weight", widening)
            yield replace(weight, stored_shape=joined, arrange=partial(half_of_rows, half))
        yield layer.weight("mlp.experts.down_proj", "ffn_down_exps.weight", narrowing)

    def _pair_up(self, values: Floats) -> Floats:
        halves = values.reshape(-1, 2, self.head_size // 2, *values.shape[1:])
        return halves.swapaxes(1, 2).reshape(values.shape)

    def _exact_context(self) -> int:
        """Up to its size, a sliding window changes nothing."""
        trained = self.config.count("max_position_embeddings")
        window = self.config.count("sliding_window", trained) if self.has_unstated_window() else trained
        if window < trained:
            note(f"warning: {self.config.source}: sliding_window limits the context to {window} tokens")
        return min(window, trained)


@dataclass(frozen=True)
class Layer:
    """Names the weights of one layer."""

    decoder: Decoder
    index: int
    stored_names: Collection[str]

    def has(self, stored: str) -> bool:
        return self._stored_name(stored) in self.stored_names

    def weight(self, stored: str, target: str, shape: Shape) -> Weight:
        return Weight(self._stored_name(stored), f"blk.{self.index}.{target}", shape)

    def norm(self, stored: str, target: str, size: int) -> Weight:
        weight = self.weight(f"{stored}.weight", f"{target}.weight", (size,))
        return replace(weight, offset=self.decoder.norm_offset)

    def linear(self, stored: str, target: str, shape: Shape) -> Iterator[Weight]:
        yield self.weight(f"{stored}.weight", f"{target}.weight", shape)
        if self.decoder.has_bias(self, stored):
            yield self.weight(f"{stored}.bias", f"{target}.bias", shape[:1])

    def _stored_name(self, stored: str) -> str:
        return f"model.layers.{self.index}.{stored}"


def half_of_rows(half: int, matrices: Floats) -> Floats:
    rows = matrices.shape[-2] // 2
    return matrices[..., half * rows : (half + 1) * rows, :]
