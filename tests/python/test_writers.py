"""Files as other converters write them, and keys that llama.cpp ignores although the model does not."""

import math
from dataclasses import replace

import numpy as np
import pytest
from cli_support import rms
from gguf_support import changed_copy, write_gguf

from packlane import PacklaneError, _core
from tools.generated_models import GeneratedModel, write_model
from tools.oracle.family_cases import FAMILY_CASES

TOKENS = [(5 * index * index + 3) % 23 for index in range(20)]
# The f16 cache rounds keys at other angles differently.
ROUNDING = 0.005

OLLAMA_KEYS = {
    "gemma3.rope.freq_base": None,
    "gemma3.rope.global.freq_base": 1e6,
    "gemma3.rope.local.freq_base": 1e4,
    "gemma3.final_logit_softcapping": 30.0,
}


def written(tmp_path, case, **changes):
    write_model(replace(case, **changes), tmp_path / "model.gguf")
    return tmp_path / "model.gguf"


def logits_of(model, keys=None, tensors=None, tokens=TOKENS):
    file = _core.GgufFile(changed_copy(model, model.with_name("changed.gguf"), keys, tensors))
    options = _core.CompileOptions(kernels="portable", context=32)
    return np.reshape(_core.eager_logits(file, options, tokens), (len(tokens), -1))


def report_of(model):
    return _core.compile_model(_core.GgufFile(model), _core.CompileOptions()).report


def test_ollamas_gemma_3_gives_the_logits_of_the_usual_file(tmp_path):
    model = written(tmp_path, FAMILY_CASES["gemma3"], rope_scaling=None, rope_factor=None)
    np.testing.assert_array_equal(logits_of(model, OLLAMA_KEYS), logits_of(model))


def test_so_does_a_larger_one_with_a_vision_tower_and_without_its_constants(tmp_path):
    model = written(
        tmp_path, FAMILY_CASES["gemma3_27b"], layers=34, norm_epsilon=1e-6, rope_base=1e6, rope_factor=8.0
    )
    left_out = ("rope.freq_base", "rope.scaling.factor", "attention.layer_norm_rms_epsilon")
    keys = {f"gemma3.{name}": None for name in left_out} | {
        "gemma3.vision.block_count": 27,
        "gemma3.mm.tokens_per_image": 256,
        "tokenizer.ggml.tokens": [f"{token}" for token in range(24)],
    }
    tower = dict.fromkeys(("v.blk.0.attn_q.weight", "mm.mm_soft_emb_norm.weight"), np.ones(4, np.float32))
    expected = logits_of(model)
    np.testing.assert_array_equal(logits_of(model, keys, tower), expected)
    changed = model.with_name("changed.gguf")
    assert "2 tensors of the vision tower are skipped" in report_of(changed)[0]
    assert (
        not tower.keys() & _core.plan_memory(_core.GgufFile(changed), _core.CompileOptions()).weights().keys()
    )


def test_keys_that_mean_nothing_for_the_architecture_change_nothing(tmp_path):
    model = written(
        tmp_path, FAMILY_CASES["qwen3"], rope_scaling="yarn", rope_factor=4.0, rope_original_context=16
    )
    idle = {
        "qwen3.rope.scaling.yarn_attn_factor": 0.878,
        "qwen3.attention.sliding_window": 4,
        "qwen3.expert_used_count": 2,
        "qwen3.logit_scale": 0.0,
    }
    expected = logits_of(model)
    np.testing.assert_array_equal(logits_of(model, idle), expected)
    assert report_of(model.with_name("changed.gguf")) == report_of(model)
    np.testing.assert_array_equal(logits_of(model, {"qwen3.novel": 1}), expected)
    assert "no use for key 'novel'" in report_of(model.with_name("changed.gguf"))[0]


@pytest.mark.parametrize("case", [FAMILY_CASES["phi3"], GeneratedModel()], ids=["phi3", "llama"])
def test_a_stated_window_hides_the_tokens_before_it(case, tmp_path):
    """A rope is relative, so in one layer a window gives the logits of a text that starts with it."""
    model, window = written(tmp_path, case, layers=1), 7
    windowed = logits_of(model, {f"{case.architecture}.attention.sliding_window": window})
    assert rms(windowed[-1] - logits_of(model, tokens=TOKENS[-window:])[-1]) < ROUNDING
    assert rms(windowed[-1] - logits_of(model, tokens=TOKENS[-window - 1 :])[-1]) > 10 * ROUNDING


def test_yarn_takes_its_stated_constants(tmp_path):
    model = written(tmp_path, GeneratedModel(rope_base=100.0))
    factor, original_context, fast, slow = 4.0, 64, 4.0, 2.0
    # As in transformers: the pairs that make `fast` and `slow` turns in the original context bound a ramp.
    low, high = (8 * math.log(original_context / (2 * math.pi * turns), 100) for turns in (fast, slow))
    ramp = np.clip((np.arange(8) - low) / (high - low), 0, 1)
    divisors = (1 / (1 - ramp + ramp / factor)).astype(np.float32)
    expected = logits_of(
        model, {"llama.rope.scaling.attn_factor": 1 + 0.1 * math.log(factor)}, {"rope_freqs.weight": divisors}
    )
    usual = {"type": "yarn", "factor": factor, "original_context_length": original_context}
    stated = usual | {"yarn_beta_fast": fast, "yarn_beta_slow": slow, "yarn_truncate": False}
    for keys, agrees in ((stated, True), (stated | {"yarn_truncate": True}, False), (usual, False)):
        logits = logits_of(model, {f"llama.rope.scaling.{name}": value for name, value in keys.items()})
        assert (rms(logits - expected) < ROUNDING) == agrees


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general.architecture": "llama", "general.type": "adapter"}, "is a LoRA adapter"),
        ({"general.architecture": "clip"}, "is the projector"),
    ],
)
def test_a_file_that_is_no_model_is_named(keys, message, tmp_path):
    with pytest.raises(PacklaneError, match=message):
        report_of(write_gguf(tmp_path / "model.gguf", keys, {}))
