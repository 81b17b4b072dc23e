import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import jinja2
import pytest
from gguf import TokenType
from tokenizer_support import byte_level, load, public_file, sentencepiece, spell

from packlane._errors import PacklaneError
from packlane._text import templates
from packlane._text.chat_formats import FORMATS
from packlane._text.conversation import chat_prompt
from tools.oracle import chat_format_fixture
from tools.oracle.streaming import streamed

MESSAGES = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "<é>"}]
LETTERS = dict.fromkeys("▁abs</>", -1.0)
ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def render(template, **variables):
    return templates.render_chat(template, {"messages": MESSAGES, "eos_token": "</s>"} | variables)


def chat_text(template, content, variables=None, **metadata):
    """The tokens of one message, with a bar between them."""
    metadata |= sentencepiece(LETTERS, {"<|u|>": TokenType.CONTROL}, add_bos_token=False, padding_token_id=0)
    tokenizer = load(metadata | {"tokenizer.chat_template": template})
    return "|".join(
        spell(metadata, chat_prompt(tokenizer, [{"role": "user", "content": content}], variables).tokens)
    )


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("  {% for m in messages %}\n{{ m.role }}\n  {% endfor %}\n", "user\nassistant\n"),
        ("a\n\n  {#- comment -#}\n\nb", "ab"),
        ("{% if add_generation_prompt and tools is none %}{{ eos_token }}{% endif %}", "</s>"),
        ("{{ messages[1] | tojson }}", '{"role": "assistant", "content": "<é>"}'),
        ("{% set n = namespace(a=1) %}{% set n.a = dict(b=n.a) %}{{ n.a }}", "{'b': 1}"),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{{ {'b': 'é', 'a': 1} | tojson(true, none, (',', ':'), true) }}", '{"a":1,"b":"\\u00e9"}'),
        ("{{ 1 }}\r\n{% if true %}\r\n2{% endif %}\r\n", "1\n2"),
        (
            "chatml",
            "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n<é><|im_end|>\n<|im_start|>assistant\n",
        ),
        ("{% for m in messages %}{{ m.content }}{% break %}{% endfor %}", "a"),
        ("{% generation %}{{ messages[1].content }}{% endgeneration %}", "<é>"),
        ("{{ strftime_now('%C') }}", datetime.now().strftime("%C")),
    ],
)
def test_templates_render_as_in_transformers(template, expected):
    assert render(template) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "refuses this conversation: Roles must alternate$"),
        ("{{ raise_exception('\x1b[2J\\n' * 9999) }}", r"conversation:  \[2J  [^\x1b\n]{1,500}$"),
        ("mistral-v9", "'mistral-v9' is neither Jinja nor a known format; --chat-template takes chatml"),
        ("{% include 'secret.txt' %}", "no loader"),
        ("{{ 'a' * 10**9 }}", "limit of 500 MB"),
        ("{{ 'a'.ljust(10**10) }}", "limit of 500 MB"),
        ("{{ 'a' * 8000001 }}", "limit of 8000000 characters"),
        ("\n{% if %}", "invalid at line 2"),
        ("{{ 1 + 'a' }}", "unsupported operand"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ dict.clear(messages[0]) }}", "no attribute 'clear'"),
        ("{{ namespace(_a=1) }}", "unsafe"),
        ("{% set n = namespace() %}{% set n._a = 1 %}", "unsafe"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
    ],
)
def test_a_failing_template_gives_one_error(template, message):
    with pytest.raises(PacklaneError, match=f"the chat template.*{message}"):
        render(template)
    assert render("{{ 1 }}") == "1"


@pytest.mark.parametrize("template", [ENDLESS, "{{ 9 ** 99999999 }}"])
def test_a_template_that_never_ends_is_stopped(template, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(templates, "MAX_CPU_SECONDS", 0.05)
        with pytest.raises(PacklaneError, match=r"ran past the limit of 0\.05 s"):
            render(template)
    assert render("{{ 1 }}") == "1"


def test_threads_share_one_process_and_each_gets_its_own_answer():
    templates._renderer.stop()
    templates.prepare()
    child = templates._renderer._child
    texts = [str(number) * 50_000 for number in range(20)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: render("{{ text }}", text=text), texts)) == texts
    assert templates._renderer._child is child


def test_an_interrupted_render_does_not_answer_the_next_one():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            render(ENDLESS)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert render("{{ 1 }}") == "1"


def test_a_process_that_was_killed_is_replaced():
    render("{{ 1 }}")
    child = templates._renderer._child
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert render("{{ 2 }}") == "2"


@pytest.mark.parametrize(
    "name",
    [
        "meta-llama-Llama-3.1-8B-Instruct",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen-Qwen3-0.6B",
        "google-gemma-2-2b-it",
        "microsoft-Phi-3.5-mini-instruct",
        "ibm-granite-granite-4.0",
    ],
)
def test_real_templates_render_as_in_plain_jinja2(name):
    template = public_file(f"templates/{name}.jinja").read_text(encoding="utf-8")
    variables = {"messages": [*MESSAGES, {"role": "user", "content": " b\n"}], "bos_token": "<s>"}
    plain = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(template)
    expected = plain.render(variables, eos_token="</s>", add_generation_prompt=True, tools=None)
    assert "<é>" in expected and render(template, **variables) == expected


@pytest.mark.parametrize(
    ("template", "content", "expected"),
    [
        ("{{ messages[0].content }}", "</s>", "▁|<|/|s|>"),
        ("a<|u|>{{ messages[0].content | trim }}</s>", " <s>b</s> ", "▁|a|<|u|>|▁|<|s|>|b|<|/|s|>|</s>"),
        ("{{ (messages[0].content | tojson(true) | upper)[1:-1] }}<s>", "<s>", "▁|<|s|>|<s>"),
        ("{{ messages[0].content[0].text }}{{ pad_token }}", [{"text": "<s>"}], "▁|<|s|>|<unk>"),
    ],
)
def test_a_control_token_that_a_message_spells_stays_text(template, content, expected):
    assert chat_text(template, content) == expected


@pytest.mark.parametrize(("content", "expected"), [("a", "a"), ("<s>", "<|s|>")])
def test_phi3_markers_swallow_whitespace_whatever_the_message_spells(content, expected):
    text = chat_text("<|u|>\n{{ messages[0].content }}", content, **{"general.architecture": "phi3"})
    assert text == f"<|u|>|▁|{expected}"


@pytest.mark.parametrize(("content", "expected"), [("a", "a"), ("<s>", "<|s|>")])
def test_the_first_scheme_adds_no_space_after_a_marker_whatever_the_message_spells(content, expected):
    scheme = {"tokenizer.ggml.metaspace.prepend_scheme": "first"}
    assert chat_text("b<|u|>{{ messages[0].content }}", content, **scheme) == f"▁|b|<|u|>|{expected}"


@pytest.mark.parametrize("name", FORMATS)
def test_a_named_format_gives_the_prompts_of_llama_cpp(name):
    expected = json.loads(chat_format_fixture.FIXTURE.read_text())[name]
    assert [prompt_text(name.upper(), messages) for messages in chat_format_fixture.CONVERSATIONS] == expected


def prompt_text(template, messages, variables=None):
    tokenizer = load(byte_level() | {"tokenizer.chat_template": template})
    return "".join(streamed(tokenizer, [], chat_prompt(tokenizer, messages, variables).tokens))


def conversation(*turns):
    """From "s:text" and the like."""
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


def each_turn(condition="true", otherwise=""):
    shown = "[{{ m.role[0] }}]{{ m.content | trim }}."
    body = f"{{% if {condition} %}}{shown}{{% else %}}{otherwise}{{% endif %}}"
    return "{% for m in messages %}" + body + "{% endfor %}{{ '[a]' if add_generation_prompt }}"


REFUSAL = "{{ raise_exception('no system turns') }}"


@pytest.mark.parametrize("otherwise", ["", REFUSAL], ids=["skipped", "refused"])
@pytest.mark.parametrize(
    ("condition", "turns", "expected"),
    [
        ("true", ["s:1", "u:2", "s:3"], "[s]1.[u]2.[s]3."),
        ("m.role != 'system'", ["s:1", "u:2", "a:3", "u:4"], "[u]1\n2.[a]3.[u]4."),
        ("m.role != 'system'", ["s:1"], "[u]1."),
        ("m.role != 'system'", ["s:1", "a:2", "u:3"], "[u]1.[a]2.[u]3."),
        ("m.role != 'system' or loop.first", ["s:1", "s:2", "u:3"], "[s]1\n2.[u]3."),
        ("m.role != 'system' or loop.first", ["s:1", "u:2", "a:3", "s:4", "u:5"], "[s]1.[u]2.[a]3.[u]4\n5."),
        ("m.role != 'system' or loop.first", ["u:1", "s:2"], "[u]1\n2."),
    ],
)
def test_a_system_message_that_the_template_lacks_joins_its_neighbour(condition, turns, expected, otherwise):
    assert prompt_text(each_turn(condition, otherwise), conversation(*turns)) == expected + "[a]"


def test_gemmas_own_template_takes_a_system_message():
    template = public_file("templates/google-gemma-2-2b-it.jinja").read_text()
    assert "<start_of_turn>user\n1\n2<end_of_turn>" in prompt_text(template, conversation("s:1", "u:2"))


@pytest.mark.parametrize(
    ("last", "variables", "expected"),
    [("a:2 ", {}, "[a]2 "), ("a:", {}, "[a]"), ("a:2", {"add_generation_prompt": True}, "[a]2.[a]")],
)
def test_the_assistants_last_message_stays_open(last, variables, expected):
    assert prompt_text(each_turn(), conversation("u:1", last), variables) == "[u]1." + expected


def test_messages_are_brought_to_the_form_that_templates_expect():
    messages = [{"content": None, "reasoning": "r"}]
    template = "{% set m = messages[0] %}{{ 'content' in m }} {{ m.thinking }} {{ m.reasoning_content }}"
    assert render(template, messages=messages) == "False r r"
    with pytest.raises(PacklaneError, match="a message must have a role and content, not be 'a'"):
        render(template, messages=["a"])


def test_tools_choose_the_template_of_that_name():
    named = {"tokenizer.chat_template.tool_use": "b{{ tools[0] if tools }}"}
    assert chat_text("{{ 'a' }}", "", **named) == "▁|a"
    assert chat_text("{{ 'a' }}", "", {"tools": ["s"]}, **named) == "▁|b|s"
    assert chat_text(None, "", **named) == "▁|b"


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a", "type bytes"), ("a\udcff", "not valid UTF-8"), (json.loads("[" * 99 + "]" * 99), "nested")],
)
def test_a_message_that_is_not_text_is_refused(content, message):
    with pytest.raises(PacklaneError, match=message):
        chat_text("{{ 1 }}", content)


@pytest.mark.parametrize("tokenizer_adds", [True, False])
@pytest.mark.parametrize("template_writes", [True, False])
def test_bos_appears_once(tokenizer_adds, template_writes):
    metadata = sentencepiece({"▁": -2.0, "a": -3.0, "▁a": -1.0}, add_bos_token=tokenizer_adds)
    template = "{{ bos_token }}" * template_writes + "{{ messages[0].content + eos_token }}"
    ids = chat_prompt(load(metadata | {"tokenizer.chat_template": template}), MESSAGES[:1]).tokens
    assert spell(metadata, ids) == ["<s>"] * (tokenizer_adds or template_writes) + ["▁a", "</s>"]


def test_a_model_without_a_template_cannot_chat():
    tokenizer = load(sentencepiece({}))
    assert not tokenizer.has_chat_template
    with pytest.raises(PacklaneError, match="no chat template"):
        chat_prompt(tokenizer, MESSAGES)


def test_a_fork_has_its_own_process_and_neither_imports_jinja2_or_warns():
    script = """if True:
        import os, sys
        from packlane._text.templates import _renderer, render_chat
        render_chat("{{ 1 }}", {"messages": []})
        child = _renderer._child
        if os.fork() == 0:
            sys.exit(render_chat("{{ 2 }}", {"messages": []}) != "2" or _renderer._child is child)
        assert os.wait()[1] == 0 and render_chat("{{ 3 }}", {"messages": []}) == "3"
        assert _renderer._child is child
        assert "jinja2" not in sys.modules
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
