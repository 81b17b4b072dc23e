"""The tokens of a GGUF file, checked, and the roles that keys and well-known spellings give them.

The defaults and the spellings are llama.cpp's (src/llama-vocab.cpp, MIT).
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from .._system.fields import Fields
from .._system.progress import note
from .tokenizer import SPACE_MARK

T = TypeVar("T")

TOKENS_KEY = "tokenizer.ggml.tokens"
PRE_KEY = "tokenizer.ggml.pre"
PREPEND_SCHEME_KEY = "tokenizer.ggml.metaspace.prepend_scheme"
_SCORES_KEY = "tokenizer.ggml.scores"
_TYPES_KEY = "tokenizer.ggml.token_type"

RAW_BYTE = re.compile("[\ud800-\udfff]")
"""Metadata strings carry bytes that are not UTF-8 as lone surrogates, which JSON cannot hold."""

_UNSPELLABLE = "[UNSPELLABLE_{}]"

STOP_SPELLINGS = frozenset(
    {
        *("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>"),
        "<\uff5cend\u2581of\u2581sentence\uff5c>",
        *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<EOT>", "_<EOT>", "[EOT]"),
        *("<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|ifm|im_end|>", "[e~["),
        *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
    }
)
# Vocabularies also hold these as plain words, such as HTML's tags.
_ALSO_TEXT = re.compile(r"</?\w{1,8}>|\[\w+\]", re.ASCII)
# Code models start another file with the last three.
_STOP_ROLES = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")

# The markers of code infilling, and how they are spelled in files that have no key for them.
_ROLE_SPELLINGS = {
    role: (
        *(form.format(word) for form in ("<|fim_{}|>", "<fim-{}>", "<fim_{}>", "<|code_{}|>", "<|{}|>")),
        *(f"<{word[:3].upper()}>", f"{SPACE_MARK}<{word[:3].upper()}>"),
        f"<\uff5cfim{SPACE_MARK}{deepseek_word}\uff5c>",
    )
    for role, word, deepseek_word in (
        ("fim_pre", "prefix", "begin"),
        ("fim_suf", "suffix", "hole"),
        ("fim_mid", "middle", "end"),
    )
} | {
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
_OLDER_ROLE_NAMES = {"fim_pre": "prefix", "fim_suf": "suffix", "fim_mid": "middle"}

# In the Harmony format a reply holds several messages, and these mark them up within it.
_HARMONY_MARKUP = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")
_HARMONY_STOPS = (("<|return|>", "<|call|>"), ("<|flush|>", "<|calls|>"))


class TokenType(IntEnum):
    UNDEFINED = 0
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


SPECIAL_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL)


@dataclass(frozen=True)
class Scheme:
    """What one value of `tokenizer.ggml.model` makes of a token table."""

    stages: dict[str, Any]
    """Top-level entries of tokenizer.json."""
    bos: int | None
    eos: int | None
    adds_bos: bool
    closing_token: int | None
    byte_level: bool = False


class TokenTable:
    def __init__(self, metadata: Fields, pre_tokenizer: str | None = None) -> None:
        """`pre_tokenizer` is the user's choice, which takes the place of the file's."""
        self.pre_tokenizer = pre_tokenizer
        self.metadata = metadata
        self.tokens = list(metadata.list_of(TOKENS_KEY, str))
        if not self.tokens:
            raise metadata.error(TOKENS_KEY, "is empty")
        self.types = self.per_token(_TYPES_KEY, int, TokenType.NORMAL.value)
        if unknown := set(self.types) - set(TokenType):
            raise metadata.error(_TYPES_KEY, f"holds the unknown token type {min(unknown)}")
        self.printed_bytes: dict[int, bytes] = {}
        self.ids: dict[str, int] = {}
        for token in range(len(self.tokens)):
            self._register(token)
        self.stops: set[int] = set()
        """The tokens that end a reply, other than EOS."""
        self._assign_roles()

    def per_token(self, key: str, kind: type[T], default: T) -> list[T]:
        count = len(self.tokens)
        values = self.metadata.list_of(key, kind, []) or [default] * count
        if len(values) < count:
            raise self.metadata.error(key, f"has {len(values)} entries for {count} tokens")
        return values[:count]

    def scores(self) -> list[float]:
        scores = self.per_token(_SCORES_KEY, float, 0.0)
        if any(map(math.isnan, scores)):
            raise self.metadata.error(_SCORES_KEY, "holds NaN")
        return scores

    def flag(self, name: str, default: bool) -> bool:
        key = f"tokenizer.ggml.{name}"
        value = self.metadata.values.get(key)
        if type(value) is int and value in (0, 1):
            return bool(value)
        return self.metadata.get(key, bool, default)

    def role(self, name: str, default: int | None = None) -> int | None:
        if named := self.named(f"tokenizer.ggml.{name}_token_id"):
            return named[0]
        return default if default is not None and default < len(self.tokens) else None

    def added_by(self, flag: str, token: int | None, default: bool) -> int | None:
        """`token`, if a flag such as `add_bos_token` asks for it."""
        if not self.flag(flag, default):
            return None
        if token is None:
            raise self.metadata.error(
                f"tokenizer.ggml.{flag}", "is set, but the vocabulary has no such token"
            )
        return token

    def make_unspellable(self, token: int) -> None:
        """No text encodes to the token any more, but it still prints."""
        self.printed_bytes.setdefault(token, self.tokens[token].encode())
        del self.ids[self.tokens[token]]
        self.tokens[token] = _UNSPELLABLE.format(token)
        self.ids[self.tokens[token]] = token

    def named(self, key: str) -> list[int]:
        """The tokens that a key names, alone or in a list."""
        if key not in self.metadata:
            return []
        is_list = isinstance(self.metadata.values[key], list)
        named = self.metadata.list_of(key, int) if is_list else [self.metadata.get(key, int)]
        tokens = [token for token in named if 0 <= token < len(self.tokens)]
        if tokens != named:
            # Published files say "none" with -1 cast to unsigned, so this cannot be an error.
            note(f"warning: {self.metadata.source}: {key} names an id that is not a token, which is ignored")
        return tokens

    def _register(self, token: int) -> None:
        text = self.tokens[token]
        if not text or RAW_BYTE.search(text):
            if self.types[token] not in SPECIAL_TYPES:
                self.printed_bytes[token] = text.replace(SPACE_MARK, " ").encode(errors="surrogateescape")
            text = self.tokens[token] = _UNSPELLABLE.format(token)
        if self.types[token] in (TokenType.UNUSED, TokenType.UNDEFINED):
            self.printed_bytes[token] = b""
        if self.ids.setdefault(text, token) != token:
            raise self.metadata.error(TOKENS_KEY, f"holds {text!r} twice, as {self.ids[text]} and {token}")

    def _assign_roles(self) -> None:
        self.stops.update(self._controls(STOP_SPELLINGS))
        for role in dict.fromkeys((*_STOP_ROLES, *_ROLE_SPELLINGS)):
            names = (role, _OLDER_ROLE_NAMES.get(role, role))
            tokens = [token for name in {*names} for token in self.named(f"tokenizer.ggml.{name}_token_id")]
            tokens = tokens or self._controls(_ROLE_SPELLINGS.get(role, ()))
            if role in _STOP_ROLES:
                self.stops.update(tokens)
        for key in ("tokenizer.ggml.eos_token_id", "tokenizer.ggml.eos_token_ids"):
            if isinstance(self.metadata.values.get(key), list):
                self.stops.update(self.named(key))
        self._retype(_HARMONY_MARKUP, TokenType.USER_DEFINED)
        if any(first in self.ids and second in self.ids for first, second in _HARMONY_STOPS):
            self.stops.difference_update(self._retype(("<|end|>",), TokenType.USER_DEFINED))

    def _controls(self, spellings: Iterable[str]) -> list[int]:
        """The control tokens among these spellings, which get that type if their converter gave another."""
        return self._retype(filter(self._is_control, spellings), TokenType.CONTROL)

    def _is_control(self, text: str) -> bool:
        if (token := self.ids.get(text)) is None:
            return False
        values = self.metadata.values
        return (
            self.types[token] == TokenType.CONTROL
            or (self.types[token] == TokenType.USER_DEFINED and not _ALSO_TEXT.fullmatch(text))
            or any(values.get(f"tokenizer.ggml.{role}_token_id") == token for role in ("eos", "eot", "eom"))
            or text in str(values.get("tokenizer.chat_template", ""))
        )

    def _retype(self, spellings: Iterable[str], kind: TokenType) -> list[int]:
        tokens = [self.ids[text] for text in spellings if text in self.ids]
        for token in tokens:
            self.types[token] = kind
        return tokens
