"""Tiny models of the newer families, with what llama.cpp's own test models hide.

They have unequal heads, several groups, few experts chosen of many, and quantized weights. Their texts
go past the window and past one batch.
"""

from dataclasses import replace

from tools.listed_models import KeyValue, ListedModel
from tools.model_lists import ModelList, Sizes, delta_net, gemma4, gpt_oss, lfm, yarn

Keys = dict[str, KeyValue]

_EXPERTS = Sizes(layers=2, experts=12, used_experts=3)
_SHARED = replace(_EXPERTS, shared_width=32)
_SIGMOID: Keys = {"expert_gating_func": 2, "expert_weights_norm": True, "expert_weights_scale": 1.8}
_GROUPS: Keys = {"expert_group_count": 4, "expert_group_used_count": 2}
_GRANITE: Keys = {"logit_scale": 0.6, "embedding_scale": 5.0, "residual_scale": 0.45, "attention.scale": 0.3}
_POST_NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")


def _transformer(
    architecture: str, sizes: Sizes, keys: Keys, *, norms: bool = False, bias: bool = False
) -> ListedModel:
    model = ModelList(architecture, sizes)
    for layer in range(sizes.layers):
        model.start_layer(layer, "attn_norm", "ffn_norm")
        model.attention(norms=norms, bias=bias)
        if sizes.experts:
            model.experts()
        else:
            model.feed_forward()
    return model.finish(keys)


def _muse_glimmer() -> ListedModel:
    model = ModelList("muse-glimmer", Sizes(layers=4), tied=False)
    for layer in range(4):
        model.start_layer(layer, *_POST_NORMS)
        model.attention()
        model.add("attn_gate", 128, 64)
        model.feed_forward()
    pattern = [True, True, True, False]
    keys: Keys = {"attention.sliding_window": 20, "attention.sliding_window_pattern": pattern}
    return model.finish(
        keys | {"logit_scale": 1.5, "final_logit_softcapping": 5.0, "attention.layer_norm_rms_epsilon": 0.1}
    )


def _mamba(architecture: str, kinds: str, sizes: Sizes, keys: Keys) -> ListedModel:
    """A kind is M for Mamba-2, A for attention, or F for a feed-forward network alone."""
    model = ModelList(architecture, replace(sizes, layers=len(kinds)))
    latent = 32 if "moe_latent_size" in keys else 0
    for layer, kind in enumerate(kinds):
        model.start_layer(layer, "attn_norm")
        if kind == "M":
            model.mamba2()
        elif kind == "A":
            model.attention(norms=False)
        elif sizes.experts:
            model.experts(("up",), selection_bias=True, width=latent)
            model.add("ffn_latent_down", latent, sizes.width)
            model.add("ffn_latent_up", sizes.width, latent)
        else:
            model.feed_forward(gate=False)
        if architecture == "granitehybrid":
            model.norms("ffn_norm")
            model.experts()
    model.keys["attention.head_count_kv"] = [sizes.kv_heads * (kind == "A") for kind in kinds]
    if "F" in kinds:
        model.keys["feed_forward_length"] = [sizes.feed_forward_width * (kind == "F") for kind in kinds]
        model.keys["attention.layer_norm_epsilon"] = 1e-5
    return model.finish(keys)


def _deepseek2(keys: Keys, *, is_old: bool) -> ListedModel:
    """The old one is like V2-Lite: `attn_kv_b`, no compressed queries, and softmax routing."""
    sizes = replace(_EXPERTS, layers=3, kv_heads=4 if is_old else 1)
    model, latent, plain, rotated, value = ModelList("deepseek2", sizes, tied=False), 96, 32, 16, 64
    for layer in range(sizes.layers):
        model.start_layer(layer, "attn_norm", "ffn_norm")
        if is_old:
            model.add("attn_q", 4 * (plain + rotated), 64)
            model.add("attn_kv_b", 4 * (plain + value), latent)
        else:
            model.add("attn_q_a", 32, 64)
            model.add("attn_q_a_norm", 32)
            model.add("attn_q_b", 4 * (plain + rotated), 32)
            model.add("attn_k_b", 4, latent, plain)
            model.add("attn_v_b", 4, value, latent)
        model.add("attn_kv_a_mqa", latent + rotated, 64)
        model.add("attn_kv_a_norm", latent)
        model.add("attn_output", 64, 4 * value)
        if layer == 0:
            model.feed_forward()
        else:
            model.experts(selection_bias=not is_old)
            model.feed_forward(2 * sizes.expert_width, "_shexp")
    suffix = "" if is_old else "_mla"
    model.keys |= {"attention.key_length": latent + rotated, "attention.value_length": latent}
    model.keys |= {f"attention.key_length{suffix}": plain + rotated, f"attention.value_length{suffix}": value}
    model.keys |= {
        "attention.q_lora_rank": 0 if is_old else 32,
        "attention.kv_lora_rank": latent,
        "rope.dimension_count": rotated,
    }
    return model.finish({"leading_dense_block_count": 1, "expert_shared_count": 2} | yarn(40, 64) | keys)


def _glm4() -> ListedModel:
    model = ModelList("glm4", Sizes(layers=2))
    for layer in range(2):
        model.start_layer(layer, *_POST_NORMS)
        model.attention(norms=False, bias=True)
        model.add("ffn_up", 192, 64)
        model.add("ffn_down", 64, 96)
    return model.finish({"rope.dimension_count": 16})


def _glm4moe() -> ListedModel:
    model = ModelList("glm4moe", replace(_EXPERTS, layers=4))
    for layer in range(4):
        model.start_layer(layer, "attn_norm", "post_attention_norm")
        model.attention(bias=True)
        if layer == 0:
            model.feed_forward()
        else:
            model.experts(selection_bias=True)
            model.feed_forward(32, "_shexp")
    model.norms("nextn.enorm", "nextn.hnorm")
    model.add("nextn.eh_proj", 64, 128)
    keys: Keys = {
        "rope.dimension_count": 16,
        "leading_dense_block_count": 1,
        "expert_shared_count": 1,
        "nextn_predict_layers": 1,
    }
    return model.finish(keys | _SIGMOID)


def _minimax_m2() -> ListedModel:
    model = ModelList("minimax-m2", replace(_EXPERTS, feed_forward_width=32), tied=False)
    for layer in range(2):
        model.start_layer(layer, "attn_norm", "ffn_norm")
        model.attention(norms=False)
        model.add("attn_q_norm", 128)
        model.add("attn_k_norm", 64)
        model.experts(selection_bias=True)
    return model.finish({"rope.dimension_count": 16, "expert_gating_func": 2}, seed=1)


_DENSE = Sizes(layers=2)
_GRANITE_EXPERTS = replace(_SHARED, feed_forward_width=32)
_INTERLEAVED: Keys = {"rope.dimension_sections": [6, 5, 5, 0], "n_deepstack_layers": 1}

LISTED_CASES = {
    "qwen35": delta_net("qwen35", Sizes(layers=5), predicts=True),
    "qwen35_joint": delta_net("qwen35", Sizes(layers=4), joint=True),
    "qwen35moe": delta_net("qwen35moe", replace(_SHARED, layers=4)),
    "qwen3next": delta_net("qwen3next", replace(_SHARED, layers=4)),
    "qwen3next_first_files": delta_net("qwen3next", replace(_SHARED, layers=4), joint=True),
    "gemma4": gemma4(Sizes(layers=6), period=3, shared=3, per_layer=32),
    "gemma4_experts": gemma4(replace(_EXPERTS, layers=3), period=3, keys_as_values=True, seed=1),
    "gpt-oss": gpt_oss(_EXPERTS, truncates=True),
    "muse-glimmer": _muse_glimmer(),
    "lfm2": lfm("lfm2", Sizes(layers=4, head_size=16), [1, 2]),
    "lfm2moe": lfm("lfm2moe", replace(_EXPERTS, layers=3, head_size=16), [1]),
    "lfm3": lfm("lfm3", Sizes(layers=4), [1, 2]),
    "mamba2": _mamba(
        "mamba2", "MM", replace(_DENSE, heads=0, kv_heads=0, feed_forward_width=0, key_heads=1), {}
    ),
    "granitehybrid": _mamba(
        "granitehybrid",
        "MAM",
        replace(_GRANITE_EXPERTS, value_heads=8),
        _GRANITE | {"rope.scaling.finetuned": False},
    ),
    "nemotron_h": _mamba("nemotron_h", "MFAMF", replace(_DENSE, value_heads=4, value_size=40), {}),
    "nemotron_h_moe": _mamba(
        "nemotron_h_moe",
        "MFAF",
        replace(_SHARED, key_heads=3),
        {
            "moe_latent_size": 32,
            "expert_shared_count": 1,
            "expert_weights_norm": True,
            "expert_weights_scale": 1.8,
        },
    ),
    "deepseek2": _deepseek2(_SIGMOID | _GROUPS | {"rope.scaling.yarn_log_multiplier": 0.1}, is_old=False),
    "deepseek2_first_files": _deepseek2({"rope.scaling.yarn_log_multiplier": 0.0707}, is_old=True),
    "glm4": _glm4(),
    "glm4moe": _glm4moe(),
    "minimax-m2": _minimax_m2(),
    "granitemoe": _transformer("granitemoe", _GRANITE_EXPERTS, _GRANITE),
    "mistral3": _transformer(
        "mistral3",
        _DENSE,
        yarn(16, 32)
        | {
            "attention.temperature_scale": 0.3,
            "rope.scaling.yarn_log_multiplier": 1.0,
            "rope.scaling.yarn_beta_fast": 4.0,
        },
    ),
    "qwen2vl": _transformer(
        "qwen2vl", replace(_DENSE, head_size=16), {"rope.dimension_sections": [2, 3, 3, 0]}, bias=True
    ),
    "qwen3vl": _transformer("qwen3vl", _DENSE, _INTERLEAVED, norms=True),
    "qwen3vlmoe": _transformer("qwen3vlmoe", _EXPERTS, _INTERLEAVED, norms=True),
}
