"""The part that the three chat APIs share, and the body of a chat completion."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .._chat.planner import ChatOptions
from .._runtime.reply_settings import ReplySettings
from .errors import ApiError
from .events import Json
from .parameters import Alternatives, Generation, Limit, Table, listed

MAX_MESSAGES = 10_000


class Chat(Generation):
    messages_name: ClassVar = "messages"

    tools: list[Any] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_budget: Limit | None = None

    @abstractmethod
    def conversation(self) -> list[Json]:
        """The messages in the form of OpenAI's chat API, with plain text for their content."""

    def options(self, defaults: ReplySettings) -> ChatOptions:
        own = self._own_options()
        variables = {**own.pop("template_variables", {}), **self.chat_template_kwargs}
        given = {
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "parallel_tool_calls": self.parallel_tool_calls,
        }
        given |= {"reasoning_budget": self.reasoning_budget} | own
        if isinstance(switch := variables.get("enable_thinking"), bool):
            given["reasoning"] = switch
        elif given.get("reasoning_effort") or given["reasoning_budget"]:
            given.setdefault("reasoning", True)
        variables = {**defaults.options.template_variables, **variables}
        stated = {name: value for name, value in given.items() if value is not None}
        return replace(super().options(defaults), template_variables=variables, **stated)

    @abstractmethod
    def _own_options(self) -> Json:
        """The fields of `ChatOptions` that this API spells in its own way. None leaves one at its default."""


def refusing(feature: str) -> BeforeValidator:
    def refuse(value: Any) -> None:
        if value:
            raise ValueError(f"{feature} not supported")

    return BeforeValidator(refuse)


def as_parts(value: Any) -> Any:
    if not isinstance(value, str | list):
        return value
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in listed(value)]


class Part(Table):
    type: Literal[
        "text",
        "input_text",
        "output_text",
        "refusal",
        "thinking",
        "reasoning",
        "reasoning_text",
        "summary_text",
    ]
    text: str = ""
    refusal: str = ""
    thinking: str = ""

    @property
    def is_thought(self) -> bool:
        return self.type in ("thinking", "reasoning", "reasoning_text", "summary_text")


Parts = Annotated[list[Part], Field(fail_fast=True), BeforeValidator(as_parts)]


def text_of(parts: list[Part]) -> str:
    return "\n".join(part.text or part.refusal for part in parts if not part.is_thought)


def thoughts_of(parts: list[Part]) -> str:
    return "\n".join(part.thinking or part.text for part in parts if part.is_thought)


class _Message(Table):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Parts = []
    name: str | None = None
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: Any = None
    tool_calls: list[Json] = []
    tool_call_id: str | None = None
    audio: Annotated[None, refusing("audio is")] = None
    images: Annotated[None, refusing("images are")] = None
    function_call: Annotated[None, refusing("use tool_calls, since function_call is")] = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role not in ("assistant", "tool") and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self

    def standard(self) -> Json:
        reasoning = self.reasoning if isinstance(self.reasoning, str) else ""
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": text_of(self.content) or self.refusal,
            "name": self.name,
            "reasoning_content": self.reasoning_content or reasoning or thoughts_of(self.content) or None,
            "tool_calls": self.tool_calls,
            "tool_call_id": self.tool_call_id,
        }


class Reasoning(Table):
    """As in the Responses API, and with OpenRouter's additions."""

    effort: str | None = None
    enabled: bool | None = None
    max_tokens: Limit | None = None


class ChatCompletion(Chat):
    aliases: ClassVar = Chat.aliases | dict.fromkeys(
        ("thinking_budget_tokens", "thinking_token_budget", "reasoning_budget_tokens"), "reasoning_budget"
    )

    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    reasoning_effort: str | None = None
    reasoning: Reasoning = Reasoning()
    reasoning_format: str | None = None
    include_reasoning: bool = True
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None

    @property
    def alternatives(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        return self.top_logprobs if self.logprobs else None

    def conversation(self) -> list[Json]:
        return [message.standard() for message in self.messages]

    def _own_options(self) -> Json:
        variables = self.model_dump(include={"add_generation_prompt"}, exclude_none=True)
        if self.continue_final_message is not None:
            variables["add_generation_prompt"] = not self.continue_final_message
        given = {
            "reasoning": self.reasoning.enabled,
            "reasoning_effort": self.reasoning_effort or self.reasoning.effort,
            "reasoning_budget": self.reasoning.max_tokens,
        }
        return {name: value for name, value in given.items() if value is not None} | {
            "template_variables": variables
        }
