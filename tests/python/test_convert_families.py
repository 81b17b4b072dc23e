"""Each family against llama.cpp's converter, whose results tools/oracle/make_conversion_fixture.py stored."""

import json
import re

import numpy as np
import pytest
from convert_support import converter
from tokenizer_support import read_metadata

from packlane._convert import family_of
from packlane._errors import PacklaneError
from packlane._system.fields import Fields
from tools.tiny_checkpoints import CONFIGS, CONVERSION_FIXTURE, seeded_weights, summary

RECORDS = json.loads(CONVERSION_FIXTURE.read_text())


def weights_of(name):
    return seeded_weights(RECORDS[name]["shapes"])


@pytest.fixture
def converted(tmp_path):
    def run(name, config=None, weights=None, **changes):
        files = {"config.json": (config or CONFIGS[name]) | changes}
        return converter(tmp_path)("Q8_0", weights=weights or weights_of(name), files=files)

    return run


def as_read(keys):
    """The keys, with the values that llama.cpp gives to absent ones."""
    keys = {key.partition(".")[2]: value for key, value in keys.items()}
    # llama.cpp's converter writes this for SmolLM3, whose loader then sets its own.
    keys.pop("attention.rope_pattern", None)
    head_size = keys.get("attention.key_length", keys["embedding_length"] // keys["attention.head_count"])
    sizes = dict.fromkeys(
        ["attention.key_length", "attention.value_length", "rope.dimension_count"], head_size
    )
    return sizes | {"vocab_size": 271, "rope.freq_base": 10000} | keys


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("spelling", ["published", "saved_config"])
def test_keys_and_tensors_are_those_of_llama_cpps_converter(converted, name, spelling):
    expected = RECORDS[name]
    written = summary(converted(name, expected.get(spelling)))
    assert written["tensors"] == expected["tensors"]
    assert as_read(written["keys"]) == as_read(expected["keys"])
    assert {key.partition(".")[0] for key in written["keys"] | expected["keys"]} == {
        family_of(Fields(CONFIGS[name], name)).architecture
    }


@pytest.mark.parametrize(
    ("name", "renames", "extra"),
    [
        ("gpt2", {"^transformer.": ""}, ["h.0.attn.bias", "h.1.attn.masked_bias"]),
        (
            "bert",
            {"^bert.": "", "Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"},
            ["embeddings.position_ids", "pooler.dense.bias"],
        ),
        ("qwen3", {"^model.": ""}, ["layers.0.self_attn.rotary_emb.inv_freq"]),
        ("gemma2", {}, ["lm_head.weight"]),
        ("gemma3_with_vision", {"^language_model.model": "language_model", "^": "model."}, []),
    ],
)
def test_other_spellings_of_a_checkpoint_give_the_same_tensors(converted, name, renames, extra):
    weights = weights_of(name)
    for pattern, replacement in renames.items():
        assert any(re.search(pattern, tensor) for tensor in weights)
        weights = {re.sub(pattern, replacement, tensor): values for tensor, values in weights.items()}
    weights |= {tensor: np.zeros(1, np.int64) for tensor in extra}
    assert summary(converted(name, weights=weights))["tensors"] == RECORDS[name]["tensors"]


def test_experts_saved_as_stacks_give_the_same_tensors(converted):
    weights, experts = weights_of("qwen3moe"), "model.layers.0.mlp.experts"
    gate, up, down = (
        np.stack([weights.pop(f"{experts}.{index}.{part}_proj.weight") for index in range(11)])
        for part in ("gate", "up", "down")
    )
    weights |= {f"{experts}.gate_up_proj": np.concatenate([gate, up], axis=1), f"{experts}.down_proj": down}
    assert summary(converted("qwen3moe", weights=weights))["tensors"] == RECORDS["qwen3moe"]["tensors"]


@pytest.mark.parametrize(
    ("name", "changes", "key", "expected"),
    [
        ("qwen2", {"use_sliding_window": True}, "context_length", 4),
        ("phi3", {"sliding_window": 2047}, "attention.sliding_window", 2047),
        ("gemma3", {"sliding_window_pattern": 1}, "attention.sliding_window", None),
        (
            "gemma3",
            {"sliding_window_pattern": 3},
            "attention.sliding_window_pattern",
            [True, True, False] * 2,
        ),
        (
            "gemma2",
            {"layer_types": ["full_attention", "sliding_attention"]},
            "attention.sliding_window_pattern",
            [False, True],
        ),
    ],
)
def test_windows_are_stated_or_limit_the_context(converted, name, changes, key, expected):
    assert read_metadata(converted(name, **changes)).get(f"{name}.{key}") == expected


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("mixtral", "num_experts_per_tok", 4),
        ("qwen2", "head_dim", 32),
        ("qwen2", "rope_scaling", {"rope_type": "llama3", "factor": 8}),
        ("qwen2", "rope_scaling", {"mrope_section": [2, 3, 3]}),
        ("qwen3", "attention_bias", True),
        ("qwen3moe", "norm_topk_prob", False),
        ("qwen3moe", "mlp_only_layers", [0]),
        ("qwen3moe", "decoder_sparse_step", 2),
        ("gemma2", "query_pre_attn_scalar", 16),
        ("gemma2", "final_logit_softcapping", None),
        ("gemma2", "tie_word_embeddings", False),
        ("gemma2", "layer_types", ["sliding_attention"]),
        ("gemma2", "layer_types", ["full_attention"] * 2),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma3", "hidden_activation", "relu"),
        ("gemma3", "use_bidirectional_attention", True),
        ("gemma3", "rope_scaling", {"sliding_attention": {"rope_type": "linear", "factor": 2}}),
        ("phi3", "rope_scaling", CONFIGS["phi3"]["rope_scaling"] | {"long_factor": [1.0]}),
        ("phi3", "rope_scaling", CONFIGS["phi3"]["rope_scaling"] | {"short_factor": [0.0] * 6}),
        ("smollm3", "no_rope_layers", [1, 0, 1, 0]),
        ("gpt2", "activation_function", "relu"),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "n_head", 5),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "architectures", ["BertForTokenClassification"]),
    ],
)
def test_a_key_that_readers_would_not_honour_is_refused_from_the_config_alone(name, key, value):
    with pytest.raises(PacklaneError, match=rf"^config\.json: {key}"):
        family_of(Fields(CONFIGS[name] | {key: value}, "config.json"))


@pytest.mark.parametrize(("name", "layers"), [("gemma2", 46), ("gemma3", 62)])
def test_gemma_27b_must_have_the_scale_that_readers_infer_from_its_depth(name, layers):
    config = CONFIGS[name] | {"num_hidden_layers": layers}
    family_of(Fields(config | {"query_pre_attn_scalar": 16}, "config.json"))
    with pytest.raises(PacklaneError, match="query_pre_attn_scalar = 32 is not supported, only 16"):
        family_of(Fields(config, "config.json"))
