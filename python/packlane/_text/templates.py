"""Renders chat templates in a child process, since a template is a program from an untrusted file.

Jinja2's sandbox keeps it from Python's internals, and the process bounds its time and memory.
"""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import PacklaneError
from .._system.sandbox import Sandbox
from .chat_formats import template_source

MAX_CPU_SECONDS: float = 5
MAX_CHARACTERS = 8_000_000

_renderer = Sandbox(Path(__file__).with_name("template_process.py"), "the chat template")


class TemplateRefusal(PacklaneError):
    """The template called `raise_exception`."""


def prepare() -> None:
    """Starts the child without waiting for it, so that it can get ready while a model loads."""
    _renderer.prepare()


def render_chat(template: str, variables: Mapping[str, Any]) -> str:
    """`variables` hold only what JSON can, and include `messages`."""
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    messages = list(map(standard_message, variables["messages"]))
    request = {
        "template": template_source(template),
        "variables": {**defaults, **variables, "messages": messages},
        "characters": MAX_CHARACTERS,
    }
    answer = _renderer.ask(request, MAX_CPU_SECONDS)
    if "cause" in answer:
        kind = TemplateRefusal if answer.get("is_refusal") else PacklaneError
        raise kind(f"the chat template {answer['cause']}")
    return str(answer["text"])


def standard_message(message: object) -> dict[str, Any]:
    """As in `transformers`, null counts as absent, and reasoning goes by each name that templates read."""
    if not isinstance(message, Mapping):
        raise PacklaneError(f"a message must have a role and content, not be {reprlib.repr(message)}")
    standard = {key: value for key, value in message.items() if value is not None}
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in standard:
            return {"thinking": standard[key]} | standard | {"reasoning_content": standard[key]}
    return standard
