"""OpenAI's Responses API: its request, and its form of a reply. The server stores no response."""

import itertools
import time
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from .blocks import Block, BlockReplies
from .chat_parameters import MAX_MESSAGES, Chat, Parts, Reasoning, refusing, text_of, thoughts_of
from .events import Json
from .parameters import Table
from .records import Usage
from .replies import new_id

_Stored = Annotated[None, refusing("send the whole conversation as input, since stored ones are")]


class _Item(Table):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Parts = []
    summary: Parts = []
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: Parts = []


class _Format(Table):
    type: Literal["text", "json_object", "json_schema"] = "text"
    definition: Json = Field(default={"type": "object"}, alias="schema")


class _Text(Table):
    format: _Format = _Format()


def _as_items(value: Any) -> Any:
    return [{"content": value}] if isinstance(value, str) else value


class Responses(Chat):
    aliases: ClassVar = {"max_output_tokens": "max_tokens", "conversation": "conversation_id"}
    option_names: ClassVar = {"json_schema": "text"}
    messages_name: ClassVar = "input"

    n: Literal[1] = 1
    input: Annotated[
        list[_Item], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True), BeforeValidator(_as_items)
    ]
    instructions: str | None = None
    tools: Annotated[list[Json], Field(fail_fast=True)] = []
    reasoning: Reasoning = Reasoning()
    text: _Text = _Text()
    top_logprobs: Literal[0] = 0
    previous_response_id: _Stored = None
    conversation_id: _Stored = None

    def conversation(self) -> list[Json]:
        """The thought, the text and the calls of one reply are items in a row, and become one message."""
        turns: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for item in self.input:
            if item.type == "function_call_output":
                turns.append({"role": "tool", "tool_call_id": item.call_id, "content": text_of(item.output)})
                continue
            if item.type == "message" and item.role != "assistant":
                turns.append(
                    {"role": "user" if item.role == "user" else "system", "content": text_of(item.content)}
                )
                continue
            if not turns or turns[-1]["role"] != "assistant":
                turns.append({"role": "assistant", "content": "", "tool_calls": []})
            turn = turns[-1]
            if item.type == "function_call":
                turn["tool_calls"].append(
                    {"id": item.call_id, "name": item.name, "arguments": item.arguments}
                )
            elif item.type == "reasoning":
                turn["reasoning_content"] = thoughts_of(item.content) or thoughts_of(item.summary) or None
            else:
                turn["content"] = "\n".join(filter(None, (turn["content"], text_of(item.content))))
        return turns

    def _own_options(self) -> Json:
        shape = self.text.format
        return {
            # A tool without a name is one that OpenAI's own servers run, such as the web search.
            "tools": [tool for tool in self.tools if "name" in tool or "function" in tool],
            "json_schema": None if shape.type == "text" else shape.definition,
            "reasoning_effort": self.reasoning.effort,
        }


class ResponseReplies(BlockReplies):
    def __init__(self, request: Responses, model: str) -> None:
        super().__init__()
        echoed = {"instructions", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p"}
        self._head = request.model_dump(include=echoed) | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "max_output_tokens": request.max_tokens,
            "store": False,
            "error": None,
            "incomplete_details": None,
        }
        self._numbers = itertools.count()

    def opening(self, usage: Usage) -> str:
        response = self._head | {"status": "in_progress", "output": []}
        return self._sent(
            [{"type": f"response.{kind}", "response": response} for kind in ("created", "in_progress")]
        )

    def closing(self, usage: Usage) -> str:
        response = self._whole(usage)
        return self._sent([{"type": f"response.{response['status']}", "response": response}])

    def _sent(self, events: list[Json]) -> str:
        return super()._sent([one | {"sequence_number": next(self._numbers)} for one in events])

    def _whole(self, usage: Usage) -> Json:
        is_cut = self._last.finish_reason == "length"
        return self._head | {
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": list(map(self._ended_item, self._blocks)),
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.reply,
                "output_tokens_details": {"reasoning_tokens": usage.thoughts},
                "total_tokens": usage.prompt + usage.reply,
            },
        }

    def _ended_item(self, block: Block) -> Json:
        is_cut = self._last.finish_reason == "length" and block is self._blocks[-1]
        return _item(block, "incomplete" if is_cut else "completed")

    def _block_start(self, block: Block) -> list[Json]:
        item = _item(block, "in_progress")
        if block.kind == "call":
            return [_event("output_item.added", block, item=item)]
        return [
            _event("output_item.added", block, item=item),
            _event("content_part.added", block, part=_part(block)),
        ]

    def _block_delta(self, block: Block, text: str) -> Json:
        return _event(f"{_STREAMED[block.kind]}.delta", block, delta=text)

    def _block_end(self, block: Block) -> list[Json]:
        done, last = (
            f"{_STREAMED[block.kind]}.done",
            _event("output_item.done", block, item=self._ended_item(block)),
        )
        if block.kind == "call":
            return [_event(done, block, name=block.name, arguments=block.text), last]
        return [
            _event(done, block, text=block.text),
            _event("content_part.done", block, part=_part(block)),
            last,
        ]


_STREAMED = {"thought": "reasoning_text", "answer": "output_text", "call": "function_call_arguments"}
_ID_PREFIXES = {"thought": "rs_", "answer": "msg_", "call": "fc_"}


def _event(kind: str, block: Block, **values: Any) -> Json:
    place: Json = {"output_index": block.index}
    if "item" not in values:
        place |= {"item_id": _ID_PREFIXES[block.kind] + block.id} | (
            {} if block.kind == "call" else {"content_index": 0}
        )
    return {"type": f"response.{kind}", **place, **values} | (
        {"logprobs": []} if kind.startswith("output_text") else {}
    )


def _part(block: Block) -> Json:
    return {"type": _STREAMED[block.kind], "text": block.text} | (
        {"annotations": []} if block.kind == "answer" else {}
    )


def _item(block: Block, status: str) -> Json:
    item = {"id": _ID_PREFIXES[block.kind] + block.id, "status": status}
    if block.kind == "call":
        return item | {
            "type": "function_call",
            "call_id": f"call_{block.id}",
            "name": block.name,
            "arguments": block.text,
        }
    content = [] if status == "in_progress" else [_part(block)]
    kind = (
        {"type": "reasoning", "summary": []}
        if block.kind == "thought"
        else {"type": "message", "role": "assistant"}
    )
    return item | kind | {"content": content}
