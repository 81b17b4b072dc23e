"""Text to token ids and back, from a bundle's tokenizer.json and its settings."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import tokenizers

from ._errors import PacklaneError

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


@dataclass(frozen=True)
class TextSettings:
    """What a model says about text beyond tokenizer.json. Round-trips through `asdict` and JSON."""

    bos_token: int | None = None
    eos_token: int | None = None
    add_bos: bool = False
    stop_tokens: tuple[int, ...] = ()
    """Every token that ends a reply: end of text, of turn and of message."""
    chat_template: str | None = None
    byte_level: bool = False
    """Whether tokens are spelled in GPT-2's byte alphabet rather than as SentencePiece pieces."""
    irregular_tokens: tuple[tuple[int, str], ...] = ()
    """Tokens that do not print as they are spelled, each with the bytes it prints, in hex."""

    def __post_init__(self) -> None:
        # JSON brings tuples back as lists.
        object.__setattr__(self, "stop_tokens", tuple(self.stop_tokens))
        object.__setattr__(self, "irregular_tokens", tuple(map(tuple, self.irregular_tokens)))


class Tokenizer:
    def __init__(self, tokenizer_json: str, settings: TextSettings) -> None:
        self.settings = settings
        try:
            self._compiled = tokenizers.Tokenizer.from_str(tokenizer_json).compile()
        except ValueError as error:
            raise PacklaneError(f"tokenizer.json: not a usable tokenizer: {error}") from error
        self._literal_bytes = {
            token: b"" if added.special else added.content.encode()
            for token, added in self._compiled.added_tokens.items()
        } | {token: bytes.fromhex(printed) for token, printed in settings.irregular_tokens}

    @property
    def has_chat_template(self) -> bool:
        return bool(self.settings.chat_template)

    def encode(self, text: str, *, add_bos: bool = True, parse_special: bool = True) -> list[int]:
        """`add_bos` adds BOS only if the model wants one. `parse_special` recognises control tokens."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise PacklaneError(f"the text is not valid UTF-8 at character {error.start}") from error
        encoding = self._compiled.encode(
            text, add_special_tokens=False, encode_special_tokens=not parse_special
        )
        if add_bos and self.settings.add_bos and self.settings.bos_token is not None:
            return [self.settings.bos_token, *encoding.ids]
        return encoding.ids

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The conversation so far, followed by the opening of the assistant's turn."""
        if not self.settings.chat_template:
            raise PacklaneError("the model has no chat template")
        from ._chat import render_chat  # Jinja2 is slow to import, and plain prompts do not need it.

        bos, eos = self._spelling(self.settings.bos_token), self._spelling(self.settings.eos_token)
        prompt = render_chat(self.settings.chat_template, messages, bos_token=bos, eos_token=eos)
        return self.encode(prompt.removeprefix(bos) if self.settings.add_bos else prompt)

    def stream(self, prompt_ids: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        """The text that `ids` add to the prompt, each character as soon as its last byte arrives.

        Control tokens print nothing, and bytes that form no character print as U+FFFD.
        """
        # The library's own stream cannot be flushed, and holds back all text while bytes are invalid.
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        decoder.decode(b"".join(map(self._bytes, prompt_ids[-_LONGEST_CHARACTER:])))
        for token in ids:
            if text := decoder.decode(self._bytes(token)):
                yield text
        if text := decoder.decode(b"", final=True):
            yield text

    def _spelling(self, token: int | None) -> str:
        return "" if token is None else self._compiled.id_to_token(token) or ""

    def _bytes(self, token: int) -> bytes:
        if token in self._literal_bytes:
            return self._literal_bytes[token]
        spelling = self._spelling(token)
        if self.settings.byte_level:
            return b"".join(_BYTE_LEVEL_ALPHABET.get(letter) or letter.encode() for letter in spelling)
        if byte := BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace(SPACE_MARK, " ").encode()
