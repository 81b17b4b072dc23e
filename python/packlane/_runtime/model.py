"""A loaded model: generation, logits and tokenizing."""

import functools
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _core
from .._bundle.bundle import Bundle
from .._chat.masks import Masks
from .._chat.parser import Layout, ReplyParser
from .._chat.planner import ChatOptions, Form, Planner
from .._text.conversation import Prompt
from .._text.reply_text import ReplyText
from .engine import Engine
from .loading import check_tokens, load_parts, open_session, require_finite
from .reply import Reply
from .sampling import Sampling, core_sampling, is_repeatable
from .speculation import Speculation, require_same_tokens

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_PLAIN = Form()


class Model:
    """Made by `packlane.load`. It has one KV cache, so the calls of several threads take turns."""

    def __init__(
        self,
        bundle: Bundle,
        threads: int | None = None,
        device: str | None = None,
        chat_template: str | None = None,
        speculation: Speculation | None = None,
        draft: Bundle | None = None,
    ) -> None:
        manifest = bundle.manifest
        bundle.require_task("generate")
        self._module, self._tokenizer = load_parts(bundle, threads, device, chat_template)
        self.context_length = manifest.context
        self.vocabulary_size = manifest.vocabulary
        self._slots = manifest.slots
        self._session = open_session(bundle, self._module)
        asked = speculation or Speculation()
        draft_session = self._draft_session(draft, threads, device) if draft else None
        self._engine = Engine(
            self._session, _core.Speculation(asked.source, draft_session, asked.min_draft, asked.max_draft)
        )
        self._replies: weakref.WeakSet[Reply] = weakref.WeakSet()
        self._lock = threading.RLock()

    @property
    def has_chat_template(self) -> bool:
        return self._tokenizer.result().has_chat_template

    def tokenize(self, text: str, *, add_bos: bool = True, parse_special: bool = True) -> list[int]:
        return self._tokenizer.result().encode(text, add_bos=add_bos, parse_special=parse_special)

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int | None = None,
        sampling: Sampling | None = None,
        json_schema: Mapping[str, Any] | None = None,
        grammar: str | None = None,
    ) -> Reply:
        """Continues the text as it is, without the chat template."""
        form = self._planner.plan_text(ChatOptions(json_schema=json_schema, grammar=grammar))
        return self._start(Prompt(self._prompt_tokens(prompt)), max_tokens, sampling, form)

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        *,
        max_tokens: int | None = None,
        sampling: Sampling | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel_tool_calls: bool = True,
        json_schema: Mapping[str, Any] | None = None,
        grammar: str | None = None,
        reasoning: bool | None = None,
        reasoning_effort: str | None = None,
        reasoning_budget: int | None = None,
        template_variables: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Answers one message from the user, or a list of messages with `role` and `content`.

        If the last message is the assistant's, the reply continues it. Messages, `tools` and `tool_choice`
        are as in OpenAI's chat API. A JSON schema or a GBNF grammar binds the answer, and not the thoughts.
        `reasoning` switches those on or off, and `reasoning_budget` limits their tokens.
        """
        options = ChatOptions(
            tools=tools or (),
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            json_schema=json_schema,
            grammar=grammar,
            reasoning=reasoning,
            reasoning_effort=reasoning_effort,
            reasoning_budget=reasoning_budget,
            template_variables=template_variables or {},
        )
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self._chat(turns, options, max_tokens, sampling)

    def logits(self, tokens: Sequence[int], *, stepwise: bool = False) -> "NDArray[np.float32]":
        """`[tokens, vocabulary]`, computed in batches or, if `stepwise`, token by token."""
        import numpy as np

        check_tokens(tokens, self.context_length, self.vocabulary_size)
        logits = np.empty((len(tokens), self.vocabulary_size), np.float32)
        with self._lock:
            self._clear_first_slot()
            steps = (self._session.append(0, [token]) for token in tokens)
            position = 0
            for rows in steps if stepwise else self._logit_rows(tokens):
                require_finite(rows, f"a row of logits from position {position} on")
                logits[position : position + len(rows)] = rows
                position += len(rows)
        return logits

    def _draft_session(self, draft: Bundle, threads: int | None, device: str | None) -> _core.Session:
        draft.require_task("generate")
        module, tokenizer = load_parts(draft, threads, device)
        shared = min(self.vocabulary_size, draft.manifest.vocabulary)
        require_same_tokens(self._tokenizer.result(), tokenizer.result(), shared, draft.manifest.source_path)
        return open_session(draft, module)

    def _prompt_tokens(self, text: str, *, parse_special: bool = True) -> list[int]:
        return self._tokenizer.result().encode_prompt(text, parse_special=parse_special)

    @functools.cached_property
    def _planner(self) -> Planner:
        needs_checkpoints = not self._session.memory.can_rewind_anywhere
        return Planner(self._tokenizer.result(), self.vocabulary_size, finds_stable_part=needs_checkpoints)

    def _chat(
        self, messages: Sequence[Any], options: ChatOptions, max_tokens: int | None, sampling: Sampling | None
    ) -> Reply:
        prompt = self._planner.prompt(messages, options)
        return self._start(prompt, max_tokens, sampling, self._planner.form(prompt, options))

    def _logit_rows(self, tokens: Sequence[int], first: int = 0) -> "Iterator[NDArray[np.float32]]":
        """The logits after each token from `first` on, a few rows at a time."""
        self._clear_first_slot()
        session, position = self._session, 0
        while position < len(tokens):
            batch = session.prefill(0, tokens[position : position + session.batch_tokens])
            row = max(0, first - position)
            while row < batch.count:
                yield (rows := session.logits(batch, row))
                row += len(rows)
            position += batch.count

    def _supersede_own_replies(self) -> None:
        for reply in self._replies:
            reply._supersede()

    def _clear_first_slot(self) -> None:
        """The replies of other threads are first generated to their end."""
        self._supersede_own_replies()
        while not self._engine.is_idle:
            self._engine.step()
        self._session.memory.keep_prefix(0, 0)

    def _request(
        self,
        prompt: Prompt,
        max_tokens: int,
        sampling: Sampling,
        form: Form = _PLAIN,
        *,
        more_stop_tokens: Sequence[int] = (),
        biases: dict[int, float] | None = None,
    ) -> _core.Request:
        settings = self._tokenizer.result().settings
        own_stops = [token for token in settings.stop_tokens if token not in form.markers]
        stops = [token for token in (*own_stops, *more_stop_tokens) if token < self.vocabulary_size]
        request = _core.Request(prompt.tokens, core_sampling(sampling, settings.sampling), stops, max_tokens)
        request.is_repeatable = is_repeatable(sampling, settings.sampling)
        request.stable_tokens = prompt.stable_tokens
        request.suppressed_tokens = [
            token for token in settings.suppressed_tokens if token < self.vocabulary_size
        ]
        request.adjustments = _core.LogitAdjustments(
            biases or {}, sampling.presence_penalty or 0, sampling.frequency_penalty or 0
        )
        if form.constraints:
            request.constrain(Masks(form.layout or Layout(first_phase="answer"), form.constraints))
        return request

    def _reply_text(self, prompt: Prompt, form: Form, stops: Sequence[str] = ()) -> ReplyText:
        parser = ReplyParser(form.layout) if form.layout else None
        return self._tokenizer.result().reply_text(
            prompt.tokens, opens_turn=prompt.opens_turn, stops=stops, markers=form.markers, parser=parser
        )

    def _start(
        self, prompt: Prompt, max_tokens: int | None, sampling: Sampling | None, form: Form = _PLAIN
    ) -> Reply:
        request = self._request(
            prompt, -1 if max_tokens is None else max_tokens, sampling or Sampling(), form
        )
        self._engine.scheduler.check(request)
        text = self._reply_text(prompt, form)
        with self._lock:
            self._supersede_own_replies()
            self._replies.add(reply := Reply(self._engine, self._lock, request, text))
        return reply
