"""Text to token ids and back, from a bundle's tokenizer.json and its settings."""

import functools
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import tokenizers

from .._errors import PacklaneError
from .._runtime.sampling import DEFAULTS, checked_setting
from .._system.fields import Fields
from .reply_text import Logprobs, Parser, ReplyText, TextPiece

SPACE_MARK = "\u2581"
"""How SentencePiece spells a space."""

BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
"""How SentencePiece spells a raw byte."""

# GPT-2 spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_LEVEL_ALPHABET = {chr(byte): bytes([byte]) for byte in _PRINTABLE_BYTES} | {
    chr(0x100 + rank): bytes([byte]) for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE_BYTES}))
}

# It joins with no text, and so takes the space that SentencePiece puts before the first word.
_NEUTRAL_START = "\x02"
# The end of a piece of text may be cut into more tokens than the whole text has there.
_TOKENS_AT_A_CUT = 256
_USUAL_CHARACTERS_PER_TOKEN = 8
_LARGEST_ID = 2**31 - 1

SPELLED_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
"""The settings that a chat template sees under the same names."""
_ROLES = (*SPELLED_ROLES, "closing_token")
_TOKEN_LISTS = ("stop_tokens", "suppressed_tokens")


@dataclass(frozen=True)
class TextSettings:
    """What a model says about text beyond tokenizer.json. Round-trips through `asdict` and JSON."""

    bos_token: int | None = None
    eos_token: int | None = None
    pad_token: int | None = None
    unk_token: int | None = None
    add_bos: bool = False
    closing_token: int | None = None
    """Follows a whole text: SEP in WordPiece, and EOS where the model asks for it."""
    stop_tokens: tuple[int, ...] = ()
    """Every token that ends a reply: end of text, of turn and of message."""
    chat_template: str | None = None
    tool_template: str | None = None
    """Stands in for `chat_template` in a conversation that has tools."""
    rerank_template: str | None = None
    """A reranker's prompt, with `{query}` and `{document}` in it."""
    suppressed_tokens: tuple[int, ...] = ()
    """They are never generated."""
    byte_level: bool = False
    """Whether tokens are spelled in GPT-2's byte alphabet rather than as SentencePiece pieces."""
    irregular_tokens: tuple[tuple[int, str], ...] = ()
    """Tokens that do not print as they are spelled, each with the bytes it prints, in hex."""
    sampling: dict[str, float] = field(default_factory=dict)
    """The settings of `Sampling` that the model recommends."""
    max_length: int | None = None
    """Where an embedding model's authors cut a long text, in tokens."""

    @classmethod
    def from_manifest(cls, values: Mapping[str, Any], path: Path) -> "TextSettings":
        """Checks the `text` of the manifest at `path`. Keys that older bundles lack have defaults."""
        text = Fields(values, f"{path}: text")
        if unknown := values.keys() - {setting.name for setting in fields(cls)}:
            raise text.error(repr(min(unknown)), "is not a setting that this Packlane knows")
        roles: dict[str, Any] = {key: text.get(key, int) for key in _ROLES if key in text}
        lists: dict[str, Any] = {key: tuple(text.list_of(key, int, [])) for key in _TOKEN_LISTS}
        for key, token in (*roles.items(), *((name, token) for name in lists for token in lists[name])):
            if not 0 <= token <= _LARGEST_ID:
                raise text.error(key, f"holds {reprlib.repr(token)}, which is not a token id")
        irregular = text.list_of("irregular_tokens", list, [])
        if not all(map(_is_irregular_token, irregular)):
            raise text.error("irregular_tokens", "must hold pairs of a token id and bytes in hex")
        sampling = text.table("sampling")
        stated = [checked_setting(sampling, name, name) for name in DEFAULTS if name in sampling]
        return cls(
            **roles,
            **lists,
            sampling={name: value for setting in stated for name, value in setting.items()},
            max_length=text.count("max_length") if "max_length" in text else None,
            add_bos=text.get("add_bos", bool, False),
            chat_template=text.get("chat_template", str, "") or None,
            tool_template=text.get("tool_template", str, "") or None,
            rerank_template=text.get("rerank_template", str, "") or None,
            byte_level=text.get("byte_level", bool, False),
            irregular_tokens=tuple((token, printed) for token, printed in irregular),
        )


def _is_irregular_token(entry: list[Any]) -> bool:
    return list(map(type, entry)) == [int, str] and bool(re.fullmatch("(?:[0-9a-f]{2})*", entry[1]))


class TextTooLong(PacklaneError):
    """A text has more tokens than its limit. They were not all counted."""


class Tokenizer:
    def __init__(self, tokenizer_json: str, settings: TextSettings) -> None:
        self.settings = settings
        try:
            self._compiled = tokenizers.Tokenizer.from_str(tokenizer_json).compile()
        except ValueError as error:
            raise PacklaneError(f"tokenizer.json: not a usable tokenizer: {error}") from error
        for role in _ROLES:
            if (token := getattr(settings, role)) is not None and not self.spelling(token):
                raise PacklaneError(f"tokenizer.json: has no token {token}, the manifest's {role}")
        added_tokens = self._compiled.added_tokens
        self.controls = {token: added for token, added in added_tokens.items() if added.special}
        self.user_defined = [added.content for added in added_tokens.values() if not added.special]
        """The spellings that are one token wherever they stand, although they print as text."""
        self._literal_bytes = {
            token: b"" if added.special else added.content.encode() for token, added in added_tokens.items()
        } | {token: bytes.fromhex(printed) for token, printed in settings.irregular_tokens}

    @property
    def has_chat_template(self) -> bool:
        return bool(self.settings.chat_template)

    def encode(
        self, text: str, *, add_bos: bool = True, parse_special: bool = True, limit: int | None = None
    ) -> list[int]:
        """A whole text, as llama.cpp tokenizes it and as an embedding needs it.

        `add_bos` adds what the model wants around a text: BOS or CLS before it, EOS or SEP after it.
        `parse_special` recognises control tokens. A text far above `limit` tokens raises `TextTooLong`,
        at a cost that grows with the limit and not with the text.
        """
        ids = self._encode(text, parse_special, limit)
        if not add_bos:
            return ids
        closing = self.settings.closing_token
        return [*self._opening(), *ids, *([] if closing is None else [closing])]

    def encode_prompt(self, text: str, *, parse_special: bool = True, limit: int | None = None) -> list[int]:
        """A text that the model is to continue: it is not closed, and gets no BOS if it spells one."""
        return self.opened(self._encode(text, parse_special, limit))

    def encode_within(self, text: str, limit: int | None = None) -> list[int]:
        """Plain text from the middle of a longer one, and so without a space put before it."""
        skipped = len(self._encode(_NEUTRAL_START, False, None))
        return self._encode(_NEUTRAL_START + text, False, limit)[skipped:]

    def opened(self, ids: list[int]) -> list[int]:
        """With BOS first, if the model wants one."""
        opening = self._opening()
        return ids if ids[:1] == opening else opening + ids

    def reply_text(
        self,
        prompt_ids: Sequence[int],
        *,
        opens_turn: bool,
        stops: Sequence[str] = (),
        markers: Mapping[int, str] | None = None,
        parser: Parser | None = None,
    ) -> ReplyText:
        """`opens_turn` says that the reply starts a message. `markers` are control tokens to print."""
        bytes_of = functools.partial(self.bytes_of, markers=markers)
        drops_space = opens_turn and self._adds_space
        return ReplyText(bytes_of, prompt_ids, stops, drops_first_space=drops_space, parser=parser)

    def spelled_out(self, ids: Sequence[int], logprobs: Sequence[Logprobs] = ()) -> TextPiece:
        """The text of a prompt's ids. It spells every control token, except a BOS that opens them."""
        opening = self._opening() if ids[:1] == self._opening() else []
        markers = {
            token: self.controls[token].content for token in self.controls.keys() & ids[len(opening) :]
        }
        text = self.reply_text([], opens_turn=True, markers=markers)
        for place, token in enumerate(ids):
            text.add(token, logprobs[place] if logprobs else ())
        return text.release(is_last=True)

    def spelling(self, token: int | None) -> str:
        return "" if token is None else self._compiled.id_to_token(token) or ""

    def controls_in(self, text: str) -> set[int]:
        """The control tokens that a text spells."""
        _require_unicode(text)
        finder, tokens = self._control_finder
        return {tokens[found] for found in set(finder.encode(text).ids) if found in tokens}

    @functools.cached_property
    def adds_space_after_controls(self) -> bool:
        """SentencePiece does. The `first` scheme of Metaspace adds one only at the start of the input."""
        control = next((added.content for added in self.controls.values()), "")
        return self._encode(f"{control}a", True, None)[1:] == self._encode("a", True, None)

    @functools.cached_property
    def _adds_space(self) -> bool:
        return b"".join(map(self.bytes_of, self._encode("a", False, None))).startswith(b" ")

    @functools.cached_property
    def _control_finder(self) -> tuple[tokenizers.CompiledTokenizer, dict[int, int]]:
        """A tokenizer with only the added tokens, to which the text between them is one unknown word."""
        finder = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, unk_token=""))
        finder.add_tokens([added.content for added in self._compiled.added_tokens.values()])
        compiled = finder.compile()
        found = {compiled.token_to_id(added.content): token for token, added in self.controls.items()}
        return compiled, {number: token for number, token in found.items() if number is not None}

    def _encode(self, text: str, parse_special: bool, limit: int | None) -> list[int]:
        def ids_of(piece: str) -> list[int]:
            return self._compiled.encode(
                piece, add_special_tokens=False, encode_special_tokens=not parse_special
            ).ids

        _require_unicode(text)
        if limit is not None:
            end = _USUAL_CHARACTERS_PER_TOKEN * (limit + _TOKENS_AT_A_CUT)
            while end < len(text):
                if len(ids_of(text[:end])) > limit + _TOKENS_AT_A_CUT:
                    raise TextTooLong(f"the text has more than {limit} tokens")
                end *= 2
        return ids_of(text)

    def _opening(self) -> list[int]:
        bos = self.settings.bos_token
        return [bos] if self.settings.add_bos and bos is not None else []

    def bytes_of(self, token: int, markers: Mapping[int, str] | None = None) -> bytes:
        """A control token prints nothing, unless it is one of `markers`."""
        if markers and token in markers:
            return markers[token].encode()
        if token in self._literal_bytes:
            return self._literal_bytes[token]
        spelling = self.spelling(token)
        if self.settings.byte_level:
            return b"".join(_BYTE_LEVEL_ALPHABET.get(letter) or letter.encode() for letter in spelling)
        if byte := BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace(SPACE_MARK, " ").encode()


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise PacklaneError(f"the text is not valid UTF-8 at character {error.start}") from error
