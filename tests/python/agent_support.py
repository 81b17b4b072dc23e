"""A model that thinks and calls a tool by a fixed script, and Anthropic's client."""

from itertools import pairwise

import anthropic
import gguf
from gguf_support import write_scripted_model
from tokenizer_support import byte_level

WEATHER = {
    "name": "weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
THOUGHT = "Hm, cold?"
ANSWER = "It is <b>cold</b>:\n```py\nprint('<i>')\n```"

# The prompt's last letter chooses the script.
_TEMPLATE = """\
{{ tools | tojson if tools }}
{% for turn in messages %}
{{ turn.role }}: {{ '<think>' + turn.reasoning_content + '</think>' if turn.reasoning_content }}
{{ turn.content }}
{% for call in turn.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
{% endfor %}
{% if 'forever' in messages[-1].content %}F
{%- elif tools and messages[-1].role != 'tool' %}T
{%- elif enable_thinking is false %}N
{%- else %}B{% endif %}"""
_CALL = '{"name": "weather", "arguments": {"city": "'
_SCRIPTS = (
    [
        *("T", "<think>", "Hm,", " cold?", "</think>", "Let me", " look."),
        *("<tool_call>", _CALL, "Os", "lo", '"}}', "</tool_call>"),
        *("\n<tool_call>", "\n" + _CALL, "Rome", '"}}\n', "</tool_call>\n", "<eos>"),
    ],
    ["B", "<think>\n", THOUGHT, "</think>\n\n", ANSWER[:12], ANSWER[12:], "<eos>"],
    ["N", ANSWER[:12]],
    ["F", "on and ", "on and "],
)


def write_agent(path):
    script = {token: following for tokens in _SCRIPTS for token, following in pairwise(tokens)}
    words = dict.fromkeys((word for word in script if len(word) > 1), gguf.TokenType.USER_DEFINED)
    vocabulary = byte_level(["a b"], {"<eos>": gguf.TokenType.CONTROL} | words, eos_token_id=257)
    keys = {"tokenizer.chat_template": _TEMPLATE, "llama.context_length": 32768}
    return write_scripted_model(path, vocabulary, script, "B", keys)


def anthropic_client(client):
    """On the same server as OpenAI's client."""
    return anthropic.Anthropic(
        base_url=str(client.base_url).removesuffix("v1/"),
        api_key=client.api_key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )
