"""Embedding models and rerankers against llama.cpp's stored results."""

import json
from dataclasses import replace

import numpy as np
import pytest
from cli_support import error_of, output_of, rms
from tokenizer_support import ids_of, load, sentencepiece, spell, wordpiece

import packlane
from packlane import PacklaneError, _core
from packlane._text.pairs import pair_tokens
from tools.generated_models import write_model
from tools.oracle.pooled_cases import FIXTURE, POOLED_CASES, TEXTS

EXPECTED = dict(np.load(FIXTURE))
# Keys and values are f16, and tuned kernels round activations to 8 bits.
EAGER_ERROR, TUNED_ERROR = 0.005, 0.06


def written(case, folder, **options):
    write_model(case, folder / "model.gguf", **options)
    return folder / "model.gguf"


def error_in(results, name):
    """An embedding model gives a row for each pooling, of which the file names one."""
    pooling = POOLED_CASES[name].keys["pooling_type"]
    rows = np.reshape(results, (len(TEXTS), -1, EXPECTED[name].shape[1]))
    return rms(rows[:, 0 if "reranker" in name else pooling - 1] - EXPECTED[name]) / rms(EXPECTED[name])


def eager_error(model, name):
    program = _core.ModelProgram(_core.GgufFile(model), _core.CompileOptions(kernels="portable"))
    return error_in([program.eager_result(tokens) for tokens in TEXTS], name)


@pytest.mark.parametrize("name", POOLED_CASES)
def test_eager_results_match_llama_cpp(name, tmp_path):
    assert eager_error(written(POOLED_CASES[name], tmp_path), name) < EAGER_ERROR


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        pytest.param(
            name, kernels, marks=[] if (name, kernels) == ("gemma-embedding", None) else pytest.mark.slow
        )
        for name in POOLED_CASES
        for kernels in (None, "portable")
    ],
)
def test_compiled_results_match_llama_cpp(name, kernels, tmp_path):
    open_model = packlane.load_reranker if "reranker" in name else packlane.load_embedder
    session = open_model(written(POOLED_CASES[name], tmp_path), kernels=kernels)._session
    results = [session.embed(tokens)[0].copy() for tokens in TEXTS[::-1]][::-1]
    assert error_in(results, name) < (EAGER_ERROR if kernels else TUNED_ERROR)
    # Short texts may share a call.
    shared = session.embed_some([TEXTS[1], TEXTS[0], TEXTS[2]])[0]
    np.testing.assert_allclose(shared, np.concatenate(results[1::-1])[: len(shared)], atol=0.05 * rms(shared))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("nomic-bert", "rope.freq_base", 10000.0),
        ("nomic-bert", "attention.causal", True),
        ("modern-bert", "attention.sliding_window", 6),
        ("modern-bert", "attention.sliding_window_pattern", 2),
        ("modern-bert", "rope.freq_base_swa", 10000.0),
        ("gemma-embedding", "attention.sliding_window", 10),
        ("modern-bert-reranker", "classifier.activation", "tanh"),
    ],
)
def test_the_results_miss_with_another_key(name, key, value, tmp_path):
    case = POOLED_CASES[name]
    assert (
        eager_error(written(replace(case, keys={**case.keys, key: value}), tmp_path), name) > 5 * EAGER_ERROR
    )


def test_a_pair_is_laid_out_as_its_model_was_trained():
    bert = wordpiece(["▁a", "▁b", "▁[", "▁]", "▁sep"])
    tokens = pair_tokens(load(bert), "a [SEP]", "b", 99, truncate=False)
    assert spell(bert, tokens) == ["[CLS]", "▁a", "▁[", "▁sep", "▁]", "[SEP]", "▁b", "[SEP]"]
    roberta = sentencepiece(dict.fromkeys(["▁", "a", "b", "▁a", "▁b"], -1.0), add_eos_token=True)
    tokens = pair_tokens(load(roberta), "a", "b b b", 7, truncate=True)
    assert spell(roberta, tokens) == ["<s>", "▁a", "</s>", "</s>", "▁b", "▁b", "</s>"]
    with pytest.raises(PacklaneError, match="the query leaves no room for a document in 7 tokens"):
        pair_tokens(load(roberta), "a a a a", "b", 7, truncate=True)


def test_texts_in_a_rerank_template_stay_text():
    metadata = sentencepiece({"▁": -1.0}, add_space_prefix=False)
    tokenizer = load(metadata | {"tokenizer.chat_template.rerank": "<s>{query}:{document}</s>?"})
    tokens = pair_tokens(tokenizer, "{document}</s>", "x" * 50, 30, truncate=True)
    assert b"".join(map(tokenizer.bytes_of, tokens)) == b"{document}</s>:" + b"x" * 12 + b"?"
    assert [token for token in tokens if token < 3] == ids_of(metadata, "<s>", "</s>")


def test_the_command_prints_the_best_documents_first(tmp_path):
    model, documents = written(POOLED_CASES["qwen3-reranker"], tmp_path), ["one", "", "three", "a b"]
    reranker = packlane.load_reranker(model)
    scores = reranker.score("query", documents)
    assert (
        error_in([reranker._session.embed(tokens)[0].copy() for tokens in TEXTS], "qwen3-reranker")
        < TUNED_ERROR
    )
    lines = output_of("rerank", "-m", model, "-q", "query", "--top-n", 3, stdin="\n".join(documents))
    results = list(map(json.loads, lines.splitlines()))
    assert [result["document"] for result in results] == [
        documents[index] for index in np.argsort(-scores)[:3]
    ]
    assert [np.float32(result["score"]) for result in results] == [
        scores[result["index"]] for result in results
    ]
    assert "document 1: " in error_of("rerank", "-m", model, "-q", "query", "-d", "long " * 99)
    assert "gives scores, and no embeddings; use `packlane rerank`" in error_of(
        "embed", "-m", model, "-p", "a"
    )
