import dataclasses
import json
from pathlib import Path

import pytest
from gguf import TokenType
from tokenizer_support import byte_level, ids_of, load, read_metadata, sentencepiece, spell

from packlane import _vocabulary
from packlane._errors import PacklaneError
from packlane._tokenizer import TextSettings, Tokenizer
from packlane._vocabulary import build_tokenizer, has_vocabulary

REAL_VOCABULARIES = Path(__file__).resolve().parents[3] / "shared" / "data" / "vocab"
LETTERS = dict.fromkeys("▁abc", -100.0)


def pieces(metadata, text, **options):
    return spell(metadata, load(metadata).encode(text, add_bos=False, **options))


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "phi-3"])
def test_real_vocabularies_give_the_ids_of_llama_cpp(name):
    path = REAL_VOCABULARIES / f"ggml-vocab-{name}.gguf"
    if not path.exists():
        pytest.skip(f"the public test data is absent: {path}")
    tokenizer = load(read_metadata(path))
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(texts) == 46
    for text, line in zip(texts, lines, strict=True):
        ids = [int(token) for token in line.split()]
        assert tokenizer.encode(text, add_bos=False, parse_special=False) == ids, text
        prefix = " " if text and name != "gpt-2" else ""
        assert "".join(tokenizer.stream([], ids)) == prefix + text


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", "1234567|Ġa|->|b|ĠI|'|M|Ġ|ĠaB|č|Ċ|c"),
        ("smollm", "1|2|3|4|5|6|7|Ġa|->|b|ĠI|'|M|Ġ|ĠaB|č|Ċ|c"),
        ("llama-bpe", "123|456|7|Ġa|->|b|ĠI|'M|Ġ|ĠaB|čĊ|c"),
        ("qwen2", "1|2|3|4|5|6|7|Ġa|->|b|ĠI|'M|Ġ|ĠaB|čĊ|c"),
        ("tekken", "1|2|3|4|5|6|7|Ġa|->|b|ĠI|'M|Ġ|Ġa|B|čĊ|c"),
        ("default", "123|456|7|Ġa|->|b|ĠI|'|M|Ġ|ĠaB|č|Ċ|c"),
    ],
)
def test_the_pre_key_chooses_the_splitter(pre, words):
    # Every substring can be merged, so each word of the splitter ends as one token.
    whole = words.replace("|", "")
    spans = [whole[i : i + size] for size in range(2, 8) for i in range(len(whole) - size + 1)]
    merges = [f"{span[:cut]} {span[cut:]}" for span in spans for cut in range(1, len(span))]
    assert pieces(byte_level(merges, pre=pre), "1234567 a->b I'M  aB\r\nc") == words.split("|")


def test_an_absent_splitter_is_a_warning(monkeypatch):
    notes = []
    monkeypatch.setattr(_vocabulary, "note", notes.append)
    load(byte_level(pre=None))
    assert len(notes) == 1 and "model.gguf: tokenizer.ggml.pre is missing" in notes[0]


def test_the_lowest_merge_rank_goes_first_and_a_repeat_does_not_lower_it():
    assert pieces(byte_level(["b c", "a b", "b c"]), "abc") == ["a", "bc"]


@pytest.mark.parametrize(("pre", "expected"), [("llama-bpe", ["abc"]), ("smaug-bpe", ["ab", "c"])])
def test_llama3_takes_whole_words_before_merging(pre, expected):
    assert pieces(byte_level(["a b"], {"abc": TokenType.NORMAL}, pre=pre), "abc") == expected


@pytest.mark.parametrize(
    ("scores", "text", "expected"),
    [
        ({"ab": -2.0, "bc": -1.0}, "abc", ["a", "bc"]),
        ({"ab": -1.0, "bc": -1.0}, "abc", ["ab", "c"]),
        ({"bc": -1.0, "ab": -1.0}, "abc", ["ab", "c"]),
        (dict.fromkeys(["▁▁", "▁▁▁", "▁▁▁▁"], -1e9), " " * 7, ["▁▁▁▁", "▁▁▁"]),
    ],
)
def test_sentencepiece_merges_the_best_score_and_the_leftmost_on_ties(scores, text, expected):
    assert pieces(sentencepiece(LETTERS | scores, add_space_prefix=False), text) == expected


def test_unlisted_characters_become_bytes_and_decode_back():
    metadata = sentencepiece(LETTERS, add_space_prefix=False)
    expected = ["<0x0A>", "<0xF0>", "<0x9F>", "<0xA6>", "<0x99>"]
    assert pieces(metadata, "\n🦙") == expected
    assert list(load(metadata).stream([], ids_of(metadata, *expected))) == ["\n", "🦙"]


def test_without_byte_tokens_unlisted_characters_are_unknown():
    metadata = sentencepiece({}, tokens=["<unk>", "<s>", "</s>", "▁", "a"], token_type=[2, 3, 3, 1, 1])
    assert pieces(metadata, "aé") == ["▁", "a", "<unk>"]


@pytest.mark.parametrize(("key", "mark"), [(True, "▁"), (None, "▁"), (False, "")])
def test_space_prefix_at_the_start_and_after_a_control_token(key, mark):
    metadata = sentencepiece(LETTERS, add_space_prefix=key)
    assert "".join(pieces(metadata, "a</s> b")) == f"{mark}a</s>{mark}▁b"


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_user_defined_tokens_always_match_and_control_tokens_on_request(make):
    extra = {"<é k>": TokenType.USER_DEFINED, "  ": TokenType.USER_DEFINED, "<c>": TokenType.CONTROL}
    metadata = make({}, extra, add_space_prefix=False)
    assert pieces(metadata, "<é k>  <c>") == list(extra)
    unparsed = pieces(metadata, "<é k>  <c>", parse_special=False)
    assert unparsed[:2] == ["<é k>", "  "] and len(unparsed) == 5
    assert "".join(load(metadata).stream([], ids_of(metadata, *extra))) == "<é k>  "


def test_phi3_markers_swallow_the_whitespace_after_them():
    metadata = sentencepiece(LETTERS, {"<|user|>": TokenType.CONTROL})
    assert pieces(metadata, "<|user|>\na") == ["<|user|>", "▁", "<0x0A>", "a"]
    assert pieces(metadata | {"general.name": "Phi-3-mini"}, "<|user|>\na") == ["<|user|>", "▁", "a"]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (sentencepiece(LETTERS), [1]),
        (sentencepiece(LETTERS, add_bos_token=False), []),
        (byte_level(bos_token_id=5), []),
        (byte_level(bos_token_id=5, add_bos_token=True), [5]),
        (byte_level(bos_token_id=5, pre="llama-bpe"), [5]),
    ],
)
def test_bos_is_added_if_the_model_wants_one(metadata, expected):
    assert load(metadata).encode("") == expected
    assert load(metadata).encode("", add_bos=False) == []


def test_stop_tokens_are_the_named_ones_and_the_well_known_spellings():
    extra = dict.fromkeys(["<stop>", "<turn>", "<message>", "<other>"], TokenType.CONTROL)
    extra["<|eot_id|>"] = TokenType.NORMAL
    metadata = byte_level([], extra, eos_token_id=256, eot_token_id=257, eom_token_id=258)
    assert spell(metadata, load(metadata).settings.stop_tokens) == [t for t in extra if t != "<other>"]
    assert pieces(metadata, "<|eot_id|>") == ["<|eot_id|>"]


def test_settings_survive_json():
    _, settings = build_tokenizer(sentencepiece(LETTERS, {"[PAD]x": TokenType.UNUSED}), "model.gguf")
    assert TextSettings(**json.loads(json.dumps(dataclasses.asdict(settings)))) == settings


def test_streaming_is_lazy():
    metadata = sentencepiece(LETTERS)
    ids = iter(ids_of(metadata, "▁", "a", "b"))
    assert next(load(metadata).stream([1], ids)) == " "
    assert len(list(ids)) == 2


@pytest.mark.parametrize(
    ("prompt", "reply", "expected"),
    [
        ([], ["<0xFF>", "a", "<0xE2>", "<0x82>"], "\ufffda\ufffd"),
        (["a", "<0xE2>"], ["<0x82>", "<0xAC>"], "€"),
        (["<0xE2>", "<0x82>", "<0xAC>"], ["</s>", "spare", "", "a"], "a"),
        ([], ["\udce2\udc82", "<0xAC>"], "€"),
    ],
)
def test_streamed_text_is_always_valid(prompt, reply, expected):
    odd = {"spare": TokenType.UNUSED, "": TokenType.NORMAL, "\udce2\udc82": TokenType.NORMAL}
    metadata = sentencepiece(LETTERS, odd)
    assert "".join(load(metadata).stream(ids_of(metadata, *prompt), ids_of(metadata, *reply))) == expected


def test_an_id_beyond_the_vocabulary_prints_nothing():
    assert list(load(byte_level()).stream([], [100_000])) == []


def test_has_vocabulary():
    assert has_vocabulary(byte_level())
    assert not any(has_vocabulary(byte_level(model=model)) for model in (None, "none", "no_vocab"))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (byte_level(model="t5"), "model = 't5' is not supported"),
        (byte_level(pre="novel"), "pre = 'novel' is not supported"),
        (byte_level(tokens=None), "tokens is missing"),
        (byte_level(tokens=[]), "tokens is empty"),
        (byte_level(tokens=[1, 2]), "tokens must be a list in which each item is a string"),
        (byte_level(tokens=["a", "a"]), "tokens holds 'a' twice"),
        (byte_level(token_type=[1]), "token_type has 1 entries for 256 tokens"),
        (byte_level(token_type=[9] * 256), "token_type holds the unknown token type 9"),
        (byte_level() | {"tokenizer.ggml.merges": None}, "merges is missing"),
        (byte_level(["ab"]), "merges holds 'ab', which is not a pair"),
        (byte_level() | {"tokenizer.ggml.merges": ["a b"]}, "merges holds 'a b', whose result"),
        (byte_level(bos_token_id="1"), "bos_token_id must be an integer"),
        (byte_level(tokens=["a"], add_bos_token=True), "add_bos_token is set, but"),
        (sentencepiece({"a": float("nan")}), "scores holds NaN"),
    ],
)
def test_malformed_vocabularies_name_the_file_and_key(metadata, message):
    with pytest.raises(PacklaneError) as raised:
        load(metadata)
    assert str(raised.value).startswith(f"model.gguf: tokenizer.ggml.{message}")


def test_text_that_is_not_utf8_is_refused():
    with pytest.raises(PacklaneError, match="not valid UTF-8 at character 1"):
        load(byte_level()).encode("a\udcff")


def test_a_damaged_tokenizer_json_is_refused():
    with pytest.raises(PacklaneError, match=r"tokenizer\.json: not a usable"):
        Tokenizer('{"model":', TextSettings())
