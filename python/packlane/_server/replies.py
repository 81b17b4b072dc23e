"""The JSON of completions, whole and in chunks."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from .._runtime.job import Job, Piece
from .._text.reply_text import TextToken
from .._text.tokenizer import Tokenizer

Json = dict[str, Any]

# JSON has no infinity, and OpenAI's API gives this for a token that cannot come.
_LOWEST_LOGPROB = -9999.0


def event(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"


def usage_of(jobs: Sequence[Job]) -> Json:
    prompt, completion = sum(job.prompt_tokens for job in jobs), sum(job.generated_tokens for job in jobs)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(job.cached_tokens for job in jobs)},
    }


class Replies(ABC):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, model_name: str, tokenizer: Tokenizer, with_logprobs: bool) -> None:
        self._tokenizer = tokenizer
        self._with_logprobs = with_logprobs
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model_name,
        }
        self._started: set[int] = set()

    def whole(self, pieces_by_choice: Sequence[list[Piece]], usage: Json) -> Json:
        choices = []
        for index, pieces in enumerate(pieces_by_choice):
            tokens = [token for piece in pieces for token in piece.tokens]
            joined = Piece("".join(piece.text for piece in pieces), tokens, pieces[-1].finish_reason)
            choices.append(self._choice(index, joined, is_whole=True))
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": usage}

    def chunk(self, index: int, piece: Piece) -> Json:
        return {
            **self._head,
            "object": self.chunk_object,
            "choices": [self._choice(index, piece, is_whole=False)],
        }

    def usage_chunk(self, usage: Json) -> Json:
        return {**self._head, "object": self.chunk_object, "choices": [], "usage": usage}

    @abstractmethod
    def _text(self, text: str, *, is_whole: bool, is_first: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, tokens: list[TextToken]) -> Json: ...

    def _choice(self, index: int, piece: Piece, *, is_whole: bool) -> Json:
        text = self._text(piece.text, is_whole=is_whole, is_first=index not in self._started)
        self._started.add(index)
        logprobs = self._logprobs(piece.tokens) if self._with_logprobs else None
        return {"index": index, **text, "logprobs": logprobs, "finish_reason": piece.finish_reason}

    def _entries(self, chosen: TextToken) -> list[Json]:
        """The chosen token, and then the likeliest. A control token has its spelling, and no bytes."""
        entries = []
        for token, logprob in chosen.logprobs:
            own = self._tokenizer.bytes_of(token)
            printed = chosen.printed if token == chosen.id else own
            name = printed.decode(errors="backslashreplace") if own else self._tokenizer.spelling(token)
            entries.append({"token": name, "logprob": max(logprob, _LOWEST_LOGPROB), "bytes": list(printed)})
        return entries


class ChatReplies(Replies):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _text(self, text: str, *, is_whole: bool, is_first: bool) -> Json:
        role = {"role": "assistant"} if is_first else {}
        return {"message" if is_whole else "delta": {**role, "content": text}}

    def _logprobs(self, tokens: list[TextToken]) -> Json:
        return {
            "content": [
                {**chosen, "top_logprobs": likeliest} for chosen, *likeliest in map(self._entries, tokens)
            ]
        }


class TextReplies(Replies):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _text(self, text: str, *, is_whole: bool, is_first: bool) -> Json:
        return {"text": text}

    def _logprobs(self, tokens: list[TextToken]) -> Json:
        rows = list(map(self._entries, tokens))
        return {
            "tokens": [row[0]["token"] for row in rows],
            "token_logprobs": [row[0]["logprob"] for row in rows],
            "top_logprobs": list(map(_by_spelling, rows)),
            "text_offset": [token.offset for token in tokens],
        }


def _by_spelling(entries: list[Json]) -> dict[str, float]:
    """Of two tokens that print alike, such as a piece and a byte, the first is kept."""
    logprobs: dict[str, float] = {}
    for entry in entries:
        logprobs.setdefault(entry["token"], entry["logprob"])
    return logprobs
