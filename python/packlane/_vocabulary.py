"""Turns the vocabulary in a GGUF file's metadata into a tokenizer.json that gives llama.cpp's ids."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import tokenizers

from ._byte_level import NFC_KEY, byte_level_bpe
from ._fields import Fields
from ._sentencepiece import sentencepiece
from ._token_table import RAW_BYTE, SPECIAL_TYPES, STOP_SPELLINGS, TOKENS_KEY, Scheme, TokenTable, TokenType
from ._tokenizer import TextSettings
from ._wordpiece import wordpiece

__all__ = ["NFC_KEY", "STOP_SPELLINGS", "build_tokenizer", "missing_vocabulary"]

_MODEL = "tokenizer.ggml.model"
_SCHEMES: dict[str, Callable[[TokenTable], Scheme]] = {
    "gpt2": byte_level_bpe,
    "llama": sentencepiece,
    "bert": wordpiece,
}


def missing_vocabulary(metadata: Mapping[str, Any], source: str) -> str | None:
    """The error for a model without one. It reads no array."""
    is_missing = metadata.get(_MODEL) in (None, "none", "no_vocab")
    return f"{source}: the model has no tokenizer" if is_missing else None


def build_tokenizer(metadata: Mapping[str, Any], source: str) -> tuple[str, TextSettings]:
    """The text of tokenizer.json, and what that file cannot hold. `source` names the model in errors."""
    fields = Fields(metadata, source)
    model = fields.get(_MODEL, str)
    if model not in _SCHEMES:
        raise fields.error(_MODEL, f"= {model!r} is not supported ({', '.join(_SCHEMES)} are)")
    fields.require_neutral({"tokenizer.ggml.suppress_tokens": []})
    table = TokenTable(fields)
    scheme = _SCHEMES[model](table)
    settings = _text_settings(table, scheme)
    spec = {"version": "2.0", "added_tokens": _added_tokens(table), **scheme.stages}
    tokenizer_json = json.dumps(spec, ensure_ascii=False, separators=(",", ":"))
    # Compiling here reports a bad vocabulary against its file, before it gets into a bundle.
    try:
        tokenizers.Tokenizer.from_str(tokenizer_json).compile()
    except ValueError as error:
        raise fields.error(TOKENS_KEY, f"is not a usable vocabulary: {error}") from error
    return tokenizer_json, settings


def _text_settings(table: TokenTable, scheme: Scheme) -> TextSettings:
    tool_template = _template(table.metadata, "tokenizer.chat_template.tool_use")
    return TextSettings(
        bos_token=scheme.bos,
        eos_token=scheme.eos,
        pad_token=table.role("padding"),
        unk_token=table.role("unknown"),
        add_bos=scheme.adds_bos,
        closing_token=scheme.closing_token,
        stop_tokens=tuple(sorted(token for token in {scheme.eos, *table.stops} if token is not None)),
        chat_template=_template(table.metadata, "tokenizer.chat_template") or tool_template,
        tool_template=tool_template,
        byte_level=scheme.byte_level,
        irregular_tokens=tuple((token, data.hex()) for token, data in table.printed_bytes.items()),
    )


def _template(metadata: Fields, key: str) -> str | None:
    template = metadata.get(key, str, "")
    if RAW_BYTE.search(template):
        raise metadata.error(key, "is not UTF-8 text")
    return template or None


def _added_tokens(table: TokenTable) -> list[dict[str, Any]]:
    """Tokens matched whole in the raw text: user-defined ones always, special ones on request."""
    # Phi-3's markers swallow the whitespace after them. No key says so, only the model's name.
    is_phi3 = bool(re.search("phi-?3", table.metadata.get("general.name", str, ""), re.IGNORECASE))
    return [
        {
            "id": token,
            "content": text,
            "special": kind in SPECIAL_TYPES,
            "normalized": False,
            "single_word": False,
            "lstrip": False,
            "rstrip": is_phi3 and text not in ("<unk>", "<s>", "<|endoftext|>"),
        }
        for token, (text, kind) in enumerate(zip(table.tokens, table.types, strict=True))
        if kind in SPECIAL_TYPES or kind == TokenType.USER_DEFINED
    ]
