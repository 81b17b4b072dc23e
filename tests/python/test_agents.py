"""Tools and thoughts through the Python API, the three official clients, the terminal and the page."""

import json
import shutil
import time

import anthropic
import openai
import pytest
from agent_support import ANSWER, THOUGHT, WEATHER, anthropic_client, write_agent
from cli_support import run_packlane
from module_support import watch_calls
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from playwright.sync_api import expect, sync_playwright
from pydantic import TypeAdapter
from server_support import health, serving, wait_until

import packlane
from packlane._server.completions import Completions

QUESTION = [{"role": "user", "content": "Weather?"}]
TOOLS = [{"type": "function", "function": WEATHER}]
FLAT_TOOLS = [{"type": "function", **WEATHER}, {"type": "web_search"}]
ANTHROPIC_TOOLS = [
    {"name": "weather", "description": WEATHER["description"], "input_schema": WEATHER["parameters"]},
    {"type": "web_search_20250305", "name": "web_search"},
]
CITIES = [{"city": "Oslo"}, {"city": "Rome"}]
THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    return packlane.compile(write_agent(folder / "agent.gguf"), folder / "bundle")


@pytest.fixture(scope="module")
def model(bundle):
    return packlane.load(bundle)


@pytest.fixture(scope="module")
def client(model):
    with serving(Completions(model, "agent"), keys=["secret"]) as client:
        yield client


def chat(client, messages=QUESTION, **parameters):
    return client.chat.completions.create(model="agent", messages=messages, **parameters)


def test_the_python_api_runs_a_turn_of_an_agent(bundle):
    model = packlane.load(bundle)
    reply = model.chat(QUESTION, tools=TOOLS)
    assert list(reply) == ["Let me", " look."] and reply.reasoning == THOUGHT
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == [
        ("weather", one) for one in CITIES
    ]
    results = [{"role": "tool", "tool_call_id": call.id, "content": "-3"} for call in reply.tool_calls]
    assert model.chat([*QUESTION, reply.message, *results], tools=TOOLS).text() == ANSWER
    assert len(model.chat(QUESTION, tools=TOOLS, parallel_tool_calls=False).tool_calls) == 1
    assert model.chat(QUESTION, tools=TOOLS, tool_choice="none").message == {
        "role": "assistant",
        "content": ANSWER,
        "reasoning_content": THOUGHT,
    }
    bound = model.chat(QUESTION, json_schema={"const": [1]})
    assert (json.loads(bound.text()), bound.reasoning) == ([1], THOUGHT)
    short = model.chat(QUESTION, tools=TOOLS, reasoning_budget=1, max_tokens=12)
    assert short.message["reasoning_content"] == "Hm,"
    assert model.generate("a", grammar='root ::= "yes"').text() == "yes"


def test_chat_completions_give_calls_whole_and_streamed(client):
    whole = ChatCompletion.model_validate(chat(client, tools=TOOLS).to_dict())
    chunks = list(chat(client, tools=TOOLS, stream=True))
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(chunk)
    for choice in (whole.choices[0], state.get_final_completion().choices[0]):
        message = choice.message
        assert (message.content, message.reasoning_content) == ("Let me look.", THOUGHT)
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == CITIES
        assert choice.finish_reason == "tool_calls" and len({call.id for call in message.tool_calls}) == 2
    pieces = [call.function.arguments for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert "Os" in pieces and whole.usage.completion_tokens_details.reasoning_tokens == 3

    named = chat(
        client,
        tools=TOOLS,
        tool_choice={"type": "function", "function": {"name": "weather"}},
        logit_bias={"1": 5},
        seed=1,
    )
    assert [call.function.name for call in named.choices[0].message.tool_calls] == ["weather"]
    cut = chat(client, tools=TOOLS, max_tokens=9).choices[0]
    assert (cut.finish_reason, cut.message.tool_calls[0].function.arguments) == ("length", '{"city": "Os')


def test_thoughts_can_be_switched_off_hidden_or_left_in_the_content(client):
    def parts(**parameters):
        message = chat(client, extra_body=parameters).choices[0].message
        return message.model_extra.get("reasoning_content"), message.content

    assert parts() == parts(stop=["Hm"]) == (THOUGHT, ANSWER)
    assert parts(stop=["cold"]) == (THOUGHT, "It is <b>")
    assert (
        parts(reasoning_effort="none")
        == parts(chat_template_kwargs={"enable_thinking": False})
        == (None, ANSWER)
    )
    assert parts(include_reasoning=False) == (None, ANSWER)
    assert parts(reasoning_format="none") == (None, f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}")


def test_the_responses_api_streams_events_that_the_client_validates(client):
    asked = {"model": "agent", "input": "Weather?", "tools": FLAT_TOOLS}
    events = [event.to_dict() for event in client.responses.create(**asked, stream=True)]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    with client.responses.stream(**asked | {"tools": FLAT_TOOLS[:1]}) as stream:
        assert (
            "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            == "Let me look."
        )
        streamed = stream.get_final_response()
    for response in (streamed, Response.model_validate(client.responses.create(**asked).to_dict())):
        thought, _, *calls = response.output
        assert (response.status, thought.content[0].text, response.output_text) == (
            "completed",
            THOUGHT,
            "Let me look.",
        )
        assert [json.loads(call.arguments) for call in calls] == CITIES

    cut = client.responses.create(**asked, max_output_tokens=9)
    assert (cut.status, cut.incomplete_details.reason, cut.output[-1].status) == (
        "incomplete",
        "max_output_tokens",
        "incomplete",
    )
    shape = {"format": {"type": "json_schema", "name": "one", "schema": {"const": 1}}}
    assert client.responses.create(model="agent", input="a", text=shape).output_text == "1"
    with pytest.raises(openai.BadRequestError, match="previous_response_id: send the whole conversation"):
        client.responses.create(**asked, previous_response_id=cut.id)


def test_anthropics_client_gets_thoughts_text_and_calls(client):
    messages = anthropic_client(client).messages
    asked = {"model": "claude", "messages": QUESTION, "max_tokens": 2000}
    with messages.stream(**asked, tools=ANTHROPIC_TOOLS, thinking=THINKING) as stream:
        streamed = stream.get_final_message()
    whole = messages.create(**asked, tools=ANTHROPIC_TOOLS, thinking=THINKING)
    for message in (streamed, anthropic.types.Message.model_validate(whole.to_dict())):
        thought, text, *calls = message.content
        assert (thought.thinking, text.text, message.stop_reason) == (THOUGHT, "Let me look.", "tool_use")
        assert [call.input for call in calls] == CITIES
    counted = messages.count_tokens(
        model="claude", messages=QUESTION, tools=ANTHROPIC_TOOLS, thinking=THINKING
    )
    assert counted.input_tokens == whole.usage.input_tokens + whole.usage.cache_read_input_tokens

    stopped = messages.create(**asked, stop_sequences=["cold"])
    assert ([block.text for block in stopped.content], stopped.stop_reason, stopped.stop_sequence) == (
        ["It is <b>"],
        "stop_sequence",
        "cold",
    )
    assert messages.create(**asked | {"max_tokens": 1}).stop_reason == "max_tokens"
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError) as refused:
        messages.create(**asked | {"messages": [{"role": "user", "content": [image]}]})
    assert refused.value.body["type"] == "error" and "messages.0.content.0.type" in refused.value.message
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        anthropic_client(client.with_options(api_key="wrong")).messages.create(**asked)


def test_the_three_apis_make_one_prompt_of_one_history(client):
    """A prompt that equals the last one is found in the cache, but for its last token."""
    system = [{"role": "system", "content": "Be brief."}]
    message = chat(client, system + QUESTION, tools=TOOLS).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": f"at {call.function.arguments}"}
        for call in message.tool_calls
    ]
    history = [*system, *QUESTION, message.to_dict(), *results]

    def last_chat():
        reply = chat(client, history, tools=TOOLS)
        assert reply.choices[0].message.content == ANSWER
        return reply.usage.prompt_tokens

    asked = {"model": "agent", "instructions": "Be brief.", "tools": FLAT_TOOLS}
    output = client.responses.create(**asked, input=QUESTION).output
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": f"at {call.arguments}"}
        for call in output[2:]
    ]
    length = last_chat()
    usage = client.responses.create(**asked, input=[*QUESTION, *output, *results]).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (length, length - 1)

    blocks = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cch=1", "Be brief.")]
    asked = {
        "model": "agent",
        "system": blocks,
        "tools": ANTHROPIC_TOOLS,
        "thinking": THINKING,
        "max_tokens": 2000,
    }
    messages = anthropic_client(client).messages
    content = messages.create(**asked, messages=QUESTION).content
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": f"at {json.dumps(call.input)}"}
        for call in content[2:]
    ]
    last_chat()
    turns = [*QUESTION, {"role": "assistant", "content": content}, {"role": "user", "content": results}]
    usage = messages.create(**asked, messages=turns).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, length - 1)


def test_run_prints_the_answer_alone_and_takes_a_pasted_command(bundle):
    pasted = ("--jinja", "-ngl", "99", "-fa", "on", "--presence_penalty=0.5", "-n200")
    result = run_packlane("run", bundle, "How", "cold?", *pasted)
    assert result.stdout == ANSWER + "\n"
    assert THOUGHT in result.stderr and "no use for --jinja, -ngl, -fa; --device" in result.stderr
    assert run_packlane("run", bundle, "-p", "a", "-no-cnv", "-j", '{"const": [1]}').stdout == "[1]\n"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium: apt install chromium")
def test_the_page_chats_and_keeps_a_models_text_as_text(client, model, tmp_path, monkeypatch):
    home = str(client.base_url.join("/"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )
        page, fetched, errors = browser.new_page(viewport={"width": 900, "height": 600}), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", errors.append)
        expect.set_options(timeout=60_000)
        page.goto(home)
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Model")).to_have_value("agent")

        def send(text):
            page.get_by_label("Message").fill(text)
            page.keyboard.press("Enter")

        send("<img src=x> Weather?")
        reply = page.locator(".assistant").last
        expect(reply.locator("footer")).to_contain_text("tokens/s")
        expect(reply.locator("p")).to_have_text("It is <b>cold</b>:")
        expect(reply.locator("pre")).to_have_text("print('<i>')")
        expect(reply.get_by_text(THOUGHT)).to_be_hidden()
        reply.get_by_text("Thoughts").click()
        expect(reply.get_by_text(THOUGHT)).to_be_visible()
        assert page.locator("main b, main i, main img").count() == 0
        page.screenshot(path=tmp_path / "page.png")

        page.get_by_role("button", name="Regenerate").click()
        expect(reply.get_by_text(THOUGHT)).to_be_hidden()
        expect(reply.locator("footer")).to_contain_text("tokens/s")
        expect(page.locator(".assistant")).to_have_count(1)
        watch_calls(monkeypatch, model, lambda *_: time.sleep(0.05))
        send("Go on forever")
        expect(reply).to_contain_text("on and on")
        page.get_by_role("button", name="Stop").click()
        expect(reply.locator("footer")).to_have_text("stopped")
        wait_until(lambda: health(client)["requests"] == 0)
        assert not errors and all(url.startswith(home) for url in fetched)
