import json

import numpy as np
import pytest
from cli_support import error_of, output_of

import packlane
from tools.generated_models import GeneratedModel, write_model
from tools.oracle import reference

TEXT = "".join(f"hello there, number {index * index} <|im_end|> in the ring\r\n" for index in range(12))
# llama-perplexity -m model.gguf -f text.txt -c 160
LLAMA_CPP = {"perplexity": 13416.8174, "perplexity_error": 2871.60152}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With F32 weights, two runtimes hardly differ."""
    path = tmp_path_factory.mktemp("models") / "model.gguf"
    write_model(GeneratedModel(layers=1, tokenizer=True, weight_type="F32"), path)
    return path


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    return tmp_path / "text.txt"


def test_perplexity_matches_llama_cpp(model, text):
    figures = json.loads(output_of("perplexity", "-m", model, "-f", text, "-c", 160, "--json"))
    assert figures["perplexity"] == pytest.approx(LLAMA_CPP["perplexity"], rel=0.002)
    assert figures["perplexity_error"] == pytest.approx(LLAMA_CPP["perplexity_error"], rel=0.005)


def test_divergence_from_a_base_matches_numpy(model, text):
    flags = ["-f", text, "-c", 160, "--chunks", 1, "-ctk", "turbo2", "--base-cache", "f16", "--json"]
    figures = json.loads(output_of("perplexity", "-m", model, *flags))
    base, quantized = (packlane.load(model, context=160, cache_type_k=keys) for keys in ("f16", "turbo2"))
    tokens = base.tokenize(TEXT, parse_special=False)[:160]
    expected, actual = base.logits(tokens)[80:159], quantized.logits(tokens)[80:159]
    assert figures["tokens"] == 79
    assert figures["kl_divergence"] == pytest.approx(reference.mean_kl_divergence(expected, actual), rel=1e-4)
    assert figures["same_top_token"] == pytest.approx(np.mean(expected.argmax(1) == actual.argmax(1)))


def test_a_base_with_another_vocabulary_is_refused(model, chat_bundle, text):
    error = error_of("perplexity", "-m", model, "--base", chat_bundle, "-f", text, "-c", 160)
    assert "the base model has another vocabulary" in error


def test_a_short_text_is_refused(chat_bundle, tmp_path):
    (tmp_path / "short.txt").write_text("hello\n")
    error = error_of("perplexity", "-m", chat_bundle, "-f", tmp_path / "short.txt", "-c", 64)
    assert "fewer than one chunk of 64" in error
