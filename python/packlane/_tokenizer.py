"""Text to token ids and back, from a bundle's tokenizer.json and its settings."""

import codecs
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import tokenizers

from ._disguise import Disguise, any_of
from ._errors import PacklaneError
from ._fields import Fields

SPACE_MARK = "\u2581"
"""How SentencePiece spells a space."""

BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
"""How SentencePiece spells a raw byte."""

# GPT-2 spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_LEVEL_ALPHABET = {chr(byte): bytes([byte]) for byte in _PRINTABLE_BYTES} | {
    chr(0x100 + rank): bytes([byte]) for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE_BYTES}))
}

_LONGEST_CHARACTER = 4
_LARGEST_ID = 2**31 - 1

_SPELLED_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
"""The settings that a chat template sees under the same names."""
_ROLES = (*_SPELLED_ROLES, "closing_token")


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
    byte_level: bool = False
    """Whether tokens are spelled in GPT-2's byte alphabet rather than as SentencePiece pieces."""
    irregular_tokens: tuple[tuple[int, str], ...] = ()
    """Tokens that do not print as they are spelled, each with the bytes it prints, in hex."""

    @classmethod
    def from_manifest(cls, values: Mapping[str, Any], path: Path) -> "TextSettings":
        """Checks the `text` of the manifest at `path`. Keys that older bundles lack have defaults."""
        text = Fields(values, f"{path}: text")
        if unknown := values.keys() - {field.name for field in fields(cls)}:
            raise text.error(repr(min(unknown)), "is not a setting that this Packlane knows")
        roles: dict[str, Any] = {key: text.get(key, int) for key in _ROLES if key in text}
        stops = text.list_of("stop_tokens", int, [])
        for key, token in (*roles.items(), *(("stop_tokens", token) for token in stops)):
            if not 0 <= token <= _LARGEST_ID:
                raise text.error(key, f"holds {reprlib.repr(token)}, which is not a token id")
        irregular = text.list_of("irregular_tokens", list, [])
        if not all(map(_is_irregular_token, irregular)):
            raise text.error("irregular_tokens", "must hold pairs of a token id and bytes in hex")
        return cls(
            **roles,
            add_bos=text.get("add_bos", bool, False),
            stop_tokens=tuple(stops),
            chat_template=text.get("chat_template", str, "") or None,
            tool_template=text.get("tool_template", str, "") or None,
            byte_level=text.get("byte_level", bool, False),
            irregular_tokens=tuple((token, printed) for token, printed in irregular),
        )


def _is_irregular_token(entry: list[Any]) -> bool:
    return list(map(type, entry)) == [int, str] and bool(re.fullmatch("(?:[0-9a-f]{2})*", entry[1]))


class Tokenizer:
    def __init__(self, tokenizer_json: str, settings: TextSettings) -> None:
        self.settings = settings
        try:
            self._compiled = tokenizers.Tokenizer.from_str(tokenizer_json).compile()
        except ValueError as error:
            raise PacklaneError(f"tokenizer.json: not a usable tokenizer: {error}") from error
        for role in _ROLES:
            if (token := getattr(settings, role)) is not None and not self._spelling(token):
                raise PacklaneError(f"tokenizer.json: has no token {token}, the manifest's {role}")
        added_tokens = self._compiled.added_tokens
        self._controls = {token: added for token, added in added_tokens.items() if added.special}
        self._literal_bytes = {
            token: b"" if added.special else added.content.encode() for token, added in added_tokens.items()
        } | {token: bytes.fromhex(printed) for token, printed in settings.irregular_tokens}

    @property
    def has_chat_template(self) -> bool:
        return bool(self.settings.chat_template)

    def encode(self, text: str, *, add_bos: bool = True, parse_special: bool = True) -> list[int]:
        """A whole text, as llama.cpp tokenizes it and as an embedding needs it.

        `add_bos` adds what the model wants around a text: BOS or CLS before it, EOS or SEP after it.
        `parse_special` recognises control tokens.
        """
        ids = self._encode(text, parse_special)
        if not add_bos:
            return ids
        closing = self.settings.closing_token
        return [*self._opening(), *ids, *([] if closing is None else [closing])]

    def encode_prompt(self, text: str, *, parse_special: bool = True) -> list[int]:
        """A text that the model is to continue: it is not closed, and gets no BOS if it spells one."""
        return self._opened(self._encode(text, parse_special))

    def encode_chat(
        self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The conversation so far, followed by the opening of the assistant's turn.

        `variables` are more of the template's, such as `tools` or `enable_thinking`. A control token that
        is spelled in them or in a message stays text.
        """
        if not self.settings.chat_template:
            raise PacklaneError("the model has no chat template")
        from ._chat import render_chat  # Plain prompts need no child process.

        given = {**(variables or {}), "messages": messages}
        tool_template = None if given.get("tools") is None else self.settings.tool_template
        spellings = {role: self._spelling(getattr(self.settings, role)) for role in _SPELLED_ROLES}
        disguise = Disguise(lambda text: [added.content for added in self._controls_in(text).values()])
        prompt = render_chat(tool_template or self.settings.chat_template, spellings | disguise.hide(given))
        if self.settings.add_bos:
            prompt = prompt.removeprefix(spellings["bos_token"])
        if not disguise.is_used:
            return self.encode_prompt(prompt)
        return self._opened(self._encode_disguised(prompt, disguise))

    def stream(self, prompt_ids: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        """The text that `ids` add to the prompt, each character as soon as its last byte arrives.

        Control tokens print nothing, and bytes that form no character print as U+FFFD.
        """
        decoder = self.decoder_after(prompt_ids)
        for token in ids:
            if text := decoder.decode(self.bytes_of(token)):
                yield text
        if text := decoder.decode(b"", final=True):
            yield text

    def decoder_after(self, prompt_ids: Sequence[int]) -> codecs.IncrementalDecoder:
        """It takes the bytes of the tokens that follow, and may hold the start of a character."""
        # The library's own stream cannot be flushed, and holds back all text while bytes are invalid.
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        decoder.decode(b"".join(map(self.bytes_of, prompt_ids[-_LONGEST_CHARACTER:])))
        return decoder

    def _encode(self, text: str, parse_special: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise PacklaneError(f"the text is not valid UTF-8 at character {error.start}") from error
        return self._compiled.encode(
            text, add_special_tokens=False, encode_special_tokens=not parse_special
        ).ids

    def _opening(self) -> list[int]:
        bos = self.settings.bos_token
        return [bos] if self.settings.add_bos and bos is not None else []

    def _opened(self, ids: list[int]) -> list[int]:
        opening = self._opening()
        return ids if ids[:1] == opening else opening + ids

    def _controls_in(self, text: str) -> dict[int, tokenizers.AddedToken]:
        return {token: self._controls[token] for token in self._controls.keys() & self._encode(text, True)}

    def _encode_disguised(self, prompt: str, disguise: Disguise) -> list[int]:
        """The control tokens left in `prompt` are the template's own. What lies between them is text."""
        tokens = {added.content: token for token, added in self._controls_in(prompt).items()}
        first, *rest = any_of(tokens).split(prompt)
        ids = self._encode(disguise.reveal(first), False)
        for spelling, text in zip(rest[::2], rest[1::2], strict=True):
            token = tokens[spelling]
            kept = text.lstrip() if self._controls[token].rstrip else text
            ids += [token, *self._encode(disguise.reveal(kept), False)]
        return ids

    def _spelling(self, token: int | None) -> str:
        return "" if token is None else self._compiled.id_to_token(token) or ""

    def bytes_of(self, token: int) -> bytes:
        if token in self._literal_bytes:
            return self._literal_bytes[token]
        spelling = self._spelling(token)
        if self.settings.byte_level:
            return b"".join(_BYTE_LEVEL_ALPHABET.get(letter) or letter.encode() for letter in spelling)
        if byte := BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace(SPACE_MARK, " ").encode()
