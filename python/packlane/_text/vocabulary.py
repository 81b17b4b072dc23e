"""Turns the vocabulary in a GGUF file's metadata into a tokenizer.json that gives llama.cpp's ids."""

import json
from collections.abc import Callable, Container, Mapping
from typing import Any

import tokenizers

from .._runtime.sampling import stated_sampling
from .._system.fields import Fields
from .byte_level import byte_level_bpe
from .sentencepiece import gemma4, sentencepiece
from .token_table import PRE_KEY, RAW_BYTE, SPECIAL_TYPES, TOKENS_KEY, Scheme, TokenTable, TokenType
from .tokenizer import TextSettings
from .unigram import unigram
from .wordpiece import wordpiece

# GGUF has no keys for these settings, so `convert` writes its own.
STRIPPING_KEYS = {side: f"tokenizer.packlane.{side}_token_ids" for side in ("lstrip", "rstrip")}
MAX_LENGTH_KEY = "tokenizer.packlane.max_length"

_PHI3_MARKERS = ("<|endoftext|>", "<|assistant|>", "<|placeholder1|>", "<|end|>", "<|user|>")
_MODEL = "tokenizer.ggml.model"
_SCHEMES: dict[str, Callable[[TokenTable], Scheme]] = {
    "gpt2": byte_level_bpe,
    "llama": sentencepiece,
    "gemma4": gemma4,
    "bert": wordpiece,
    "t5": unigram,
}
# With these values of `pre`, a file says `gpt2` for a vocabulary like Gemma 4's.
_LIKE_GEMMA4 = ("gemma4", "granite-embed-multi-311m")


def missing_vocabulary(metadata: Mapping[str, Any], source: str) -> str | None:
    """The error for a model without one. It reads no array."""
    is_missing = metadata.get(_MODEL) in (None, "none", "no_vocab")
    return f"{source}: the model has no tokenizer" if is_missing else None


def build_tokenizer(
    metadata: Mapping[str, Any], source: str, pre_tokenizer: str | None = None
) -> tuple[str, TextSettings]:
    """The text of tokenizer.json, and what that file cannot hold. `source` names the model in errors."""
    fields = Fields(metadata, source)
    model = fields.get(_MODEL, str)
    if model not in _SCHEMES:
        raise fields.error(_MODEL, f"= {model!r} is not supported ({', '.join(_SCHEMES)} are)")
    table = TokenTable(fields, pre_tokenizer)
    scheme = _SCHEMES["gemma4" if model == "gpt2" and metadata.get(PRE_KEY) in _LIKE_GEMMA4 else model](table)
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
        rerank_template=_template(table.metadata, "tokenizer.chat_template.rerank"),
        suppressed_tokens=tuple(table.named("tokenizer.ggml.suppress_tokens")),
        byte_level=scheme.byte_level,
        irregular_tokens=tuple((token, data.hex()) for token, data in table.printed_bytes.items()),
        sampling=stated_sampling(table.metadata),
        max_length=table.metadata.count(MAX_LENGTH_KEY) if MAX_LENGTH_KEY in table.metadata else None,
    )


def _template(metadata: Fields, key: str) -> str | None:
    template = metadata.get(key, str, "")
    if RAW_BYTE.search(template):
        raise metadata.error(key, "is not UTF-8 text")
    return template or None


def _added_tokens(table: TokenTable) -> list[dict[str, Any]]:
    """Tokens matched whole in the raw text: user-defined ones always, special ones on request."""
    stripping = _stripping_tokens(table)
    return [
        {
            "id": token,
            "content": text,
            "special": kind in SPECIAL_TYPES,
            "normalized": False,
            "single_word": False,
            **{side: token in tokens for side, tokens in stripping.items()},
        }
        for token, (text, kind) in enumerate(zip(table.tokens, table.types, strict=True))
        if kind in SPECIAL_TYPES or kind == TokenType.USER_DEFINED
    ]


def _stripping_tokens(table: TokenTable) -> dict[str, Container[int]]:
    """The tokens that swallow the whitespace before them, and those that swallow it after them."""
    metadata = table.metadata
    stated: dict[str, Container[int]] = {
        side: set(metadata.list_of(key, int, [])) for side, key in STRIPPING_KEYS.items()
    }
    # Phi-3's markers do, and its files have no key for that. Some of them have the architecture `llama`.
    is_phi3 = metadata.values[_MODEL] == "llama" and (
        metadata.values.get("general.architecture") == "phi3"
        or all(text in table.ids for text in _PHI3_MARKERS)
    )
    if is_phi3 and not any(key in metadata for key in STRIPPING_KEYS.values()):
        plain = ("<unk>", "<s>", "<|endoftext|>")
        stated["rstrip"] = {token for text, token in table.ids.items() if text not in plain}
    return stated
