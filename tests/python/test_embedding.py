"""BERT against llama.cpp's embeddings."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_support import error_of, output_of, rms
from gguf_support import changed_copy

import packlane
from packlane import PacklaneError
from packlane._text.vocabulary import MAX_LENGTH_KEY
from tools.oracle.embedding_fixtures import CONTEXT, FIXTURE, POOLINGS, TEXTS, write_bert

EXPECTED = dict(zip(POOLINGS, np.load(FIXTURE)["vectors"], strict=True))
# Keys and values are f16, and tuned kernels round activations to 8 bits.
TOLERANCES = {"portable": 0.002, "tuned": 0.02}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("bert") / "bert.gguf", pooling=POOLINGS["cls"], packed=True)


@pytest.mark.parametrize("options", [{}, {"kernels": "portable"}])
def test_every_pooling_matches_llama_cpp(bert, options):
    embedder = packlane.load_embedder(bert, **options)
    tolerance = TOLERANCES[options.get("kernels", "tuned")]
    for pooling, expected in EXPECTED.items():
        # The longest text goes first, so that the others find its rows in the padding.
        vectors = embedder.embed(TEXTS[::-1], pooling=pooling, normalize=False)[::-1]
        assert rms(vectors - expected) < tolerance * rms(expected)
    unit = EXPECTED["cls"] / np.linalg.norm(EXPECTED["cls"], axis=1, keepdims=True)
    assert rms(embedder.embed(TEXTS) - unit) < tolerance * rms(unit)


@pytest.mark.parametrize(
    "change", [{"causal": True}, {"zeroed": "token_types.weight"}, {"zeroed": "position_embd.weight"}]
)
def test_the_comparison_fails_without_a_feature(change, tmp_path):
    embedder = packlane.load_embedder(write_bert(tmp_path / "bert.gguf", packed=True, **change))
    error = rms(embedder.embed(TEXTS, normalize=False) - EXPECTED["mean"])
    assert error > 3 * TOLERANCES["tuned"] * rms(EXPECTED["mean"])


def test_the_command_embeds_each_line(bert, tmp_path):
    (tmp_path / "texts.txt").write_bytes("\ufeffCafé\r\n\r\nab c\r\n".encode())
    lines = output_of("embed", "-m", bert, "-f", tmp_path / "texts.txt").splitlines()
    embedder = packlane.load_embedder(bert)
    assert embedder.tokenize("ab") == [2, 31, 6, 3]
    vectors = np.array([json.loads(line) for line in lines], np.float32)
    np.testing.assert_array_equal(vectors, embedder.embed(["cafe", "", "ab c"]))
    assert "stdin: is empty" in error_of("embed", "-m", bert)


def test_a_long_text_is_refused_or_cut(bert):
    embedder = packlane.load_embedder(bert)
    with pytest.raises(PacklaneError, match=f"text 2: got 102 tokens; the context holds from 1 to {CONTEXT}"):
        embedder.embed(["a", "a " * 100])
    np.testing.assert_array_equal(
        embedder.embed("a " * 100, truncate=True), embedder.embed("a " * (CONTEXT - 2))
    )


def test_a_long_text_is_cut_where_the_models_authors_cut_it(bert, tmp_path):
    embedder = packlane.load_embedder(changed_copy(bert, tmp_path / "short.gguf", {MAX_LENGTH_KEY: 10}))
    np.testing.assert_array_equal(embedder.embed("a " * 20, truncate=True), embedder.embed("a " * 8))


def test_threads_that_share_an_embedder_each_get_their_own_vector(bert):
    embedder, texts = packlane.load_embedder(bert), [" ".join("ab" * count) for count in range(20)] * 5
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            np.concatenate(list(pool.map(embedder.embed, texts))), embedder.embed(texts)
        )


def test_plan_and_verify_take_an_embedding_model(bert):
    assert json.loads(output_of("plan", "-m", bert, "--json"))["context"] == CONTEXT
    assert "agree with eager execution" in output_of("verify", "-m", bert)


def test_the_wrong_kind_of_model_is_named(bert, chat_bundle, tmp_path):
    assert "use `packlane embed`" in error_of("run", "-m", bert, "-p", "a")
    with pytest.raises(PacklaneError, match="this llama model gives text, and no embeddings"):
        packlane.load_embedder(chat_bundle)
    with pytest.raises(PacklaneError, match=r"tensor 'cls\.output\.weight' is missing"):
        packlane.load_embedder(write_bert(tmp_path / "reranker.gguf", pooling=4))
    with pytest.raises(PacklaneError, match="context of 45 tokens is longer than the 44 positions"):
        packlane.load_embedder(bert, context=CONTEXT + 1)
