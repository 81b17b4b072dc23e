"""Quantized KV caches, through whole models."""

import json

import pytest
from cli_support import error_of, output_of, rms
from kv_cache_reference import stored

import packlane
from packlane._api import open_bundle
from tools.generated_models import GeneratedModel, write_model
from tools.oracle import reference

# Past the second run of anchor keys, and not a whole number of tiles or batches.
TOKENS = [(7 * index * index + index) % 301 for index in range(149)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By head size. With F32 weights, nothing but the cache rounds."""
    paths = {size: tmp_path_factory.mktemp("models") / "model.gguf" for size in (64, 80, 96)}
    for size, path in paths.items():
        write_model(GeneratedModel(layers=1, head_size=size, biases=True, weight_type="F32"), path)
    return paths


@pytest.mark.parametrize(
    ("kernels", "head_size", "keys", "values"),
    [
        (None, 64, "turbo4", "turbo2"),
        (None, 96, "q4_0", "q8_0"),
        (None, 80, "turbo2_qjl", "turbo8"),
        (None, 80, "f16", "turbo8_qjl"),
        ("portable", 96, "turbo3", "q4_0"),
    ],
)
def test_logits_match_the_documented_cache(kernels, head_size, keys, values, models):
    path = models[head_size]
    expected = reference.logits(
        path, TOKENS, lambda k, v: (stored(k, keys, are_keys=True), stored(v, values, are_keys=False))
    )
    # Rounding differently in the last bit turns the odd code into its neighbour.
    tolerance = 0.2 * rms(expected - reference.logits(path, TOKENS))
    options = {"kernels": kernels} if kernels else {}
    model = packlane.load(path, cache_type_k=keys, cache_type_v=values, context=len(TOKENS), **options)
    for stepwise in (False, True):
        model.logits(TOKENS[::-1])  # What an earlier text leaves behind must not matter.
        assert rms(model.logits(TOKENS, stepwise=stepwise) - expected) < tolerance


def test_the_cache_is_declared_planned_and_verified(chat, tmp_path):
    flags = ["-m", chat.model, "-c", 64, "-ctk", "TURBO4", "-ctv", "turbo3_qjl"]
    # 3 layers of 2 heads of 16. A key is a norm and 2 words; a value is two norms and 2 words.
    assert json.loads(output_of("plan", "--json", *flags))["kv_cache_bytes"] == 3 * 2 * 64 * (10 + 12)
    output_of("compile", "-o", tmp_path / "bundle", *flags)
    text = (tmp_path / "bundle" / "model.mlir").read_text()
    assert (
        '"blk.2.key_cache" = {kind = "TurboQuantPolar", block_elems = 16, block_bytes = 10, bits = 4' in text
    )
    assert '"blk.2.value_cache" = {kind = "TurboQuantPolarQjl", block_elems = 16, block_bytes = 12' in text
    assert "agree with eager execution" in output_of("verify", "-m", tmp_path / "bundle", "-ctk", "turbo4")
    assert "compiled with cache_type_v turbo3_qjl" in error_of(
        "plan", "-m", tmp_path / "bundle", "-ctv", "f16"
    )


def test_cache_types_share_an_archive(models):
    options = {"context": len(TOKENS), "cache_type_v": "turbo2", "cache_type_k": "turbo4"}
    first, second = (open_bundle(models[64], each).folder for each in (options, {"context": 8}))
    assert first != second and (first / "model.irpa").samefile(second / "model.irpa")


@pytest.mark.parametrize(
    ("cache_type", "message"),
    [
        ("turbo5", "unknown cache type 'turbo5'; the known ones are f16, "),
        ("q4_0", "multiple of 32 .* not 80"),
    ],
)
def test_a_cache_type_that_cannot_work_is_refused(cache_type, message, models):
    with pytest.raises(packlane.PacklaneError, match=message):
        packlane.load(models[80], cache_type_v=cache_type)
