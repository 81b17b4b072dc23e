"""Chat formats by name, for a file that has no template or holds such a name in its place.

The names and the markers are llama.cpp's (src/llama-chat.cpp, MIT).
"""

import json
from dataclasses import dataclass, replace

from .._errors import PacklaneError

Markers = tuple[str, str]
"""What stands before a message, and what after it."""


@dataclass(frozen=True)
class _Format:
    system: Markers | None
    """Without them, a system message joins the next one."""
    user: Markers
    assistant: Markers
    generation_prompt: str = ""
    system_opens_turn: bool = False
    """A user's message then follows a system message without its own first marker."""
    trimmed: tuple[str, ...] = ()
    """The roles whose messages lose the whitespace around them."""


_ROLES = ("system", "user", "assistant")


def _by_role(before: str, after: str, *, trims: bool = False) -> _Format:
    """A format that treats all roles alike. `before` has a place for the role."""
    system, user, assistant = ((before.format(role), after) for role in _ROLES)
    return _Format(system, user, assistant, assistant[0], trimmed=_ROLES * trims)


def _instruct(opening: str, closing: str, before_reply: str) -> _Format:
    return _Format((opening, "\n\n"), (opening, closing), (before_reply, "</s>"), system_opens_turn=True)


def _mistral_v7(space: str) -> _Format:
    return _Format(
        (f"[SYSTEM_PROMPT]{space}", "[/SYSTEM_PROMPT]"), (f"[INST]{space}", "[/INST]"), (space, "</s>")
    )


_LLAMA2 = replace(_instruct("[INST] ", " [/INST]", ""), system=("[INST] <<SYS>>\n", "\n<</SYS>>\n\n"))
_GRANITE = _by_role("<|start_of_role|>{}<|end_of_role|>", "<|end_of_text|>\n")
_VICUNA = _Format(("", "\n\n"), ("USER: ", "\n"), ("ASSISTANT: ", "</s>\n"), "ASSISTANT:")
_DEEPSEEK_END = "<\uff5cend\u2581of\u2581sentence\uff5c>"
_DEEPSEEK_REPLY = "<\uff5cAssistant\uff5c>"
_COMMAND_R_TURN = "<|START_OF_TURN_TOKEN|><|{}_TOKEN|>"

FORMATS = {
    "chatml": _by_role("<|im_start|>{}\n", "<|im_end|>\n"),
    "llama2": replace(_LLAMA2, system=None),
    "llama2-sys": _LLAMA2,
    "llama2-sys-bos": replace(_LLAMA2, assistant=("", "</s><s>")),
    "llama2-sys-strip": replace(_LLAMA2, trimmed=_ROLES),
    "llama3": _by_role("<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>", trims=True),
    "llama4": _by_role("<|header_start|>{}<|header_end|>\n\n", "<|eot|>", trims=True),
    "mistral-v1": _instruct(" [INST] ", " [/INST]", " "),
    "mistral-v3": replace(_instruct("[INST] ", "[/INST]", " "), trimmed=("assistant",)),
    "mistral-v3-tekken": _instruct("[INST]", "[/INST]", ""),
    "mistral-v7": _mistral_v7(" "),
    "mistral-v7-tekken": _mistral_v7(""),
    "phi3": _by_role("<|{}|>\n", "<|end|>\n"),
    "phi4": _by_role("<|im_start|>{}<|im_sep|>", "<|im_end|>"),
    "falcon3": _by_role("<|{}|>\n", "\n"),
    "zephyr": _by_role("<|{}|>\n", "<|endoftext|>\n"),
    "megrez": _by_role("<|role_start|>{}<|role_end|>", "<|turn_end|>"),
    **dict.fromkeys(("granite", "granite-4.0", "granite-4.1"), _GRANITE),
    "gemma": _Format(
        ("<start_of_turn>user\n", "\n\n"),
        ("<start_of_turn>user\n", "<end_of_turn>\n"),
        ("<start_of_turn>model\n", "<end_of_turn>\n"),
        "<start_of_turn>model\n",
        system_opens_turn=True,
        trimmed=_ROLES,
    ),
    "openchat": _Format(
        ("", "<|end_of_turn|>"),
        ("GPT4 Correct User: ", "<|end_of_turn|>"),
        ("GPT4 Correct Assistant: ", "<|end_of_turn|>"),
        "GPT4 Correct Assistant:",
    ),
    "vicuna": _VICUNA,
    "vicuna-orca": replace(_VICUNA, system=("SYSTEM: ", "\n")),
    "deepseek": _Format(
        ("", ""), ("### Instruction:\n", "\n"), ("### Response:\n", "\n<|EOT|>\n"), "### Response:\n"
    ),
    "deepseek2": _Format(("", "\n\n"), ("User: ", "\n\n"), ("Assistant: ", _DEEPSEEK_END), "Assistant:"),
    "deepseek3": _Format(
        ("", "\n\n"), ("<\uff5cUser\uff5c>", ""), (_DEEPSEEK_REPLY, _DEEPSEEK_END), _DEEPSEEK_REPLY
    ),
    "command-r": _Format(
        (_COMMAND_R_TURN.format("SYSTEM"), "<|END_OF_TURN_TOKEN|>"),
        (_COMMAND_R_TURN.format("USER"), "<|END_OF_TURN_TOKEN|>"),
        (_COMMAND_R_TURN.format("CHATBOT"), "<|END_OF_TURN_TOKEN|>"),
        _COMMAND_R_TURN.format("CHATBOT"),
        trimmed=_ROLES,
    ),
    "exaone3": replace(_by_role("[|{}|]", "[|endofturn|]\n", trims=True), user=("[|user|]", "\n")),
}

_TEMPLATE = """\
{% for message in messages %}
{% if not format[message.role] %}{{ raise_exception('it has no role ' ~ message.role) }}{% endif %}
{% set before, after = format[message.role] %}
{% set is_open = format.system_opens_turn and not loop.first and loop.previtem.role == 'system' %}
{% set content = message.content | trim if message.role in format.trimmed else message.content %}
{{ ('' if is_open else before) ~ content ~ after -}}
{% endfor %}
{{ format.generation_prompt if add_generation_prompt }}"""


def template_source(template: str) -> str:
    """Jinja, given that or the name of a format."""
    if "{" in template:
        return template
    if not (chosen := FORMATS.get(template.strip().lower())):
        raise PacklaneError(
            f"the chat template {template[:40]!r} is neither Jinja nor a known format; "
            f"--chat-template takes {', '.join(FORMATS)}, and --chat-template-file takes Jinja"
        )
    table = json.dumps(
        {name: value or "" for name, value in vars(chosen).items()} | {"trimmed": chosen.trimmed},
        ensure_ascii=False,
    )
    return f"{{% set format = {table} %}}\n{_TEMPLATE}"
