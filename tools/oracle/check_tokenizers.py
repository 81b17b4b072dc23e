"""Compares Packlane's tokenizers with llama.cpp's on seeded, awkward text, and stores a sample for the tests.

docs/text.md lists where llama.cpp departs from the models' own tokenizers. The text leaves those cases out.
"""

import argparse
import json
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf

from packlane import _core
from packlane._errors import PacklaneError
from packlane._system.files import whole_file
from packlane._text import pretokenizers
from packlane._text.token_table import _ALSO_TEXT
from packlane._text.tokenizer import Tokenizer
from packlane._text.vocabulary import build_tokenizer
from tools._process import run_tool
from tools.oracle import llama_cpp
from tools.oracle._llama_tokenizer import LlamaTokenizer
from tools.oracle.awkward_text import awkward_texts, pair_vocabulary
from tools.oracle.streaming import streamed

VOCABULARIES = (
    *("gpt-2", "llama-bpe", "qwen2", "qwen35", "refact", "starcoder", "deepseek-coder", "deepseek-llm"),
    *("falcon", "mpt", "gpt-neox", "command-r", "aquila", "llama-spm", "phi-3", "baichuan", "bert-bge"),
    *("gemma-4", "nomic-bert-moe"),
)
SPLITTER_FIXTURE = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "splitters.json"
FIXTURE_TEXTS = 150

# llama.cpp departs from the tokenizers of these models too often for a comparison.
_DISPUTED_SPLITTERS = ("smaug-bpe", "kimi-k2", "tiny_aya", "cohere2moe")
AGREED_SPLITTERS = [name for name in pretokenizers.BY_NAME if name not in _DISPUTED_SPLITTERS]

_CASED_BEYOND_ASCII = "\xe9\xc9\xdf\u0130\ufb01\u01c5\u1ec7\u0438\u03bb\u0120"
_SPACES_BEYOND_ASCII = "\xa0\u2003\u2028\u3000\x85"
_HANGUL_AND_VOWEL_SIGNS = "\ud55c\u093f"
_MARKS = "".join(chr(code) for code in range(0x10000) if unicodedata.category(chr(code))[0] == "M")
_DISPUTED_WORD_ENDS = "\x0b\x0c\x85\u2581"


def left_out(metadata: Mapping[str, Any]) -> str:
    if metadata["tokenizer.ggml.model"] == "bert":
        return _HANGUL_AND_VOWEL_SIGNS + _DISPUTED_WORD_ENDS
    if metadata["tokenizer.ggml.model"] == "t5":
        return "\x85\u200c\u200d\u0e33" + _MARKS
    pre = metadata.get("tokenizer.ggml.pre", "")
    if metadata.get("general.name") == "Phi3" or pre in ("deepseek-llm", "deepseek-coder"):
        return _SPACES_BEYOND_ASCII
    splitter = pretokenizers.BY_NAME.get(pre)
    return _CASED_BEYOND_ASCII if splitter and r"\p{Lm}" in splitter.patterns[0] else ""


def splitter_case(pre: str, count: int) -> tuple[dict[str, Any], list[str]]:
    texts = awkward_texts(count, without=left_out(pair_vocabulary(pre, [])))
    return pair_vocabulary(pre, texts), texts


def checksum(ids: Iterable[list[int]]) -> int:
    return zlib.crc32(json.dumps(list(ids)).encode())


def _differences(ours: Tokenizer, theirs: LlamaTokenizer, texts: list[str]) -> list[str]:
    found = []
    for text in texts:
        for special in (False, True):
            expected = theirs.encode(text, add_special=special, parse_special=special)
            if (ids := ours.encode(text, add_bos=special, parse_special=special)) != expected:
                found.append(f"{text!a} gives {ids}, not {expected}")
    # llama.cpp also stops at an ordinary word that is spelled like a marker, such as Qwen's `</s>`.
    stops = tuple(
        token
        for token in theirs.stop_tokens()
        if not ours.bytes_of(token) or token in ours.settings.stop_tokens
    )
    if ours.settings.stop_tokens != stops:
        found.append(f"the stop tokens are {ours.settings.stop_tokens}, not {stops}")
    return found


def _check_file(path: Path, count: int) -> list[str]:
    metadata = _core.GgufFile(path).metadata()
    ours = Tokenizer(*build_tokenizer(metadata, str(path), metadata.get("tokenizer.ggml.pre", "default")))
    tokens, types = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    added = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED, gguf.TokenType.UNKNOWN)
    # llama.cpp takes a word such as </s> for a control token, whatever type the file gives it.
    retyped = {
        t for t, kind in zip(tokens, types, strict=True) if kind != added[0] and _ALSO_TEXT.fullmatch(t)
    }
    parts = [text for text, kind in zip(tokens, types, strict=True) if kind in added and text not in retyped][
        :100
    ]
    with closing(LlamaTokenizer(path)) as theirs:
        printed = [theirs.printed(token).decode(errors="replace") for token in range(theirs.size)]
        parts += [text for text in printed[:: len(printed) // 500 + 1] if text not in retyped]
        found = _differences(ours, theirs, awkward_texts(count, parts, left_out(metadata)))
    if metadata["tokenizer.ggml.model"] not in ("bert", "t5"):  # Those never generate.
        for token, expected in enumerate(printed):
            # llama.cpp prints a complaint for a token that is spelled outside the byte alphabet.
            text = "".join(streamed(ours, [], [token]))
            if text != expected and "[UNK_BYTE_" not in expected and text not in retyped:
                found.append(f"token {token} prints {text!a}, not {expected!a}")
    return found


def _llama_tokenizer(metadata: Mapping[str, Any]) -> "closing[LlamaTokenizer]":
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "vocabulary.gguf"
        writer = gguf.GGUFWriter(path, "llama")
        for key, value in metadata.items():
            (writer.add_array if isinstance(value, list) else writer.add_string)(key, value)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return closing(LlamaTokenizer(path))


def _check_splitter(pre: str, count: int) -> list[str]:
    metadata, texts = splitter_case(pre, count)
    with _llama_tokenizer(metadata) as theirs:
        return _differences(Tokenizer(*build_tokenizer(metadata, pre)), theirs, texts)


def _store_fixture() -> None:
    checksums = {}
    for pre in AGREED_SPLITTERS:
        metadata, texts = splitter_case(pre, FIXTURE_TEXTS)
        with _llama_tokenizer(metadata) as theirs:
            checksums[pre] = checksum(theirs.encode(t, add_special=True, parse_special=True) for t in texts)
    with whole_file(SPLITTER_FIXTURE) as draft:
        draft.write_text(json.dumps(checksums, indent=1) + "\n")


def _report(name: str, differences: list[str]) -> int:
    print(
        f"{name}: {len(differences)} differences", *sorted(differences, key=len)[:5], sep="\n  ", flush=True
    )
    return len(differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, help="GGUF files; by default, llama.cpp's vocabularies"
    )
    parser.add_argument("--texts", type=int, default=3000, help="how many for each vocabulary")
    parser.add_argument("--store", action="store_true", help=f"only write {SPLITTER_FIXTURE.name}")
    options = parser.parse_args()
    if options.store:
        return _store_fixture()
    files = options.files or map(llama_cpp.vocabulary_file, VOCABULARIES)
    total = sum(_report(path.name, _check_file(path, options.texts)) for path in files)
    for name in () if options.files else AGREED_SPLITTERS:
        if name == pretokenizers.BY_NAME[name].names[0]:
            total += _report(f"pre-tokenizer {name}", _check_splitter(name, options.texts))
    if total:
        raise PacklaneError(f"{total} differences from llama.cpp")


if __name__ == "__main__":
    run_tool(main)
