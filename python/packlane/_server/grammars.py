"""JSON schemas as token masks, through llguidance."""

import functools
from typing import Any

import llguidance

from .._tokenizer import Tokenizer
from .errors import ApiError

# Joins with no text, and so takes the space that SentencePiece puts before the first word.
_NEUTRAL_START = "\x02"


class Grammars:
    def __init__(self, tokenizer: Tokenizer, vocabulary_size: int) -> None:
        self._tokenizer = tokenizer
        self._vocabulary_size = vocabulary_size

    def matcher(self, schema: dict[str, Any]) -> llguidance.LLMatcher:
        # Given the freedom, small models write white space for ever.
        spacing: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=spacing)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise ApiError(400, f"response_format: {matcher.get_error()}", param="response_format")
        return matcher

    @functools.cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        stop_tokens = list(self._tokenizer.settings.stop_tokens)
        if not stop_tokens:
            raise ApiError(400, "response_format: the model has no stop token", param="response_format")
        wrapper = llguidance.TokenizerWrapper(_Vocabulary(self._tokenizer, self._vocabulary_size))
        return llguidance.LLTokenizer(wrapper, eos_token=stop_tokens)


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
        self._skipped = len(self._encode(""))

    def __call__(self, text: bytes) -> list[int]:
        return self._encode(text.decode())[self._skipped :]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(_NEUTRAL_START + text, add_bos=False, parse_special=False)
