"""The tools that a caller offers, and the calls that a model makes."""

import json
import re
import reprlib
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._errors import PacklaneError
from .._text.reply_text import Delta

MAX_TOOLS = 1000
NAME = "[A-Za-z0-9_.-]{1,128}"


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    is_strict: bool

    def for_template(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """A JSON object, as text. It is incomplete if the reply was cut off in it."""
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}")

    def for_message(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "type": "function",
            "function": {"name": self.name, "arguments": self.arguments},
        }


@dataclass(frozen=True)
class Choice:
    """What `tool_choice` leaves to the model."""

    tools: Sequence[Tool] = ()
    is_required: bool = False
    is_single: bool = False


def calls_in(deltas: Sequence[Delta]) -> list[ToolCall]:
    found: list[tuple[str, list[str]]] = []
    for delta in deltas:
        if delta.kind == "call":
            found.append((delta.text, []))
        elif delta.kind == "arguments":
            found[-1][1].append(delta.text)
    return [ToolCall(name, "".join(pieces)) for name, pieces in found]


def parse_tools(definitions: Sequence[Any]) -> list[Tool]:
    """Each is as in OpenAI's chat API, or only its `function`."""
    if len(definitions) > MAX_TOOLS:
        raise PacklaneError(f"there are {len(definitions)} tools, and the limit is {MAX_TOOLS}")
    tools = list(map(_parse_tool, definitions))
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise PacklaneError(f"{count} tools have the name {name}")
    return tools


def parse_choice(given: Any, tools: Sequence[Tool]) -> Choice:
    """`given` is a `tool_choice` of OpenAI's chat API or of its Responses API."""
    if given == "none" or (given == "auto" and not tools):
        return Choice()
    if given in ("auto", "required", "any"):
        choice = Choice(tools, given != "auto")
    elif not isinstance(given, Mapping):
        raise PacklaneError(f"must be none, auto, required or a function, not {reprlib.repr(given)}")
    elif given.get("type") == "allowed_tools":
        allowed = _inner(given, "allowed_tools")
        if not isinstance(listed := allowed.get("tools"), list):
            raise PacklaneError("allowed_tools needs a list of tools")
        choice = Choice(_named(listed, tools), allowed.get("mode") == "required")
    else:
        choice = Choice(_named([given], tools), is_required=True, is_single=True)
    if choice.is_required and not choice.tools:
        raise PacklaneError("a call is required, but there are no tools")
    return choice


def parse_call(given: Any) -> dict[str, Any]:
    """An earlier call as templates read it, which is with a table for its arguments."""
    function = _inner(given, "function")
    if not isinstance(name := function.get("name"), str):
        raise PacklaneError(f"a tool call needs a name: {reprlib.repr(given)}")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments, strict=False) if arguments.strip() else {}
        except (ValueError, RecursionError):
            # Agents send back a call that was cut off, together with their complaint about it.
            arguments = {"invalid_json": arguments}
    table = arguments if isinstance(arguments, Mapping) else {"value": arguments}
    return {
        "id": str(given.get("id") or ""),
        "type": "function",
        "function": {"name": name, "arguments": table},
    }


def _inner(value: Any, key: str) -> Mapping[str, Any]:
    inner = value.get(key, value) if isinstance(value, Mapping) else value
    if not isinstance(inner, Mapping):
        raise PacklaneError(f"expected an object, not {reprlib.repr(inner)}")
    return inner


def _parse_tool(given: Any) -> Tool:
    function = _inner(given, "function")
    if (kind := given.get("type") or "function") != "function":
        raise PacklaneError(f"a tool's type must be function, not {reprlib.repr(kind)}")
    name, description = function.get("name"), function.get("description") or ""
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise PacklaneError(
            f"a tool's name must be 1 to 128 letters, digits, '_', '-' or '.', not {reprlib.repr(name)}"
        )
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    if not isinstance(description, str) or not isinstance(parameters, Mapping):
        raise PacklaneError(f"{name}: its description must be text, and its parameters a JSON schema")
    return Tool(name, description, parameters, function.get("strict") is True)


def _named(references: Sequence[Any], tools: Sequence[Tool]) -> list[Tool]:
    by_name = {tool.name: tool for tool in tools}
    names = dict.fromkeys(str(_inner(reference, "function").get("name")) for reference in references)
    if unknown := [name for name in names if name not in by_name]:
        raise PacklaneError(f"there is no tool named {reprlib.repr(unknown[0])}")
    return [by_name[name] for name in names]
