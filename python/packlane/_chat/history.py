"""Fits tools, earlier calls and their results to what a chat template can show."""

import functools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from .._errors import PacklaneError
from .._text.conversation import Message
from .._text.templates import render_chat
from .arguments import json_text
from .patterns import expression, spelled
from .syntaxes import HERMES, CallSyntax, Json, Keywords
from .tools import parse_call

_TOOL, _ARGUMENT, _RESULT = "probed_tool", "probed_argument", "probed_result"


def with_parsed_calls(messages: Sequence[Any]) -> list[Any]:
    """The arguments of each call become a table, and each result gets the name of its call."""
    names: dict[str, str] = {}
    last_name = ""
    result = []
    for message in messages:
        if isinstance(message, Mapping) and message.get("tool_calls"):
            calls = list(map(parse_call, message["tool_calls"]))
            names |= {call["id"]: (last_name := call["function"]["name"]) for call in calls}
            message = {**message, "content": message.get("content") or "", "tool_calls": calls}
        elif isinstance(message, Mapping) and message.get("role") == "tool":
            call_id = str(message.get("tool_call_id") or "")
            name = message.get("name") or names.get(call_id, last_name)
            message = {**message, "name": name, "tool_call_id": call_id}
        elif isinstance(message, Mapping):
            message = {key: value for key, value in message.items() if key != "tool_calls"}
        result.append(message)
    return result


def agrees_with(template: str, syntax: CallSyntax) -> bool:
    """An unknown family may share a known one's signs. Its template then writes a call in another way."""
    shows = _abilities(template)
    return not shows.calls or bool(
        re.search(expression(syntax.opening, syntax.head, name="find"), shows.text)
    )


def fit_to_template(template: str, syntax: CallSyntax | None, variables: Message) -> Message:
    """What the template would leave out is written into the messages' text."""
    turns, tools = variables["messages"], variables.get("tools")
    if not tools and not any(turn.get("tool_calls") or _is_result(turn) for turn in turns):
        return variables
    shows = _abilities(template) if syntax else _Abilities()
    if syntax and syntax.history_id:
        turns = _with_ids(turns, syntax.history_id)
    if syntax and syntax.separator is None:
        turns = _one_call_each(turns)
    if not shows.calls:
        turns = [_with_calls_as_text(turn, syntax or HERMES) for turn in turns]
    elif shows.wants_text_arguments:
        turns = list(map(_with_text_arguments, turns))
    elif not shows.text_beside_thought:
        turns = list(map(_without_doubled_thought, turns))
    if not shows.results:
        turns = _with_results_as_user(turns)
    if tools and syntax and not shows.tools:
        turns = _with_system_text(turns, _description(tools, syntax))
    return variables | {"messages": turns}


@dataclass(frozen=True)
class _Abilities:
    tools: bool = False
    calls: bool = False
    results: bool = False
    wants_text_arguments: bool = False
    text_beside_thought: bool = False
    text: str = ""
    """The exchange as it was rendered."""


@functools.lru_cache(maxsize=16)
def _abilities(template: str) -> _Abilities:
    """Renders a short exchange, and looks for its parts."""
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
    function = {"name": "find", "description": _TOOL, "parameters": parameters | {"required": ["key"]}}
    question = {"role": "user", "content": "Find it."}
    result = {"role": "tool", "tool_call_id": "call00000", "name": "find", "content": _RESULT}

    def shown(*turns: Message) -> str:
        variables = {"messages": [question, *turns], "tools": [{"type": "function", "function": function}]}
        with suppress(PacklaneError):
            return render_chat(template, {"bos_token": "", "eos_token": "", **variables})
        return ""

    call = parse_call({"id": "call00000", "name": "find", "arguments": {"key": _ARGUMENT}})
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    with_table = shown(calling, result)
    # A template that expects text prints a table as Python does.
    takes_table = _ARGUMENT in with_table and repr(call["function"]["arguments"]) not in with_table
    calling = calling if takes_table else _with_text_arguments(calling)
    text = with_table if takes_table else shown(calling, result)
    return _Abilities(
        tools=_TOOL in shown(),
        calls=_ARGUMENT in text,
        # SmolLM3 calls again if a result looks just like a message of the user.
        results=_RESULT in text and text != shown(calling, result | {"role": "user"}),
        wants_text_arguments=not takes_table,
        text=text,
        text_beside_thought=bool(shown(calling | {"content": "Wait.", "thinking": "Well."}, result)),
    )


def _is_result(turn: Message) -> bool:
    return turn.get("role") == "tool"


def _with_ids(turns: list[Message], form: str) -> list[Message]:
    ids: dict[str, str] = {}
    count = 0
    result = []
    for turn in turns:
        calls = []
        for call in turn.get("tool_calls", ()):
            ids[call["id"]] = form.format(name=call["function"]["name"], index=count)
            calls.append(call | {"id": ids[call["id"]]})
            count += 1
        if _is_result(turn):
            unknown = form.format(name=turn["name"], index=max(count - 1, 0))
            turn = turn | {"tool_call_id": ids.get(turn["tool_call_id"], unknown)}
        result.append(turn | {"tool_calls": calls} if calls else turn)
    return result


def _one_call_each(turns: list[Message]) -> list[Message]:
    """Parallel calls become a run of single ones, each followed by its result."""
    result: list[Message] = []
    waiting: dict[str, Message] = {}
    for turn in turns:
        if not _is_result(turn):
            result += waiting.values()
            waiting.clear()
        if len(calls := turn.get("tool_calls", ())) > 1:
            for place, call in enumerate(calls):
                single = {"role": "assistant", "content": ""} if place else turn
                key = call["id"] if call["id"] not in waiting else f"{place} {call['id']}"
                waiting[key] = single | {"tool_calls": [call]}
            continue
        if _is_result(turn) and waiting:
            key = turn["tool_call_id"]
            result.append(waiting.pop(key if key in waiting else next(iter(waiting))))
        result.append(turn)
    return [*result, *waiting.values()]


def _with_text_arguments(turn: Message) -> Message:
    calls = [
        call | {"function": call["function"] | {"arguments": json_text(call["function"]["arguments"])}}
        for call in turn.get("tool_calls", ())
    ]
    return turn | {"tool_calls": calls} if calls else turn


def _without_doubled_thought(turn: Message) -> Message:
    """Harmony's template takes the text before a call for a thought, and refuses a second one."""
    if not (turn.get("tool_calls") and turn.get("content") and turn.get("thinking")):
        return turn
    return turn | {"content": "", "thinking": f"{turn['thinking']}\n\n{turn['content']}"}


def _written_calls(functions: Sequence[Message], syntax: CallSyntax) -> str:
    if not isinstance(syntax.arguments, Json | Keywords):
        syntax = HERMES
    text = ""
    for index, function in enumerate(functions):
        arguments = json_text(function["arguments"])
        if isinstance(syntax.arguments, Keywords):
            pairs = (
                f"{key}={repr(value) if isinstance(value, bool | None) else json_text(value)}"
                for key, value in function["arguments"].items()
            )
            arguments = f"({', '.join(pairs)})"
        before = (syntax.separator or "") if index else syntax.opening
        text += spelled(before, syntax.head, name=function["name"], id=str(index))
        text += arguments + spelled(syntax.tail, id=str(index))
    return text + spelled(syntax.closing)


def _with_calls_as_text(turn: Message, syntax: CallSyntax) -> Message:
    if not (calls := turn.get("tool_calls")):
        return turn
    written = _written_calls([call["function"] for call in calls], syntax)
    rest = {key: value for key, value in turn.items() if key != "tool_calls"}
    return rest | {"content": f"{turn['content']}\n{written}" if turn["content"] else written}


def _with_results_as_user(turns: list[Message]) -> list[Message]:
    """Many such templates also want the roles to alternate, so the user's next message joins the results."""
    result: list[Message] = []
    for _, group in groupby(turns, lambda turn: turn.get("role") in ("tool", "user")):
        run = list(group)
        if any(map(_is_result, run)):
            texts = [(_is_result(turn), turn.get("content", "")) for turn in run]
            wrapped = (
                f"<tool_response>\n{text}\n</tool_response>" if is_result else str(text)
                for is_result, text in texts
            )
            run = [{"role": "user", "content": "\n".join(wrapped)}]
        result += run
    return result


def _description(tools: Sequence[Message], syntax: CallSyntax) -> str:
    example = _written_calls([{"name": "tool_name", "arguments": {"argument": "value"}}], syntax)
    listed = "\n".join(json_text(tool.get("function", tool)) for tool in tools)
    return f"You can call these tools:\n{listed}\n\nTo call one, write exactly this form:\n{example}"


def _with_system_text(turns: list[Message], text: str) -> list[Message]:
    if turns and turns[0].get("role") == "system":
        return [turns[0] | {"content": f"{turns[0].get('content', '')}\n\n{text}"}, *turns[1:]]
    return [{"role": "system", "content": text}, *turns]
