"""How each family of byte-level BPE vocabularies cuts text into words before merging.

The names, and what each one implies, are llama.cpp's (src/llama-vocab.cpp, MIT). The patterns are those of
the models' own tokenizer.json files.
"""

from dataclasses import dataclass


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

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_CONTRACTION_OR_WORD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = _CONTRACTION_OR_WORD + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_QWEN2 = _CONTRACTION_OR_WORD + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
)

PRE_TOKENIZERS = (
    PreTokenizer(("gpt-2", "phi-2", "mpt", "olmo"), (_GPT2,)),
    PreTokenizer(("smollm", "starcoder", "refact", "command-r"), (DIGIT, _GPT2)),
    PreTokenizer(
        ("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2"),
        (_LLAMA3,),
        whole_words_first=True,
        adds_bos=True,
    ),
    PreTokenizer(("smaug-bpe", "dbrx"), (_LLAMA3,)),
    PreTokenizer(("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"), (_QWEN2,)),
    PreTokenizer(("tekken", "pixtral"), (_TEKKEN,), whole_words_first=True, adds_bos=True),
    PreTokenizer(("default",), (r"[\p{P}\$\+<=>\^~\|]+", _GPT2, NUMBER, "[0-9][0-9][0-9]")),
)

BY_NAME = {name: entry for entry in PRE_TOKENIZERS for name in entry.names}
