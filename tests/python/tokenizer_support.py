"""Small vocabularies, and a reader of GGUF metadata, for the tokenizer, chat and conversion tests."""

from pathlib import Path

import gguf
import pytest

from packlane import _core
from packlane._text.tokenizer import Tokenizer
from packlane._text.vocabulary import build_tokenizer
from tools.oracle import _llama_cpp_build

# Found on import, before the tests get a cache folder of their own.
LLAMA_CPP_MODELS = _llama_cpp_build.folder() / "source" / "models"
PUBLIC_VOCABULARIES = Path(__file__).resolve().parents[3] / "shared" / "data" / "vocab"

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


def wordpiece(pieces, **keys) -> dict:
    """BERT's control tokens, then `pieces`, spelled as in GGUF."""
    types = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]"], gguf.TokenType.CONTROL)
    roles = {"unknown_token_id": 1, "bos_token_id": 2, "seperator_token_id": 3}
    return _metadata(types | dict.fromkeys(pieces, gguf.TokenType.NORMAL), {"model": "bert"} | roles | keys)


def public_file(name: str) -> Path:
    """A file of llama.cpp's models folder. Without it the test is skipped."""
    for folder in (PUBLIC_VOCABULARIES, LLAMA_CPP_MODELS):
        if (folder / name).exists():
            return folder / name
    pytest.skip(f"{name} is absent; `python -m tools.oracle.llama_cpp` fetches it")


def real_metadata(name: str) -> dict:
    return _core.GgufFile(public_file(f"ggml-vocab-{name}.gguf")).metadata()
