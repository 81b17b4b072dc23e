"""Renders a chat template as `transformers` does. It runs in a `Sandbox`."""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_LONGEST_CAUSE = 500


class _RefusalError(Exception):
    """The template called `raise_exception`."""


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012  (the base class declares it as an instance variable)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _PublicNamespace(Namespace):
    """Names that start with `_` are those through which Python and Jinja2 would call a template's values."""

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"the name {name!r} is unsafe in a namespace")
        super().__setitem__(name, value)


class _DictMaker:
    """Stands in for `dict`, whose unbound methods would pass the sandbox's checks."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *tables: Any, **entries: Any) -> dict[Any, Any]:
        return dict(*tables, **entries)


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        text = _compile(request["template"]).render(request["variables"])
        if len(text) <= request["characters"]:
            return {"text": text}
        cause = f"wrote more than the limit of {request['characters']} characters"
    except _RefusalError as error:
        return {"cause": _printable(f"refuses this conversation: {error}"), "is_refusal": True}
    except TemplateSyntaxError as error:
        cause = f"is invalid at line {error.lineno}: {error.message}"
    except MemoryError:
        raise
    except Exception as error:  # A template is a program, and can raise anything that Python can.
        cause = f"failed: {str(error) or type(error).__name__}"
    return {"cause": _printable(cause)}


def _printable(cause: str) -> str:
    """The template chose some of these words, and they go to a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in cause[:_LONGEST_CAUSE])


@lru_cache(maxsize=4)
def _compile(template: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(
        raise_exception=_refuse, strftime_now=_format_now, namespace=_namespace, dict=_DictMaker()
    )
    return environment.from_string(template)


def _namespace(*tables: Any, **entries: Any) -> Namespace:
    namespace = _PublicNamespace()
    for name, value in dict(*tables, **entries).items():
        namespace[name] = value
    return namespace


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja2's own filter sorts keys and escapes HTML characters, which would change the prompt."""
    return json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=list,
    )


def _refuse(message: object) -> NoReturn:
    raise _RefusalError(str(message))


def _format_now(format: str) -> str:
    return datetime.now().strftime(format)
