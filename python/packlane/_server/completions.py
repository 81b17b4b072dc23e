"""The routes of a model that generates text."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import llguidance
from starlette.responses import JSONResponse, Response, StreamingResponse

from .. import _core
from .._errors import PacklaneError
from .._runtime.job import Deliver, Job, Piece
from .._runtime.loading import check_tokens
from .._runtime.model import Model
from .._text.conversation import Prompt
from .._text.tokenizer import TextTooLong
from .call import Call
from .engine_thread import EngineThread
from .errors import ApiError, model_failure
from .grammars import Grammars, token_masks
from .parameters import ChatCompletion, Completion, Generation
from .replies import ChatReplies, Replies, TextReplies, event, usage_of

MAX_LOGPROBS = 4_000_000


@dataclass(frozen=True)
class _Order:
    """A request that has been checked, with a prompt for each of its choices."""

    request: Generation
    prompts: list[Prompt]
    alternatives: int | None
    matcher: llguidance.LLMatcher | None


class Completions:
    def __init__(self, model: Model, name: str) -> None:
        self._model = model
        self._name = name
        self._tokenizer = model._tokenizer.result()
        self._controls = {added.content: token for token, added in self._tokenizer.controls.items()}
        self._grammars = Grammars(self._tokenizer, model.vocabulary_size)
        self._engine = EngineThread(model._engine)
        self.slots = model._slots
        self.routes = {"/v1/chat/completions": self._chat, "/v1/completions": self._complete}

    @property
    def busy_slots(self) -> int:
        return self._engine.busy_slots

    def close(self) -> None:
        self._engine.close()

    async def _chat(self, call: Call) -> Response:
        return await self._respond(
            call, await call.in_thread(lambda: self._chat_order(call.body)), ChatReplies
        )

    async def _complete(self, call: Call) -> Response:
        return await self._respond(
            call, await call.in_thread(lambda: self._text_order(call.body)), TextReplies
        )

    def _chat_order(self, body: bytes) -> _Order:
        request = ChatCompletion.parse(body)
        if request.top_logprobs and not request.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        messages = [message.for_template() for message in request.messages]
        with self._checking("messages"):
            limit = self._model.context_length
            prompt = self._checked(self._model._chat_prompt(messages, request.template_variables(), limit))
        return self._order(request, [prompt], request.top_logprobs if request.logprobs else None)

    def _text_order(self, body: bytes) -> _Order:
        request = Completion.parse(body)
        limit = self._model.context_length
        with self._checking("prompt"):
            prompts = [
                self._checked(
                    Prompt(self._tokenizer.encode_prompt(one, limit=limit) if isinstance(one, str) else one)
                )
                for one in request.prompt
            ]
        return self._order(request, prompts, request.logprobs)

    @contextmanager
    def _checking(self, param: str) -> Iterator[None]:
        try:
            yield
        except TextTooLong as error:
            message = f"{param}: {error}, but the context holds only {self._model.context_length}"
            raise ApiError(400, message, param=param, code="context_length_exceeded") from error
        except PacklaneError as error:
            raise ApiError(400, f"{param}: {error}", param=param) from error

    def _checked(self, prompt: Prompt) -> Prompt:
        if len(prompt.tokens) > self._model.context_length:
            raise TextTooLong(f"the text has {len(prompt.tokens)} tokens")
        check_tokens(prompt.tokens, self._model.context_length, self._model.vocabulary_size)
        return prompt

    def _order(self, request: Generation, prompts: list[Prompt], alternatives: int | None) -> _Order:
        limit, context = request.max_tokens, self._model.context_length
        longest = context if limit < 0 else min(limit, context)
        if alternatives is not None and len(prompts) * longest * (1 + alternatives) > MAX_LOGPROBS:
            message = f"logprobs: a reply may hold at most {MAX_LOGPROBS} of them; lower max_tokens"
            raise ApiError(400, message, param="logprobs")
        schema = request.json_schema()
        return _Order(
            request, prompts, alternatives, None if schema is None else self._grammars.matcher(schema)
        )

    def _job(self, call: Call, order: _Order, index: int, deliver: Deliver) -> Job:
        asked, prompt = order.request, order.prompts[index]
        # A control token prints nothing, so a stop string that spells one stands for the token.
        named = [self._controls[stop] for stop in asked.stops() if stop in self._controls]
        request = self._model._request(prompt, asked.max_tokens, asked.sampling(), named)
        biases = {int(token): bias for token, bias in asked.logit_bias.items()}
        request.adjustments = _core.LogitAdjustments(biases, asked.presence_penalty, asked.frequency_penalty)
        request.top_logprobs = order.alternatives
        request.cache_scope = (
            ascii((call.client, asked.cache_salt)) if asked.cache_prompt else secrets.token_hex()
        )
        if order.matcher:
            request.constrain(token_masks(order.matcher))
        text = self._tokenizer.reply_text(prompt.tokens, opens_turn=prompt.opens_turn, stops=asked.stops())
        return Job(request, len(prompt.tokens), text, deliver)

    async def _respond(self, call: Call, order: _Order, shape: type[Replies]) -> Response:
        replies = shape(self._name, self._tokenizer, order.alternatives is not None)
        choices = _Choices(
            call,
            self._engine,
            len(order.prompts),
            lambda index, deliver: self._job(call, order, index, deliver),
        )
        for _ in range(self.slots):
            choices.start_next()
        if order.request.stream:
            events = _stream(choices, replies, order.request.stream_options.include_usage)
            return StreamingResponse(
                events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        pieces: list[list[Piece]] = [[] for _ in order.prompts]
        async for index, piece in choices.pieces():
            pieces[index].append(piece)
        return await call.in_thread(lambda: JSONResponse(replies.whole(pieces, usage_of(choices.jobs))))


class _Choices:
    """The jobs of one request. Each one that ends starts the next, so that other requests get their turn."""

    def __init__(
        self, call: Call, engine: EngineThread, count: int, make: Callable[[int, Deliver], Job]
    ) -> None:
        self.jobs: list[Job] = []
        self._call, self._engine, self._count, self._make = call, engine, count, make
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[tuple[int, Piece | Exception]] = asyncio.Queue()
        self._finished = 0
        self._is_cancelled = False
        call.cleanup.callback(self._cancel)

    def start_next(self) -> None:
        if (index := len(self.jobs)) < self._count and not self._is_cancelled:

            def deliver(outcome: Piece | Exception) -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._arrive, index, outcome)

            self.jobs.append(self._make(index, deliver))
            self._engine.submit(self.jobs[-1])

    async def pieces(self) -> AsyncIterator[tuple[int, Piece]]:
        unfinished = self._count
        while unfinished:
            index, outcome = await self._events.get()
            if isinstance(outcome, Exception):
                raise model_failure(outcome) from outcome
            unfinished -= outcome.finish_reason is not None
            yield index, outcome

    def _arrive(self, index: int, outcome: Piece | Exception) -> None:
        self._events.put_nowait((index, outcome))
        if isinstance(outcome, Exception):
            self._cancel()
            self._call.leave_queue()
        elif outcome.finish_reason:
            self._finished += 1
            self.start_next()
            if self._finished == self._count:
                self._call.leave_queue()

    def _cancel(self) -> None:
        self._is_cancelled = True
        for job in self.jobs:
            job.cancel()


async def _stream(choices: _Choices, replies: Replies, with_usage: bool) -> AsyncIterator[str]:
    try:
        async for index, piece in choices.pieces():
            yield event(replies.chunk(index, piece))
    except ApiError as error:
        yield event(error.body())
        return
    if with_usage:
        yield event(replies.usage_chunk(usage_of(choices.jobs)))
    yield "data: [DONE]\n\n"
