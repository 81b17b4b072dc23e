"""SentencePiece's Unigram, which GGUF calls `t5`: a text is cut into its likeliest sequence of pieces."""

import base64
from typing import Any

from .sentencepiece import DECODER
from .token_table import Scheme, TokenTable, TokenType
from .tokenizer import SPACE_MARK

_CHARACTER_MAP = "tokenizer.ggml.precompiled_charsmap"
# A piece with this score loses to any other way of spelling its text.
_NEVER = -1e4


def unigram(table: TokenTable) -> Scheme:
    is_text = [kind in (TokenType.NORMAL, TokenType.USER_DEFINED) for kind in table.types]
    scores = [
        max(score, _NEVER) if can else _NEVER for score, can in zip(table.scores(), is_text, strict=True)
    ]
    stages: dict[str, Any] = {
        "piece_normalizer": {
            "type": "Metaspace",
            "replacement": SPACE_MARK,
            "prepend": "always" if table.flag("add_space_prefix", True) else "never",
            "whitespace_match": "any_unicode"
            if table.flag("remove_extra_whitespaces", True)
            else "only_space",
        },
        "decoder": DECODER,
        "model": {
            "type": "Unigram",
            "unk_id": table.role("unknown", 2),
            "vocab": list(zip(table.tokens, scores, strict=True)),
        },
    }
    # Some writers store these bytes as signed numbers.
    if rules := bytes(byte & 0xFF for byte in table.metadata.list_of(_CHARACTER_MAP, int, [])):
        stages["normalizer"] = {
            "type": "Precompiled",
            "precompiled_charsmap": base64.b64encode(rules).decode(),
        }
    if not any(SPACE_MARK in text[1:] for text in table.tokens):
        stages["pre_tokenizer"] = {
            "type": "Split",
            "pattern": {"String": SPACE_MARK},
            "behavior": "MergedWithNext",
        }
    bos, eos = table.role("bos"), table.role("eos", 1)
    return Scheme(
        stages,
        bos,
        eos,
        adds_bos=table.added_by("add_bos_token", bos, False) is not None,
        closing_token=table.added_by("add_eos_token", eos, True),
    )
