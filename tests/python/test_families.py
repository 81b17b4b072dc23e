"""Each family against llama.cpp's stored logits, and proof that each of its features is tested."""

import json
from dataclasses import replace

import numpy as np
import pytest
from cli_support import assert_near_llama_cpp, error_of, output_of, rms

import packlane
from packlane import _core
from tools.generated_models import write_model
from tools.oracle.family_cases import FAMILY_CASES
from tools.oracle.make_fixtures import load_fixture

# Our F16 cache rounds, and so does llama.cpp's GELU.
F32_ERROR = 0.005
FAR = 10 * F32_ERROR


def f32_error_of(name):
    """Dozens of layers magnify the rounding."""
    return FAR if name.endswith("27b") else F32_ERROR


def cases_with_these_by_default(*quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in FAMILY_CASES]


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return {name: load_fixture(name, folder) for name in FAMILY_CASES}


def eager_error(model, fixture, **options):
    options = _core.CompileOptions(kernels="portable", profile="mobile", **options)
    logits = _core.eager_logits(_core.GgufFile(model), options, fixture.tokens)
    return rms(np.reshape(logits, fixture.f32_logits.shape) - fixture.f32_logits)


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_eager_logits_match_llama_cpp_in_f32(name, fixtures):
    assert eager_error(fixtures[name].model, fixtures[name]) < f32_error_of(name)


@pytest.mark.parametrize(
    "name", cases_with_these_by_default("qwen3moe", "gemma2", "gemma3", "phi3", "granite", "gpt2")
)
def test_tuned_logits_match_llama_cpp(name, fixtures, tmp_path):
    fixture = fixtures[name]
    bundle = packlane.compile(fixture.model, tmp_path / "bundle", strict=True)
    model = packlane.load(bundle)
    logits, stepwise = model.logits(fixture.tokens), model.logits(fixture.tokens, stepwise=True)
    assert_near_llama_cpp(logits, fixture)
    manifest = json.loads((bundle / "manifest.json").read_text())
    if manifest["kernels"] == "tuned" and FAMILY_CASES[name].head_size % 8 == 0:
        assert manifest["report"] == []
        np.testing.assert_array_equal(logits, stepwise)
    else:
        assert_near_llama_cpp(stepwise, fixture)


@pytest.mark.parametrize("name", cases_with_these_by_default())
def test_portable_logits_match_llama_cpp_in_f32(name, fixtures):
    fixture = fixtures[name]
    model = packlane.load(fixture.model, kernels="portable")
    for stepwise in (False, True):
        assert rms(model.logits(fixture.tokens, stepwise=stepwise) - fixture.f32_logits) < f32_error_of(name)


@pytest.mark.parametrize("name", cases_with_these_by_default())
def test_verify_agrees(name, fixtures):
    assert "agree" in output_of("verify", "-m", fixtures[name].model)


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_the_plan_counts_every_layers_cache(name, fixtures):
    case = FAMILY_CASES[name]
    plan = _core.plan_memory(_core.GgufFile(fixtures[name].model), _core.CompileOptions(context=32))
    assert plan.cache_bytes == case.layers * 2 * case.kv_heads * 32 * case.head_size * 2


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("llama_scaled_weights", "*.attn_qkv.scale"),
        ("llama_scaled_weights", "*.attn_qkv.bias"),
        ("llama_scaled_weights", "*.ffn_gate.scale"),
        ("llama_scaled_weights", "output.scale"),
        ("llama_scaled_weights", "rope_factors_long.weight"),
        ("qwen2", "*.attn_q.bias"),
        ("qwen2", "*.attn_k.bias"),
        ("qwen2", "*.attn_v.bias"),
        ("qwen2", "output.bias"),
        ("qwen3", "*.attn_q_norm.weight"),
        ("qwen3", "*.attn_k_norm.weight"),
        ("qwen3moe", "*.attn_k_norm.weight"),
        ("gemma2", "*.post_attention_norm.weight"),
        ("gemma2", "*.post_ffw_norm.weight"),
        ("gemma3", "*.attn_q_norm.weight"),
        ("phi3", "rope_factors_long.weight"),
        ("phi3_short_context", "rope_factors_short.weight"),
        ("granite_experts", "*.ffn_down_shexp.weight"),
        ("gpt2", "position_embd.weight"),
        ("gpt2", "*.attn_norm.bias"),
        ("gpt2", "output_norm.bias"),
        ("gpt2", "*.attn_qkv.bias"),
        ("gpt2", "*.ffn_up.bias"),
    ],
)
def test_the_logits_miss_without_a_tensor(name, pattern, fixtures, tmp_path):
    write_model(FAMILY_CASES[name], tmp_path / "model.gguf", neutral=pattern)
    assert eager_error(tmp_path / "model.gguf", fixtures[name]) > FAR


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma2", "attention.sliding_window", None),
        ("gemma2", "attention.sliding_window", 6),
        ("gemma2", "attention.sliding_window_pattern", 0),
        ("gemma2", "attn_logit_softcapping", None),
        ("gemma2", "final_logit_softcapping", None),
        ("gemma3", "attention.sliding_window", None),
        ("gemma3", "attention.sliding_window_pattern", 0),
        ("gemma3", "rope.freq_base_swa", 1e6),
        ("gemma3_stated_pattern", "attention.sliding_window_pattern", None),
        ("gemma3_stated_pattern", "rope.freq_base_swa", None),
        ("gemma3_stated_pattern", "final_logit_softcapping", None),
        ("granite", "logit_scale", 1.0),
        ("granite", "embedding_scale", None),
        ("granite", "residual_scale", None),
        ("granite", "attention.scale", None),
        ("granite_experts", "rope.scaling.finetuned", None),
    ],
)
def test_the_logits_miss_without_a_key(name, key, value, fixtures, tmp_path):
    """None removes the key."""
    case = FAMILY_CASES[name]
    keys = {name: value for name, value in {**case.keys, key: value}.items() if value is not None}
    write_model(replace(case, keys=keys), tmp_path / "model.gguf")
    assert eager_error(tmp_path / "model.gguf", fixtures[name]) > FAR


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama_experts", {"used_experts": 3}),
        ("qwen2", {"architecture": "llama"}),
        ("qwen3moe", {"used_experts": 2}),
        ("gemma2", {"rope_factor": None}),
        ("gemma3", {"rope_factor": None}),
        ("phi3", {"rope_attention_factor": None}),
        ("phi3", {"rotated_size": None}),
        ("smollm3", {"architecture": "llama", "keys": {}}),
    ],
    ids=str,
)
def test_the_logits_miss_with_another_setting(name, changes, fixtures, tmp_path):
    write_model(replace(FAMILY_CASES[name], **changes), tmp_path / "model.gguf")
    assert eager_error(tmp_path / "model.gguf", fixtures[name]) > FAR


@pytest.mark.parametrize("name", ["gemma2_27b", "gemma3_27b"])
def test_the_depth_of_a_gemma_decides_its_attention_scale(name, fixtures, tmp_path):
    """One more layer that adds nothing brings back the usual scale."""
    case, fixture = FAMILY_CASES[name], fixtures[name]
    write_model(
        replace(case, layers=case.layers + 1), tmp_path / "model.gguf", neutral=f"blk.{case.layers}.*"
    )
    assert eager_error(tmp_path / "model.gguf", fixture) > 5 * FAR


def test_longrope_follows_the_allocated_context_and_one_archive_serves_both(fixtures):
    fixture = fixtures["phi3"]
    assert eager_error(fixture.model, fixture, context=65) < F32_ERROR
    assert eager_error(fixture.model, fixture, context=64) > FAR
    file = _core.GgufFile(fixture.model)
    for context in (64, 65):
        module = _core.compile_model(file, _core.CompileOptions(context=context)).module
        assert file.tensors().keys() <= module.tensors().keys()


def test_gpt2_cannot_run_past_its_position_table(fixtures):
    error = error_of("plan", "-m", fixtures["gpt2"].model, "-c", "44")
    assert "44 tokens is longer than the 43 positions of tensor 'position_embd.weight'" in error
