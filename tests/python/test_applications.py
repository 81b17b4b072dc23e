"""An agent and a retrieval application, written with LangChain, on one server with three real models."""

import numpy as np
import openai
import pytest
from hub_support import downloaded
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from server_support import client_of, serve_command

CHAT = "ibm-granite/granite-4.0-350m"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NOTES = [
    "The office kitchen is cleaned on Fridays.",
    "Visitors must sign in at the front desk.",
    "The guest network is called Tulip42.",
    "The guest network is switched off at night.",
]


@pytest.fixture(scope="module")
def url():
    for name in (CHAT, EMBEDDER, RERANKER):
        downloaded(name)
    with serve_command(CHAT, "-hf", EMBEDDER, RERANKER, "-c", 1024, "--temp", 0, "-n", 60) as (_, url):
        yield url


def connection(url):
    return {"base_url": url, "api_key": "none", "http_client": openai.DefaultHttpxClient(trust_env=False)}


@tool
def get_temperature(city: str) -> str:
    """Get the current temperature in a city."""
    return {"Oslo": "17 degrees"}[city]


@pytest.mark.parametrize("api", [{"streaming": True}, {"use_responses_api": True}])
def test_an_agent_calls_its_tool_and_reports_the_result(url, api):
    model = ChatOpenAI(model=CHAT, **connection(url), **api).bind_tools([get_temperature])
    messages = [HumanMessage("What is the temperature in Oslo?")]
    while (reply := model.invoke(messages)).tool_calls and len(messages) < 6:
        messages += [reply, *map(get_temperature.invoke, reply.tool_calls)]
    assert len(messages) == 3 and "17" in reply.text


def test_a_question_is_answered_from_the_note_that_retrieval_finds(url):
    question = "What is the name of the wifi for guests?"
    embedder = OpenAIEmbeddings(model=EMBEDDER, check_embedding_ctx_length=False, **connection(url))
    likeness = np.array(embedder.embed_documents(NOTES)) @ embedder.embed_query(question)
    candidates = [NOTES[index] for index in np.argsort(likeness)[-2:]]
    assert set(candidates) == set(NOTES[2:])
    asked = {
        "model": RERANKER,
        "query": question,
        "documents": candidates,
        "top_n": 1,
        "return_documents": True,
    }
    (best,) = client_of(url).post("/rerank", body=asked, cast_to=object)["results"]
    assert best["document"]["text"] == candidates[best["index"]] == NOTES[2]
    reply = ChatOpenAI(model=CHAT, **connection(url)).invoke(f"{best['document']['text']}\n\n{question}")
    assert "Tulip42" in reply.text


def test_a_name_chooses_among_the_models(url):
    client = client_of(url)
    assert [model.id for model in client.models.list()] == [CHAT, EMBEDDER, RERANKER]
    assert client.embeddings.create(model="text-embedding-3-small", input="a").model == EMBEDDER
    with pytest.raises(openai.BadRequestError, match=f"{CHAT} serves only"):
        client.embeddings.create(model=CHAT, input="a")

    def tokenize(**body):
        return client.post(
            str(client.base_url.join("/tokenize")), body={"content": "hello", **body}, cast_to=object
        )

    assert tokenize(model=EMBEDDER, add_special=True)["tokens"] == [101, 7592, 102]
    assert tokenize(with_pieces=True)["tokens"] == [{"id": 15339, "piece": "hello"}]
    with pytest.raises(openai.NotFoundError, match="there is no model 'other', only"):
        tokenize(model="other")
