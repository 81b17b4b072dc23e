"""The JSON of replies, whole and in chunks, and its form in chat and text completions."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .._chat.thought_tags import ThoughtTags
from .._chat.tools import ToolCall, calls_in
from .._runtime.job import Piece
from .._runtime.reply_settings import ReplySettings
from .._text.reply_text import Delta, TextToken, text_of
from .._text.tokenizer import Tokenizer
from .chat_parameters import ChatCompletion
from .events import Json, event
from .parameters import Generation
from .records import Usage

# JSON has no infinity, and OpenAI's API gives this for a token that cannot come.
_LOWEST_LOGPROB = -9999.0


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def joined(pieces: Sequence[Piece]) -> Piece:
    deltas = [delta for piece in pieces for delta in piece.deltas]
    return replace(pieces[-1], deltas=deltas, tokens=[token for piece in pieces for token in piece.tokens])


class Replies(ABC):
    """One API's form of the replies to one request. A stream is `opening`, `events` and `closing`."""

    @abstractmethod
    def whole(self, choices: Sequence[Piece], usage: Usage) -> Json: ...

    def opening(self, usage: Usage) -> str:
        return ""

    @abstractmethod
    def events(self, choice: int, piece: Piece) -> str: ...

    @abstractmethod
    def closing(self, usage: Usage) -> str: ...


class _Completion(Replies):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, request: Generation, model: str, tokenizer: Tokenizer) -> None:
        self._request = request
        self._tokenizer = tokenizer
        self._head = {"id": new_id(self.id_prefix), "created": int(time.time()), "model": model}

    def whole(self, choices: Sequence[Piece], usage: Usage) -> Json:
        listed = [self._choice(index, piece, is_whole=True) for index, piece in enumerate(choices)]
        return {**self._head, "object": self.whole_object, "choices": listed, "usage": _usage(usage)}

    def events(self, choice: int, piece: Piece) -> str:
        chunk = self._choice(choice, piece, is_whole=False)
        return event({**self._head, "object": self.chunk_object, "choices": [chunk]})

    def closing(self, usage: Usage) -> str:
        last = {**self._head, "object": self.chunk_object, "choices": [], "usage": _usage(usage)}
        return (event(last) if self._request.stream_options.include_usage else "") + "data: [DONE]\n\n"

    @abstractmethod
    def _content(self, index: int, piece: Piece, *, is_whole: bool) -> Json:
        """It may also change the reason for finishing."""

    @abstractmethod
    def _logprobs(self, tokens: list[TextToken]) -> Json: ...

    def _choice(self, index: int, piece: Piece, *, is_whole: bool) -> Json:
        logprobs = None if self._request.alternatives is None else self._logprobs(piece.tokens)
        choice = {"index": index, "logprobs": logprobs, "finish_reason": piece.finish_reason}
        return choice | self._content(index, piece, is_whole=is_whole)

    def _entries(self, chosen: TextToken) -> list[Json]:
        """The chosen token, and then the likeliest. A control token has its spelling, and no bytes."""
        entries = []
        for token, logprob in chosen.logprobs:
            printed = chosen.printed if token == chosen.id else self._tokenizer.bytes_of(token)
            name = self._name_of(token, printed)
            entries.append({"token": name, "logprob": max(logprob, _LOWEST_LOGPROB), "bytes": list(printed)})
        return entries

    def _name_of(self, token: int, printed: bytes) -> str:
        is_text = bool(self._tokenizer.bytes_of(token))
        return printed.decode(errors="backslashreplace") if is_text else self._tokenizer.spelling(token)


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.reply,
        "total_tokens": usage.prompt + usage.reply,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.thoughts},
    }


class ChatReplies(_Completion):
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(
        self, request: ChatCompletion, model: str, tokenizer: Tokenizer, defaults: ReplySettings
    ) -> None:
        super().__init__(request, model, tokenizer)
        self._shows_thoughts = request.include_reasoning
        self._keeps_thoughts_in_content = (request.reasoning_format or defaults.reasoning_format) == "none"
        self._call_counts: dict[int, int] = {}
        """For each choice that has begun."""
        self._tags: defaultdict[int, ThoughtTags] = defaultdict(ThoughtTags)

    def _content(self, index: int, piece: Piece, *, is_whole: bool) -> Json:
        deltas = [delta for delta in piece.deltas if self._shows_thoughts or delta.kind != "thought"]
        if self._keeps_thoughts_in_content:
            deltas = [tagged for delta in deltas for tagged in self._tags[index].apply(delta)]
        message: Json = {} if index in self._call_counts else {"role": "assistant"}
        self._call_counts.setdefault(index, 0)
        calls = self._call_deltas(index, deltas)
        if is_whole:
            calls = [call.for_message() for call in calls_in(deltas)]
        parts = {"reasoning_content": text_of(deltas, "thought"), "tool_calls": calls}
        message |= {key: part for key, part in parts.items() if part}
        message["content"] = text_of(deltas, "answer") or (None if calls else "")
        ends_in_calls = piece.finish_reason == "stop" and self._call_counts[index]
        return {"message" if is_whole else "delta": message} | (
            {"finish_reason": "tool_calls"} if ends_in_calls else {}
        )

    def _call_deltas(self, index: int, deltas: list[Delta]) -> list[Json]:
        calls: list[Json] = []
        for delta in deltas:
            if delta.kind == "call":
                calls.append({"index": self._call_counts[index], **ToolCall(delta.text, "").for_message()})
                self._call_counts[index] += 1
            elif delta.kind == "arguments":
                calls = calls or [{"index": self._call_counts[index] - 1, "function": {"arguments": ""}}]
                calls[-1]["function"]["arguments"] += delta.text
        return calls

    def _logprobs(self, tokens: list[TextToken]) -> Json:
        return {
            "content": [
                {**chosen, "top_logprobs": likeliest} for chosen, *likeliest in map(self._entries, tokens)
            ]
        }


class TextReplies(_Completion):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def _content(self, index: int, piece: Piece, *, is_whole: bool) -> Json:
        return {"text": piece.text}

    def _logprobs(self, tokens: list[TextToken]) -> Json:
        """Nothing predicts the first token of an echoed prompt, so that has null."""
        rows = list(map(self._entries, tokens))
        return {
            "tokens": [self._name_of(token.id, token.printed) for token in tokens],
            "token_logprobs": [row[0]["logprob"] if row else None for row in rows],
            "top_logprobs": [_by_spelling(row) or None for row in rows],
            "text_offset": [token.offset for token in tokens],
        }


def _by_spelling(entries: list[Json]) -> dict[str, float]:
    """Of two tokens that print alike, such as a piece and a byte, the first is kept."""
    logprobs: dict[str, float] = {}
    for entry in entries:
        logprobs.setdefault(entry["token"], entry["logprob"])
    return logprobs
