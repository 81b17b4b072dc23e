"""Anthropic's Messages API: its request, and its form of a reply."""

from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from .blocks import Block, BlockReplies
from .chat_parameters import MAX_MESSAGES, Chat, Parts, as_parts, text_of
from .events import Json
from .parameters import Limit, Table
from .records import Usage
from .replies import new_id

# A coding agent starts its system prompt with this block. It differs each time, and would defeat the cache.
_BILLING_BLOCK = "x-anthropic-billing-header"


class _Block(Table):
    type: Literal["text", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Parts = []
    is_error: bool = False


class _Message(Table):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], Field(fail_fast=True), BeforeValidator(as_parts)]

    def standard(self) -> list[Json]:
        """The results of tools are messages of their own."""
        results = [
            {
                "role": "tool",
                "tool_call_id": block.tool_use_id,
                "content": "Error: " * block.is_error + text_of(block.content),
            }
            for block in self._of("tool_result")
        ]
        message = {
            "role": self.role,
            "content": "\n".join(block.text for block in self._of("text")),
            "reasoning_content": "\n".join(block.thinking for block in self._of("thinking")) or None,
            "tool_calls": [
                {"id": one.id, "name": one.name, "arguments": one.input} for one in self._of("tool_use")
            ],
        }
        return results if results and not message["content"] else [*results, message]

    def _of(self, kind: str) -> list[_Block]:
        return [block for block in self.content if block.type == kind]


class _Tool(Table):
    type: str = "custom"
    name: str
    description: str = ""
    input_schema: Json | None = None
    strict: bool = False


class _ToolChoice(Table):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Table):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: Limit | None = None


class _Format(Table):
    type: Literal["json_schema"]
    definition: Json = Field(alias="schema")


class _OutputConfig(Table):
    effort: str | None = None
    format: _Format | None = None


class Messages(Chat):
    aliases: ClassVar = {"stop_sequences": "stop"}
    option_names: ClassVar = {"json_schema": "output_config"}

    n: Literal[1] = 1
    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    system: Parts = []
    tools: Annotated[list[_Tool], Field(fail_fast=True)] = []
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking | None = None
    output_config: _OutputConfig = _OutputConfig()
    output_format: _Format | None = None

    @property
    def shows_thoughts(self) -> bool:
        return self.thinking is not None and self.thinking.type != "disabled"

    def conversation(self) -> list[Json]:
        system = text_of([part for part in self.system if not part.text.startswith(_BILLING_BLOCK)])
        turns = [turn for message in self.messages for turn in message.standard()]
        return [{"role": "system", "content": system}, *turns] if system else turns

    def _own_options(self) -> Json:
        # The other types are tools that Anthropic's own servers define or run.
        custom = [tool for tool in self.tools if tool.type == "custom"]
        choice, shape = self.tool_choice, self.output_config.format or self.output_format
        options: Json = {
            "tools": [
                tool.model_dump(exclude={"type"}) | {"parameters": tool.input_schema} for tool in custom
            ],
            "tool_choice": {"name": choice.name} if choice.type == "tool" else choice.type,
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
            "json_schema": shape and shape.definition,
            "reasoning": self.shows_thoughts,
        }
        if self.thinking and self.shows_thoughts:
            options |= {
                "reasoning_budget": self.thinking.budget_tokens,
                "reasoning_effort": self.output_config.effort,
            }
        return options


class MessageReplies(BlockReplies):
    def __init__(self, request: Messages, model: str) -> None:
        super().__init__(shows_thoughts=request.shows_thoughts)
        self._head: Json = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model}

    def opening(self, usage: Usage) -> str:
        message: Json = self._head | {
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }
        return self._sent([{"type": "message_start", "message": message}])

    def closing(self, usage: Usage) -> str:
        delta = {"type": "message_delta", "delta": self._ending(), "usage": _usage(usage)}
        return self._sent([delta, {"type": "message_stop"}])

    def _whole(self, usage: Usage) -> Json:
        return self._head | {
            "content": list(map(_content, self._blocks)),
            **self._ending(),
            "usage": _usage(usage),
        }

    def _ending(self) -> Json:
        if self._last.finish_reason == "length":
            reason = "max_tokens"
        elif any(block.kind == "call" for block in self._blocks):
            reason = "tool_use"
        else:
            reason = "stop_sequence" if self._last.stop else "end_turn"
        return {"stop_reason": reason, "stop_sequence": self._last.stop}

    def _block_start(self, block: Block) -> list[Json]:
        return [{"type": "content_block_start", "index": block.index, "content_block": _content(block)}]

    def _block_delta(self, block: Block, text: str) -> Json:
        kind, key = {
            "thought": ("thinking_delta", "thinking"),
            "answer": ("text_delta", "text"),
            "call": ("input_json_delta", "partial_json"),
        }[block.kind]
        return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, key: text}}

    def _block_end(self, block: Block) -> list[Json]:
        return [{"type": "content_block_stop", "index": block.index}]


def _content(block: Block) -> Json:
    if block.kind == "thought":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    if block.kind == "answer":
        return {"type": "text", "text": block.text}
    arguments = {}
    with suppress(ValueError):
        # A call that was cut off gives the arguments that are complete.
        arguments = from_json(block.text, allow_partial=True)
    return {"type": "tool_use", "id": f"toolu_{block.id}", "name": block.name, "input": arguments}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.reply,
    }
