"""Seeded text that tells tokenizers apart, and a vocabulary that shows where text was cut into words."""

import random
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from tools.tiny_vocabulary import TOKENS

_PARTS = (
    *(" ", " ", " ", "  ", "   ", " " * 9, " " * 33, "\t", "\n", "\n\n", "\r\n", "\r", "\x0b", "\x0c"),
    *("\xa0", "\u2003", "\u2028", "\u3000", "\x85", "\u200b", "\u200d", "\ufeff", "\xad"),
    *("\0", "\x01", "\x1f", "\x7f", "\ufffd", "\ue000", "\u2581", "\u0120"),
    *("the", "Hello", "WORLD", "camelCase", "HTTPServer", "snake_case", "a", "I", "unbelievably", "aaaaaaa"),
    *("'s", "'S", "'t", "'re", "'VE", "'m", "'Ll", "'d", "'", "\u2019s", "''"),
    *("0", "7", "42", "123", "1234567", "3.14", "1,000", "\xbd", "\xb2", "\u0663\u0664", "\u2167", "\uff11"),
    *'!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~',
    *("->", "...", "==", "//", "/\n", ";\r\n", "##", "<0x41>", "<|", "|>", "</"),
    *("\u2026", "\u3002", "\uff0c", "\uff01", "\u201c", "\u2014", "\xbf", "\u20ac", "\xa9", "\u2192"),
    *("caf\xe9", "cafe\u0301", "\xc9cole", "Stra\xdfe", "\u0130", "\ufb01", "\u01c5", "Vi\u1ec7t", "\u0301"),
    *("\u041c\u0438\u0440", "\u03bb\u03cc\u03b3\u03bf\u03c2", "\u05e9\u05dc\u05d5\u05dd"),
    *("\u0645\u064e\u0631\u062d\u0628\u0627", "\u0939\u093f\u0902\u0926\u0940", "\u0e19\u0e49\u0e33"),
    *("\u4e2d\u6587", "\u3072\u3089\u304c\u306a", "\u30ab\u30fc", "\ud55c\uad6d", "\U00020000"),
    *("\U0001f999", "\U0001f468\u200d\U0001f469", "\u2764\ufe0f", "\U0001f1e9\U0001f1ea"),
)


def awkward_texts(count: int, more_parts: Sequence[str] = (), without: str = "") -> list[str]:
    """A quarter of each text is drawn from `more_parts`. No part holds a character of `without`."""
    generator = random.Random(7)
    parts = [part for part in _PARTS if not set(part) & set(without)]
    more = [part for part in more_parts if not set(part) & set(without)] or parts
    return [
        "".join(
            generator.choice(more if generator.random() < 0.25 else parts)
            for _ in range(generator.randint(1, 12))
        )
        for _ in range(count)
    ]


def pair_vocabulary(pre: str, texts: Iterable[str]) -> dict[str, Any]:
    """Metadata in which any two neighbouring bytes of `texts` can merge, unless a cut lies between them."""
    pairs = {(TOKENS[left], TOKENS[right]) for text in texts for left, right in pairwise(text.encode())}
    merges = sorted(map(" ".join, pairs), key=lambda merge: (zlib.crc32(merge.encode()), merge))
    # No merge makes this word, so it shows whether whole words come first.
    tokens = [*TOKENS[:256], *(merge.replace(" ", "") for merge in merges), "the"]
    keys = {"model": "gpt2", "pre": pre, "tokens": tokens, "merges": merges}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
