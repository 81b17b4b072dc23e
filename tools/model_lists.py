"""The keys and tensors that llama.cpp's converter writes for each newer family, at any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tools.listed_models import KeyValue, ListedModel, Shape


@dataclass(frozen=True, kw_only=True)
class Sizes:
    layers: int
    width: int = 64
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 32
    feed_forward_width: int = 96
    vocabulary: int = 23
    context: int = 2048
    window: int = 20
    experts: int = 0
    used_experts: int = 0
    expert_width: int = 32
    shared_width: int = 0
    # Of a delta net or of Mamba-2.
    key_heads: int = 2
    value_heads: int = 6
    state_size: int = 16
    value_size: int = 16


class ModelList:
    """Collects keys and shapes. Tensors go to the layer that `start_layer` last named."""

    def __init__(
        self, architecture: str, sizes: Sizes, *, tied: bool = True, last_norm: str = "output_norm"
    ) -> None:
        self.architecture, self.sizes, self.width = architecture, sizes, sizes.width
        self.keys: dict[str, KeyValue] = {
            "block_count": sizes.layers,
            "context_length": sizes.context,
            "embedding_length": sizes.width,
            "feed_forward_length": sizes.feed_forward_width,
            "attention.head_count": sizes.heads,
            "attention.head_count_kv": sizes.kv_heads,
            "attention.layer_norm_rms_epsilon": 1e-6,
        }
        if sizes.heads:
            self.keys |= {"attention.key_length": sizes.head_size, "attention.value_length": sizes.head_size}
        if sizes.experts:
            self.keys |= {
                "expert_count": sizes.experts,
                "expert_used_count": sizes.used_experts,
                "expert_feed_forward_length": sizes.expert_width,
            }
        self.shapes: dict[str, Shape] = {}
        self._prefix = ""
        self.add("token_embd", sizes.vocabulary, sizes.width)
        self.norms(*filter(None, [last_norm]))
        if not tied:
            self.add("output", sizes.vocabulary, sizes.width)

    def finish(self, keys: dict[str, KeyValue], **settings: Any) -> ListedModel:
        return ListedModel(
            architecture=self.architecture, keys=self.keys | keys, shapes=self.shapes, **settings
        )

    def start_layer(self, layer: int, *norms: str) -> None:
        self._prefix = f"blk.{layer}."
        self.norms(*norms)

    def add(self, name: str, *shape: int, bias: bool = False) -> None:
        is_whole = name.endswith((".bias", ".scale", "ssm_a", "ssm_d"))
        self.shapes[self._prefix + name + ("" if is_whole else ".weight")] = shape
        if bias:
            self.shapes[f"{self._prefix}{name}.bias"] = shape[:-1] or shape

    def norms(self, *stems: str, bias: bool = False) -> None:
        for stem in stems:
            self.add(stem, self.width, bias=bias)

    def attention(
        self,
        *,
        size: int = 0,
        kv_heads: int = 0,
        query_parts: int = 1,
        norms: bool = True,
        bias: bool = False,
        stems: str = "kv",
    ) -> None:
        size, heads = size or self.sizes.head_size, self.sizes.heads
        self.add("attn_q", query_parts * heads * size, self.width, bias=bias)
        for stem in stems:
            self.add(f"attn_{stem}", (kv_heads or self.sizes.kv_heads) * size, self.width, bias=bias)
        for stem in f"q{stems[:1]}" if norms else "":
            self.add(f"attn_{stem}_norm", size)
        self.add("attn_output", self.width, heads * size)

    def feed_forward(self, inner: int = 0, suffix: str = "", *, gate: bool = True) -> None:
        inner = inner or self.sizes.feed_forward_width
        for stem in ["gate"] * gate + ["up"]:
            self.add(f"ffn_{stem}{suffix}", inner, self.width)
        self.add(f"ffn_down{suffix}", self.width, inner)

    def experts(
        self,
        stems: Sequence[str] = ("gate", "up"),
        *,
        bias: bool = False,
        selection_bias: bool = False,
        width: int = 0,
    ) -> None:
        count, inner, width = self.sizes.experts, self.sizes.expert_width, width or self.width
        self.add("ffn_gate_inp", count, self.width, bias=bias)
        for stem in stems:
            self.add(f"ffn_{stem}_exps", count, inner * (2 if stem == "gate_up" else 1), width, bias=bias)
        self.add("ffn_down_exps", count, width, inner, bias=bias)
        if selection_bias:
            self.add("exp_probs_b.bias", count)
        if self.sizes.shared_width:
            self.keys["expert_shared_feed_forward_length"] = self.sizes.shared_width
            self.feed_forward(self.sizes.shared_width, "_shexp", gate=stems != ("up",))

    def state_space(self, *, conv_bias: bool) -> tuple[int, int]:
        """Gives the channels of the convolution, and the width of the values."""
        sizes = self.sizes
        values = sizes.value_heads * sizes.value_size
        channels = 2 * sizes.key_heads * sizes.state_size + values
        self.keys |= {
            "ssm.conv_kernel": 4,
            "ssm.state_size": sizes.state_size,
            "ssm.group_count": sizes.key_heads,
            "ssm.time_step_rank": sizes.value_heads,
            "ssm.inner_size": values,
        }
        self.add("ssm_conv1d", channels, 4, bias=conv_bias)
        self.add("ssm_dt.bias", sizes.value_heads)
        self.add("ssm_out", self.width, values)
        return channels, values

    def mamba2(self) -> None:
        (channels, values), heads = self.state_space(conv_bias=True), self.sizes.value_heads
        self.add("ssm_in", values + channels + heads, self.width)
        self.add("ssm_a", heads, 1)
        self.add("ssm_d", heads, 1)
        self.add("ssm_norm", self.sizes.key_heads, values // self.sizes.key_heads)


def delta_net(
    architecture: str, sizes: Sizes, *, joint: bool = False, predicts: bool = False, **settings: Any
) -> ListedModel:
    """`joint` has the other spelling of the input matrices, and `predicts` adds a multi-token head."""
    model, heads, is_next = ModelList(architecture, sizes), sizes.value_heads, architecture == "qwen3next"
    for layer in range(sizes.layers + predicts):
        model.start_layer(layer, "attn_norm", "post_attention_norm")
        if (layer + 1) % 4 == 0 or layer == sizes.layers:
            model.attention(query_parts=2)
        else:
            channels, values = model.state_space(conv_bias=False)
            inputs = {"attn_qkv": channels, "attn_gate": values, "ssm_beta": heads, "ssm_alpha": heads}
            if joint:
                inputs = {
                    "ssm_in" if is_next else "attn_qkv_gate": channels + values,
                    "ssm_beta_alpha": 2 * heads,
                }
            if is_next:
                inputs = {
                    name: rows
                    for name, rows in inputs.items()
                    if "_beta" not in name and "_alpha" not in name
                } | {"ssm_ba": 2 * heads}
            for name, rows in inputs.items():
                model.add(name, rows, sizes.width)
            model.add("ssm_a", heads)
            model.add("ssm_norm", sizes.value_size)
        if sizes.experts:
            model.experts(("gate_up",) if joint else ("gate", "up"))
            model.add("ffn_gate_inp_shexp", sizes.width)
        else:
            model.feed_forward()
    if predicts:
        model.norms("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm")
        model.add("nextn.eh_proj", sizes.width, 2 * sizes.width)
        model.keys |= {"block_count": sizes.layers + 1, "nextn_predict_layers": 1}
    pairs = sizes.head_size // 8
    if not is_next:
        model.keys["rope.dimension_sections"] = [(pairs + 2) // 3, (pairs + 1) // 3, pairs // 3, 0]
    return model.finish(
        {"full_attention_interval": 4, "rope.dimension_count": 2 * pairs, "rope.freq_base": 1e7}, **settings
    )


def gemma4(
    sizes: Sizes,
    *,
    period: int,
    shared: int = 0,
    per_layer: int = 0,
    keys_as_values: bool = False,
    **settings: Any,
) -> ListedModel:
    """Layers without a window have heads twice as large. Those that share a cache are twice as wide."""
    model, layers = ModelList("gemma4", sizes), range(sizes.layers)
    windows = [(layer + 1) % period != 0 for layer in layers]
    widths = [sizes.feed_forward_width * (2 if layer >= sizes.layers - shared else 1) for layer in layers]
    kv_heads = [sizes.kv_heads if windowed or not keys_as_values else 1 for windowed in windows]
    model.add("rope_freqs", sizes.head_size)
    if per_layer:
        model.add("per_layer_token_embd", sizes.vocabulary, sizes.layers * per_layer)
        model.add("per_layer_model_proj", sizes.layers * per_layer, sizes.width)
        model.add("per_layer_proj_norm", per_layer)
    for layer, windowed in enumerate(windows):
        model.start_layer(layer, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        stems = "" if layer >= sizes.layers - shared else "k" if keys_as_values and not windowed else "kv"
        model.attention(size=sizes.head_size * (1 if windowed else 2), kv_heads=kv_heads[layer], stems=stems)
        model.feed_forward(widths[layer])
        model.add("layer_output_scale", 1)
        if sizes.experts:
            model.experts(("gate_up",))
            model.norms("ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
            model.add("ffn_down_exps.scale", sizes.experts)
        if per_layer:
            model.add("inp_gate", per_layer, sizes.width)
            model.add("proj", sizes.width, per_layer)
            model.norms("post_norm")
    for name in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        model.keys |= {name: 2 * sizes.head_size, f"{name}_swa": sizes.head_size}
    keys: dict[str, KeyValue] = {
        "feed_forward_length": widths,
        "attention.head_count_kv": kv_heads,
        "attention.sliding_window": sizes.window,
        "attention.sliding_window_pattern": windows,
        "attention.shared_kv_layers": shared,
        "embedding_length_per_layer_input": per_layer,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": 30.0,
    }
    # Scores are not scaled, so the published norms of queries and keys are small.
    return model.finish(keys, ranges={"*.attn_[qk]_norm.*": (0.2, 0.7)}, **settings)


def gpt_oss(sizes: Sizes, *, truncates: bool = False, **settings: Any) -> ListedModel:
    """llama.cpp always truncates YaRN's range, and the published models do not."""
    model = ModelList("gpt-oss", sizes, tied=False)
    for layer in range(sizes.layers):
        model.start_layer(layer, "attn_norm", "post_attention_norm")
        model.attention(norms=False, bias=True)
        model.add("attn_output.bias", sizes.width)
        model.add("attn_sinks", sizes.heads)
        model.experts(bias=True)
    keys = {
        "attention.sliding_window": sizes.window,
        "rope.freq_base": 150000.0,
        "rope.scaling.yarn_truncate": truncates,
    } | yarn(32, sizes.context // 32)
    # The clamps matter only for large values.
    return model.finish(keys, types={"*_exps": "MXFP4"}, ranges={"*[pe]_exps.bias": (-9, 9)}, **settings)


def lfm(architecture: str, sizes: Sizes, attention_layers: Sequence[int], **settings: Any) -> ListedModel:
    is_third = architecture == "lfm3"
    model = ModelList(architecture, sizes, last_norm="output_norm" if is_third else "token_embd_norm")
    layers = range(sizes.layers)
    if is_third:
        model.add("rope_freqs", sizes.head_size // 2)
        windows = [layer in attention_layers[:-1] for layer in layers]
        model.keys |= {
            "attention.sliding_window": sizes.window,
            "attention.sliding_window_pattern": windows,
            "rope.freq_base_swa": 300.0,
        }
    if sizes.experts:
        model.keys |= {"leading_dense_block_count": 1, "expert_gating_func": 2}
    for layer in layers:
        model.start_layer(
            layer, "attn_norm", "ffn_norm", *["post_attention_norm", "post_ffw_norm"] * is_third
        )
        if layer in attention_layers:
            model.attention()
            if is_third:
                model.add("attn_gate", sizes.heads, sizes.width)
        else:
            model.add("shortconv.in_proj", 3 * sizes.width, sizes.width)
            model.add("shortconv.conv", sizes.width, 3)
            model.add("shortconv.out_proj", sizes.width, sizes.width)
        if sizes.experts and layer > 0:
            model.experts(selection_bias=True)
        else:
            model.feed_forward()
    kv_heads = [sizes.kv_heads * (layer in attention_layers) for layer in layers]
    return model.finish(
        {"attention.head_count_kv": kv_heads, "shortconv.l_cache": 3, "rope.freq_base": 1e6}, **settings
    )


def yarn(factor: float, original_context: int) -> dict[str, KeyValue]:
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": float(factor),
        "rope.scaling.original_context_length": original_context,
    }
