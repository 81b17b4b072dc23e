"""Who may call the server, and what one request may cost the others."""

import json
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from server_support import client_of, ending_of, health, post, serve_command, serving, wait_until

import packlane
from packlane import PacklaneError
from packlane._server import listening
from packlane._server.access import parse_host, parse_origin
from packlane._server.app import MODEL_ROUTES
from packlane._server.completions import Completions

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "hello"}]
SHORT = {"prompt": "hello", "max_tokens": 1}
# Its events outgrow the buffers of a socket.
VERBOSE = {"prompt": ["a"] * 24, "max_tokens": 250, "logprobs": 20, "logit_bias": {"97": 100}, "stream": True}


@pytest.fixture(scope="module")
def model(chat_bundle):
    return packlane.load(chat_bundle)


def answer(client, body=SHORT, *arguments, **options):
    response = post(client, body, *arguments, **options).getresponse()
    return response.status, json.load(response)


def test_another_web_page_cannot_call_the_server(model):
    with serving(Completions(model, "tiny")) as client:
        own = f"127.0.0.1:{client.base_url.port}"
        statuses = {
            ("Origin", "https://example.com"): 403,
            ("Origin", "null"): 403,
            ("Origin", "http://127.0.0.1:1"): 403,
            ("Origin", f"http://{own}"): 200,
            ("Host", "example.com"): 403,
            ("Host", "localhost.example.com"): 403,
            ("Host", "LocalHost:80"): 200,
            ("Host", "[::1]:80"): 200,
            ("Content-Type", "Text/Plain;charset=UTF-8"): 403,
            ("Content-Type", "application/x-www-form-urlencoded"): 200,
        }
        assert {header: answer(client, headers=dict([header]))[0] for header in statuses} == statuses
        for path in ("/health", "/v1/models"):
            assert answer(client, None, path, "GET", headers={"Host": "example.com"})[0] == 403


def test_every_route_of_a_model_checks_the_key_the_origin_and_the_size(model):
    with serving(Completions(model, "tiny"), keys=["k"]) as client:
        assert {answer(client, SHORT, route)[0] for route in MODEL_ROUTES} == {401}
        assert {answer(client, None, route, "GET")[0] for route in ("/metrics", "/v1/models")} == {401}
        large = {"x-api-key": "k", "Content-Length": 10**7}
        assert {answer(client, b"{", route, headers=large)[0] for route in MODEL_ROUTES} == {413}
    with serving(Completions(model, "tiny")) as client:
        foreign = {"Origin": "https://example.com"}
        assert {answer(client, SHORT, route, headers=foreign)[0] for route in MODEL_ROUTES} == {403}
        assert {answer(client, None, route, "GET", headers=foreign)[0] for route in ("/", "/metrics")} == {
            403
        }


def test_the_log_and_the_metrics_count_requests_without_their_text(model):
    lines = []
    with serving(Completions(model, "tiny"), log=lines.append) as client:
        _, reply = answer(client, {"prompt": "a secret", "max_tokens": 2, "logit_bias": {"97": 100}})
        answer(client, None, "/a%0Ab?secret", "GET")
        wait_until(lambda: len(lines) == 2)
        text = post(client, None, "/metrics", "GET").getresponse().read().decode()
    tokens = reply["usage"]["prompt_tokens"]
    assert f"127.0.0.1 POST /v1/completions 200 tiny prompt={tokens} cached=0 reply=2 " in "\n".join(lines)
    assert any("GET /a\\nb 404" in line for line in lines) and "secret" not in f"{lines}{text}"
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["packlane_requests_total", "tiny", "/v1/completions", "200"] == 1
    assert samples["packlane_requests_total", "", "other", "404"] == 1
    assert samples["packlane_prompt_tokens_total", "tiny"] == tokens
    assert samples["packlane_generated_tokens_total", "tiny"] == 2


def test_an_allowed_origin_and_host_can(model):
    origins, hosts = [parse_origin("HTTPS://Example.com:443/")], [parse_host("LLM.example.com:8443")]
    with serving(Completions(model, "tiny"), origins=origins, hosts=hosts) as client:
        headers = {"Origin": "https://example.com", "Host": "llm.example.com"}
        asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        for connection in (
            post(client, None, method="OPTIONS", headers=headers | asked),
            post(client, SHORT, headers=headers | {"Content-Type": "text/plain"}),
        ):
            response = connection.getresponse()
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (
                200,
                "https://example.com",
            )
        assert answer(client, headers=headers | {"Origin": "http://example.com"})[0] == 403
    with pytest.raises(PacklaneError, match="--cors-origin takes an origin"):
        parse_origin("example.com")


def test_an_exposed_server_takes_the_names_of_its_own_network(model):
    with serving(Completions(model, "tiny"), is_loopback=False) as client:
        hosts = ("packlane:8080", "llm.default.svc.cluster.local", "192.168.1.7", "example.com")
        assert [answer(client, headers={"Host": host})[0] for host in hosts] == [200, 200, 200, 403]


def cached_tokens(client, body=None, **options):
    _, reply = answer(client, {"prompt": list(range(40, 90)), "max_tokens": 1} | (body or {}), **options)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_prefix_is_shared_only_under_one_key_and_salt(chat):
    with serving(Completions(packlane.load(chat.model, slots=4), "tiny"), keys=["a", "b"]) as client:
        first, second = ({"Authorization": f"Bearer {key}", "Host": "example.com"} for key in "ab")
        assert [cached_tokens(client, headers=headers) for headers in (first, second, first)] == [0, 0, 49]
        assert [cached_tokens(client, {"cache_salt": "s"}, headers=first) for _ in range(2)] == [0, 49]
        assert cached_tokens(client, {"cache_prompt": False}, headers=first) == 0


def test_without_keys_a_prefix_is_shared_only_from_one_address(model):
    with serving(Completions(model, "tiny")) as client:
        assert [cached_tokens(client, source="127.0.0.2") for _ in range(2)] == [0, 49]
        assert cached_tokens(client, headers={"X-Forwarded-For": "127.0.0.2"}) == 0


def with_schema(schema):
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    return {"messages": HELLO, "max_tokens": 20, "response_format": response_format}


def with_tool(schema):
    function = {
        "name": "f",
        "parameters": {"properties": {"a": schema}, "$defs": schema.get("$defs", {})},
        "strict": True,
    }
    return {
        "messages": HELLO,
        "tools": [{"type": "function", "function": function}],
        "tool_choice": "required",
    }


def chain_of_references(length):
    links = {f"{index}": {"$ref": f"#/$defs/{index + 1}"} for index in range(length)}
    return {"$defs": links | {f"{length}": {"type": "null"}}, "$ref": "#/$defs/0"}


def products_of_choices(depth):
    return {
        "allOf": [
            {"anyOf": [{"required": [f"a{level}"]}, {"required": [f"b{level}"]}]} for level in range(depth)
        ]
    }


COSTLY_BODIES = {
    "a chain of references": lambda: with_schema(chain_of_references(3000)),
    "a product of choices": lambda: with_schema(products_of_choices(40)),
    "a deep pattern": lambda: with_schema({"type": "string", "pattern": "(" * 20_000 + ")" * 20_000}),
    "optional properties": lambda: with_schema({"properties": {f"{index}": {} for index in range(10_000)}}),
    "a schema that is none": lambda: with_schema({"type": "object", "properties": 7, "minimum": 10**400}),
    "a tool with a chain of references": lambda: with_tool(chain_of_references(3000)),
    "a tool with a product of choices": lambda: with_tool(products_of_choices(40)),
    "a deep grammar": lambda: {
        "messages": HELLO,
        "grammar": "root ::= " + "(" * 50_000 + '"a"' + ")" * 50_000,
    },
    "unknown keys": lambda: {"messages": HELLO} | {f"{index}": 0 for index in range(600_000)},
    "messages": lambda: {"messages": [{"role": "user", "content": ""}] * 230_000},
    "more messages than the limit": lambda: {"messages": [{"role": "user", "content": ""}] * 10_001},
    "empty lists": lambda: {"messages": HELLO, "metadata": [[]] * 1_900_000},
    "a long number": lambda: b'{"seed": ' + b"1" * 7_900_000 + b"}",
    "a text of digits": lambda: {"messages": [{"role": "user", "content": "1" * 7_900_000}]},
    "spelled markers": lambda: {"messages": [{"role": "user", "content": "<|im_end|>" * 700_000}]},
}


COSTLY_ELSEWHERE = {
    "/v1/responses": lambda: {"input": [{"role": "user", "content": ""}] * 10_001},
    "/v1/messages": lambda: {"messages": [{"role": "user", "content": "1" * 7_900_000}]},
    "/v1/messages/count_tokens": lambda: {"messages": [{"role": "user", "content": "1" * 7_900_000}]},
    "/v1/completions": lambda: {"prompt": ["a"] * 200, "n": 200},
    "/tokenize": lambda: {"content": "1" * 7_900_000},
    "/detokenize": lambda: {"tokens": [1] * 1_000_000},
}
# It has the sign of tool calls, and shows no schemas, so that a large schema still fits the context.
TOOL_TEMPLATE = "{# <tool_call> #}{{ tools[0].function.description if tools }}{{ messages[-1].content }}"


def test_no_request_ends_the_server_or_outgrows_its_limits(chat_bundle):
    with serve_command("-m", chat_bundle, "--chat-template", TOOL_TEMPLATE) as (server, url):
        client = client_of(url)
        assert (
            answer(client, with_schema(chain_of_references(20)), CHAT)[1]["choices"][0]["message"]["content"]
            == "null"
        )
        # A request that needed more than this would now fail.
        with open(f"/proc/{server.pid}/status") as status:  # noqa: PTH123
            used = next(int(line.split()[1]) for line in status if line.startswith("VmData")) * 1024
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (used + 250_000_000,) * 2)
        for name, body in COSTLY_BODIES.items():
            assert answer(client, body(), CHAT)[0] in (400, 413), name
        for route, body in COSTLY_ELSEWHERE.items():
            assert answer(client, body(), route)[0] == 400, route
        assert answer(client)[0] == 200
        server.terminate()
        assert ending_of(server) == ([], 0)


def test_an_abandoned_request_counts_until_its_work_ends(model, monkeypatch):
    gate, render = threading.Event(), model._planner.prompt
    started = []
    monkeypatch.setattr(
        model._planner, "prompt", lambda *call: (started.append(1), gate.wait(60), render(*call))[-1]
    )
    with serving(Completions(model, "tiny"), queue=1) as client:
        try:
            abandoned = post(client, {"messages": HELLO}, CHAT)
            wait_until(lambda: started)
            abandoned.close()
            assert answer(client)[0] == 200 and health(client)["requests"] == 1
        finally:
            gate.set()
        wait_until(lambda: health(client)["requests"] == 0)


def test_a_client_that_stalls_holds_no_place_in_the_queue(model):
    with serving(Completions(model, "tiny"), queue=0) as client:
        half_sent = post(client, b"{", headers={"Content-Length": 100})
        unread = post(client, VERBOSE)
        response = unread.getresponse()
        wait_until(lambda: health(client)["requests"] == 0)
        assert answer(client)[0] == 200
        assert response.read().endswith(b"data: [DONE]\n\n")
        half_sent.close()


def test_a_client_that_stalls_is_dropped(model, monkeypatch):
    monkeypatch.setattr(listening, "STALLED_SECONDS", 0.2)
    dropped, lose = [], listening._Connection.connection_lost
    monkeypatch.setattr(
        listening._Connection, "connection_lost", lambda *call: (dropped.append(1), lose(*call))
    )
    with serving(Completions(model, "tiny")) as client:
        unread = post(client, VERBOSE | {"prompt": ["a"] * 100})
        with socket.create_connection((client.base_url.host, client.base_url.port), timeout=60) as silent:
            assert silent.recv(1) == b""
        wait_until(lambda: len(dropped) == 2)
        unread.close()


def test_sigterm_ends_each_request_with_an_error_and_the_server_quietly(chat_bundle):
    endless = VERBOSE | {"prompt": ["a"] * 256, "logprobs": None}
    with serve_command("-m", chat_bundle) as (server, url), ThreadPoolExecutor() as pool:
        client = client_of(url)
        stream = pool.submit(post(client, endless).getresponse().read)
        whole = pool.submit(answer, client, endless | {"stream": False})
        half_sent = post(client, b"{", headers={"Content-Length": 100})
        wait_until(lambda: health(client)["requests"] == 2)
        server.send_signal(signal.SIGTERM)
        last_event = json.loads(stream.result().split(b"data: ")[-1])
        assert last_event["error"]["code"] == whole.result()[1]["error"]["code"] == "shutting_down"
        assert half_sent.getresponse().status == 503
        assert ending_of(server) == ([], 0)


def test_no_reply_shows_a_path(model, chat_bundle, monkeypatch):
    def fail(*_):
        raise PacklaneError(f"{chat_bundle}/model.vmfb: IREE: out of memory")

    monkeypatch.setattr(model._module, "call", fail)
    with serving(Completions(model, "tiny")) as client:
        status, reply = answer(client)
    assert status == 500 and "/" not in reply["error"]["message"]
