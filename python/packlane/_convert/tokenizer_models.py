"""The kinds of tokenizer.json that GGUF can state: byte-level BPE, SentencePiece, Unigram and WordPiece."""

import base64
import json
from typing import Any

import gguf

from .._errors import PacklaneError
from .._system.fields import Fields
from .._text.byte_level import NFC_KEY
from .._text.pretokenizers import DIGIT, NUMBER, PRE_TOKENIZERS
from .._text.sentencepiece import MARK_SPACES
from .._text.token_table import PREPEND_SCHEME_KEY
from .._text.tokenizer import SPACE_MARK

CONTINUATION = "##"

_SPLIT_AT_MARKS = {
    "type": "Split",
    "pattern": {"String": SPACE_MARK},
    "behavior": "MergedWithNext",
    "invert": False,
}
_PREPEND_MARK = {"type": "Prepend", "prepend": SPACE_MARK}


def write_byte_level(writer: gguf.GGUFWriter, spec: Fields) -> None:
    if "piece_normalizer" in spec:
        raise _unsupported(spec, "piece_normalizer")
    if normalizers := _steps(spec, "normalizer"):
        if normalizers != [{"type": "NFC"}]:
            raise _unsupported(spec, "normalizer")
        writer.add_bool(NFC_KEY, True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer_name(spec))
    writer.add_token_merges([" ".join(pair) for pair in _merges(spec)])


def write_sentencepiece(writer: gguf.GGUFWriter, spec: Fields, tokens: list[str]) -> None:
    normalizers = _steps(spec, "normalizer")
    if any(step not in (MARK_SPACES, _PREPEND_MARK) for step in normalizers):
        raise _unsupported(spec, "normalizer")
    for step in _steps(spec, "pre_tokenizer"):
        # Gemma splits at spaces, after its normalizer has left none.
        if step.get("pattern") != {"String": " "} or step.get("invert") or MARK_SPACES not in normalizers:
            raise _unsupported(spec, "pre_tokenizer")
    spec.table("piece_normalizer").require_neutral(
        {"type": "Metaspace", "replacement": SPACE_MARK, "whitespace_match": "only_space"}
    )
    if (scheme := spec.table("piece_normalizer").get("prepend", str, "never")) != "never":
        writer.add_string(PREPEND_SCHEME_KEY, scheme)
    # A GGUF file orders merges by the score of the token they make, so each token takes its best rank.
    merges = _merges(spec)
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair), rank)
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores([-float(ranks.get(text, len(merges))) for text in tokens])


def write_unigram(writer: gguf.GGUFWriter, spec: Fields, size: int) -> None:
    spec.table("model").require_neutral({"byte_fallback": False})
    if _steps(spec, "pre_tokenizer") not in ([], [_SPLIT_AT_MARKS]):
        raise _unsupported(spec, "pre_tokenizer")
    marks = spec.table("piece_normalizer")
    marks.require_neutral({"type": "Metaspace", "replacement": SPACE_MARK, "prepend": ("always", "never")})
    squeezes = marks.get("whitespace_match", str) == "any_unicode"
    for place, step in enumerate(_steps(spec, "normalizer")):
        if step["type"] == "Precompiled" and place == 0:
            writer.add_precompiled_charsmap(base64.b64decode(step["precompiled_charsmap"]))
        elif _squeezes_spaces(step):
            squeezes = True
        else:
            raise _unsupported(spec, "normalizer")
    scores = [score for _, score in spec.values["model"]["vocab"]]
    writer.add_tokenizer_model("t5")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores(scores + [0.0] * (size - len(scores)))
    writer.add_add_space_prefix(marks.get("prepend", str) == "always")
    writer.add_remove_extra_whitespaces(squeezes)


def _squeezes_spaces(step: dict[str, Any]) -> bool:
    match step:
        case {"type": "Replace", "pattern": {"Regex": " {2,}" | {"pattern": " {2,}"}}, "content": " "}:
            return True
    return False


def write_wordpiece(writer: gguf.GGUFWriter, spec: Fields, options: Fields, lowers_first: bool) -> None:
    """As in transformers, `options` overrule `spec`. `lowers_first` is a step before the tokenizer."""
    if [step["type"] for step in _steps(spec, "pre_tokenizer")] != ["BertPreTokenizer"]:
        raise _unsupported(spec, "pre_tokenizer")
    normalizers = _steps(spec, "normalizer")
    if [step["type"] for step in normalizers] != ["BertNormalizer"]:
        raise _unsupported(spec, "normalizer")
    normalizer = Fields(normalizers[0], f"{spec.source}: normalizer")
    normalizer.require_neutral({"clean_text": True, "handle_chinese_chars": True})
    options.require_neutral({"tokenize_chinese_chars": True})
    lowercase = options.get("do_lower_case", bool, normalizer.get("lowercase", bool, True))
    strip_accents = options.get("strip_accents", bool, normalizer.get("strip_accents", bool, lowercase))
    writer.add_tokenizer_model("bert")
    writer.add_tokenizer_pre("default")
    writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase or lowers_first)
    writer.add_bool("tokenizer.ggml.normalizer.strip_accents", strip_accents)


def _steps(spec: Fields, stage: str) -> list[dict[str, Any]]:
    def flatten(step: dict[str, Any]) -> list[dict[str, Any]]:
        if step["type"] != "Sequence":
            return [step]
        return [leaf for part in step[stage.replace("_", "") + "s"] for leaf in flatten(part)]

    return flatten(spec.values[stage]) if stage in spec else []


def _unsupported(spec: Fields, stage: str) -> PacklaneError:
    found = json.dumps(spec.values.get(stage), ensure_ascii=False)
    return spec.error(stage, f"is not supported: {found[:400]}")


def _merges(spec: Fields) -> list[list[str]]:
    return [pair.split(" ") if isinstance(pair, str) else pair for pair in spec.values["model"]["merges"]]


def _pre_tokenizer_name(spec: Fields) -> str:
    patterns = tuple(_split_pattern(step) for step in _steps(spec, "pre_tokenizer"))
    whole_words_first = spec.table("model").get("ignore_merges", bool, False)
    for entry in PRE_TOKENIZERS:
        if entry.patterns == patterns and entry.whole_words_first == whole_words_first:
            return entry.names[0]
    if any(entry.patterns == patterns for entry in PRE_TOKENIZERS):
        raise spec.error("ignore_merges", f"= {whole_words_first} is not supported with this pre_tokenizer")
    raise _unsupported(spec, "pre_tokenizer")


def _split_pattern(step: dict[str, Any]) -> str | None:
    """The regular expression that a step isolates, if that is all it does."""
    match step:
        case {"type": "Digits"}:
            return DIGIT if step.get("individual_digits") else NUMBER
        case {"type": "Split", "pattern": {"Regex": {"pattern": str(pattern)} | str(pattern)}}:
            behavior = step.get("behavior", "isolated").lower(), step.get("invert", False)
            # These patterns match every character, so keeping only the matches isolates them too.
            return pattern if behavior in (("isolated", False), ("removed", True)) else None
    return None
