import subprocess
import sys
from datetime import datetime

import pytest
from tokenizer_support import load, sentencepiece, spell

from packlane._chat import render_chat
from packlane._errors import PacklaneError

MESSAGES = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "<é>"}]


def render(template):
    return render_chat(template, MESSAGES, bos_token="<s>", eos_token="</s>")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("  {% for m in messages %}\n{{ m.role }}\n  {% endfor %}\n", "user\nassistant\n"),
        ("a\n\n  {#- comment -#}\n\nb", "ab"),
        ("{% if add_generation_prompt and tools is none %}{{ eos_token }}{% endif %}", "</s>"),
        ("{{ messages[1] | tojson }}", '{"role": "assistant", "content": "<é>"}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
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
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("\n{% if %}", "invalid at line 2"),
        ("{{ 1 + 'a' }}", "unsupported operand"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
    ],
)
def test_a_failing_template_gives_one_error(template, message):
    with pytest.raises(PacklaneError, match=f"the chat template.*{message}"):
        render(template)


@pytest.mark.parametrize("tokenizer_adds", [True, False])
@pytest.mark.parametrize("template_writes", [True, False])
def test_bos_appears_once(tokenizer_adds, template_writes):
    metadata = sentencepiece({"▁": -2.0, "a": -3.0, "▁a": -1.0}, add_bos_token=tokenizer_adds)
    template = "{{ bos_token }}" * template_writes + "{{ messages[0].content + eos_token }}"
    ids = load(metadata | {"tokenizer.chat_template": template}).encode_chat(MESSAGES)
    assert spell(metadata, ids) == ["<s>"] * (tokenizer_adds or template_writes) + ["▁a", "</s>"]


def test_a_model_without_a_template_cannot_chat():
    tokenizer = load(sentencepiece({}))
    assert not tokenizer.has_chat_template
    with pytest.raises(PacklaneError, match="no chat template"):
        tokenizer.encode_chat(MESSAGES)


def test_the_tokenizer_does_not_import_jinja2_until_it_chats():
    script = "import sys, packlane._tokenizer; assert 'jinja2' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
