"""What real clients send, and what reaches them for every kind of token."""

import json

import numpy as np
import openai
import pydantic
import pytest
from cli_support import error_of
from gguf_support import changed_copy
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings
from server_support import client_of, post, serve_command, serving

import packlane
from packlane._server.completions import Completions
from packlane._server.embeddings import Embedding
from tools.oracle.embedding_fixtures import write_bert

HELLO = [{"role": "user", "content": "hello"}]
REPLY = "w1 w2abc"
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of /v1/completions.


class Answer(pydantic.BaseModel):
    is_right: bool


@pytest.fixture(scope="module")
def client(scripted):
    with serving(Completions(packlane.load(scripted), "tiny")) as client:
        yield client


def said(client, messages=HELLO, **body):
    return (
        client.chat.completions.create(model="any", messages=messages, extra_body=body)
        .choices[0]
        .message.content
    )


def langchain_settings(client):
    return {
        "base_url": str(client.base_url),
        "api_key": "none",
        "http_client": openai.DefaultHttpxClient(trust_env=False),
    }


def test_a_chat_drops_the_space_before_its_first_word_and_a_completion_keeps_it(client):
    chunks = list(client.chat.completions.create(model="any", messages=HELLO, stream=True, logprobs=True))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == REPLY
    for choice in (chunk.choices[0] for chunk in chunks):
        assert (
            bytes(byte for one in choice.logprobs.content for byte in one.bytes).decode()
            == choice.delta.content
        )
    assert client.completions.create(model="any", prompt="hello").choices[0].text == " " + REPLY


@pytest.mark.parametrize(("start", "rest"), [("a", "bc"), ("hello", " " + REPLY), ("", REPLY)])
def test_the_assistants_last_message_is_continued(client, start, rest):
    assert said(client, [*HELLO, {"role": "assistant", "content": start}]) == rest


@pytest.mark.parametrize("is_streamed", [False, True])
def test_each_prompt_of_a_list_gets_its_choice(client, is_streamed):
    reply = client.completions.create(model="any", prompt=["hello", "a", "b"], stream=is_streamed)
    texts = ["", "", ""]
    for choice in (choice for part in (reply if is_streamed else [reply]) for choice in part.choices):
        texts[choice.index] += choice.text
    assert texts == [" " + REPLY, "bc", "c"]
    assert is_streamed or reply.usage.completion_tokens == 6 + 3 + 2


def test_logprobs_end_with_the_text_and_name_a_control_token(client):
    cut = client.completions.create(model="any", prompt="hello", stop="ab", logprobs=0).choices[0]
    assert (cut.text, cut.logprobs.tokens, cut.logprobs.text_offset) == (" w1 w2", [" w1", " w2"], [0, 3])
    marked = client.completions.create(model="any", prompt="x", logprobs=1).choices[0]
    assert (marked.text, marked.logprobs.tokens) == ("c", ["<|mark|>", "c"])


def test_a_stop_string_may_spell_a_control_token(client):
    choice = client.completions.create(model="any", prompt="x", stop="<|mark|>").choices[0]
    assert (choice.text, choice.finish_reason) == ("", "stop")


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # The client warns of its own parsed message.
def test_the_messages_that_the_client_returns_can_be_sent_back(client):
    completions = client.chat.completions
    parsed = completions.parse(model="any", messages=HELLO, response_format=Answer).choices[0].message
    with completions.stream(model="any", messages=HELLO) as stream:
        gathered = stream.get_final_completion().choices[0].message
    for message in (parsed, gathered, parsed.model_dump(), gathered.model_dump()):
        assert said(client, [*HELLO, message, *HELLO]) == REPLY


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": None, "name": None, "tool_calls": None, "tool_call_id": None},
        {
            "role": "assistant",
            "content": "a",
            "reasoning_content": "b",
            "reasoning": {"id": 1},
            "tool_calls": [],
        },
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "b"}, {"type": "refusal", "refusal": "no"}],
        },
        {
            "role": "system",
            "content": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}],
        },
        {"role": "user", "content": ["a"], "id": "7", "images": [], "cache_control": {"type": "ephemeral"}},
    ],
)
def test_a_harmless_shape_of_message_is_taken(client, message):
    assert said(client, [*HELLO, message, *HELLO]) == REPLY


@pytest.mark.parametrize(
    "body",
    [
        {"max_tokens": -1, "top_k": -1, "repeat_last_n": 8, "seed": -5},
        {"cache_prompt": True, "keep_alive": "5m", "store": True, "mirostat": 0, "mirostat_tau": 5},
        {"top_k": 40.0, "n_predict": -1, "typical_p": 1.0, "logit_bias": [], "stop": [], "tools": []},
        {"stream_options": {"include_obfuscation": True}, "reasoning_effort": "low", "repetition_penalty": 1},
    ],
    ids=lambda body: next(iter(body)),
)
def test_a_parameter_that_asks_for_nothing_is_taken(client, body):
    assert said(client, **body) == REPLY


def test_json_object_takes_a_schema(client):
    response_format = {"type": "json_object", "schema": {"const": {"a": 1}}}
    assert json.loads(said(client, response_format=response_format)) == {"a": 1}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"functions": [{"name": "f"}]}, "parameter 'functions' is not supported; leave it out, or give []"),
        ({"stop": ["a"] * 17}, "stop: List should have at most 16 items, not 17"),
        ({"max_completion_tokens": -2}, "max_completion_tokens: Input should be greater than or equal to -1"),
        ({"messages": [{"role": "user"}]}, "messages.0: a user message needs content"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{}]}]},
            "messages: a tool call needs a name: {}",
        ),
    ],
)
def test_a_refusal_says_what_is_wrong(client, body, message):
    with pytest.raises(openai.BadRequestError) as caught:
        said(client, **body)
    assert caught.value.body["message"] == message


def test_langchain_chats_streams_and_completes(client):
    model = ChatOpenAI(model="any", max_tokens=50, stream_usage=True, **langchain_settings(client))
    first = model.invoke([("system", "be brief"), ("user", "hello")])
    assert first.content == REPLY
    assert (
        "".join(chunk.content for chunk in model.stream([("user", "hello"), first, ("user", "more")]))
        == REPLY
    )
    assert isinstance(model.with_structured_output(Answer).invoke("hello"), Answer)
    assert OpenAI(model="any", **langchain_settings(client)).batch(["a", "b"]) == ["bc", "c"]


def test_langchain_gets_the_models_own_vectors_and_foreign_ids_are_refused(tmp_path):
    embedder = packlane.load_embedder(write_bert(tmp_path / "bert.gguf", packed=True))
    with serving(Embedding(embedder, "tiny")) as client:
        model = OpenAIEmbeddings(model="any", check_embedding_ctx_length=False, **langchain_settings(client))
        np.testing.assert_array_equal(model.embed_documents(["ab c", "d"]), embedder.embed(["ab c", "d"]))
        for ids in ([[15339, 1917]], [[7, 8]], [2, 7], [2, 15339, 3]):
            with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
                client.embeddings.create(model="any", input=ids)


def test_a_model_without_a_pooling_is_served_only_with_one(tmp_path):
    model = write_bert(tmp_path / "bert.gguf", pooling=None, packed=True)
    assert "--pooling" in error_of("serve", "-m", model, "--port", "0")
    with serve_command("-m", model, "--pooling", "CLS") as (_, url):
        served = client_of(url).embeddings.create(model="any", input="ab").data[0].embedding
    np.testing.assert_array_equal([served], packlane.load_embedder(model).embed("ab", pooling="cls"))


def test_a_damaged_weight_gives_an_error_and_no_vector(tmp_path):
    whole = write_bert(tmp_path / "whole.gguf", packed=True)
    bias = np.where(np.arange(160) == 7, np.nan, 0).astype(np.float32)
    embedder = packlane.load_embedder(
        changed_copy(whole, tmp_path / "bert.gguf", tensors={"blk.0.ffn_up.bias": bias})
    )
    with pytest.raises(packlane.PacklaneError, match="weights may be damaged"):
        embedder.embed("ab")
    with serving(Embedding(embedder, "tiny")) as client:
        response = post(client, {"input": "ab"}, "/v1/embeddings").getresponse()
        assert response.status == 500 and b"weights may be damaged" in response.read()
