"""A checkpoint's tokenizer files, written as the `tokenizer.ggml.*` keys of a GGUF file."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import tokenizers
from gguf import TokenType

from .._errors import PacklaneError
from .._system.fields import Fields, read_text
from .._system.progress import note
from .._text.token_table import STOP_SPELLINGS
from .._text.tokenizer import BYTE_TOKEN, SPACE_MARK
from .._text.vocabulary import STRIPPING_KEYS
from .tokenizer_models import (
    CONTINUATION,
    write_byte_level,
    write_sentencepiece,
    write_unigram,
    write_wordpiece,
)

# Some checkpoints forget to mark these as special. llama.cpp's converter makes them control tokens too.
_LOOKS_LIKE_CONTROL = re.compile(r"<\|.*\|>|<\uff5c.*\uff5c>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")
_PHI3_NAME = re.compile("(phi)-?3", re.IGNORECASE)


class Vocabulary:
    def __init__(self, folder: Path, size: int) -> None:
        """`size` is the embedding's row count, to which the token list is padded."""
        self._folder = folder
        self._spec, self._compiled = _load(folder / "tokenizer.json")
        self._model = self._spec.table("model")
        self._model.require_neutral({"type": ("BPE", "Unigram", "WordPiece")})
        self._options = self._settings("tokenizer_config.json")
        self._tokens, self._types = self._token_table(size)

    def signalling_name(self, name: str) -> str:
        """llama.cpp lets Phi-3's markers swallow whitespace only in a model whose name says Phi-3."""
        stripping = [token.content for token in self._compiled.added_tokens.values() if token.rstrip]
        if "</s>" in stripping and {"<unk>", "<s>", "<|endoftext|>"} <= set(self._tokens):
            return name if _PHI3_NAME.search(name) else f"{name} (Phi-3)"
        return _PHI3_NAME.sub(r"\1 3", name)

    def write(self, writer: gguf.GGUFWriter, config: Fields) -> None:
        spellings, types = self._tokens, self._types
        if self._model.get("type", str) == "WordPiece":
            self._model.require_neutral({"continuing_subword_prefix": CONTINUATION})
            lowers_first = self._settings("sentence_bert_config.json").get("do_lower_case", bool, False)
            write_wordpiece(writer, self._spec, self._options, lowers_first)
            spellings = list(map(_mark_word_start, spellings, types))
        elif self._model.get("type", str) == "Unigram":
            write_unigram(writer, self._spec, len(spellings))
            unknown = self._model.get("unk_id", int)
            types = [TokenType.UNKNOWN if index == unknown else kind for index, kind in enumerate(types)]
        else:
            self._model.require_neutral({"continuing_subword_prefix": "", "end_of_word_suffix": ""})
            if self._model.get("byte_level", bool, False):
                write_byte_level(writer, self._spec)
            elif self._model.get("byte_fallback", bool, False):
                write_sentencepiece(writer, self._spec, spellings)
                writer.add_add_space_prefix(self._adds_space())
                types = list(map(self._sentencepiece_type, spellings, types))
            else:
                raise self._spec.error("model", "is neither byte-level BPE nor BPE with byte fallback")
        writer.add_token_list(spellings)
        writer.add_token_types([int(kind) for kind in types])
        for side, key in STRIPPING_KEYS.items():
            if ids := [index for index, token in self._compiled.added_tokens.items() if getattr(token, side)]:
                writer.add_array(key, sorted(ids))
        self._write_roles(writer, [config, self._settings("generation_config.json")])

    def _settings(self, file: str) -> Fields:
        return Fields.from_json(self._folder / file, missing_ok=True)

    def _token_table(self, size: int) -> tuple[list[str], list[TokenType]]:
        ids = self._model.values["vocab"]
        if self._model.get("type", str) == "Unigram":
            ids = {text: index for index, (text, _) in enumerate(ids)}
        entries = {index: (text, TokenType.NORMAL) for text, index in ids.items()}
        if max(entries, default=0) >= size:
            raise self._model.error("vocab", f"has token id {max(entries)}, but there are {size} embeddings")
        for index, (text, special) in self._added_tokens().items():
            if index >= size:
                # Gemma 3's text models share a tokenizer with those that read images.
                note(f"warning: {self._spec.source}: the added token {text!r} has no embedding; left out")
            elif special or _LOOKS_LIKE_CONTROL.fullmatch(text):
                entries[index] = text, TokenType.CONTROL
            else:
                # Readers match user-defined tokens in the raw text, before spaces become marks.
                entries[index] = text.replace(SPACE_MARK, " "), TokenType.USER_DEFINED
        rows = [entries.get(index, (f"[PAD{index}]", TokenType.UNUSED)) for index in range(size)]
        return [text for text, _ in rows], [kind for _, kind in rows]

    def _added_tokens(self) -> dict[int, tuple[str, bool]]:
        """Each one's text, and whether it is special."""
        added = {i: (token.content, token.special) for i, token in self._compiled.added_tokens.items()}
        declared = self._options.table("added_tokens_decoder")
        for key in filter(str.isdecimal, declared.values):
            token = declared.table(key)
            added[int(key)] = token.get("content", str), token.get("special", bool, False)
        return added

    def _sentencepiece_type(self, text: str, kind: TokenType) -> TokenType:
        if BYTE_TOKEN.fullmatch(text):
            return TokenType.BYTE
        return TokenType.UNKNOWN if text == self._model.values.get("unk_token") else kind

    def _adds_space(self) -> bool:
        pieces = self._compiled.tokenize("a", add_special_tokens=False)
        return self._options.get("add_prefix_space", bool, "".join(pieces).startswith(SPACE_MARK))

    def _frame(self) -> tuple[list[int], list[int]]:
        """The token, if any, that the tokenizer puts before a text, and the one after."""
        text = self._compiled.encode("a", add_special_tokens=False).ids
        framed = self._compiled.encode("a").ids
        start = framed.index(text[0]) if text and text[0] in framed else 0
        before, after = framed[:start], framed[start + len(text) :]
        if len(before) > 1 or len(after) > 1 or max(before + after, default=0) >= len(self._tokens):
            raise self._spec.error("post_processor", "may add only one of the model's tokens at each end")
        return before, after

    def _candidates(self, role: str, configs: list[Fields]) -> list[int]:
        """The tokens that the tokenizer's files name for a role, then those that the model's configs list."""
        found: list[Any] = []
        for settings in (self._options, self._settings("special_tokens_map.json"), self._model):
            named = settings.values.get(f"{role}_token")
            text = named.get("content") if isinstance(named, dict) else named
            if isinstance(text, str) and text in self._tokens:
                found.append(self._tokens.index(text))
        for config in configs:
            listed = config.values.get(f"{role}_token_id")
            found += listed if isinstance(listed, list) else [listed]
        return [index for index in found if type(index) is int and 0 <= index < len(self._tokens)]

    def _write_roles(self, writer: gguf.GGUFWriter, configs: list[Fields]) -> None:
        before, after = self._frame()
        ends = list(dict.fromkeys(after + self._candidates("eos", configs)))
        # Readers close a WordPiece text with the separator.
        separators = after if self._model.get("type", str) == "WordPiece" else []
        for write, found in (
            (writer.add_bos_token_id, before + self._candidates("bos", configs)),
            (writer.add_eos_token_id, ends),
            (writer.add_unk_token_id, self._candidates("unk", configs)),
            (writer.add_sep_token_id, separators + self._candidates("sep", configs)),
            (writer.add_pad_token_id, self._candidates("pad", configs)),
            (writer.add_mask_token_id, self._candidates("mask", configs)),
        ):
            if found:
                write(found[0])
        writer.add_add_bos_token(self._options.get("add_bos_token", bool, bool(before)))
        writer.add_add_eos_token(self._options.get("add_eos_token", bool, bool(after)))

        # Readers know the usual end-of-turn tokens by their spelling. Any other has to be named.
        usual = [
            index
            for index in ends
            if self._tokens[index] in STOP_SPELLINGS and self._types[index] == TokenType.CONTROL
        ]
        unusual = [index for index in ends[1:] if index not in usual]
        spare_roles = (writer.add_eot_token_id, writer.add_eom_token_id)
        for write, index in zip(spare_roles, unusual, strict=False):
            write(index)
        if len(unusual) > len(spare_roles):
            writer.add_array("tokenizer.ggml.eos_token_ids", ends)


def _load(path: Path) -> tuple[Fields, tokenizers.CompiledTokenizer]:
    """The library rewrites every version of the format as its current one, so only that one is read here."""
    try:
        tokenizer = tokenizers.Tokenizer.from_str(read_text(path))
        tokenizer.padding = tokenizer.truncation = None
        return Fields(json.loads(tokenizer.to_str()), str(path)), tokenizer.compile()
    except ValueError as error:
        raise PacklaneError(f"{path}: not a usable tokenizer: {error}") from error


def _mark_word_start(text: str, kind: TokenType) -> str:
    """WordPiece marks the pieces that continue a word. GGUF marks those that start one."""
    if kind == TokenType.CONTROL:
        return text
    return text.removeprefix(CONTINUATION) if text.startswith(CONTINUATION) else SPACE_MARK + text
