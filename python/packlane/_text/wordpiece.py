"""WordPiece, which GGUF calls `bert`: each word is cut into the longest pieces that are tokens."""

from .token_table import SPECIAL_TYPES, TOKENS_KEY, Scheme, TokenTable, TokenType
from .tokenizer import SPACE_MARK

_CONTINUATION = "##"
_LONGEST_WORD = 100

# The ids in BERT's own vocabulary, for files that name none.
_UNKNOWN, _CLS, _SEP = 100, 101, 102


def wordpiece(table: TokenTable) -> Scheme:
    cls = _required(table, "bos", table.role("cls", _CLS))
    # The key is misspelled in the format itself.
    separator = _required(table, "seperator", _SEP)
    unknown = _required(table, "unknown", _UNKNOWN)
    _respell(table)
    lowercase = table.flag("normalizer.lowercase", True)
    stages = {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": lowercase,
            "strip_accents": table.flag("normalizer.strip_accents", lowercase),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": _CONTINUATION, "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": table.tokens[unknown],
            "continuing_subword_prefix": _CONTINUATION,
            "max_input_chars_per_word": _LONGEST_WORD,
            "vocab": table.ids,
        },
    }
    # As in llama.cpp, every text lies between CLS and SEP, whatever the `add_` keys say.
    return Scheme(stages, cls, table.role("eos"), adds_bos=True, closing_token=separator)


def _required(table: TokenTable, role: str, default: int | None) -> int:
    token = table.role(role, default)
    if token is None:
        raise table.metadata.error(f"tokenizer.ggml.{role}_token_id", "is missing")
    return token


def _respell(table: TokenTable) -> None:
    """GGUF marks the pieces that start a word, and tokenizer.json those that continue one."""
    table.ids = {}
    for token, text in enumerate(table.tokens):
        if text.startswith(SPACE_MARK) and text != SPACE_MARK and table.types[token] not in SPECIAL_TYPES:
            text = text.removeprefix(SPACE_MARK)
            # With its mark, a user-defined token matches no raw text, and so is a piece like any other.
            table.types[token] = TokenType.NORMAL
        elif table.types[token] not in (*SPECIAL_TYPES, TokenType.USER_DEFINED):
            text = _CONTINUATION + text
        table.tokens[token] = text
        if (first := table.ids.setdefault(text, token)) != token:
            raise table.metadata.error(TOKENS_KEY, f"spells the piece {text!r} twice, as {first} and {token}")
