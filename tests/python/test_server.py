"""The server through the official client. Expected texts come from the model used alone."""

import json
import random
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import openai
import pydantic
import pytest
from agent_support import anthropic_client
from cli_support import error_of
from module_support import watch_calls
from server_support import client_of, ending_of, health, post, serve_command, serving, wait_until
from tokenizer_support import load, sentencepiece

import packlane
from packlane import Sampling
from packlane._chat.planner import ChatOptions, Planner
from packlane._runtime.reply_settings import ReplySettings
from packlane._server.bodies import MAX_BODY_BYTES
from packlane._server.completions import Completions
from packlane._server.embeddings import Embedding
from packlane._text.conversation import Prompt
from tools.oracle import streaming
from tools.oracle.embedding_fixtures import write_bert

HELLO = [{"role": "user", "content": "hello"}]
GREEDY = Sampling(temperature=0)
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of /v1/completions.


@pytest.fixture(scope="module")
def alone(chat_bundle):
    return packlane.load(chat_bundle)


@pytest.fixture(scope="module")
def batched(chat):
    return packlane.load(chat.model, slots=4)


@pytest.fixture(scope="module")
def client(batched):
    with serving(Completions(batched, "tiny")) as client:
        yield client


def chat_with(client, messages=HELLO, **parameters):
    return client.chat.completions.create(model="any", messages=messages, **{"max_tokens": 12} | parameters)


def complete(client, prompt="hello", **parameters):
    return client.completions.create(model="any", prompt=prompt, **parameters)


def streamed(chunks):
    return "".join(chunk.choices[0].delta.content for chunk in chunks if chunk.choices)


def test_a_chat_completion_whole_and_streamed(client, alone):
    expected = alone.chat(HELLO, max_tokens=12, sampling=Sampling(temperature=2, seed=1))
    whole = chat_with(client, temperature=2, seed=1)
    assert whole.choices[0].message.content == expected.text()
    assert (whole.choices[0].finish_reason, whole.model) == ("length", "tiny")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(expected.prompt_tokens), 12)
    assert chat_with(client, temperature=2, seed=4).choices[0].message.content != expected.text()

    chunks = list(
        chat_with(client, temperature=2, seed=1, stream=True, stream_options={"include_usage": True})
    )
    assert streamed(chunks) == expected.text()
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason) == ("assistant", "length")
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
    assert chat_with(client, [*HELLO, whole.choices[0].message.model_dump(), *HELLO]).choices


def test_a_stop_string_ends_the_text_even_across_tokens(client):
    letters = {str(token): 30 for token in b"abc"}
    parameters = {"logit_bias": letters, "temperature": 2, "seed": 1, "max_tokens": 40, "presence_penalty": 2}
    text = complete(client, **parameters).choices[0].text
    assert re.fullmatch("[abc]{40}", text)
    for stop in (text[20:24], text[:1], text[-3:] + "x"):
        cut = complete(client, stop=["zz", stop], **parameters).choices[0]
        assert (cut.text, cut.finish_reason) == (text.split(stop)[0], "stop" if stop in text else "length")
        chunks = complete(client, stop=stop, stream=True, **parameters)
        assert "".join(chunk.choices[0].text for chunk in chunks) == cut.text


def test_logprobs_and_penalties_follow_from_the_logits(client, alone):
    tokens, expected = alone.tokenize("hello"), []
    counts = np.zeros(alone.vocabulary_size)
    for _ in range(30):
        logits = alone.logits(tokens)[-1].astype(np.float64)
        bias = np.isin(np.arange(len(logits)), list(b"abcd")) * 50
        tokens.append(int(np.argmax(logits + bias - 0.7 * counts - 1.5 * (counts > 0))))
        counts[tokens[-1]] += 1
        expected.append(logits - np.log(np.exp(logits).sum()))
    steering = {"frequency_penalty": 0.7, "presence_penalty": 1.5, "logit_bias": dict.fromkeys(b"abcd", 50)}
    choice = complete(client, max_tokens=30, temperature=0, logprobs=2, **steering).choices[0]
    assert choice.text.encode() == bytes(tokens[-30:]) and choice.logprobs.text_offset == list(range(30))
    chosen = [row[token] for row, token in zip(expected, tokens[-30:], strict=True)]
    np.testing.assert_allclose(choice.logprobs.token_logprobs, chosen, atol=1e-4)

    first = (
        chat_with(client, logprobs=True, top_logprobs=3, logit_bias={"97": 100})
        .choices[0]
        .logprobs.content[0]
    )
    logits = alone.logits(alone.chat(HELLO).prompt_tokens)[-1].astype(np.float64)
    top = np.sort(logits - np.log(np.exp(logits).sum()))[:-4:-1]
    np.testing.assert_allclose([one.logprob for one in first.top_logprobs], top, atol=1e-4)


class Pet(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=6)
    legs: int = pydantic.Field(ge=0, le=8)
    tame: bool


@pytest.mark.parametrize("seed", range(4))
def test_a_random_model_keeps_to_a_schema(client, seed):
    reply = client.chat.completions.parse(model="any", messages=HELLO, response_format=Pet, seed=seed)
    assert isinstance(reply.choices[0].message.parsed, Pet) and reply.choices[0].finish_reason == "stop"


def test_a_schema_works_on_a_vocabulary_that_adds_a_space():
    pieces = {"\u2581": -1, "{": -1, '"': -1, "o": -1, "k": -1, "ok": -2, '{"': -2, '\u2581{"': -3}
    metadata = sentencepiece(pieces, eos_token_id=2)
    tokenizer, size = load(metadata), len(metadata["tokenizer.ggml.tokens"])
    schema = {"type": "object", "properties": {"ok": {"const": 1}}, "required": ["ok"]}
    matcher = (
        Planner(tokenizer, size)
        .plan_text(ChatOptions(json_schema=schema | {"additionalProperties": False}))
        .constraints.answer.matcher
    )
    tokens = []
    while not matcher.is_stopped():
        tokens.append(matcher.compute_logit_bias().index(200))
        assert matcher.consume_token(tokens[-1])
    assert "".join(streaming.streamed(tokenizer, [], tokens)) == '{"ok": 1}'


def test_n_choices_share_the_prompt_and_each_has_its_seed(client, alone, batched, monkeypatch):
    text = "a prompt that four choices share " * 3
    length = len(alone.chat(text).prompt_tokens)
    expected = [
        alone.chat(text, max_tokens=12, sampling=Sampling(temperature=2, seed=seed)).text()
        for seed in range(5, 11)
    ]
    prefills = []
    watch_calls(monkeypatch, batched, lambda name, _: prefills.append(name.startswith("prefill")))
    reply = chat_with(client, [{"role": "user", "content": text}], n=6, temperature=2, seed=5)
    assert [choice.message.content for choice in reply.choices] == expected and len(set(expected)) > 1
    assert reply.usage.prompt_tokens == length
    assert 1 <= sum(prefills) <= -(-length // batched._session.batch_tokens) + 1


def test_the_servers_settings_hold_where_a_request_does_not_say(chat_bundle, alone):
    hot = Sampling(temperature=2, seed=3, presence_penalty=1)
    expected = [alone.chat(HELLO, max_tokens=9, sampling=replace(hot, seed=seed)).text() for seed in (3, 4)]
    with serving(Completions(packlane.load(chat_bundle), "tiny", ReplySettings(hot, 9))) as client:
        replies = [chat_with(client, max_tokens=None, seed=seed) for seed in (None, 4)]
    assert [reply.choices[0].message.content for reply in replies] == expected and len(set(expected)) == 2


def test_echo_gives_the_log_likelihoods_that_an_evaluator_reads(client, alone):
    ids = alone.tokenize("the end of it")
    logits = alone.logits(ids).astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    ends_at_once = {str(alone._tokenizer.result().settings.stop_tokens[0]): 100}
    for biases in ({}, ends_at_once, {}):
        reply = complete(
            client, [ids, ids[:3]], echo=True, logprobs=1, max_tokens=1, temperature=0, logit_bias=biases
        )
        scores = reply.choices[0].logprobs
        assert [len(choice.logprobs.token_logprobs) for choice in reply.choices] == [len(ids) + 1, 4]
        assert scores.token_logprobs[0] is None and scores.text_offset == sorted(scores.text_offset)
        np.testing.assert_allclose(
            scores.token_logprobs[1:-1], expected[range(len(ids) - 1), ids[1:]], atol=1e-4
        )
        np.testing.assert_allclose(
            [max(top.values()) for top in scores.top_logprobs[1:]], expected.max(1), atol=1e-4
        )
    assert complete(client, "the énd", echo=True, max_tokens=0, logprobs=0).choices[0].text == "the énd"
    chunks = complete(client, "so ", echo=True, max_tokens=2, logit_bias={"97": 100}, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "so aa"


def test_a_shared_prefix_is_not_computed_again(client, alone):
    shared = list(range(40, 140))
    complete(client, [*shared, 1, 2], max_tokens=3)
    reply = complete(client, [*shared, 3, 4], max_tokens=3, temperature=0)
    assert reply.usage.prompt_tokens_details.cached_tokens == 100
    assert reply.choices[0].text == alone._start(Prompt([*shared, 3, 4]), 3, GREEDY).text()


def test_requests_that_run_together_compute_their_prefix_once(client, batched, alone, monkeypatch):
    prompts = [[*range(150, 250), 1 + index, 9] for index in range(4)]
    # The model waits until all are there, so each needs a slot of its own.
    gate = threading.Event()
    watch_calls(monkeypatch, batched, lambda *_: gate.wait(60))
    with ThreadPoolExecutor(len(prompts)) as pool:
        pending = pool.map(lambda prompt: complete(client, prompt, temperature=0), prompts)
        wait_until(lambda: health(client)["requests"] == len(prompts))
        gate.set()
        replies = list(pending)
    assert sorted(reply.usage.prompt_tokens_details.cached_tokens for reply in replies) == [0, 100, 100, 100]
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply.choices[0].text == alone._start(Prompt(prompt), 16, GREEDY).text()


def test_a_full_context_ends_the_reply(client, alone):
    reply = complete(client, [5] * (alone.context_length - 2), logit_bias={"97": 100})
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("aaa", "length")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n", 257),
        ("tool_choice", "required"),
        ("grammar", "root ::= ("),
        ("tools", [{"type": "function", "function": {"name": "f g"}}]),
        ("mirostat", 2),
        ("temperature", 3),
        ("temperature", "hot"),
        ("top_logprobs", 2),
        ("stop", [1]),
        ("messages", []),
        ("messages", [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]),
        ("messages", [{"role": "user", "content": "a" * 1000}]),
        ("response_format", {"type": "json_schema"}),
        ("response_format", {"type": "json_schema", "json_schema": {"schema": {"type": "pet"}}}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, name, value):
    with pytest.raises(openai.BadRequestError) as caught:
        chat_with(client, extra_body={name: value})
    assert (caught.value.param, caught.value.type) == (name, "invalid_request_error")
    assert name in caught.value.body["message"]


def test_bad_bodies_and_routes_get_openais_errors(client):
    def status_of(body, **options):
        response = post(client, body, **options).getresponse()
        assert json.load(response)["error"].keys() == {"message", "type", "param", "code"}
        return response.status

    for body in (b"", b"[]", b"\xff", b"[" * 10_000, b'{"prompt": "\\ud800"}', b'{"prompt": [9999]}'):
        assert status_of(body) == 400
    assert status_of(b"{}", headers={"Content-Length": MAX_BODY_BYTES + 1}) == 413
    assert status_of(iter([b" " * (MAX_BODY_BYTES + 1)])) == 413
    assert [status_of(b"{}", path=path) for path in ("/v1/no", "/health", "/v1/embeddings")] == [
        404,
        405,
        400,
    ]


def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_slot(chat_bundle, monkeypatch):
    model = packlane.load(chat_bundle)
    gate, steps = threading.Event(), []
    watch_calls(monkeypatch, model, lambda name, _: name == "decode" and (steps.append(name), gate.wait()))
    endless = {"prompt": "hello there", "max_tokens": 200, "logit_bias": {"97": 100}}
    with serving(Completions(model, "tiny"), queue=1) as client:
        try:
            running = post(client, json.dumps(endless | {"stream": True}))
            wait_until(lambda: steps)
            waiting = post(client, json.dumps(endless))
            wait_until(lambda: health(client)["requests"] == 2)
            with pytest.raises(openai.RateLimitError):
                complete(client)
            running.close()
            waiting.close()
            wait_until(lambda: health(client)["requests"] == 0)
        finally:
            gate.set()
        wait_until(lambda: health(client)["busy_slots"] == 0)
        assert len(steps) == 1 and complete(client).choices


def test_500_mixed_requests_from_16_clients_each_get_their_own_reply(client, alone, batched, monkeypatch):
    messages, root = anthropic_client(client).messages, client.base_url.join("/")

    def by_completion(text, **parameters):
        reply = complete(client, text, **parameters)
        return "".join(one.choices[0].text for one in (reply if parameters["stream"] else [reply]))

    def by_chat(text, **parameters):
        reply = chat_with(client, [{"role": "user", "content": text}], **parameters)
        return streamed(reply) if parameters["stream"] else reply.choices[0].message.content

    def by_response(text, stream, **parameters):
        reply = client.responses.create(model="any", input=text, stream=stream, extra_body=parameters)
        return "".join(getattr(event, "delta", "") for event in reply) if stream else reply.output_text

    def by_message(text, seed, **parameters):
        asked = {"model": "any", "messages": [{"role": "user", "content": text}]}
        assert messages.count_tokens(**asked).input_tokens > 0
        reply = messages.create(**asked, extra_body={"seed": seed}, **parameters)
        parts = (
            [event.delta for event in reply if event.type == "content_block_delta"]
            if parameters["stream"]
            else reply.content
        )
        return "".join(part.text for part in parts)

    routes = (by_completion, by_chat, by_response, by_message)
    generator = random.Random(0)
    cases = []
    for seed in range(500):
        text = generator.choice(["", "the same start " * 12]) + str(seed)
        route, is_streamed, count = routes[seed % 4], seed % 3 == 0, generator.randint(1, 10)
        reply = (alone.generate if route is by_completion else alone.chat)(
            text, max_tokens=count, sampling=Sampling(seed=seed)
        )
        cases.append((route, text, {"stream": is_streamed, "max_tokens": count, "seed": seed}, reply.text()))

    def answer(case):
        route, text, parameters, _ = case
        ids = client.post(f"{root}tokenize", body={"content": text}, cast_to=object)["tokens"]
        assert client.post(f"{root}detokenize", body={"tokens": ids}, cast_to=object)["content"] == text
        return route(text, **parameters)

    functions = set()
    watch_calls(monkeypatch, batched, lambda name, _: functions.add(name))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(answer, cases)) == [case[-1] for case in cases]
    assert "decode_slots" in functions


def test_embeddings(tmp_path):
    embedder = packlane.load_embedder(write_bert(tmp_path / "bert.gguf", packed=True))
    expected = embedder.embed(["ab c", "d"])
    with serving(Embedding(embedder, "tiny")) as client:
        for options in (
            {"input": ["ab c", "d"]},
            {"input": embedder.tokenize("ab c"), "encoding_format": "float"},
        ):
            reply = client.embeddings.create(model="any", **options)
            np.testing.assert_array_equal([one.embedding for one in reply.data], expected[: len(reply.data)])
        assert reply.usage.prompt_tokens == 5
        for name, value in (("dimensions", 8), ("input", "a " * 100), ("input", [])):
            with pytest.raises(openai.BadRequestError, match=name):
                client.embeddings.create(model="any", **{"input": "a", name: value})


def test_the_command_binds_to_loopback_and_takes_keys(chat_bundle):
    with serve_command("-m", chat_bundle, "--api-key", "k", "--api-key", "l") as (server, url):
        assert [model.id for model in client_of(url, "k").models.list()] == ["a bundle"]
        assert chat_with(client_of(url, "l")).choices and health(client_of(url))["status"] == "ok"
        for call in (chat_with, lambda client: client.models.list()):
            with pytest.raises(openai.AuthenticationError):
                call(client_of(url, "wrong"))
        assert "in use" in error_of("serve", "-m", chat_bundle, "--port", client_of(url).base_url.port)
        server.send_signal(signal.SIGINT)
        assert ending_of(server) == ([], 0)
