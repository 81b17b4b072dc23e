"""The flags that shape a reply, which `run` and `serve` share."""

import inspect
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from .._chat.planner import ChatOptions
from .._errors import PacklaneError
from .._runtime.reply_settings import ReplySettings
from .._runtime.sampling import DEFAULTS, Sampling
from .flag_groups import with_group
from .flags import MAX_COUNT, text_or_file


def _with_default(name: str, meaning: str) -> str:
    return f"{meaning} By default the model's own, or else {DEFAULTS[name]}."


def _settings(
    *,
    max_tokens: Annotated[
        int, Option("-n", "--n-predict", min=-1, max=MAX_COUNT, help="The longest reply; -1 is no limit.")
    ] = -1,
    temperature: Annotated[
        float | None, Option("--temp", help=_with_default("temperature", "0 picks the likeliest token."))
    ] = None,
    top_k: Annotated[
        int | None, Option(min=-1, max=MAX_COUNT, help=_with_default("top_k", "0 keeps all tokens."))
    ] = None,
    top_p: Annotated[float | None, Option(help=_with_default("top_p", "1 keeps all tokens."))] = None,
    min_p: Annotated[float | None, Option(help=_with_default("min_p", "0 keeps all tokens."))] = None,
    repeat_penalty: Annotated[
        float | None, Option(help=_with_default("repeat_penalty", "1 is none."))
    ] = None,
    repeat_last_n: Annotated[
        int | None,
        Option(
            min=-1, max=MAX_COUNT, help=_with_default("repeat_last_n", "Tokens that the penalty looks back.")
        ),
    ] = None,
    presence_penalty: Annotated[
        float | None, Option(help="Taken from the logit of each token that the reply holds already.")
    ] = None,
    frequency_penalty: Annotated[float | None, Option(help="The same, for each time that it does.")] = None,
    seed: Annotated[int, Option("-s", "--seed", help="-1 picks a new one.")] = -1,
    json_schema: Annotated[
        str | None, Option("-j", "--json-schema", help="The answer must fit this schema.")
    ] = None,
    json_schema_file: Annotated[
        Path | None, Option("-jf", "--json-schema-file", help="The same from a file.")
    ] = None,
    grammar: Annotated[str | None, Option(help="The answer must fit this grammar, in GBNF.")] = None,
    grammar_file: Annotated[Path | None, Option(help="The same from a file.")] = None,
    reasoning: Annotated[
        Literal["on", "off", "auto"],
        Option("-rea", "--reasoning", case_sensitive=False, help="Whether the model thinks first."),
    ] = "auto",
    reasoning_effort: Annotated[str | None, Option(help="none, minimal, low, medium or high.")] = None,
    reasoning_budget: Annotated[
        int, Option(min=-1, max=MAX_COUNT, help="The most tokens of thought; -1 is no limit.")
    ] = -1,
    reasoning_format: Annotated[
        Literal["auto", "deepseek", "none"],
        Option(case_sensitive=False, help="none leaves thoughts in the answer, between <think> tags."),
    ] = "auto",
    chat_template_kwargs: Annotated[
        str | None, Option(metavar="JSON", help="More variables for the chat template.")
    ] = None,
) -> ReplySettings:
    sampling = Sampling(
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repeat_penalty=repeat_penalty,
        repeat_last_n=repeat_last_n,
        presence_penalty=presence_penalty,
        frequency_penalty=frequency_penalty,
        seed=seed,
    )
    variables = _object("--chat-template-kwargs", chat_template_kwargs) or {}
    is_on = variables.pop("enable_thinking", None)
    options = ChatOptions(
        json_schema=_object("--json-schema", text_or_file("--json-schema", json_schema, json_schema_file)),
        grammar=text_or_file("--grammar", grammar, grammar_file),
        reasoning={"on": True, "off": False}.get(reasoning, None if is_on is None else bool(is_on)),
        reasoning_effort=variables.pop("reasoning_effort", reasoning_effort and reasoning_effort.lower()),
        reasoning_budget=reasoning_budget,
        template_variables=variables,
    )
    return ReplySettings(sampling, max_tokens, options, reasoning_format)


with_reply_flags = with_group("settings", list(inspect.signature(_settings).parameters.values()), _settings)
"""The command's parameter `settings` gets them."""


def _object(flag: str, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PacklaneError(f"{flag}: not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise PacklaneError(f"{flag}: must be a JSON object")
    return value
