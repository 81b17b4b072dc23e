"""Byte-level BPE, which GGUF calls `gpt2`: words are cut by patterns, and their bytes merged by rank."""

import re

from . import pretokenizers
from .merges import listed_merges, usable_merges
from .token_table import PRE_KEY, PREPEND_SCHEME_KEY, Scheme, TokenTable, TokenType

NFC_KEY = "tokenizer.ggml.normalizer.nfc"

_OUTSIDE_THE_ALPHABET = re.compile("[^!-~\xa1-\xac\xae-\u0143]")

# llama.cpp's BOS and EOS for a file that names none: the end of text in Falcon's vocabulary.
_DEFAULT_MARKER = 11


def byte_level_bpe(table: TokenTable) -> Scheme:
    table.metadata.require_neutral({PREPEND_SCHEME_KEY: "never"})
    pre_tokenizer = _choose_pre_tokenizer(table)
    # The library would read such a spelling as plain text, and prefer it to the true token for those bytes.
    for text in list(filter(_OUTSIDE_THE_ALPHABET.search, table.tokens)):
        if table.types[table.ids[text]] == TokenType.NORMAL:
            table.make_unspellable(table.ids[text])
    splits = [
        {"type": "Split", "pattern": {"Regex": {"pattern": pattern, "syntax": "fancy_regex"}}}
        for pattern in pre_tokenizer.patterns
    ]
    stages = {
        "normalizer": {"type": "NFC"} if table.flag("normalizer.nfc", False) else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "decoder": {"type": "ByteLevel"},
        "model": {
            "type": "BPE",
            "byte_level": True,
            "ignore_merges": pre_tokenizer.whole_words_first,
            "vocab": table.ids,
            "merges": usable_merges(listed_merges(table)),
        },
    }
    # In most vocabularies the default is a comma, which a template must not write as its BOS.
    bos = table.role("bos", _DEFAULT_MARKER if table.flag("add_bos_token", pre_tokenizer.adds_bos) else None)
    eos = table.role("eos", _DEFAULT_MARKER)
    return Scheme(
        stages,
        bos,
        eos,
        adds_bos=table.added_by("add_bos_token", bos, pre_tokenizer.adds_bos) is not None,
        closing_token=table.added_by("add_eos_token", eos, False),
        byte_level=True,
    )


def _choose_pre_tokenizer(table: TokenTable) -> pretokenizers.PreTokenizer:
    if table.pre_tokenizer:
        return pretokenizers.find_pre_tokenizer(table.pre_tokenizer)
    metadata = table.metadata
    name = metadata.get(PRE_KEY, str, "")
    # Converters that did not know a vocabulary have written "default" for it.
    if name in ("", "default"):
        name = pretokenizers.recognise(table.ids, metadata.get("general.architecture", str, "")) or name
    if name not in pretokenizers.BY_NAME:
        problem = (
            f"= {name!r} is not supported" if name else "is missing, and the vocabulary is not a known one"
        )
        choices = ", ".join(pretokenizers.BY_NAME)
        raise metadata.error(PRE_KEY, f"{problem}; name its splitter with --pre-tokenizer ({choices})")
    return pretokenizers.BY_NAME[name]
