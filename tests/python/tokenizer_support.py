"""Small vocabularies, and a reader of GGUF metadata, for the tokenizer, chat and conversion tests."""

from pathlib import Path

import gguf

from packlane._tokenizer import Tokenizer
from packlane._vocabulary import build_tokenizer

BYTE_ALPHABET = list(gguf.vocab.bytes_to_unicode().values())
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


def read_metadata(path: Path) -> dict:
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def byte_level(merges=(), extra=None, **keys) -> dict:
    """Every byte, the results of `merges`, then `extra`, which maps tokens to their types."""
    types = dict.fromkeys([*BYTE_ALPHABET, *(m.replace(" ", "") for m in merges)], gguf.TokenType.NORMAL)
    return _metadata(types | (extra or {}), {"model": "gpt2", "pre": "gpt-2", "merges": list(merges)} | keys)


def sentencepiece(scores, extra=None, **keys) -> dict:
    """The usual first 259 tokens, the pieces that `scores` maps to their scores, then `extra`."""
    types = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    types |= dict.fromkeys(BYTE_PIECES, gguf.TokenType.BYTE)
    types |= dict.fromkeys(scores, gguf.TokenType.NORMAL) | (extra or {})
    return _metadata(types, {"model": "llama", "scores": [scores.get(text, 0.0) for text in types]} | keys)


def _metadata(types: dict, keys: dict) -> dict:
    keys = {"tokens": list(types), "token_type": [int(kind) for kind in types.values()]} | keys
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}


def load(metadata: dict) -> Tokenizer:
    return Tokenizer(*build_tokenizer(metadata, "model.gguf"))


def spell(metadata: dict, ids) -> list[str]:
    return [metadata["tokenizer.ggml.tokens"][token] for token in ids]


def ids_of(metadata: dict, *tokens: str) -> list[int]:
    return [metadata["tokenizer.ggml.tokens"].index(token) for token in tokens]
