"""Whole models of awkward shapes against llama.cpp's stored logits."""

import json

import numpy as np
import pytest
from cli_support import assert_near_llama_cpp, rms, slow

import packlane
from tools.oracle.make_fixtures import TYPE_CASES, load_fixture

# Only the F16 cache rounds on the portable lowering.
PORTABLE_ERROR = 0.003


@pytest.mark.parametrize("name", TYPE_CASES)
def test_tuned_logits_match_llama_cpp(name, tmp_path):
    fixture = load_fixture(name, tmp_path)
    model = packlane.load(fixture.model)
    logits = model.logits(fixture.tokens)
    assert_near_llama_cpp(logits, fixture)
    assert rms(logits - model.logits(fixture.tokens, stepwise=True)) < PORTABLE_ERROR


@pytest.mark.parametrize(
    "name", [*slow("f16_ragged_rows", "q4_0_biases", "q5_1_rope_freqs"), "q6_k_every_type"]
)
def test_portable_logits_match_llama_cpp_in_f32(name, tmp_path):
    """The tokens fill the context, and the padding of the second batch reaches past it."""
    fixture = load_fixture(name, tmp_path)
    bundle = packlane.compile(
        fixture.model, tmp_path / "bundle", kernels="portable", context=len(fixture.tokens)
    )
    assert "flow.dispatch" not in (bundle / "model.mlir").read_text()
    model = packlane.load(bundle)
    for stepwise in (False, True):
        assert rms(model.logits(fixture.tokens, stepwise=stepwise) - fixture.f32_logits) < PORTABLE_ERROR


def test_tuned_logits_do_not_depend_on_batches_or_threads(chat, chat_bundle):
    if json.loads((chat_bundle / "manifest.json").read_text())["kernels"] != "tuned":
        pytest.skip("this machine has no tuned kernels")
    tokens = chat.tokens * 3
    stepwise = packlane.load(chat_bundle, threads=1).logits(tokens, stepwise=True)
    np.testing.assert_array_equal(packlane.load(chat_bundle, threads=3).logits(tokens), stepwise)
    np.testing.assert_array_equal(packlane.load(chat.model, profile="mobile").logits(tokens), stepwise)


@pytest.mark.parametrize(
    "options",
    [
        *slow({"block_order": "INPUT_BLOCK_MAJOR"}, {"block_order": "row_major"}),
        {"weights": "arguments"},
        {"weights": "inline"},
    ],
    ids=str,
)
def test_every_order_and_placement_runs(options, chat):
    assert_near_llama_cpp(packlane.load(chat.model, **options).logits(chat.tokens), chat)
