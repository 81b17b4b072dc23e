"""Grammars as matchers of a model's tokens, through llguidance."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import PacklaneError
from .._system.sandbox import Sandbox
from .._text.disguise import any_of
from .._text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import llguidance

MAX_CPU_SECONDS = 2
MAX_GBNF_CHARACTERS = 200_000

# An agent sends the same tools with each request.
_KEPT_MATCHERS = 8

_trial = Sandbox(Path(__file__).with_name("grammar_process.py"), "the grammar")


class OptionError(PacklaneError):
    """An option of a request cannot be met."""

    def __init__(self, option: str, cause: object) -> None:
        super().__init__(f"{option}: {cause}")
        self.option = option
        self.cause = str(cause)


@contextmanager
def blaming(option: str) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except PacklaneError as error:
        raise OptionError(option, error) from error
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise OptionError(option, f"not a usable JSON schema: {error}") from error


def gbnf_answer(grammar: str) -> str:
    """A rule's body for the texts of a grammar in llama.cpp's GBNF."""
    if len(grammar) > MAX_GBNF_CHARACTERS:
        raise PacklaneError(f"the grammar has more than {MAX_GBNF_CHARACTERS} characters")
    return f"%lark {{\n{_ask({'gbnf': grammar})['lark']}\n}}"


def _ask(request: dict[str, str]) -> dict[str, str]:
    answer: dict[str, str] = _trial.ask(request, MAX_CPU_SECONDS)
    if "cause" in answer:
        raise PacklaneError(answer["cause"])
    return answer


class Vocabulary:
    """A model's tokens for grammars: a marker is its spelling, and other control tokens match nothing."""

    def __init__(self, tokenizer: Tokenizer, size: int, markers: Mapping[int, str]) -> None:
        self.size = size
        self.markers = markers
        self.stop_tokens = [token for token in tokenizer.settings.stop_tokens if token not in markers]
        self._tokenizer = tokenizer
        self._marker_tokens = {spelling: token for token, spelling in markers.items()}
        self._any_marker = any_of(self._marker_tokens)
        self.matcher = functools.lru_cache(_KEPT_MATCHERS)(self._new_matcher)
        """The matcher of a grammar at its start. It is shared, so only a copy may be advanced."""

    def bytes_of(self, token: int) -> bytes:
        return self._tokenizer.bytes_of(token, self.markers)

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for place, part in enumerate(self._any_marker.split(text)):
            tokens += [self._marker_tokens[part]] if place % 2 else self._tokenizer.encode_within(part)
        return tokens

    def encode_bytes(self, text: bytes) -> Sequence[int]:
        """The text may end inside a character."""
        return self._compiled.tokenize_bytes(text)

    def _new_matcher(self, grammar: str) -> "llguidance.LLMatcher":
        import llguidance

        # llguidance recurses without a limit, so a grammar is first compiled in a child process.
        _ask({"lark": grammar})
        limits = llguidance.LLParserLimits(verbose_errors=False)
        matcher = llguidance.LLMatcher(self._compiled, grammar, log_level=0, limits=limits)
        if matcher.is_error():
            raise PacklaneError(matcher.get_error())
        return matcher

    @functools.cached_property
    def _compiled(self) -> "llguidance.LLTokenizer":
        import llguidance

        if not self.stop_tokens:
            raise PacklaneError("the model has no stop token")
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Table(self)), eos_token=self.stop_tokens)


class _Table:
    """A vocabulary as `llguidance.TokenizerWrapper` reads it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        stop_tokens = vocabulary.stop_tokens
        printed = [
            b"" if token in stop_tokens else vocabulary.bytes_of(token) for token in range(vocabulary.size)
        ]
        self.tokens = [spelling or b"\xff<[%d]>" % token for token, spelling in enumerate(printed)]
        self.special_token_ids = [token for token, spelling in enumerate(printed) if not spelling]
        self.eos_token_id = stop_tokens[0]
        self.bos_token_id = None

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text.decode())
