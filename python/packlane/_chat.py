"""Renders a model's chat template as `transformers` does, in a sandbox: a model file is untrusted."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ._errors import PacklaneError


def render_chat(
    template: str, messages: Sequence[Mapping[str, str]], *, bos_token: str, eos_token: str
) -> str:
    try:
        return _compile(template).render(
            messages=[dict(message) for message in messages],
            add_generation_prompt=True,
            tools=None,
            documents=None,
            bos_token=bos_token,
            eos_token=eos_token,
        )
    except TemplateSyntaxError as error:
        raise PacklaneError(
            f"the chat template is invalid at line {error.lineno}: {error.message}"
        ) from error
    except Exception as error:  # A template is a program, and can raise anything that Python can.
        raise PacklaneError(f"the chat template failed: {str(error) or type(error).__name__}") from error


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012  (the base class declares it as an instance variable)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


@lru_cache(maxsize=4)
def _compile(template: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    return environment.from_string(template, {"raise_exception": _refuse, "strftime_now": _format_now})


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja2's own filter sorts keys and escapes HTML characters, which would change the prompt."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
