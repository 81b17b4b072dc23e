"""A config.json for each family that `convert` handles, with awkward shapes, and seeded weights for it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tools.oracle.make_fixtures import FIXTURE_FOLDER
from tools.random_tensors import RandomStream

CONVERSION_FIXTURE = FIXTURE_FOLDER / "conversions.json"

_SIZES = {"vocab_size": 271, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 1}
_DECODER = _SIZES | {
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-3,
    "rope_theta": 500.0,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GEMMA = _DECODER | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 4, "num_hidden_layers": 2}
_GEMMA3 = _GEMMA | {"rope_local_base_freq": 20.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
_STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 32}
_LLAMA3_ROPE = _STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG_ROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.25, 1.5, 1.75, 2.0, 2.25],
    "long_factor": [1.5, 3.0, 4.5, 6.0, 7.5, 9.0],
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def _config(name: str, model_type: str, shared: Mapping[str, Any], **keys: Any) -> dict[str, Any]:
    return {"architectures": [name], "model_type": model_type, **shared, **keys}


# They are spelled as published checkpoints are, which is as transformers 4 saved them.
CONFIGS = {
    "llama": _config(
        "LlamaForCausalLM",
        "llama",
        _DECODER,
        head_dim=32,
        attention_bias=True,
        mlp_bias=True,
        rope_scaling=_LLAMA3_ROPE,
    ),
    "mistral": _config("MistralForCausalLM", "mistral", _DECODER, sliding_window=None),
    "mixtral": _config("MixtralForCausalLM", "mixtral", _DECODER, num_local_experts=3, num_experts_per_tok=2),
    "qwen2": _config(
        "Qwen2ForCausalLM",
        "qwen2",
        _DECODER,
        sliding_window=4,
        use_sliding_window=False,
        rope_scaling=_STRETCHED | {"type": "yarn"},
    ),
    "qwen3": _config("Qwen3ForCausalLM", "qwen3", _DECODER, head_dim=32, tie_word_embeddings=True),
    "qwen3moe": _config(
        "Qwen3MoeForCausalLM",
        "qwen3_moe",
        _DECODER,
        head_dim=32,
        # More than ten, so that their names do not sort in their order.
        num_experts=11,
        num_experts_per_tok=3,
        moe_intermediate_size=64,
        norm_topk_prob=True,
    ),
    "gemma2": _config(
        "Gemma2ForCausalLM",
        "gemma2",
        _GEMMA,
        # llama.cpp's converter drops any other base.
        rope_theta=10000.0,
        attn_logit_softcapping=3.0,
        final_logit_softcapping=5.0,
    ),
    "gemma3": _config("Gemma3ForCausalLM", "gemma3_text", _GEMMA3, num_hidden_layers=6),
    "gemma3_with_vision": _config(
        "Gemma3ForConditionalGeneration",
        "gemma3",
        {"text_config": _GEMMA3, "vision_config": _VISION | {"image_size": 8, "patch_size": 4}},
        mm_tokens_per_image=4,
    ),
    "phi3": _config(
        "Phi3ForCausalLM",
        "phi3",
        _DECODER,
        max_position_embeddings=4096,
        original_max_position_embeddings=512,
        partial_rotary_factor=0.75,
        rope_scaling=_LONG_ROPE,
    ),
    "granite": _config(
        "GraniteForCausalLM",
        "granite",
        _DECODER,
        attention_multiplier=0.4,
        embedding_multiplier=12.0,
        residual_multiplier=0.22,
        logits_scaling=8.0,
    ),
    "smollm3": _config(
        "SmolLM3ForCausalLM", "smollm3", _DECODER, num_hidden_layers=4, no_rope_layers=[1, 1, 1, 0]
    ),
    "gpt2": _config(
        "GPT2LMHeadModel",
        "gpt2",
        {"vocab_size": 271, "n_embd": 96, "n_layer": 2, "n_head": 6, "layer_norm_epsilon": 1e-3},
        n_positions=40,
        n_ctx=40,
    ),
    "bert": _config(
        "BertForMaskedLM",
        "bert",
        _SIZES,
        num_attention_heads=6,
        max_position_embeddings=40,
        layer_norm_eps=1e-3,
    ),
}


def seeded_weights(shapes: Mapping[str, Sequence[int]]) -> dict[str, NDArray[Any]]:
    weights = {}
    for name, shape in shapes.items():
        reach = 1.5 if len(shape) == 1 else 0.25
        values = RandomStream(name).uniform(-reach, reach, math.prod(shape))
        weights[name] = values.astype(np.float32).astype(ml_dtypes.bfloat16).reshape(shape)
    return weights


def summary(model: Path) -> dict[str, Any]:
    """The architecture's keys, and each tensor's encoding, shape and digest."""
    reader = gguf.GGUFReader(model)
    prefix = reader.fields["general.architecture"].contents() + "."
    keys = {key: field.contents() for key, field in reader.fields.items() if key.startswith(prefix)}
    tensors = {}
    for tensor in reader.tensors:
        # Frequencies come from a power function, whose last bit differs between libraries.
        values = tensor.data.astype(np.float16) if tensor.name == "rope_freqs.weight" else tensor.data
        digest = hashlib.sha256(values.tobytes()).hexdigest()[:12]
        tensors[tensor.name] = f"{tensor.tensor_type.name} {'x'.join(map(str, tensor.shape))} {digest}"
    return {"keys": keys, "tensors": tensors}
