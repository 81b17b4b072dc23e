"""Tiny models of each family, in which every feature matters. A name starts with the architecture."""

from dataclasses import replace

from tools.generated_models import GeneratedModel

_GRANITE_KEYS = {"logit_scale": 0.6, "embedding_scale": 5.0, "residual_scale": 0.45, "attention.scale": 0.4}

_PHI3 = GeneratedModel(
    architecture="phi3",
    heads=3,
    kv_heads=1,
    head_size=32,
    rotated_size=24,
    vocabulary=57,
    fused_qkv=True,
    longrope=True,
    rope_original_context=64,
    rope_attention_factor=1.3,
    keys={"attention.sliding_window": 0},
    weight_type="Q5_0",
)

_DEEP_GEMMA = GeneratedModel(
    width=16, heads=4, head_size=8, feed_forward_width=12, vocabulary=23, tied_head=True, weight_type="F32"
)

FAMILY_CASES = {
    # The parts of its attn_qkv do not start at tiles of 8 rows.
    "llama_scaled_weights": GeneratedModel(
        heads=8,
        kv_heads=1,
        head_size=12,
        vocabulary=51,
        fused_qkv=True,
        biases=True,
        scales=True,
        longrope=True,
        rope_scaling="longrope",
        rope_original_context=64,
    ),
    "llama_experts": GeneratedModel(feed_forward_width=64, vocabulary=53, experts=5, used_experts=2, seed=1),
    "qwen2": GeneratedModel(
        architecture="qwen2",
        vocabulary=61,
        biases=("*.attn_[qkv]", "output"),
        rope_base=1e6,
        weight_type="Q4_0",
    ),
    "qwen3": GeneratedModel(
        architecture="qwen3",
        heads=5,
        kv_heads=1,
        head_size=32,
        vocabulary=63,
        tied_head=True,
        norm_epsilon=0.02,
    ),
    "qwen3moe": GeneratedModel(
        architecture="qwen3moe",
        head_size=32,
        vocabulary=59,
        experts=7,
        used_experts=3,
        expert_width=32,
        keys={"expert_shared_feed_forward_length": 0},
    ),
    "gemma2": GeneratedModel(
        architecture="gemma2",
        layers=3,
        heads=4,
        head_size=40,
        vocabulary=65,
        tied_head=True,
        rope_factor=2.0,
        keys={"attention.sliding_window": 5, "attn_logit_softcapping": 2.5, "final_logit_softcapping": 6.0},
    ),
    "gemma2_27b": replace(_DEEP_GEMMA, architecture="gemma2", layers=46),
    "gemma3": GeneratedModel(
        architecture="gemma3",
        layers=7,
        width=64,
        heads=2,
        kv_heads=1,
        head_size=48,
        feed_forward_width=96,
        vocabulary=69,
        tied_head=True,
        rope_base=1e6,
        rope_scaling="linear",
        rope_factor=8.0,
        keys={"attention.sliding_window": 4},
    ),
    "gemma3_stated_pattern": GeneratedModel(
        architecture="gemma3",
        layers=3,
        vocabulary=47,
        rope_scaling="yarn",
        rope_factor=4.0,
        rope_original_context=16,
        keys={
            "attention.sliding_window": 9,
            "attention.sliding_window_pattern": [False, True, True],
            "rope.freq_base_swa": 50.0,
            "final_logit_softcapping": 4.0,
        },
    ),
    "gemma3_27b": replace(
        _DEEP_GEMMA,
        architecture="gemma3",
        layers=62,
        keys={"attention.sliding_window": 6, "attention.sliding_window_pattern": 3},
    ),
    "phi3": _PHI3,
    "phi3_short_context": replace(_PHI3, rope_original_context=256),
    "granite": GeneratedModel(architecture="granite", vocabulary=55, tied_head=True, keys=_GRANITE_KEYS),
    "granite_experts": GeneratedModel(
        architecture="granite",
        feed_forward_width=32,
        vocabulary=45,
        experts=4,
        used_experts=2,
        shared_expert_width=64,
        biases=("*.attn_output",),
        keys=_GRANITE_KEYS | {"rope.scaling.finetuned": False},
    ),
    "smollm3": GeneratedModel(
        architecture="smollm3",
        layers=5,
        width=64,
        heads=4,
        feed_forward_width=96,
        vocabulary=71,
        keys={"attention.rope_pattern": [True, True, True, False, True]},
    ),
    "gpt2": GeneratedModel(
        architecture="gpt2",
        heads=4,
        kv_heads=4,
        head_size=24,
        vocabulary=73,
        context=43,
        tied_head=True,
        fused_qkv=True,
        biases=True,
        types={"position_embd": "F32"},
    ),
}
