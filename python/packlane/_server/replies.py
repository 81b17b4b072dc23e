"""The JSON of completions, whole and in chunks."""

import secrets
import time
from abc import ABC, abstractmethod
from typing import Any

from .job import Chances, Job, Piece

Json = dict[str, Any]


class Replies(ABC):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, model_name: str, job: Job) -> None:
        self._job = job
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model_name,
        }
        self._is_first = True
        self._characters = 0

    def whole(self, pieces: list[Piece]) -> Json:
        chances = [one for piece in pieces for one in piece.chances]
        joined = Piece("".join(piece.text for piece in pieces), chances, pieces[-1].finish_reason)
        choices = [self._choice(joined, is_whole=True)]
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": self._usage()}

    def chunk(self, piece: Piece) -> Json:
        return {**self._head, "object": self.chunk_object, "choices": [self._choice(piece, is_whole=False)]}

    def usage_chunk(self) -> Json:
        return {**self._head, "object": self.chunk_object, "choices": [], "usage": self._usage()}

    @abstractmethod
    def _text(self, text: str, is_whole: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, chances: list[Chances]) -> Json: ...

    def _choice(self, piece: Piece, *, is_whole: bool) -> Json:
        logprobs = None if self._job.alternatives is None else self._logprobs(piece.chances)
        text = self._text(piece.text, is_whole)
        self._is_first = False
        return {"index": 0, **text, "logprobs": logprobs, "finish_reason": piece.finish_reason}

    def _usage(self) -> Json:
        job = self._job
        return {
            "prompt_tokens": job.prompt_tokens,
            "completion_tokens": job.generated_tokens,
            "total_tokens": job.prompt_tokens + job.generated_tokens,
            "prompt_tokens_details": {"cached_tokens": job.cached_tokens},
        }

    def _spelling(self, token: int) -> str:
        return self._job.tokenizer.bytes_of(token).decode(errors="backslashreplace")


class ChatReplies(Replies):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _text(self, text: str, is_whole: bool) -> Json:
        role = {"role": "assistant"} if self._is_first else {}
        return {"message" if is_whole else "delta": {**role, "content": text}}

    def _logprobs(self, chances: list[Chances]) -> Json:
        return {
            "content": [
                {**self._entry(*chosen), "top_logprobs": [self._entry(*one) for one in likeliest]}
                for chosen, *likeliest in chances
            ]
        }

    def _entry(self, token: int, logprob: float) -> Json:
        spelled = list(self._job.tokenizer.bytes_of(token))
        return {"token": self._spelling(token), "logprob": logprob, "bytes": spelled}


class TextReplies(Replies):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _text(self, text: str, is_whole: bool) -> Json:
        return {"text": text}

    def _logprobs(self, chances: list[Chances]) -> Json:
        offsets = []
        for (token, _), *_ in chances:
            offsets.append(self._characters)
            # A character starts at each byte that is no continuation byte.
            self._characters += sum(byte >> 6 != 2 for byte in self._job.tokenizer.bytes_of(token))
        return {
            "tokens": [self._spelling(one[0][0]) for one in chances],
            "token_logprobs": [one[0][1] for one in chances],
            "top_logprobs": [{self._spelling(token): logprob for token, logprob in one} for one in chances],
            "text_offset": offsets,
        }
