"""Speculation changes no token, whatever the source of its guesses and the kind of the model's state."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from cli_support import error_of, rms, run_packlane
from gguf_support import changed_copy
from module_support import forget_everything, needs_exact_kernels
from server_support import serving

import packlane
from packlane import PacklaneError, Sampling, Speculation, _core
from packlane._server.completions import Completions
from packlane._text.conversation import Prompt
from tools.generated_models import GeneratedModel, write_model
from tools.model_lists import Sizes, delta_net

pytestmark = needs_exact_kernels

VOCABULARY = 272
WINDOWED = GeneratedModel(
    architecture="gemma3",
    layers=2,
    head_size=32,
    context=1024,
    vocabulary=VOCABULARY,
    tokenizer=True,
    keys={"attention.sliding_window": 24, "attention.sliding_window_pattern": 2},
)
RECURRENT = delta_net(
    "qwen35", Sizes(layers=4, vocabulary=VOCABULARY), predicts=True, tokenizer=True, weight_type="F32"
)
OPTIONS = {"windowed": {"slots": 3}, "recurrent": {"slots": 3, "prediction_head": True}}
PLAIN = Speculation(type="none")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speculation")
    for name, model in {"windowed": WINDOWED, "recurrent": RECURRENT}.items():
        write_model(model, folder / f"{name}.gguf")
    return {name: folder / f"{name}.gguf" for name in OPTIONS}


@pytest.fixture(scope="module")
def bundles(files):
    return {
        name: packlane.compile(file, file.with_suffix(""), **OPTIONS[name]) for name, file in files.items()
    }


def reply_to(model, prompt, length, sampling):
    reply = model._start(Prompt(prompt), length, sampling)
    reply.text()
    return reply


@pytest.mark.parametrize(
    ("kind", "source", "draft"),
    [
        ("windowed", "ngram", None),
        ("windowed", "draft-simple", "windowed"),
        ("windowed", "draft-simple", "recurrent"),
        ("recurrent", "ngram", None),
        ("recurrent", "draft-mtp", None),
        ("recurrent", "draft-simple", "recurrent"),
    ],
)
def test_any_requests_get_the_tokens_that_they_would_without_it(kind, source, draft, bundles):
    speculation = Speculation(type=source, draft_model=bundles.get(draft), min_draft=3)
    model, plain = (
        packlane.load(bundles[kind], speculation=speculation),
        packlane.load(bundles[kind], speculation=PLAIN),
    )
    generator = random.Random(3)
    texts, replies = [generator.choices(range(9), k=200)], []
    for seed in range(5):
        requests = [
            (
                generator.choice(texts)[: generator.choice([150, 700])]
                + generator.choices(range(9), k=count),
                generator.choice([1, 2, 90]),
                Sampling(
                    temperature=generator.choice([0, 1]),
                    top_k=3,
                    seed=seed,
                    repeat_penalty=generator.choice([1, 1.1]),
                ),
            )
            for count in range(generator.randint(1, 4))
        ]
        with ThreadPoolExecutor(len(requests)) as pool:
            latest = list(pool.map(lambda request: reply_to(model, *request), requests))
        for request, reply in zip(requests, latest, strict=True):
            forget_everything(plain)
            assert reply.tokens == reply_to(plain, *request).tokens
            texts.append(request[0] + reply.tokens)
        replies += latest
    drafted, accepted = (
        sum(getattr(reply, f"{count}_tokens") for reply in replies) for count in ("drafted", "accepted")
    )
    # A model that drafts for itself, with the same random numbers, is right up to a stop token.
    assert drafted > 0 and (accepted > 0.9 * drafted or draft != kind)


def test_a_draft_never_passes_the_context_or_a_stop(scripted):
    model = packlane.load(scripted, speculation=Speculation(min_draft=15), context=32)
    greedy = Sampling(temperature=0)
    a, b, c, x = model.tokenize("abcx")[-4:]
    reply = reply_to(model, [x, x, a, b, c, x, b, x, x, a], None, greedy)
    assert (reply.tokens, reply.stop_reason) == ([b, c], "stop_token")
    assert reply.accepted_tokens == 1 < reply.drafted_tokens
    reply = reply_to(model, [a, b, c] * 10 + [a], None, greedy)
    assert (reply.tokens, reply.stop_reason) == ([b, c], "context_full")


def test_schemas_stops_and_logprobs_are_as_without_it(bundles):
    schema = {"type": "array", "items": {"enum": ["ab", "ac"]}, "minItems": 20, "maxItems": 20}
    answers = []
    for speculation in (PLAIN, Speculation(min_draft=5)):
        with serving(
            Completions(packlane.load(bundles["windowed"], speculation=speculation), "tiny")
        ) as client:
            answers.append(
                [
                    client.chat.completions.create(
                        model="tiny",
                        messages=[{"role": "user", "content": "ab"}],
                        response_format={
                            "type": "json_schema",
                            "json_schema": {"name": "list", "schema": schema},
                        },
                        seed=1,
                        logprobs=True,
                        stop=stop,
                    ).choices[0]
                    for stop in (None, ['"ab","ab","a', '"ac","ac","a'])
                ]
            )
    assert answers[0] == answers[1]
    whole, stopped = (answer.message.content for answer in answers[1])
    assert len(json.loads(whole)) == 20 and whole.startswith(stopped)


def test_the_prediction_head_is_one_more_layer_over_joined_rows(files, bundles, tmp_path):
    """The twin has only that layer, and its embedding holds the rows that NumPy has joined."""
    model, tokens = packlane.load(bundles["recurrent"]), random.Random(0).choices(range(VOCABULARY), k=15)
    capacity = model._session.step_rows
    span = np.zeros(2 + 2 * capacity, np.int32)
    span[1], span[2 + capacity :] = len(tokens) - 1, range(capacity)
    hidden = model._module.call("decode_rows", [np.resize(tokens, capacity), span])[1][
        : len(tokens) - 1
    ].copy()
    model._session.append(1, tokens[:-1])
    logits, _ = model._module.call("draft", [tokens[-1:], hidden[-1:], [len(tokens) - 1, 1, 1]])

    weights = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(files["recurrent"]).tensors}

    def normed(rows, name):
        return (
            rows / np.sqrt(np.mean(rows**2, 1, keepdims=True) + 1e-6) * weights[f"blk.4.nextn.{name}.weight"]
        )

    earlier = np.vstack([np.zeros_like(hidden[:1]), hidden])
    joined = np.hstack([normed(weights["token_embd.weight"][tokens], "enorm"), normed(earlier, "hnorm")])
    tensors = dict.fromkeys(weights) | {
        name.replace("blk.4", "blk.0"): values
        for name, values in weights.items()
        if name.startswith("blk.4.") and "nextn" not in name
    }
    tensors["token_embd.weight"] = np.resize(
        joined @ weights["blk.4.nextn.eh_proj.weight"].T, (VOCABULARY, 64)
    )
    tensors["output.weight"] = weights["token_embd.weight"]
    tensors["output_norm.weight"] = weights["blk.4.nextn.shared_head_norm.weight"]
    keys = {"qwen35.block_count": 1, "qwen35.nextn_predict_layers": 0, "qwen35.full_attention_interval": 1}
    twin = changed_copy(files["recurrent"], tmp_path / "twin.gguf", keys, tensors)
    expected = _core.eager_logits(_core.GgufFile(twin), _core.CompileOptions(), list(range(len(tokens))))
    assert rms(logits[0] - expected[-VOCABULARY:]) < 0.005 * rms(logits)


def test_the_command_reports_acceptance(bundles):
    flags = ["run", "-m", bundles["windowed"], "-p", "abababab", "-n", 20, "--temp", 0]
    drafting = run_packlane(*flags, "-md", bundles["windowed"], "--draft-min", 4, "--draft-max", 4)
    plain = run_packlane(*flags, "--spec-type", "none")
    assert drafting.stdout == plain.stdout != ""
    assert "tokens/s; drafts: 15 of 15 tokens accepted" in drafting.stderr and "drafts" not in plain.stderr


def test_a_source_that_cannot_be_had_is_refused(files, bundles, scripted):
    assert "needs a draft model" in error_of(
        "run", "-m", bundles["windowed"], "-p", "a", "--spec-type", "draft-simple"
    )
    for model, speculation, cause in [
        (files["windowed"], Speculation(type="draft-mtp"), "has no head for multi-token prediction"),
        (bundles["windowed"], Speculation(type="eagle"), "must be one of none, ngram, "),
        (
            bundles["windowed"],
            Speculation(min_draft=9, max_draft=8),
            "shortest draft must be from 0 to the longest, 8",
        ),
        (scripted, Speculation(draft_model=bundles["windowed"]), "has another vocabulary"),
    ]:
        with pytest.raises(PacklaneError, match=cause):
            packlane.load(model, speculation=speculation)
