"""Turns the vocabulary in a GGUF file's metadata into a tokenizer.json that gives llama.cpp's ids.

The defaults and the well-known token spellings are llama.cpp's (src/llama-vocab.cpp, MIT).
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

import tokenizers

from . import _pretokenizers
from ._fields import Fields
from ._merges import Merge, usable_merges
from ._progress import note
from ._tokenizer import SPACE_MARK, TextSettings

T = TypeVar("T")

NFC_KEY = "tokenizer.ggml.normalizer.nfc"
_MODEL = "tokenizer.ggml.model"
_PRE = "tokenizer.ggml.pre"
_TOKENS = "tokenizer.ggml.tokens"
_TYPES = "tokenizer.ggml.token_type"
_SCORES = "tokenizer.ggml.scores"
_MERGES = "tokenizer.ggml.merges"
_ADD_BOS = "tokenizer.ggml.add_bos_token"
_CHAT_TEMPLATE = "tokenizer.chat_template"

STOP_SPELLINGS = frozenset(
    {
        *("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>"),
        "<\uff5cend\u2581of\u2581sentence\uff5c>",
        *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<EOT>", "_<EOT>", "[EOT]"),
        *("<end_of_turn>", "<end_of_utterance>", "<turn|>"),
        # Code models start another file with these.
        *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>"),
        *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    }
)
_STOP_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_INFILL_SPELLINGS = frozenset(
    form.format(part)
    for form in ("<|fim_{}|>", "<fim-{}>", "<fim_{}>")
    for part in ("prefix", "suffix", "middle")
)

# Metadata strings carry bytes that are not UTF-8 as lone surrogates, which JSON cannot hold.
_RAW_BYTE = re.compile("[\ud800-\udfff]")


class _TokenType(IntEnum):
    UNDEFINED = 0
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_SPECIAL_TYPES = (_TokenType.UNKNOWN, _TokenType.CONTROL)


class _Vocabulary:
    """The checked token table that every kind of tokenizer starts from."""

    def __init__(self, metadata: Fields) -> None:
        self.metadata = metadata
        self.tokens = list(metadata.list_of(_TOKENS, str))
        if not self.tokens:
            raise metadata.error(_TOKENS, "is empty")
        self.types = self.per_token(_TYPES, int, _TokenType.NORMAL.value)
        if unknown := set(self.types) - set(_TokenType):
            raise metadata.error(_TYPES, f"holds the unknown token type {min(unknown)}")
        self.printed_bytes: dict[int, bytes] = {}
        self.ids: dict[str, int] = {}
        for token in range(len(self.tokens)):
            self._register(token)

    def _register(self, token: int) -> None:
        text = self.tokens[token]
        if text in STOP_SPELLINGS or text in _INFILL_SPELLINGS:
            self.types[token] = _TokenType.CONTROL
        if not text or _RAW_BYTE.search(text):
            if self.types[token] not in _SPECIAL_TYPES:
                self.printed_bytes[token] = text.replace(SPACE_MARK, " ").encode(errors="surrogateescape")
            text = self.tokens[token] = f"[UNSPELLABLE_{token}]"
        if self.types[token] in (_TokenType.UNUSED, _TokenType.UNDEFINED):
            self.printed_bytes[token] = b""
        if self.ids.setdefault(text, token) != token:
            raise self.metadata.error(_TOKENS, f"holds {text!r} twice, as {self.ids[text]} and {token}")

    def per_token(self, key: str, kind: type[T], default: T) -> list[T]:
        count = len(self.tokens)
        values = self.metadata.list_of(key, kind, [default] * count)
        if len(values) < count:
            raise self.metadata.error(key, f"has {len(values)} entries for {count} tokens")
        return values[:count]

    def role(self, name: str, default: int | None = None) -> int | None:
        key = f"tokenizer.ggml.{name}_token_id"
        if key in self.metadata:
            token = self.metadata.get(key, int)
            if 0 <= token < len(self.tokens):
                return token
            # Published files say "none" with -1 cast to unsigned, so this cannot be an error.
            note(f"warning: {self.metadata.source}: {key} = {token} is not a token, and is ignored")
        return default if default is not None and default < len(self.tokens) else None


@dataclass(frozen=True)
class _Scheme:
    """What one value of `tokenizer.ggml.model` makes of a vocabulary."""

    stages: dict[str, Any]
    """Top-level entries of tokenizer.json."""
    byte_level: bool
    adds_bos: bool
    default_bos: int
    default_eos: int


def has_vocabulary(metadata: Mapping[str, Any]) -> bool:
    return metadata.get(_MODEL) not in (None, "none", "no_vocab")


def build_tokenizer(metadata: Mapping[str, Any], source: str) -> tuple[str, TextSettings]:
    """The text of tokenizer.json, and what that file cannot hold. `source` names the model in errors."""
    fields = Fields(metadata, source)
    model = fields.get(_MODEL, str)
    if model not in _SCHEMES:
        raise fields.error(_MODEL, f"= {model!r} is not supported ({', '.join(_SCHEMES)} are)")
    vocabulary = _Vocabulary(fields)
    scheme = _SCHEMES[model](vocabulary)
    settings = _text_settings(vocabulary, scheme)
    spec = {"version": "2.0", "added_tokens": _added_tokens(vocabulary), **scheme.stages}
    tokenizer_json = json.dumps(spec, ensure_ascii=False, separators=(",", ":"))
    # Compiling here reports a bad vocabulary against its file, before it gets into a bundle.
    try:
        tokenizers.Tokenizer.from_str(tokenizer_json).compile()
    except ValueError as error:
        raise fields.error(_TOKENS, f"is not a usable vocabulary: {error}") from error
    return tokenizer_json, settings


def _text_settings(vocabulary: _Vocabulary, scheme: _Scheme) -> TextSettings:
    metadata = vocabulary.metadata
    bos, eos = vocabulary.role("bos", scheme.default_bos), vocabulary.role("eos", scheme.default_eos)
    add_bos = metadata.get(_ADD_BOS, bool, scheme.adds_bos)
    if add_bos and bos is None:
        raise metadata.error(_ADD_BOS, "is set, but the vocabulary has no BOS token")
    stops = {eos, *map(vocabulary.role, _STOP_ROLES), *map(vocabulary.ids.get, STOP_SPELLINGS)}
    template = metadata.get(_CHAT_TEMPLATE, str, "")
    if _RAW_BYTE.search(template):
        raise metadata.error(_CHAT_TEMPLATE, "is not UTF-8 text")
    return TextSettings(
        bos_token=bos,
        eos_token=eos,
        add_bos=add_bos,
        stop_tokens=tuple(sorted(token for token in stops if token is not None)),
        chat_template=template or None,
        byte_level=scheme.byte_level,
        irregular_tokens=tuple((token, data.hex()) for token, data in vocabulary.printed_bytes.items()),
    )


def _added_tokens(vocabulary: _Vocabulary) -> list[dict[str, Any]]:
    """Tokens matched whole in the raw text: user-defined ones always, special ones on request."""
    # Phi-3's markers swallow the whitespace after them. No key says so, only the model's name.
    is_phi3 = bool(re.search("phi-?3", vocabulary.metadata.get("general.name", str, ""), re.IGNORECASE))
    return [
        {
            "id": token,
            "content": text,
            "special": kind in _SPECIAL_TYPES,
            "normalized": False,
            "single_word": False,
            "lstrip": False,
            "rstrip": is_phi3 and text not in ("<unk>", "<s>", "<|endoftext|>"),
        }
        for token, (text, kind) in enumerate(zip(vocabulary.tokens, vocabulary.types, strict=True))
        if kind in _SPECIAL_TYPES or kind == _TokenType.USER_DEFINED
    ]


def _byte_level_bpe(vocabulary: _Vocabulary) -> _Scheme:
    metadata = vocabulary.metadata
    pre_tokenizer = _choose_pre_tokenizer(metadata)
    splits = [
        {"type": "Split", "pattern": {"Regex": {"pattern": pattern, "syntax": "fancy_regex"}}}
        for pattern in pre_tokenizer.patterns
    ]
    stages = {
        "normalizer": {"type": "NFC"} if metadata.get(NFC_KEY, bool, False) else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "decoder": {"type": "ByteLevel"},
        "model": {
            "type": "BPE",
            "byte_level": True,
            "ignore_merges": pre_tokenizer.whole_words_first,
            "vocab": vocabulary.ids,
            "merges": usable_merges(_listed_merges(vocabulary)),
        },
    }
    return _Scheme(stages, byte_level=True, adds_bos=pre_tokenizer.adds_bos, default_bos=11, default_eos=11)


def _choose_pre_tokenizer(metadata: Fields) -> _pretokenizers.PreTokenizer:
    name = metadata.get(_PRE, str, "")
    if not name:
        note(f"warning: {metadata.source}: {_PRE} is missing; text may be split unlike in training")
        name = "default"
    if name not in _pretokenizers.BY_NAME:
        raise metadata.error(_PRE, f"= {name!r} is not supported ({', '.join(_pretokenizers.BY_NAME)} are)")
    return _pretokenizers.BY_NAME[name]


def _listed_merges(vocabulary: _Vocabulary) -> list[Merge]:
    ids = vocabulary.ids
    merges = []
    # A repeated merge keeps its first rank.
    for entry in dict.fromkeys(vocabulary.metadata.list_of(_MERGES, str)):
        left, _, right = entry.partition(" ")
        if not left or not right:
            raise vocabulary.metadata.error(_MERGES, f"holds {entry!r}, which is not a pair of tokens")
        if left not in ids or right not in ids:
            continue  # It can never apply.
        if left + right not in ids:
            raise vocabulary.metadata.error(_MERGES, f"holds {entry!r}, whose result is not a token")
        merges.append((left, right))
    return merges


def _sentencepiece(vocabulary: _Vocabulary) -> _Scheme:
    ids = vocabulary.ids
    normalizers: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
    ]
    if vocabulary.metadata.get("tokenizer.ggml.add_space_prefix", bool, True):
        # Unlike Metaspace, Prepend also marks text that already starts with a space, as SentencePiece does.
        normalizers.append({"type": "Prepend", "prepend": SPACE_MARK})
    decoders = [
        {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    spells_every_byte = all(f"<0x{b:02X}>" in ids or (b < 0x80 and chr(b) in ids) for b in range(256))
    stages = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "BPE",
            "byte_fallback": spells_every_byte,
            "unk_token": vocabulary.tokens[vocabulary.role("unknown") or 0],
            "vocab": ids,
            "merges": usable_merges(_merges_by_score(vocabulary)),
        },
    }
    return _Scheme(stages, byte_level=False, adds_bos=True, default_bos=1, default_eos=2)


def _merges_by_score(vocabulary: _Vocabulary) -> list[Merge]:
    """SentencePiece joins any two neighbours that spell a token, the best-scoring token first."""
    ids = vocabulary.ids
    scores = vocabulary.per_token(_SCORES, float, 0.0)
    if any(map(math.isnan, scores)):
        raise vocabulary.metadata.error(_SCORES, "holds NaN")
    lengths = sorted(set(map(len, ids)))
    tied: defaultdict[float, list[Merge]] = defaultdict(list)
    for text, kind, score in zip(vocabulary.tokens, vocabulary.types, scores, strict=True):
        if kind in _SPECIAL_TYPES:
            continue
        # Cutting only at lengths that some token has keeps one huge token from taking quadratic time.
        for cut in lengths:
            if cut >= len(text):
                break
            if text[:cut] in ids and text[cut:] in ids:
                tied[score].append((text[:cut], text[cut:]))
    return [merge for score in sorted(tied, reverse=True) for merge in _leftmost_first(tied[score], ids)]


def _leftmost_first(merges: list[Merge], ids: Mapping[str, int]) -> list[Merge]:
    """Orders merges of equal score so that, of two that compete for a piece, the left one wins.

    A tokenizer.json has no ties, only ranks. (x, y) must come before (y, z), which is a topological order.
    """
    if len({left + right for left, right in merges}) > 1:
        graph: TopologicalSorter[str] = TopologicalSorter()
        for left, right in merges:
            if left != right:
                graph.add(right, left)
        try:
            position = {piece: place for place, piece in enumerate(graph.static_order())}
        except CycleError:
            pass
        else:
            return sorted(merges, key=lambda merge: (position.get(merge[0], 0), merge[0] != merge[1]))

    # Runs of one character, such as Llama's spaces, tie in cycles: a longer left side grows them leftmost.
    # For other cycles no ranking is exact, and ids follow the order in which the tokens were learned.
    def rank(merge: Merge) -> tuple[int, int]:
        text = "".join(merge)
        return (0 if len(set(text)) == 1 else ids[text]), -len(merge[0])

    return sorted(merges, key=rank)


_SCHEMES: dict[str, Callable[[_Vocabulary], _Scheme]] = {"gpt2": _byte_level_bpe, "llama": _sentencepiece}
