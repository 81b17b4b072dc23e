"""JSON schemas as token masks, through llguidance."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llguidance

from .._errors import PacklaneError
from .._system.sandbox import Sandbox
from .._text.tokenizer import Tokenizer
from .errors import ApiError

MAX_SCHEMA_CHARACTERS = 200_000
MAX_PROPERTIES = 1000
MAX_CPU_SECONDS = 2

# Given the freedom, small models write white space for ever.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

_trial = Sandbox(Path(__file__).with_name("schema_process.py"), "the schema")


def schema_error(cause: object) -> ApiError:
    return ApiError(400, f"response_format: {cause}", param="response_format")


class Grammars:
    def __init__(self, tokenizer: Tokenizer, vocabulary_size: int) -> None:
        self._tokenizer = tokenizer
        self._vocabulary_size = vocabulary_size

    def matcher(self, schema: dict[str, Any]) -> llguidance.LLMatcher:
        limits = llguidance.LLParserLimits(verbose_errors=False)
        matcher = llguidance.LLMatcher(self._vocabulary, _tried_grammar(schema), log_level=0, limits=limits)
        if matcher.is_error():
            raise schema_error(matcher.get_error())
        return matcher

    @functools.cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        stop_tokens = list(self._tokenizer.settings.stop_tokens)
        if not stop_tokens:
            raise schema_error("the model has no stop token")
        wrapper = llguidance.TokenizerWrapper(_Vocabulary(self._tokenizer, self._vocabulary_size))
        return llguidance.LLTokenizer(wrapper, eos_token=stop_tokens)


def token_masks(fresh: llguidance.LLMatcher) -> Callable[[int | None], bytes]:
    """For one reply: gives the tokens that may follow the one just generated, as bits."""
    matcher = fresh.deep_copy()

    def allowed(previous: int | None) -> bytes:
        if previous is not None:
            matcher.consume_token(previous)
        mask = matcher.compute_bitmask()
        if matcher.is_error():
            raise schema_error(matcher.get_error())
        return mask

    return allowed


def _tried_grammar(schema: dict[str, Any]) -> str:
    """llguidance recurses without a limit, so a grammar is first compiled in a child process."""
    if len(json.dumps(schema, ensure_ascii=False)) > MAX_SCHEMA_CHARACTERS:
        raise schema_error(f"the schema has more than {MAX_SCHEMA_CHARACTERS} characters")
    if _most_properties(schema) > MAX_PROPERTIES:
        raise schema_error(f"an object in the schema has more than {MAX_PROPERTIES} properties")
    # These are llguidance's own options, which could lift its limits or the rule on white space.
    plain = {key: value for key, value in schema.items() if key != "x-guidance"}
    try:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(plain, defaults=_SPACING)
        cause = _trial.ask(grammar, MAX_CPU_SECONDS)
    except (ValueError, PacklaneError) as error:
        raise schema_error(error) from error
    if cause:
        raise schema_error(cause)
    return grammar


def _most_properties(value: Any) -> int:
    if isinstance(value, list):
        return max(map(_most_properties, value), default=0)
    if not isinstance(value, dict):
        return 0
    properties = value.get("properties")
    return max(len(properties) if isinstance(properties, dict) else 0, _most_properties(list(value.values())))


class _Vocabulary:
    """A tokenizer as `llguidance.TokenizerWrapper` reads it."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._tokenizer = tokenizer
        stop_tokens = tokenizer.settings.stop_tokens
        printed = [b"" if token in stop_tokens else tokenizer.bytes_of(token) for token in range(size)]
        self.tokens = [spelling or b"\xff<[%d]>" % token for token, spelling in enumerate(printed)]
        self.special_token_ids = [token for token, spelling in enumerate(printed) if not spelling]
        self.eos_token_id = stop_tokens[0]
        self.bos_token_id = None

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode_within(text.decode())
