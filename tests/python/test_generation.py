"""Generating through the Python API."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from gguf_support import changed_copy

import packlane
from packlane import PacklaneError, Sampling
from tools.generated_models import GeneratedModel, write_model

GREEDY = Sampling(temperature=0)


@pytest.fixture(scope="module")
def model(chat_bundle):
    return packlane.load(chat_bundle)


def test_greedy_tokens_are_the_peaks_of_the_logits(model):
    reply = model.generate("hello there", max_tokens=12, sampling=GREEDY)
    pieces = list(reply)
    assert reply.text() == "".join(pieces) and (len(reply.tokens), reply.stop_reason) == (12, "max_tokens")
    logits = model.logits(reply.prompt_tokens + reply.tokens[:-1])
    assert logits[-12:].argmax(axis=1).tolist() == reply.tokens


def test_a_seed_repeats_a_reply(model):
    def tokens(seed):
        reply = model.generate("hello there", max_tokens=16, sampling=Sampling(temperature=3, seed=seed))
        reply.text()
        return reply.tokens

    assert tokens(1) == tokens(1) != tokens(2)
    assert tokens(-5) == tokens(-5) and tokens(-1) != tokens(-1)


def test_the_files_sampling_is_the_default(chat, model, tmp_path):
    stated = {
        "general.sampling.temp": 7.0,
        "general.sampling.top_k": 3,
        "general.sampling.min_p": 0.0,
        "general.sampling.top_p": 9.0,
    }
    own = packlane.load(changed_copy(chat.model, tmp_path / "model.gguf", stated))

    def text(loaded, **settings):
        return loaded.generate("hello", max_tokens=16, sampling=Sampling(seed=1, **settings)).text()

    assert text(own) == text(model, temperature=7, top_k=3, min_p=0) != text(model)
    assert text(own, temperature=0.8, top_k=40, min_p=0.05) == text(model)


def test_threads_that_share_a_model_each_get_their_own_results(model):
    def results(number):
        pieces = list(
            model.generate(f"text {number}", max_tokens=6, sampling=Sampling(temperature=3, seed=number))
        )
        return pieces, model.logits([number] * 9, stepwise=number % 2).tobytes()

    alone = list(map(results, range(60)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(results, range(60))) == alone


@pytest.mark.parametrize("options", [{}, {"kernels": "portable"}], ids=str)
def test_a_text_that_overflows_the_cache_spoils_no_later_one(options, tmp_path):
    """Only token 5 has the feature that the values magnify past the range of f16."""
    write_model(GeneratedModel(layers=1, weight_type="F32", context=32), tmp_path / "plain.gguf")
    stored = {
        tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(tmp_path / "plain.gguf").tensors
    }
    stored["token_embd.weight"][:, 0] = np.arange(301) == 5
    stored["blk.0.attn_v.weight"][:, 0] = 1e9
    loaded = packlane.load(
        changed_copy(tmp_path / "plain.gguf", tmp_path / "model.gguf", tensors=stored), **options
    )
    expected = loaded.logits([1, 2, 3], stepwise=True)
    with pytest.raises(PacklaneError, match="NaN or infinite"):
        loaded.logits([1, 2, 3, 4, 5])
    np.testing.assert_array_equal(loaded.logits([1, 2, 3], stepwise=True), expected)


def test_a_cached_prefix_is_not_run_again_and_changes_nothing(model, chat_bundle):
    model.generate("hello there, in the end", max_tokens=4, sampling=GREEDY).text()
    reply = model.generate("hello there, again", max_tokens=8, sampling=GREEDY)
    fresh = packlane.load(chat_bundle).generate("hello there, again", max_tokens=8, sampling=GREEDY)
    assert reply.text() == fresh.text()
    assert (reply.cached_tokens, fresh.cached_tokens) == (len(model.tokenize("hello there,")), 0)
    model.logits([9] * 20)
    assert model.generate("hello there, again").cached_tokens == 0


def test_a_full_context_ends_the_reply(model):
    prompt = "a" * 1000
    with pytest.raises(PacklaneError, match="context"):
        model.generate(prompt)
    while len(model.tokenize(prompt)) > model.context_length - 2:
        prompt = prompt[1:]
    reply = model.generate(prompt, sampling=GREEDY)
    reply.text()
    assert reply.stop_reason == "context_full"


def test_a_reply_cannot_go_on_after_another_call(model):
    first = model.generate("one", sampling=GREEDY)
    next(first)
    model.logits([1, 2, 3])
    with pytest.raises(PacklaneError, match="later call"):
        first.text()


def test_bad_arguments_are_named(chat, model):
    with pytest.raises(PacklaneError, match="271"):
        model.logits([1, 271])
    with pytest.raises(PacklaneError, match=r"top.p"):
        model.generate("x", sampling=Sampling(top_p=1.5))
    with pytest.raises(PacklaneError, match="contxt"):
        packlane.load(chat.model, contxt=8)


def test_a_program_that_still_holds_a_model_exits_quietly(chat_bundle):
    program = (
        "import packlane, sys; model = packlane.load(sys.argv[1]); model.generate('a', max_tokens=2).text()"
    )
    result = subprocess.run([sys.executable, "-c", program, chat_bundle], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_token_that_the_file_suppresses_is_never_generated(scripted, tmp_path):
    greedy = packlane.Sampling(temperature=0)
    (token,) = packlane.load(scripted).generate("a", max_tokens=1, sampling=greedy).text()
    suppressed = {"tokenizer.ggml.suppress_tokens": packlane.load(scripted).tokenize(token)[-1:]}
    model = packlane.load(changed_copy(scripted, tmp_path / "model.gguf", suppressed))
    assert token not in model.generate("a", max_tokens=9, sampling=greedy).text()
