"""Every architecture on llama.cpp's own test model, and the newer ones also on ours."""

import json
from dataclasses import replace

import numpy as np
import pytest
from cli_support import output_of

import packlane
from packlane import _core
from tools.generated_models import write_model
from tools.oracle import peer_models
from tools.oracle.listed_cases import LISTED_CASES
from tools.oracle.make_fixtures import load_fixture
from tools.oracle.pooled_cases import POOLED_CASES

PEERS = peer_models.stored_models()
PEER_LOGITS = dict(np.load(peer_models.LOGITS))
# Our F16 cache rounds, and so does llama.cpp's GELU.
F32_ERROR = 0.005
FAR = 5 * F32_ERROR
# Between them, these have every block and op that the older families lack.
EVERY_TUNED_BLOCK = ("qwen35moe", "gemma4", "gpt-oss", "lfm3", "nemotron_h_moe", "deepseek2")


def slow_but(*quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in LISTED_CASES]


def typical_error(logits, expected):
    """The median over the rows, since rounding may tip a row over to another expert."""
    return float(np.median(np.sqrt(np.mean(np.square(logits - expected), axis=1))))


def eager_error(model, fixture):
    options = _core.CompileOptions(kernels="portable", profile="mobile")
    logits = _core.eager_logits(_core.GgufFile(model), options, fixture.tokens)
    return typical_error(np.reshape(logits, fixture.f32_logits.shape), fixture.f32_logits)


def peer_error(logits, name):
    """As a share of what is allowed. llama.cpp's own f16 cache shows how much a model magnifies rounding."""
    error = peer_models.relative_error(logits[peer_models.STORED_ROWS], PEER_LOGITS[name])
    return error / max(0.002, 2 * PEER_LOGITS[f"{name} noise"])


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    return {name: load_fixture(name, folder) for name in LISTED_CASES}


def test_every_listed_architecture_has_a_test_model():
    tested = {model.architecture for model in (*PEERS.values(), *POOLED_CASES.values())}
    assert tested == json.loads(output_of("architectures", "--json")).keys()


@pytest.mark.parametrize("name", PEERS)
def test_eager_logits_match_llama_cpp_on_its_own_test_model(name, tmp_path):
    write_model(PEERS[name], tmp_path / "model.gguf")
    assert peer_error(peer_models.eager_logits(tmp_path / "model.gguf"), name) < 1


@pytest.mark.slow
@pytest.mark.parametrize("name", PEERS)
def test_compiled_logits_match_llama_cpp_on_its_own_test_model(name, tmp_path):
    write_model(PEERS[name], tmp_path / "model.gguf")
    assert peer_error(packlane.load(tmp_path / "model.gguf", context=64).logits(peer_models.TOKENS), name) < 1


@pytest.mark.parametrize("name", LISTED_CASES)
def test_eager_logits_match_llama_cpp_in_f32(name, fixtures):
    assert eager_error(fixtures[name].model, fixtures[name]) < F32_ERROR


@pytest.mark.parametrize("name", slow_but(*EVERY_TUNED_BLOCK))
def test_tuned_logits_match_llama_cpp(name, fixtures, tmp_path):
    fixture = fixtures[name]
    bundle = packlane.compile(fixture.model, tmp_path / "bundle", strict=True)
    model = packlane.load(bundle)
    logits = model.logits(fixture.tokens)
    own_error = typical_error(fixture.logits, fixture.f32_logits)
    assert typical_error(logits, fixture.f32_logits) < 1.5 * own_error
    manifest = json.loads((bundle / "manifest.json").read_text())
    if manifest["kernels"] == "tuned":
        assert manifest["report"] == []
        np.testing.assert_array_equal(logits, model.logits(fixture.tokens, stepwise=True))


@pytest.mark.parametrize("name", slow_but("mamba2"))
def test_portable_logits_match_llama_cpp_in_f32(name, fixtures):
    fixture = fixtures[name]
    model = packlane.load(fixture.model, kernels="portable")
    for stepwise in (False, True):
        assert typical_error(model.logits(fixture.tokens, stepwise=stepwise), fixture.f32_logits) < F32_ERROR


@pytest.mark.parametrize("name", slow_but("lfm2"))
def test_plan_and_verify_take_the_model(name, fixtures):
    assert json.loads(output_of("plan", "-m", fixtures[name].model, "-c", 64, "--json"))["context"] == 64
    assert "agree" in output_of("verify", "-m", fixtures[name].model)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("qwen35", "*.ssm_dt.bias"),
        ("qwen35", "*.ssm_beta.weight"),
        ("qwen35", "*.ssm_alpha.weight"),
        ("qwen35", "*.ssm_norm.weight"),
        ("qwen35moe", "*.ffn_gate_inp_shexp.weight"),
        ("gemma4", "per_layer_token_embd.weight"),
        ("gemma4", "per_layer_model_proj.weight"),
        ("gemma4", "*.layer_output_scale.weight"),
        ("gemma4", "rope_freqs.weight"),
        ("gemma4_experts", "*.ffn_gate_inp.scale"),
        ("gemma4_experts", "*.ffn_down_exps.scale"),
        ("gpt-oss", "*.attn_sinks.weight"),
        ("gpt-oss", "*.ffn_gate_inp.bias"),
        ("gpt-oss", "*.ffn_up_exps.bias"),
        ("gpt-oss", "*.ffn_down_exps.bias"),
        ("muse-glimmer", "*.attn_gate.weight"),
        ("lfm2moe", "*.exp_probs_b.bias"),
        ("lfm3", "*.attn_gate.weight"),
        ("mamba2", "*.ssm_conv1d.bias"),
        ("mamba2", "*.ssm_d"),
        ("nemotron_h", "*.ssm_norm.weight"),
        ("deepseek2", "*.attn_kv_a_norm.weight"),
        ("deepseek2", "*.attn_q_a_norm.weight"),
        ("minimax-m2", "*.attn_k_norm.weight"),
    ],
)
def test_the_logits_miss_without_a_tensor(name, pattern, fixtures, tmp_path):
    write_model(LISTED_CASES[name], tmp_path / "model.gguf", neutral=pattern)
    assert eager_error(tmp_path / "model.gguf", fixtures[name]) > FAR


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen35", "rope.dimension_count", 16),
        ("gemma4", "attention.sliding_window", 21),
        ("gemma4", "final_logit_softcapping", 3.0),
        ("gemma4", "rope.freq_base_swa", 1e6),
        ("gpt-oss", "attention.sliding_window", 21),
        ("gpt-oss", "rope.scaling.yarn_truncate", False),
        ("muse-glimmer", "logit_scale", 1.0),
        ("granitehybrid", "rope.scaling.finetuned", True),
        ("nemotron_h_moe", "expert_weights_scale", 1.0),
        ("nemotron_h_moe", "expert_weights_norm", False),
        ("deepseek2", "expert_group_count", 1),
        ("deepseek2", "expert_gating_func", 1),
        ("deepseek2", "rope.scaling.yarn_log_multiplier", 0.0),
        ("mistral3", "attention.temperature_scale", 0.0),
    ],
)
def test_the_logits_miss_with_another_key(name, key, value, fixtures, tmp_path):
    case = LISTED_CASES[name]
    write_model(replace(case, keys={**case.keys, key: value}), tmp_path / "model.gguf")
    assert eager_error(tmp_path / "model.gguf", fixtures[name]) > FAR
