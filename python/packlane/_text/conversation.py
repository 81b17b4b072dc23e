"""From messages to the ids of a prompt, through the model's chat template."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from .._errors import PacklaneError
from .disguise import Disguise, random_digits
from .templates import TemplateRefusal, render_chat, standard_message
from .tokenizer import SPELLED_ROLES, Tokenizer

Message = dict[str, Any]

_ENDING_CHARACTERS = 100


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    opens_turn: bool = False
    """Whether the reply starts a message of the assistant, and does not continue a text."""
    stable_tokens: int | None = None
    """How many of the tokens the next turn's prompt will start with, if that is known."""
    ending: str = ""
    """The message that the reply continues, or else the last characters of the prompt."""


def chat_prompt(
    tokenizer: Tokenizer,
    messages: Sequence[Mapping[str, Any]],
    variables: Mapping[str, Any] | None = None,
    limit: int | None = None,
    *,
    finds_stable_part: bool = False,
    markers: Sequence[str] = (),
    fit: Callable[[Message], Message] = dict,
) -> Prompt:
    """The conversation, and then the opening of the assistant's turn. A last message of its own stays open.

    `variables` are more of the template's, such as `tools` or `enable_thinking`. A control token that is
    spelled in them or in a message stays text, and so does one of `markers` that a user or a tool wrote.
    `fit` may rewrite the variables and their `messages`. `limit` is as for `Tokenizer.encode`.
    """
    settings = tokenizer.settings
    if not settings.chat_template:
        raise PacklaneError(
            "the model has no chat template; give one with --chat-template or --chat-template-file"
        )
    disguise = Disguise(tokenizer, markers)
    spellings = {role: tokenizer.spelling(getattr(settings, role)) for role in SPELLED_ROLES}
    given: Message = spellings | disguise.hide({**(variables or {}), "messages": messages})
    template = (settings.tool_template if given.get("tools") is not None else None) or settings.chat_template
    given["messages"] = [_with_markers_hidden(standard_message(turn), disguise) for turn in given["messages"]]
    given |= {key: disguise.hide_markers(given[key]) for key in given.keys() & {"tools", "documents"}}
    ends_with_calls = bool(given["messages"] and given["messages"][-1].get("tool_calls"))
    given = fit(given)
    turns = given["messages"]

    last = turns[-1] if turns else {}
    is_continued = (
        last.get("role") == "assistant"
        and isinstance(last.get("content"), str)
        and not given.get("add_generation_prompt")
        and not ends_with_calls
    )
    if is_continued and not last["content"]:
        # Front ends add an empty message for the reply that is to come.
        turns, is_continued = turns[:-1], False
    end = random_digits()
    if is_continued:
        turns[-1] = last | {"content": last["content"] + end}
        given["add_generation_prompt"] = False
    given["messages"] = _with_system_shown(template, given, turns)
    text = render_chat(template, given)
    if is_continued and end not in text:
        raise PacklaneError(
            "the chat template leaves out the assistant's last message, so it cannot be continued"
        )
    text = text.partition(end)[0]
    opening = _turn_opening(template, given, text) if finds_stable_part and not is_continued else ""

    if settings.add_bos and settings.bos_token not in tokenizer.controls:
        text = text.removeprefix(spellings["bos_token"])
    tokens = tokenizer.opened(disguise.encode(text, limit))
    stable = len(tokens) - len(tokenizer.encode(opening, add_bos=False)) if opening else None
    return Prompt(
        tokens, not is_continued, stable, last["content"] if is_continued else text[-_ENDING_CHARACTERS:]
    )


def _with_markers_hidden(turn: Message, disguise: Disguise) -> Message:
    """A system message may teach the markers, and templates look for them in the assistant's text."""
    is_trusted = turn.get("role") in ("system", "assistant")
    keys = turn.keys() & {"tool_calls"} if is_trusted else turn.keys() - {"role"}
    return turn | {key: disguise.hide_markers(turn[key]) for key in keys}


def _turn_opening(template: str, variables: Mapping[str, Any], prompt: str) -> str:
    """The end of the prompt that invites the reply. The next turn may spell that part differently."""
    with suppress(TemplateRefusal):
        history = render_chat(template, {**variables, "add_generation_prompt": False})
        return prompt[sum(takewhile(bool, map(operator.eq, history, prompt))) :]
    return ""


def _with_system_shown(template: str, variables: Mapping[str, Any], turns: list[Message]) -> list[Message]:
    """Some templates refuse or skip a system message, or any but the first. It then joins its neighbour."""
    if any(map(_is_system, turns)):
        for candidate in (turns, _joined(turns, keeps_first=True)):
            if _shows_system(template, variables, candidate):
                return candidate
    return _joined(turns, keeps_first=False)


def _is_system(message: Message) -> bool:
    return message.get("role") == "system" and isinstance(message.get("content"), str)


def _shows_system(template: str, variables: Mapping[str, Any], turns: list[Message]) -> bool:
    mark = random_digits()
    marked = [
        turn | {"content": f"{mark}x{place}x"} if _is_system(turn) else turn
        for place, turn in enumerate(turns)
    ]
    with suppress(TemplateRefusal):
        shown = re.findall(rf"{mark}x(\d+)x", render_chat(template, {**variables, "messages": marked}))
        return len(set(shown)) == sum(map(_is_system, turns))
    return False


def _joined(turns: list[Message], *, keeps_first: bool) -> list[Message]:
    """A system message starts the user's next message, or ends the last. `keeps_first` spares the opening."""
    result: list[Message] = []
    waiting: list[str] = []

    def flush() -> None:
        text = "\n".join(waiting)
        waiting.clear()
        if result and result[-1].get("role") == "user" and isinstance(result[-1].get("content"), str):
            result[-1] = result[-1] | {"content": f"{result[-1]['content']}\n{text}"}
        else:
            result.append({"role": "system" if keeps_first and not result else "user", "content": text})

    for turn in turns:
        if _is_system(turn):
            waiting.append(turn["content"])
            continue
        takes_text = turn.get("role") == "user" and isinstance(turn.get("content"), str)
        if waiting and takes_text and (result or not keeps_first):
            turn = turn | {"content": "\n".join([*waiting, turn["content"]])}
            waiting.clear()
        elif waiting:
            flush()
        result.append(turn)
    if waiting:
        flush()
    return result
