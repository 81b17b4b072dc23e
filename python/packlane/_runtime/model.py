"""A loaded model: generation, logits and tokenizing."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from .. import _core
from .._bundle.bundle import Bundle
from .._errors import PacklaneError
from .._text.conversation import Prompt, chat_prompt
from .._text.tokenizer import Tokenizer
from .loading import check_tokens, load_parts, require_finite
from .sampling import Sampling, core_sampling
from .slots import Slots

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Reply:
    """Text as it is generated. Iterate over it for the pieces, or call `text` for all of it."""

    def __init__(
        self, generator: _core.Generator, tokenizer: Tokenizer, prompt: Prompt, lock: "threading.RLock"
    ) -> None:
        self.prompt_tokens = prompt.tokens
        self.cached_tokens = 0
        """How many of them the KV cache held already."""
        self.tokens: list[int] = []
        self.prompt_seconds = 0.0
        """Until the first token was picked."""
        self.generation_seconds = 0.0
        self._generator: _core.Generator | None = generator
        self._stop_reason = "running"
        self._seen: list[str] = []
        self._pieces = tokenizer.stream(
            prompt.tokens, iter(self._next_token, None), opens_turn=prompt.opens_turn
        )
        self._lock = lock
        self._thread = threading.current_thread()
        self._ahead: deque[str | PacklaneError] = deque()

    @property
    def stop_reason(self) -> str:
        """One of running, stop_token, max_tokens, context_full and superseded."""
        return self._stop_reason

    def text(self) -> str:
        """Generates what is left, and gives the whole reply."""
        for _ in self:
            pass
        return "".join(self._seen)

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        with self._lock:
            piece = self._ahead.popleft() if self._ahead else next(self._pieces)
            if isinstance(piece, PacklaneError):
                raise piece
            self._seen.append(piece)
            return piece

    def _next_token(self) -> int | None:
        if self._generator is None:
            raise PacklaneError("this reply cannot go on: a later call has taken over the model's KV cache")
        start = time.perf_counter()
        token = self._generator.next()
        if self.tokens:
            self.generation_seconds += time.perf_counter() - start
        else:
            self.prompt_seconds = time.perf_counter() - start
        self._stop_reason = self._generator.stop_reason()
        if token is not None:
            self.tokens.append(token)
        return token

    def _give_up_cache(self) -> None:
        """A later call of its own thread ends it. For another thread's, it first generates the rest."""
        if self._thread is not threading.current_thread():
            try:
                self._ahead.extend(self._pieces)
            except PacklaneError as error:
                self._ahead.append(error)
        if self._stop_reason == "running":
            self._generator = None
            self._stop_reason = "superseded"


class Model:
    """Made by `packlane.load`. It has one KV cache, so the calls of several threads take turns."""

    def __init__(
        self,
        bundle: Bundle,
        threads: int | None = None,
        device: str | None = None,
        chat_template: str | None = None,
    ) -> None:
        manifest = bundle.manifest
        if bundle.is_embedding_model:
            raise PacklaneError(
                f"{manifest['source']['path']}: an embedding model generates no text; use `packlane embed`"
            )
        self._runtime, self._tokenizer = load_parts(bundle, threads, device, chat_template)
        entries = manifest["entry_points"]
        self.context_length: int = manifest["context"]
        self.vocabulary_size = bundle.vocabulary_size
        self._batch: int = entries["prefill"]["inputs"][0]["shape"][0]
        self._head_rows: int = entries["head"]["inputs"][0]["shape"][0]
        self._slots = Slots(self._runtime, bundle.slots)
        self._forward = _Forward(self._slots)
        self._executor = _core.PythonExecutor(
            self._forward, self.context_length, self._batch, self.vocabulary_size
        )
        self._reply: weakref.ref[Reply] | None = None
        self._lock = threading.RLock()

    @property
    def has_chat_template(self) -> bool:
        return self._tokenizer.result().has_chat_template

    def tokenize(self, text: str, *, add_bos: bool = True, parse_special: bool = True) -> list[int]:
        return self._tokenizer.result().encode(text, add_bos=add_bos, parse_special=parse_special)

    def generate(
        self, prompt: str, *, max_tokens: int | None = None, sampling: Sampling | None = None
    ) -> Reply:
        """Continues the text as it is, without the chat template."""
        return self._start(Prompt(self._prompt_tokens(prompt)), max_tokens, sampling)

    def chat(
        self,
        messages: str | Sequence[Mapping[str, str]],
        *,
        max_tokens: int | None = None,
        sampling: Sampling | None = None,
    ) -> Reply:
        """Answers one message from the user, or a list of messages with `role` and `content`.

        If the last message is the assistant's, the reply continues it.
        """
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._start(chat_prompt(self._tokenizer.result(), messages), max_tokens, sampling)

    def logits(self, tokens: Sequence[int], *, stepwise: bool = False) -> "NDArray[np.float32]":
        """`[tokens, vocabulary]`, computed in batches or, if `stepwise`, token by token."""
        import numpy as np

        check_tokens(tokens, self.context_length, self.vocabulary_size)
        logits = np.empty((len(tokens), self.vocabulary_size), np.float32)
        with self._lock:
            self._take_cache()
            steps = (self._forward([token], position) for position, token in enumerate(tokens))
            position = 0
            for rows in steps if stepwise else self._logit_rows(tokens):
                require_finite(rows, f"a row of logits from position {position} on")
                logits[position : position + len(rows)] = rows
                position += len(rows)
        return logits

    def _prompt_tokens(self, text: str, *, parse_special: bool = True) -> list[int]:
        return self._tokenizer.result().encode_prompt(text, parse_special=parse_special)

    def _logit_rows(self, tokens: Sequence[int], first: int = 0) -> "Iterator[NDArray[np.float32]]":
        """The logits after each token from `first` on, a few rows at a time."""
        self._take_cache()
        self._forward.cached.clear()
        for position in range(0, len(tokens), self._batch):
            batch = tokens[position : position + self._batch]
            _, *hidden = self._runtime.call("prefill", [batch, self._slots.span(0, position, len(batch))])
            for start in range(max(0, first - position), len(batch), self._head_rows):
                count = min(self._head_rows, len(batch) - start)
                rows = [state[start : start + count] for state in hidden]
                (head,) = self._runtime.call("head", [*rows, [0, count]])
                yield head[:count]

    def _take_cache(self) -> None:
        if self._reply and (reply := self._reply()):
            reply._give_up_cache()

    def _start(self, prompt: Prompt, max_tokens: int | None, sampling: Sampling | None) -> Reply:
        tokenizer = self._tokenizer.result()
        generator = _core.Generator(
            self._executor,
            prompt.tokens,
            core_sampling(sampling or Sampling(), tokenizer.settings.sampling),
            list(tokenizer.settings.stop_tokens),
            -1 if max_tokens is None else max_tokens,
        )
        with self._lock:
            self._take_cache()
            reply = Reply(generator, tokenizer, prompt, self._lock)
            reply.cached_tokens = generator.reuse(self._forward.cached)
            self._reply = weakref.ref(reply)
        return reply


class _Forward:
    """Apart from the model, since the garbage collector cannot see a cycle that runs through C++."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.cached: list[int] = []
        """The tokens whose keys and values the cache is known to hold."""

    def __call__(self, tokens: list[int], position: int) -> "NDArray[np.float32]":
        del self.cached[position:]
        logits = self._slots.forward(0, tokens, position)
        if len(self.cached) == position:
            self.cached += tokens
        return logits
