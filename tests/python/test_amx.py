"""Whole models on the AMX core: on the stand-in for its instructions, and on a CPU that has them."""

import random

import numpy as np
import pytest
from cli_support import rms, slow
from module_support import forget_everything

import packlane
from packlane import Sampling, Speculation, _core
from packlane._text.conversation import Prompt
from tools.oracle.make_fixtures import load_fixture


@pytest.fixture(params=["x86-64-v3-amx-emulated", "x86-64-v4-amx"])
def target(request):
    if request.param not in _core.target_names() or not _core.host_can_run(request.param):
        pytest.skip(f"this machine cannot run {request.param}")
    return request.param


@pytest.mark.parametrize(
    "name", ["gpt-oss", *slow("q6_k_every_type", "iq2_s_codebooks", "q3_k_few_bits", "gemma4", "deepseek2")]
)
def test_a_prompt_is_nearer_to_f32_than_with_8_bit_activations(name, target, tmp_path):
    fixture = load_fixture(name, tmp_path)
    model = packlane.load(fixture.model, target=target)
    prompt, stepwise = (
        model.logits(fixture.tokens, stepwise=way) - fixture.f32_logits for way in (False, True)
    )
    assert np.median(list(map(rms, prompt))) < np.median(list(map(rms, stepwise)))


def test_a_seeded_reply_does_not_depend_on_what_ran_before(target, chat):
    model = packlane.load(chat.model, target=target, context=400, speculation=Speculation(min_draft=2))
    session, tokens = model._session, random.Random(0).choices(range(256), k=150)
    whole = session.append(0, tokens).copy()
    for cut in (1, 17, 149):
        session.memory.keep_prefix(0, cut)
        session.prefill(0, tokens[cut : cut + 3])
        session.memory.keep_prefix(0, cut)
        while cut < len(tokens):
            cut += (batch := session.prefill(0, tokens[cut:])).count
        np.testing.assert_array_equal(batch.logits, whole)

    def answer(prompt, sampling):
        reply = model._start(Prompt(prompt), 30, sampling)
        reply.text()
        return reply

    seeded = Sampling(seed=1)
    longer = tokens + answer(tokens, seeded).tokens + [1]
    again = answer(longer, seeded)
    assert again.cached_tokens == len(tokens)
    # Without a seed, the rows of a reply are good enough.
    assert answer(longer + again.tokens, Sampling()).cached_tokens == len(longer) + len(again.tokens) - 1
    assert answer(longer, seeded).tokens == again.tokens
    forget_everything(model)
    assert answer(longer, seeded).tokens == again.tokens
