"""A checkpoint's tokenizer files, written as the `tokenizer.*` keys of a GGUF file."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import tokenizers
from gguf import TokenType

from ._errors import PacklaneError
from ._fields import Fields, read_text
from ._pretokenizers import DIGIT, NUMBER, PRE_TOKENIZERS
from ._tokenizer import BYTE_TOKEN, SPACE_MARK
from ._vocabulary import NFC_KEY, STOP_SPELLINGS

# Some checkpoints forget to mark these as special. llama.cpp's converter makes them control tokens too.
_LOOKS_LIKE_CONTROL = re.compile(r"<\|.*\|>|<\uff5c.*\uff5c>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")

_SPACE_MARKING_STEPS = (
    {"type": "Prepend", "prepend": SPACE_MARK},
    {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK},
)


def write_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: Fields, size: int) -> None:
    """`size` is the embedding's row count, to which the token list is padded."""
    spec, compiled = _load(folder / "tokenizer.json")
    options = Fields.from_json(folder / "tokenizer_config.json", missing_ok=True)
    model = spec.table("model")
    model.require_neutral({"type": "BPE", "continuing_subword_prefix": "", "end_of_word_suffix": ""})
    tokens, types = _token_table(spec, compiled, options, size)
    if model.get("byte_level", bool, False):
        _write_byte_level(writer, spec)
    elif model.get("byte_fallback", bool, False):
        _write_sentencepiece(writer, spec, tokens, types)
        starts_with_space = compiled.tokenize("a", add_special_tokens=False)[0].startswith(SPACE_MARK)
        writer.add_add_space_prefix(options.get("add_prefix_space", bool, starts_with_space))
    else:
        raise spec.error("model", "is neither byte-level BPE nor SentencePiece with byte fallback")
    writer.add_token_list(tokens)
    writer.add_token_types([int(kind) for kind in types])
    generation = Fields.from_json(folder / "generation_config.json", missing_ok=True)
    _write_special_tokens(writer, tokens, compiled, options, [config, generation])
    _write_chat_template(writer, folder, options)


def _load(path: Path) -> tuple[Fields, tokenizers.CompiledTokenizer]:
    """The library rewrites every version of the format as its current one, so only that one is read here."""
    try:
        tokenizer = tokenizers.Tokenizer.from_str(read_text(path))
        tokenizer.padding = tokenizer.truncation = None
        return Fields(json.loads(tokenizer.to_str()), str(path)), tokenizer.compile()
    except ValueError as error:
        raise PacklaneError(f"{path}: not a usable tokenizer: {error}") from error


def _token_table(
    spec: Fields, compiled: tokenizers.CompiledTokenizer, options: Fields, size: int
) -> tuple[list[str], list[TokenType]]:
    entries = {index: (text, TokenType.NORMAL) for text, index in spec.values["model"]["vocab"].items()}
    added = {index: (token.content, token.special) for index, token in compiled.added_tokens.items()}
    declared = options.table("added_tokens_decoder")
    for key in filter(str.isdecimal, declared.values):
        token = declared.table(key)
        added[int(key)] = token.get("content", str), token.get("special", bool, False)
    for index, (text, special) in added.items():
        if special or _LOOKS_LIKE_CONTROL.fullmatch(text):
            entries[index] = text, TokenType.CONTROL
        else:
            # Readers match user-defined tokens in the raw text, before spaces become marks.
            entries[index] = text.replace(SPACE_MARK, " "), TokenType.USER_DEFINED
    if max(entries, default=0) >= size:
        raise spec.error("vocab", f"has token id {max(entries)}, but the model has only {size} embeddings")
    rows = [entries.get(index, (f"[PAD{index}]", TokenType.UNUSED)) for index in range(size)]
    return [text for text, _ in rows], [kind for _, kind in rows]


def _steps(spec: Fields, stage: str) -> list[dict[str, Any]]:
    def flatten(step: dict[str, Any]) -> list[dict[str, Any]]:
        if step["type"] != "Sequence":
            return [step]
        return [leaf for part in step[stage.replace("_", "") + "s"] for leaf in flatten(part)]

    return flatten(spec.values[stage]) if stage in spec else []


def _unsupported(spec: Fields, stage: str) -> PacklaneError:
    return spec.error(stage, f"is not supported: {json.dumps(spec.values[stage], ensure_ascii=False)[:400]}")


def _write_byte_level(writer: gguf.GGUFWriter, spec: Fields) -> None:
    if "piece_normalizer" in spec:
        raise _unsupported(spec, "piece_normalizer")
    if normalizers := _steps(spec, "normalizer"):
        if normalizers != [{"type": "NFC"}]:
            raise _unsupported(spec, "normalizer")
        writer.add_bool(NFC_KEY, True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer_name(spec))
    writer.add_token_merges([" ".join(pair) for pair in _merges(spec)])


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


def _write_sentencepiece(
    writer: gguf.GGUFWriter, spec: Fields, tokens: list[str], types: list[TokenType]
) -> None:
    if any(step not in _SPACE_MARKING_STEPS for step in _steps(spec, "normalizer")):
        raise _unsupported(spec, "normalizer")
    if "pre_tokenizer" in spec:
        raise _unsupported(spec, "pre_tokenizer")
    spec.table("piece_normalizer").require_neutral(
        {"type": "Metaspace", "replacement": SPACE_MARK, "whitespace_match": "only_space"}
    )
    # A GGUF file orders merges by the score of the token they make, so each token takes its best rank.
    merges = _merges(spec)
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair), rank)
    for index, text in enumerate(tokens):
        if BYTE_TOKEN.fullmatch(text):
            types[index] = TokenType.BYTE
        elif text == spec.values["model"].get("unk_token"):
            types[index] = TokenType.UNKNOWN
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores([-float(ranks.get(text, len(merges))) for text in tokens])


def _write_special_tokens(
    writer: gguf.GGUFWriter,
    tokens: list[str],
    compiled: tokenizers.CompiledTokenizer,
    options: Fields,
    configs: list[Fields],
) -> None:
    def candidates(role: str) -> list[int]:
        """The token that the tokenizer names for a role, then those that the model's configs list."""
        named = options.values.get(f"{role}_token")
        text = named.get("content") if isinstance(named, dict) else named
        found: list[Any] = [tokens.index(text)] if text in tokens else []
        for config in configs:
            listed = config.values.get(f"{role}_token_id")
            found += listed if isinstance(listed, list) else [listed]
        return list(dict.fromkeys(i for i in found if type(i) is int and 0 <= i < len(tokens)))

    for role, write in (
        ("bos", writer.add_bos_token_id),
        ("eos", writer.add_eos_token_id),
        ("unk", writer.add_unk_token_id),
        ("pad", writer.add_pad_token_id),
    ):
        if found := candidates(role):
            write(found[0])
    # Readers know the usual end-of-turn tokens by their spelling. Any other has to be named.
    unusual_stops = [index for index in candidates("eos")[1:] if tokens[index] not in STOP_SPELLINGS]
    for write, index in zip((writer.add_eot_token_id, writer.add_eom_token_id), unusual_stops, strict=False):
        write(index)
    bos = candidates("bos")[:1]
    starts_with_bos = bool(bos) and compiled.encode("").ids[:1] == bos
    writer.add_add_bos_token(options.get("add_bos_token", bool, starts_with_bos))
    if "add_eos_token" in options:
        writer.add_add_eos_token(options.get("add_eos_token", bool))


def _write_chat_template(writer: gguf.GGUFWriter, folder: Path, options: Fields) -> None:
    if (file := folder / "chat_template.jinja").exists():
        writer.add_chat_template(read_text(file))
    elif isinstance(options.values.get("chat_template"), list):
        source = f"{options.source}: chat_template"
        entries = [Fields(entry, source) for entry in options.list_of("chat_template", dict)]
        writer.add_chat_template(
            [{key: entry.get(key, str) for key in ("name", "template")} for entry in entries]
        )
    else:
        writer.add_chat_template(options.get("chat_template", str, ""))
