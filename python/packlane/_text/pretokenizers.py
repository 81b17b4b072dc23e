"""How each family of byte-level BPE vocabularies cuts text into words before merging.

The names, and what each one implies, are llama.cpp's (src/llama-vocab.cpp, MIT). The patterns are those of
the models' own tokenizer.json files.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from .._errors import PacklaneError


@dataclass(frozen=True)
class PreTokenizer:
    names: tuple[str, ...]
    """Values of `tokenizer.ggml.pre`. The converter writes the first."""
    patterns: tuple[str, ...]
    """Each one in turn splits the pieces left by those before it."""
    whole_words_first: bool = False
    """A word that is itself a token skips the merges."""
    adds_bos: bool = False
    """Holds when the file has no `add_bos_token`."""


DIGIT = r"\p{N}"
NUMBER = r"\p{N}+"
_UP_TO_3_DIGITS = r"\p{N}{1,3}"
_3_ASCII_DIGITS = "[0-9][0-9][0-9]"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_WORD = _LEAD + r"\p{L}+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_SYMBOLS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")


def _any_of(*patterns: str) -> str:
    """One of the patterns or, failing all, whitespace."""
    return "|".join((*patterns, _SPACES))


_LLAMA3 = _any_of(_CONTRACTION, _WORD, _UP_TO_3_DIGITS, _SYMBOLS)
_QWEN2 = _any_of(_CONTRACTION, _WORD, DIGIT, _SYMBOLS)
_QWEN35 = _any_of(_CONTRACTION, _LEAD + r"[\p{L}\p{M}]+", DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*")
_TEKKEN = _any_of(*_CASED_WORDS, DIGIT, _SYMBOLS_AND_SLASHES)
_GPT4O = _any_of(*(f"{word}{_CONTRACTION}?" for word in _CASED_WORDS), _UP_TO_3_DIGITS, _SYMBOLS_AND_SLASHES)
_SEED_CODER = _any_of(_CONTRACTION, _WORD, r"\p{N}{1}", r" ?[^\s\p{L}\p{N}\r\n]+")
_TEKKEN_NUM3 = _any_of(
    *_CASED_WORDS, r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))", r"\p{N}{1,2}", _SYMBOLS_AND_SLASHES
)
_KIMI_K2 = _any_of(
    r"[\p{Han}]+",
    *(word.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]") + f"{_CONTRACTION}?" for word in _CASED_WORDS),
    _UP_TO_3_DIGITS,
    _SYMBOLS,
)
_SPACES_TO_LINE_END = r"\s*[\r\n]|\s+(?!\S)|\s+"
_BAILING = "|".join((_CONTRACTION, _WORD, DIGIT, _SYMBOLS, _SPACES_TO_LINE_END))
_PHRASE = _LEAD + r"\p{L}\p{M}*(?: ?\p{L}\p{M}*)*"
_EXAONE_MOE = "|".join((_CONTRACTION, _PHRASE, DIGIT, r" ?[^\s\p{L}\p{N}]+[\r\n/]?", _SPACES_TO_LINE_END))
_RUNS_OF_SPACES = (rf"\s{{{count}}}(?!\S)" for count in (512, 256, 128, 64, 32, 16, 8, 4, "1,2"))
_JAIS2 = "|".join((_CONTRACTION, _WORD, _UP_TO_3_DIGITS, _SYMBOLS, r"\s*[\r\n]+", *_RUNS_OF_SPACES, r"\s{1}"))
_BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"

_LINE_END = "[\r\n]"
_ASIAN_SCRIPTS = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_DEEPSEEK_LLM = (
    _LINE_END,
    r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+$",
    _ASIAN_SCRIPTS,
    NUMBER,
)
_DEEPSEEK_V3 = (
    _UP_TO_3_DIGITS,
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    _any_of(r"[!-/:-@\[-`{-~][A-Za-z]+", r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+", r" ?[\p{P}\p{S}]+[\r\n]*"),
)

PRE_TOKENIZERS = (
    PreTokenizer(
        (
            *("gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "gigachat"),
            *("a.x-4.0", "mellum", "exaone4", "roberta-bpe", "modern-bert", "jina-es", "jina-de"),
            *("jina-v1-en", "jina-v2-es", "jina-v2-de", "jina-v2-code"),
        ),
        (_GPT2,),
    ),
    PreTokenizer(
        ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"),
        (DIGIT, _GPT2),
    ),
    PreTokenizer(
        ("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2"),
        (_LLAMA3,),
        whole_words_first=True,
        adds_bos=True,
    ),
    # llama.cpp merges every word of this one, although its models' own tokenizers do not.
    PreTokenizer(("smaug-bpe",), (_LLAMA3,), whole_words_first=True),
    PreTokenizer(("glm4", "glm5"), (_LLAMA3,), whole_words_first=True),
    PreTokenizer(("dbrx", "chatglm-bpe"), (_LLAMA3,)),
    PreTokenizer(("jais-2",), (_JAIS2,)),
    PreTokenizer(("bailingmoe", "bailingmoe2"), (_BAILING,)),
    PreTokenizer(("exaone-moe",), (_EXAONE_MOE,)),
    PreTokenizer(("kimi-k2",), (_KIMI_K2,)),
    PreTokenizer(
        (
            *("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "kormo", "f2llmv2", "domyn-edge"),
            *("hunyuan", "solar-open"),
        ),
        (_QWEN2,),
    ),
    PreTokenizer(("qwen35",), (_QWEN35,)),
    PreTokenizer(("ufakzeka",), (_any_of(_WORD, DIGIT, _SYMBOLS),)),
    PreTokenizer(("seed-coder",), (_SEED_CODER,)),
    PreTokenizer(
        ("minicpm5",),
        (_UP_TO_3_DIGITS, _any_of(_CONTRACTION, _WORD, NUMBER, _SYMBOLS)),
        whole_words_first=True,
    ),
    PreTokenizer(
        ("tekken", "pixtral", "nemotron-3.5-embed"), (_TEKKEN,), whole_words_first=True, adds_bos=True
    ),
    PreTokenizer(("tekken-num3",), (_TEKKEN_NUM3,), whole_words_first=True, adds_bos=True),
    PreTokenizer(("gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"), (_GPT4O,)),
    PreTokenizer(("granite-embed-multi-97m",), (_GPT4O,), whole_words_first=True),
    PreTokenizer(("tiny_aya", "cohere2moe"), (r"\d{1,3}(?=(?:\d{3})*\b)", _GPT4O)),
    PreTokenizer(("deepseek-llm",), _DEEPSEEK_LLM),
    PreTokenizer(("deepseek-coder",), (_LINE_END, r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN_SCRIPTS, DIGIT)),
    PreTokenizer(("deepseek-v3", "hunyuan-dense", "joyai-llm"), _DEEPSEEK_V3),
    PreTokenizer(("bloom", "poro-chat", "gpt3-finnish"), (_BLOOM,)),
    PreTokenizer(("viking",), (_BLOOM, DIGIT)),
    PreTokenizer(("falcon",), (r"[\p{P}\$\+<=>\^~\|`]+", _GPT2, _3_ASCII_DIGITS)),
    PreTokenizer(("default",), (r"[\p{P}\$\+<=>\^~\|]+", _GPT2, NUMBER, _3_ASCII_DIGITS)),
)

BY_NAME = {name: entry for entry in PRE_TOKENIZERS for name in entry.names}

# A token and its id, which together tell one published vocabulary from the others.
_LANDMARKS = {
    ("<|begin_of_text|>", 128000): "llama-bpe",
    ("<|endoftext|>", 151643): "qwen2",
    ("<\uff5cend\u2581of\u2581sentence\uff5c>", 151643): "deepseek-r1-qwen",
    ("<|endoftext|>", 50256): "gpt-2",
    ("<|endoftext|>", 100257): "dbrx",
    ("<|end_of_text|>", 100257): "dbrx",
    ("<|endoftext|>", 199999): "gpt-4o",
    ("[AVAILABLE_TOOLS]", 5): "tekken",
    ("<repo_name>", 3): "smollm",
    ("<fim_prefix>", 1): "starcoder",
    ("<|padding|>", 1): "mpt",
    (">>ANSWER<<", 5): "falcon",
    ("<\uff5cbegin\u2581of\u2581sentence\uff5c>", 32013): "deepseek-coder",
    ("<\uff5cbegin\u2581of\u2581sentence\uff5c>", 100000): "deepseek-llm",
}
# Every model of these architectures has one splitter.
_BY_ARCHITECTURE = {
    "qwen2": "qwen2",
    "qwen3": "qwen2",
    "qwen3moe": "qwen2",
    "qwen35": "qwen35",
    "qwen35moe": "qwen35",
    "gpt-oss": "gpt-4o",
    "smollm3": "smaug-bpe",
    "gpt2": "gpt-2",
}


def find_pre_tokenizer(name: str) -> PreTokenizer:
    if name.lower() not in BY_NAME:
        raise PacklaneError(f"unknown pre-tokenizer {name!r}; the known ones are {', '.join(BY_NAME)}")
    return BY_NAME[name.lower()]


def recognise(ids: Mapping[str, int], architecture: str) -> str | None:
    """The name for a file that states none, if its vocabulary or its architecture gives it away."""
    by_vocabulary = (name for (text, token), name in _LANDMARKS.items() if ids.get(text) == token)
    return next(by_vocabulary, _BY_ARCHITECTURE.get(architecture))
