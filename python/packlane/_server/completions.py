"""The routes of a model that generates text."""

import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from starlette.responses import JSONResponse, Response, StreamingResponse

from .._chat.matchers import OptionError
from .._chat.planner import Form
from .._errors import PacklaneError
from .._runtime.job import Deliver, Job, Piece
from .._runtime.loading import check_tokens
from .._runtime.model import Model
from .._runtime.reply_settings import ReplySettings
from .._runtime.sampling import with_later_seed
from .._text.conversation import Prompt
from .._text.reply_text import TextToken
from .._text.tokenizer import TextTooLong
from .anthropic_api import MessageReplies, Messages
from .call import Call
from .chat_parameters import Chat, ChatCompletion
from .choices import Choices
from .engine_thread import EngineThread
from .errors import ApiError, model_failure
from .events import Json
from .parameters import MAX_CHOICES, Completion, Generation
from .records import Usage
from .replies import ChatReplies, Replies, TextReplies, joined
from .responses_api import ResponseReplies, Responses
from .tokenizing import MAX_TOKENS, token_routes

MAX_LOGPROBS = 4_000_000


@dataclass(frozen=True)
class _Order:
    """A request that has been checked. It has `n` choices for each prompt."""

    request: Generation
    prompts: list[Prompt]
    form: Form
    cache_scope: str
    echoes: bool = False


class Completions:
    def __init__(self, model: Model, name: str, defaults: ReplySettings | None = None) -> None:
        self.name = name
        self.slots = model._slots
        self._model = model
        self._defaults = defaults or ReplySettings()
        self._tokenizer = model._tokenizer.result()
        self._planner = model._planner
        self._controls = {added.content: token for token, added in self._tokenizer.controls.items()}
        # A default that no request could use is refused now.
        self._planner.plan_text(self._defaults.options)
        model._engine.scheduler.check(model._request(Prompt([0]), 1, self._defaults.sampling))
        self._engine = EngineThread(model._engine)
        self.routes = {
            "/v1/chat/completions": self._chat,
            "/v1/completions": self._complete,
            "/v1/responses": self._responses,
            "/v1/messages": self._messages,
            "/v1/messages/count_tokens": self._count_tokens,
            **token_routes(self._tokenizer, model.vocabulary_size),
        }

    @property
    def busy_slots(self) -> int:
        return self._engine.busy_slots

    def close(self) -> None:
        self._engine.close()

    async def _chat(self, call: Call) -> Response:
        request = await call.in_thread(partial(ChatCompletion.parse, call.body))
        return await self._answer(
            call, request, ChatReplies(request, self.name, self._tokenizer, self._defaults)
        )

    async def _responses(self, call: Call) -> Response:
        request = await call.in_thread(partial(Responses.parse, call.body))
        return await self._answer(call, request, ResponseReplies(request, self.name))

    async def _messages(self, call: Call) -> Response:
        request = await call.in_thread(partial(Messages.parse, call.body))
        return await self._answer(call, request, MessageReplies(request, self.name))

    async def _count_tokens(self, call: Call) -> Response:
        def count(body: Json) -> int:
            request = Messages.parse(body)
            limit = max(MAX_TOKENS, self._model.context_length)
            with self._checking(request, "messages"):
                return len(
                    self._planner.prompt(
                        request.conversation(), request.options(self._defaults), limit
                    ).tokens
                )

        return JSONResponse({"input_tokens": await call.in_thread(partial(count, call.body))})

    async def _answer(self, call: Call, request: Chat, replies: Replies) -> Response:
        return await self._respond(
            call, await call.in_thread(partial(self._chat_order, call, request)), replies
        )

    async def _complete(self, call: Call) -> Response:
        order = await call.in_thread(partial(self._text_order, call))
        return await self._respond(call, order, TextReplies(order.request, self.name, self._tokenizer))

    def _chat_order(self, call: Call, request: Chat) -> _Order:
        options = request.options(self._defaults)
        with self._checking(request, request.messages_name):
            prompt = self._checked(
                self._planner.prompt(request.conversation(), options, self._model.context_length)
            )
            return self._order(call, request, [prompt], self._planner.form(prompt, options))

    def _text_order(self, call: Call) -> _Order:
        request = Completion.parse(call.body)
        encode = partial(self._tokenizer.encode_prompt, limit=self._model.context_length)
        with self._checking(request, "prompt"):
            prompts = [
                self._checked(Prompt(encode(one) if isinstance(one, str) else one)) for one in request.prompt
            ]
            form = self._planner.plan_text(request.options(self._defaults))
        return self._order(call, request, prompts, form, echoes=request.echo)

    @contextmanager
    def _checking(self, request: Generation, param: str) -> Iterator[None]:
        try:
            yield
        except TextTooLong as error:
            message = f"{param}: {error}, but the context holds only {self._model.context_length}"
            raise ApiError(400, message, param=param, code="context_length_exceeded") from error
        except OptionError as error:
            raise _option_error(request, error) from error
        except PacklaneError as error:
            raise ApiError(400, f"{param}: {error}", param=param) from error

    def _checked(self, prompt: Prompt) -> Prompt:
        if len(prompt.tokens) > self._model.context_length:
            raise TextTooLong(f"the text has {len(prompt.tokens)} tokens")
        check_tokens(prompt.tokens, self._model.context_length, self._model.vocabulary_size)
        return prompt

    def _order(
        self, call: Call, request: Generation, prompts: list[Prompt], form: Form, *, echoes: bool = False
    ) -> _Order:
        call.body = {}
        if len(prompts) * request.n > MAX_CHOICES:
            raise ApiError(400, f"n: a request may have at most {MAX_CHOICES} choices in all", param="n")
        limit, context = request.token_limit(self._defaults), self._model.context_length
        longest = context if limit < 0 else min(limit, context)
        tokens = request.n * sum(longest + echoes * len(prompt.tokens) for prompt in prompts)
        if request.alternatives is not None and tokens * (1 + request.alternatives) > MAX_LOGPROBS:
            message = f"logprobs: a reply may hold at most {MAX_LOGPROBS} of them; lower max_tokens"
            raise ApiError(400, message, param="logprobs")
        scope = ascii((call.client, request.cache_salt)) if request.cache_prompt else secrets.token_hex()
        return _Order(request, prompts, form, scope, echoes)

    def _job(self, order: _Order, index: int, deliver: Deliver) -> Job:
        asked = order.request
        prompt = order.prompts[index // asked.n]
        sampling = with_later_seed(asked.sampling(self._defaults), index % asked.n)
        # A control token prints nothing, so a stop string that spells one stands for the token.
        named = [self._controls[stop] for stop in asked.stops() if stop in self._controls]
        biases = {int(token): bias for token, bias in asked.logit_bias.items()}
        request = self._model._request(
            prompt,
            asked.token_limit(self._defaults),
            sampling,
            order.form,
            more_stop_tokens=named,
            biases=biases,
        )
        request.top_logprobs = asked.alternatives
        request.scores_prompt = order.echoes and asked.alternatives is not None
        request.cache_scope = order.cache_scope
        return Job(
            request, len(prompt.tokens), self._model._reply_text(prompt, order.form, asked.stops()), deliver
        )

    async def _respond(self, call: Call, order: _Order, replies: Replies) -> Response:
        count = len(order.prompts) * order.request.n
        choices = Choices(call, self._engine, count, partial(self._job, order))
        call.cleanup.callback(lambda: setattr(call.record, "usage", _usage(order, choices.jobs)))
        for _ in range(self.slots):
            choices.start_next()
        if order.request.stream:
            events = self._stream(call, order, choices, replies)
            return StreamingResponse(
                events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        pieces: list[list[Piece]] = [[] for _ in range(count)]
        async for index, piece in self._pieces(call, order, choices):
            pieces[index].append(piece)
        usage = _usage(order, choices.jobs)
        return await call.in_thread(lambda: JSONResponse(replies.whole(list(map(joined, pieces)), usage)))

    async def _stream(
        self, call: Call, order: _Order, choices: Choices, replies: Replies
    ) -> AsyncIterator[str]:
        if opening := replies.opening(Usage(len(order.prompts[0].tokens))):
            yield opening
        try:
            async for index, piece in self._pieces(call, order, choices):
                if events := replies.events(index, piece):
                    yield events
        except ApiError as error:
            call.record.status = error.status
            yield error.event(call.record.path)
        else:
            yield replies.closing(_usage(order, choices.jobs))

    async def _pieces(self, call: Call, order: _Order, choices: Choices) -> AsyncIterator[tuple[int, Piece]]:
        echoed: dict[int, int] = {}
        try:
            async for index, piece in choices.pieces():
                job = choices.jobs[index]
                if order.echoes and index not in echoed:
                    scores = [(), *job.prompt_logprobs] if job.request.scores_prompt else ()
                    echo = await call.in_thread(
                        partial(self._tokenizer.spelled_out, job.request.prompt, scores)
                    )
                    echoed[index] = len(echo.text)
                    yield index, Piece(echo.deltas, echo.tokens)
                yield index, _after_echo(piece, job, echoed[index]) if order.echoes else piece
        except OptionError as error:
            raise _option_error(order.request, error) from error
        except Exception as error:
            raise model_failure(error) from error


def _option_error(request: Generation, error: OptionError) -> ApiError:
    param = request.option_names.get(error.option, error.option)
    return ApiError(400, f"{param}: {error.cause}", param=param)


def _after_echo(piece: Piece, job: Job, echoed_characters: int) -> Piece:
    """Evaluators count back from the end of the tokens, so a stop token is among them here."""
    tokens = piece.tokens
    if piece.finish_reason and job.stop_logprobs:
        tokens = [*tokens, TextToken(job.stop_logprobs[0][0], b"", job.text.characters, job.stop_logprobs)]
    return replace(
        piece, tokens=[replace(token, offset=token.offset + echoed_characters) for token in tokens]
    )


def _usage(order: _Order, jobs: Sequence[Job]) -> Usage:
    """A prompt counts once, however many choices share it."""
    firsts = jobs[:: order.request.n]
    return Usage(
        prompt=sum(job.prompt_tokens for job in firsts),
        cached=sum(job.cached_tokens for job in firsts),
        reply=sum(job.generated_tokens for job in jobs),
        thoughts=sum(job.text.thought_tokens for job in jobs),
    )
