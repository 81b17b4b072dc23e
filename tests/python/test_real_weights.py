"""Converted checkpoints against what transformers computes from them."""

import numpy as np
import pytest
from hub_support import downloaded

import packlane
from tools.oracle.make_fixtures import FIXTURE_FOLDER


def test_a_cross_encoder_gives_the_scores_of_transformers():
    expected = {
        "Berlin had a population of 3,520,031 registered inhabitants "
        "in an area of 891.82 square kilometers.": 8.607,
        "Berlin is well known for its museums.": -4.320,
        "Bananas are yellow.": -11.066,
        "": -9.262,
    }
    reranker = packlane.load_reranker(downloaded("cross-encoder/ms-marco-MiniLM-L6-v2"))
    scores = reranker.score("How many people live in Berlin?", list(expected))
    np.testing.assert_allclose(scores, list(expected.values()), atol=0.1)


@pytest.mark.slow
def test_a_unigram_model_gives_the_vectors_of_transformers():
    stored = np.load(FIXTURE_FOLDER / "multilingual_minilm.npz")
    expected = stored["vectors"].astype(np.float32)
    model = downloaded("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    vectors = packlane.load_embedder(model).embed(stored["texts"].tolist())
    assert min((vectors * expected).sum(1) / np.linalg.norm(expected, axis=1)) > 0.999
