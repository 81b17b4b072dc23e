"""States that cannot be rewound everywhere never give other results than a fresh start."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cli_support import rms
from module_support import forget_everything, needs_exact_kernels, watch_calls

import packlane
from packlane import _core
from packlane._text.conversation import Prompt
from tools.generated_models import SHAPES, GeneratedModel, write_model
from tools.model_lists import Sizes, delta_net

WINDOWED = GeneratedModel(
    architecture="gemma3",
    layers=2,
    head_size=32,
    context=2048,
    tokenizer=True,
    keys={"attention.sliding_window": 24, "attention.sliding_window_pattern": 2},
)
SEEDED = packlane.Sampling(temperature=1.5, seed=1)


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    path = tmp_path_factory.mktemp("windowed") / "model.gguf"
    write_model(WINDOWED, path)
    return path


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    path = tmp_path_factory.mktemp("recurrent") / "model.gguf"
    write_model(delta_net("qwen35", Sizes(layers=4, vocabulary=WINDOWED.vocabulary), tokenizer=True), path)
    return path


def random_tokens(generator, count):
    return generator.choices(range(5, WINDOWED.vocabulary), k=count)


def test_rings_need_under_a_quarter_of_the_memory_of_gemma_3(tmp_path):
    shape = SHAPES["gemma-3-1b"]
    # The caches do not depend on these sizes.
    write_model(replace(shape, width=32, feed_forward_width=32, vocabulary=32), tmp_path / "model.gguf")
    plan = _core.plan_memory(_core.GgufFile(tmp_path / "model.gguf"), _core.CompileOptions(context=32768))
    assert plan.cache_bytes < shape.layers * 2 * shape.kv_heads * 32768 * shape.head_size * 2 / 4


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"kernels": "portable"}, 0.002),
        ({}, 0.05),
        ({"cache_type_k": "q8_0", "cache_type_v": "turbo8"}, 0.05),
        pytest.param({"kernels": "portable", "cache_type_k": "q8_0"}, 0.02, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_logits_are_right_far_past_the_window(options, tolerance, windowed):
    tokens = random_tokens(random.Random(0), 900)
    # One eager batch has room for every position.
    eager = _core.eager_logits(_core.GgufFile(windowed), _core.CompileOptions(), tokens)
    expected = np.reshape(eager, (len(tokens), -1))[600:]
    model = packlane.load(windowed, **options)
    assert not model._session.memory.can_rewind_anywhere
    for stepwise in (False, True):
        assert rms(model.logits(tokens, stepwise=stepwise)[600:] - expected) < tolerance * rms(expected)


@needs_exact_kernels
@pytest.mark.parametrize("kind", ["windowed", "recurrent"])
def test_a_turn_costs_only_its_new_tokens_and_an_edit_gives_a_fresh_reply(kind, request):
    model, fresh = (packlane.load(request.getfixturevalue(kind), slots=3) for _ in range(2))

    def answer(messages):
        reply = model.chat(messages, max_tokens=300, sampling=SEEDED)
        forget_everything(fresh)
        assert reply.text() == fresh.chat(messages, max_tokens=300, sampling=SEEDED).text()
        return reply

    messages, earlier = [], 0
    for turn in range(3):
        messages.append({"role": "user", "content": f"question {turn} " * 25})
        reply = answer(messages)
        assert reply.cached_tokens >= earlier - 16
        earlier = len(reply.prompt_tokens)
        # As when a template drops the reasoning, the next prompt lacks the reply's own tokens.
        messages.append({"role": "assistant", "content": "an answer"})
    messages[0]["content"] += "edited"
    assert answer(messages[:-1]).cached_tokens < earlier / 2


@needs_exact_kernels
@pytest.mark.parametrize(
    ("kind", "options"),
    [("windowed", {}), ("windowed", {"cache_type_k": "q4_0"}), ("recurrent", {})],
    ids=str,
)
def test_any_history_of_requests_gives_the_replies_of_a_fresh_start(kind, options, request, monkeypatch):
    model, fresh = (packlane.load(request.getfixturevalue(kind), slots=3, **options) for _ in range(2))
    functions = set()
    watch_calls(monkeypatch, model, lambda name, _: functions.add(name))
    generator = random.Random(1)
    texts = [random_tokens(generator, 300)]
    for _ in range(40):
        earlier = generator.choice(texts[-4:])
        kept = generator.choice([len(earlier), len(earlier) - 1, generator.randrange(1, len(earlier))])
        prompt = earlier[: min(kept, 1200)] + random_tokens(generator, generator.choice([0, 1, 9, 150]))
        length = generator.choice([3, 220])
        reply = model._start(Prompt(prompt), length, SEEDED)
        if generator.random() < 0.2:
            # The next request cuts this one short.
            next(reply, None)
        else:
            reply.text()
        forget_everything(fresh)
        expected = fresh._start(Prompt(prompt), len(reply.tokens), SEEDED)
        expected.text()
        assert reply.tokens == expected.tokens
        texts += [prompt + reply.tokens, prompt][: generator.randint(1, 2)]
    assert {"save_state", "load_state", "copy_slot"} <= functions


@needs_exact_kernels
def test_requests_that_share_a_recurrent_models_steps_get_their_own_replies(recurrent):
    model, generator = packlane.load(recurrent, slots=3), random.Random(2)
    shared = random_tokens(generator, 150)
    prompts = [shared + random_tokens(generator, count) for count in (1, 40, 140, 7, 0)]

    def answer(prompt):
        return model._start(Prompt(prompt), 60, SEEDED).text()

    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(answer, prompts))
    for prompt, reply in zip(prompts, together, strict=True):
        forget_everything(model)
        assert answer(prompt) == reply


def test_calls_without_results_do_not_share_their_inputs(recurrent):
    """IREE may still be running such a call when the next one is made."""
    module = packlane.load(recurrent, slots=3)._module
    shapes = [state.shape for state in module.call("save_state", [[0]])]
    inputs = [[np.full(shape, number, np.float32) for shape in shapes] for number in range(4)]
    for turn in range(3000):
        for slot in range(3):
            module.call("load_state", [*inputs[(turn + slot) % 4], [slot]])
        for slot in range(3):
            assert all((state == (turn + slot) % 4).all() for state in module.call("save_state", [[slot]]))
