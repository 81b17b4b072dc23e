"""The routes of a model that generates text."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress

from starlette.responses import JSONResponse, Response, StreamingResponse

from .. import _core
from .._errors import PacklaneError
from .._model import Model
from .._options import core_sampling
from .engine import Engine
from .errors import ApiError
from .grammars import Grammars
from .job import Job, Piece
from .parameters import ChatCompletion, Completion, Generation, as_batch
from .replies import ChatReplies, Json, Replies, TextReplies


class Completions:
    def __init__(self, model: Model, name: str) -> None:
        self._model = model
        self._name = name
        self._tokenizer = model._tokenizer.result()
        self._grammars = Grammars(self._tokenizer, model.vocabulary_size)
        self._engine = Engine(model._slots, model._batch)
        self.slots = model._slots.count
        self.routes = {"/v1/chat/completions": self._chat, "/v1/completions": self._complete}

    @property
    def busy_slots(self) -> int:
        return self._engine.busy_slots

    def close(self) -> None:
        self._engine.close()

    async def _chat(self, body: bytes, cleanup: ExitStack) -> Response:
        request = ChatCompletion.parse(body)
        if request.top_logprobs and not request.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        if request.max_completion_tokens is not None:
            request.max_tokens = request.max_completion_tokens
        messages = [message.for_template() for message in request.messages]
        prompt = await self._prompt(
            "messages", lambda: self._tokenizer.encode_chat(messages, request.chat_template_kwargs)
        )
        alternatives = request.top_logprobs if request.logprobs else None
        return await self._generate(request, prompt, alternatives, ChatReplies, cleanup)

    async def _complete(self, body: bytes, cleanup: ExitStack) -> Response:
        request = Completion.parse(body)
        (given,) = as_batch(request.prompt)
        prompt = await self._prompt(
            "prompt", lambda: self._tokenizer.encode_prompt(given) if isinstance(given, str) else given
        )
        return await self._generate(request, prompt, request.logprobs, TextReplies, cleanup)

    async def _prompt(self, param: str, encode: Callable[[], list[int]]) -> list[int]:
        try:
            prompt = await asyncio.to_thread(encode)
        except PacklaneError as error:
            raise ApiError(400, f"{param}: {error}", param=param) from error
        if len(prompt) > (context := self._model.context_length):
            message = f"{param}: {len(prompt)} tokens, but the context holds only {context}"
            raise ApiError(400, message, param=param, code="context_length_exceeded")
        return prompt

    async def _generate(
        self,
        request: Generation,
        prompt: list[int],
        alternatives: int | None,
        shape: type[Replies],
        cleanup: ExitStack,
    ) -> Response:
        schema = request.json_schema()
        matcher = None if schema is None else await asyncio.to_thread(self._grammars.matcher, schema)
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Piece | Exception] = asyncio.Queue()

        def deliver(event: Piece | Exception) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(events.put_nowait, event)

        sequence = self._sequence(request, prompt)
        job = Job(prompt, sequence, self._tokenizer, request.stops(), alternatives, matcher, deliver)
        replies = shape(self._name, job)
        cleanup.callback(job.cancel)
        self._engine.submit(job)
        if not request.stream:
            return JSONResponse(replies.whole([piece async for piece in _pieces(events)]))
        return StreamingResponse(
            _stream(_pieces(events), replies, bool(request.stream_options.include_usage)),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache"},
        )

    def _sequence(self, request: Generation, prompt: list[int]) -> _core.Sequence:
        limits = _core.SequenceLimits(
            self._model.context_length,
            self._model.vocabulary_size,
            list(self._tokenizer.settings.stop_tokens),
            -1 if request.max_tokens is None else request.max_tokens,
        )
        biases = {int(token): bias for token, bias in request.logit_bias.items()}
        steering = _core.Steering(biases, request.presence_penalty, request.frequency_penalty)
        return _core.Sequence(prompt, core_sampling(request.sampling()), limits, steering)


async def _pieces(events: "asyncio.Queue[Piece | Exception]") -> AsyncIterator[Piece]:
    while True:
        event = await events.get()
        if isinstance(event, Exception):
            raise ApiError(500, str(event)) from event
        yield event
        if event.finish_reason:
            return


async def _stream(pieces: AsyncIterator[Piece], replies: Replies, with_usage: bool) -> AsyncIterator[str]:
    def event(value: Json) -> str:
        return f"data: {json.dumps(value)}\n\n"

    try:
        async for piece in pieces:
            yield event(replies.chunk(piece))
    except ApiError as error:
        yield event(error.body())
        return
    if with_usage:
        yield event(replies.usage_chunk())
    yield "data: [DONE]\n\n"
