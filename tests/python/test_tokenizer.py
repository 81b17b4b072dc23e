import dataclasses
import json
from pathlib import Path

import pytest
from cli_support import slow
from gguf import TokenType
from tokenizer_support import (
    byte_level,
    ids_of,
    load,
    public_file,
    real_metadata,
    sentencepiece,
    spell,
    wordpiece,
)

from packlane._errors import PacklaneError
from packlane._text.tokenizer import TextSettings, TextTooLong, Tokenizer
from packlane._text.vocabulary import build_tokenizer, missing_vocabulary
from tools.oracle import check_tokenizers
from tools.oracle.streaming import streamed

MANIFEST = Path("manifest.json")
LETTERS = dict.fromkeys("▁abc", -100.0)


def pieces(metadata, text, **options):
    return spell(metadata, load(metadata).encode(text, add_bos=False, **options))


@pytest.mark.parametrize(
    "name",
    [
        "gpt-2",
        "llama-bpe",
        "qwen2",
        "qwen35",
        "gemma-4",
        "refact",
        "starcoder",
        "deepseek-coder",
        "deepseek-llm",
        "mpt",
        "llama-spm",
        "phi-3",
        "bert-bge",
    ],
)
def test_real_vocabularies_give_the_ids_of_llama_cpp(name):
    tokenizer = load(real_metadata(name))
    inputs, outputs = (public_file(f"ggml-vocab-{name}.gguf.{part}") for part in ("inp", "out"))
    separator = "\n__ggml_vocab_test__\n"
    texts = inputs.read_bytes().decode().removesuffix(separator).split(separator)
    assert len(texts) >= 45
    for text, line in zip(texts, outputs.read_text().splitlines(), strict=True):
        ids = [int(token) for token in line.split()]
        assert tokenizer.encode(text, add_bos=False, parse_special=False) == ids, text
        if name != "bert-bge":
            prefix = " " if text and name in ("llama-spm", "phi-3") else ""
            assert "".join(streamed(tokenizer, [], ids)) == prefix + text


@pytest.mark.parametrize("pre", check_tokenizers.AGREED_SPLITTERS)
def test_each_pre_tokenizer_cuts_awkward_text_as_llama_cpp_does(pre):
    metadata, texts = check_tokenizers.splitter_case(pre, check_tokenizers.FIXTURE_TEXTS)
    expected = json.loads(check_tokenizers.SPLITTER_FIXTURE.read_text())[pre]
    found = check_tokenizers.checksum(map(load(metadata).encode, texts))
    assert found == expected, "`python -m tools.oracle.check_tokenizers` shows the texts that differ"


def test_tekken_knows_the_case_of_every_letter():
    # llama.cpp knows it only for ASCII, and cuts this word after its first letter.
    metadata = byte_level(["ī C"], pre="tekken", add_bos_token=False)
    assert pieces(metadata, "ÉCO") == ["Ã", "īC", "O"]


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", "1234567|Ġa|->|b|ĠI|'|M|Ġ|ĠaB|č|Ċ|c"),
        ("smollm", "1|2|3|4|5|6|7|Ġa|->|b|ĠI|'|M|Ġ|ĠaB|č|Ċ|c"),
        ("llama-bpe", "123|456|7|Ġa|->|b|ĠI|'M|Ġ|ĠaB|čĊ|c"),
        ("qwen2", "1|2|3|4|5|6|7|Ġa|->|b|ĠI|'M|Ġ|ĠaB|čĊ|c"),
        ("tekken", "1|2|3|4|5|6|7|Ġa|->|b|ĠI|'M|Ġ|Ġa|B|čĊ|c"),
        ("kimi-k2", "123|456|7|Ġa|->|b|ĠI'M|Ġ|Ġa|B|čĊ|c"),
        ("tiny_aya", "1|234|567|Ġa|->|b|ĠI'M|Ġ|Ġa|B|čĊ|c"),
        ("default", "123|456|7|Ġa|->|b|ĠI|'|M|Ġ|ĠaB|č|Ċ|c"),
    ],
)
def test_the_pre_key_chooses_the_splitter(pre, words):
    # Every substring can be merged, so each word of the splitter ends as one token.
    whole = words.replace("|", "")
    spans = [whole[i : i + size] for size in range(2, 8) for i in range(len(whole) - size + 1)]
    merges = [f"{span[:cut]} {span[cut:]}" for span in spans for cut in range(1, len(span))]
    assert pieces(byte_level(merges, pre=pre), "1234567 a->b I'M  aB\r\nc") == words.split("|")


@pytest.mark.parametrize("name", ["gpt-2", *slow("llama-bpe", "qwen2"), "starcoder", "deepseek-coder", "mpt"])
@pytest.mark.parametrize("stated", [None, *slow("default")])
def test_a_known_vocabulary_needs_no_splitter(name, stated):
    metadata = real_metadata(name)
    unstated = metadata | {"tokenizer.ggml.pre": stated, "general.architecture": "llama"}
    text = "I'M 1234567 a->b  $5.\r\n"
    assert load(unstated).encode(text) == load(metadata).encode(text)


def test_an_absent_splitter_is_the_familys_or_the_one_that_is_named():
    metadata = byte_level(["1 2"], pre=None)
    assert pieces(metadata | {"general.architecture": "qwen2"}, "12") == ["1", "2"]
    assert pieces(metadata | {"general.architecture": "gpt2"}, "12") == ["12"]
    assert len(Tokenizer(*build_tokenizer(metadata, "model.gguf", "QWEN2")).encode("12")) == 2
    with pytest.raises(PacklaneError, match=r"model\.gguf: tokenizer\.ggml\.pre is missing.*--pre-tokenizer"):
        load(metadata)


def test_a_token_outside_the_byte_alphabet_prints_but_is_never_chosen():
    metadata = byte_level([], {" ": TokenType.NORMAL, "€": TokenType.NORMAL}, pre="llama-bpe")
    assert pieces(metadata, "€ ") == ["â", "Ĥ", "¬", "Ġ"]
    assert list(streamed(load(metadata), [], ids_of(metadata, "€"))) == ["€"]


def test_the_lowest_merge_rank_goes_first_and_a_repeat_does_not_lower_it():
    assert pieces(byte_level(["b c", "a b", "b c"]), "abc") == ["a", "bc"]


@pytest.mark.parametrize(
    ("pre", "expected"), [("llama-bpe", ["abc"]), ("smaug-bpe", ["abc"]), ("dbrx", ["ab", "c"])]
)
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
    assert list(streamed(load(metadata), [], ids_of(metadata, *expected))) == ["\n", "🦙"]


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
    assert "".join(streamed(load(metadata), [], ids_of(metadata, *extra))) == "<é k>  "


def test_phi3_markers_swallow_the_whitespace_after_them():
    metadata = sentencepiece(LETTERS, {"<|user|>": TokenType.CONTROL})
    assert pieces(metadata, "<|user|>\na") == ["<|user|>", "▁", "<0x0A>", "a"]
    assert pieces(metadata | {"general.name": "Phi-3"}, "<|user|>\na") == ["<|user|>", "▁", "<0x0A>", "a"]
    assert pieces(metadata | {"general.architecture": "phi3"}, "<|user|>\na") == ["<|user|>", "▁", "a"]


@pytest.mark.parametrize("architecture", ["phi3", "llama"])
def test_phi3s_vocabulary_is_known_under_any_name(architecture):
    metadata = real_metadata("phi-3") | {
        "general.name": "Phi 3.5 Mini Instruct",
        "general.architecture": architecture,
    }
    assert pieces(metadata, "<|user|>\nHello<|end|>\n<|assistant|>\n") == [
        "<|user|>",
        "▁Hello",
        "<|end|>",
        "<|assistant|>",
    ]


def test_gemma_adds_no_space_unless_its_file_says_so():
    assert pieces(sentencepiece(LETTERS) | {"general.architecture": "gemma3"}, "a") == ["a"]


@pytest.mark.parametrize("kind", [TokenType.NORMAL, TokenType.USER_DEFINED])
@pytest.mark.parametrize("spelling", ["</s>", "<eos>", "[EOS]", "<PAD>", "<PRE>", "<REPO>"])
def test_a_word_that_spells_a_marker_prints_and_does_not_stop(spelling, kind):
    metadata = byte_level([], {"<end>": TokenType.CONTROL, spelling: kind}, eos_token_id=256)
    tokenizer = load(metadata)
    assert tokenizer.settings.stop_tokens == (256,)
    assert "".join(streamed(tokenizer, [], ids_of(metadata, "a", spelling, "b"))) == f"a{spelling}b"


@pytest.mark.parametrize(
    ("spelling", "kind", "template"),
    [("<|end|>", TokenType.USER_DEFINED, None), ("<end_of_turn>", TokenType.NORMAL, "{{ '<end_of_turn>' }}")],
)
def test_a_marker_that_its_converter_mistyped_still_stops(spelling, kind, template):
    metadata = sentencepiece({}, {spelling: kind}) | {"tokenizer.chat_template": template}
    assert spell(metadata, load(metadata).settings.stop_tokens) == ["</s>", spelling]


def test_a_text_far_above_a_limit_is_refused_and_one_within_it_is_whole():
    tokenizer = load(byte_level([f"{'a' * size} {'a' * size}" for size in (1, 2, 4, 8, 16, 32)]))
    assert len(tokenizer.encode("a" * 64 * 100, limit=100)) == 100
    with pytest.raises(TextTooLong):
        tokenizer.encode("b" * 64 * 100, limit=100)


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


@pytest.mark.parametrize("flag", [True, 1])
def test_eos_closes_a_whole_text_but_not_a_prompt(flag):
    metadata = sentencepiece(LETTERS, add_eos_token=flag, add_space_prefix=0)
    assert spell(metadata, load(metadata).encode("a")) == ["<s>", "a", "</s>"]
    assert spell(metadata, load(metadata).encode_prompt("a")) == ["<s>", "a"]
    assert pieces(metadata, "a") == ["a"]


def test_a_prompt_that_spells_bos_gets_no_second_one():
    assert load(sentencepiece(LETTERS)).encode_prompt("<s></s>") == [1, 2]


def test_a_vocabulary_that_names_no_bos_and_adds_none_has_none():
    assert load(byte_level()).settings.bos_token is None


@pytest.mark.parametrize(
    ("keys", "text", "expected"),
    [
        ({}, "Caf\xe9 CAFE\u0301 cafe", ["▁cafe"] * 3),
        ({}, "cafes,cas\t中中", ["▁cafe", "s", "▁,", "▁ca", "s", "▁中", "▁中"]),
        ({}, "cafex s ca\0fe", ["[UNK]", "[UNK]", "▁cafe"]),
        ({}, "ca[SEP]ca", ["▁ca", "[SEP]", "▁ca"]),
        ({"normalizer.lowercase": False}, "Caf\xe9 Cafe", ["▁Caf\xe9", "[UNK]"]),
        ({"normalizer.strip_accents": False}, "CAF\xc9", ["▁caf\xe9"]),
        ({"add_bos_token": False, "add_eos_token": True}, "", []),
        ({"bos_token_id": None, "cls_token_id": 2}, "", []),
    ],
)
def test_wordpiece_normalizes_then_takes_the_longest_pieces_between_cls_and_sep(keys, text, expected):
    metadata = wordpiece(["▁ca", "▁cafe", "▁caf\xe9", "▁Caf\xe9", "s", "fe", "▁,", "▁中"], **keys)
    assert spell(metadata, load(metadata).encode(text)) == ["[CLS]", *expected, "[SEP]"]


@pytest.mark.parametrize(
    ("spellings", "keys", "expected"),
    [
        (["<|fim_pad|>", "<|file_sep|>", "<|fim_prefix|>"], {}, ["<|fim_pad|>", "<|file_sep|>"]),
        (["<PAD>", "<x>"], {"fim_pad_token_id": 260}, ["<x>"]),
        (["<x>", "<y>", "<z>"], {"eos_token_id": [2, 260], "eos_token_ids": [261]}, ["<y>", "<z>"]),
        (["<|end|>"], {"eot_token_id": 2**32 - 1}, ["<|end|>"]),
        (["<|end|>", "<|return|>", "<|call|>"], {}, ["<|return|>", "<|call|>"]),
    ],
)
def test_more_tokens_that_stop_a_reply(spellings, keys, expected):
    metadata = sentencepiece({}, dict.fromkeys(spellings, TokenType.CONTROL), **keys)
    assert spell(metadata, load(metadata).settings.stop_tokens) == ["</s>", *expected]


def test_the_end_of_turn_stops_a_reply_though_it_is_not_eos():
    metadata = sentencepiece(LETTERS, {"<|eot_id|>": TokenType.CONTROL})
    assert sorted(spell(metadata, load(metadata).settings.stop_tokens)) == ["</s>", "<|eot_id|>"]


def test_scores_may_be_integers_and_optional_lists_may_be_empty():
    metadata = sentencepiece({"a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1}, add_space_prefix=False)
    assert pieces(metadata | {"tokenizer.ggml.token_type": []}, "abc") == ["a", "bc"]


def test_stop_tokens_are_the_named_ones_and_the_well_known_spellings():
    extra = dict.fromkeys(["<stop>", "<turn>", "<message>", "<other>"], TokenType.CONTROL)
    extra["<|eot_id|>"] = TokenType.USER_DEFINED
    metadata = byte_level([], extra, eos_token_id=256, eot_token_id=257, eom_token_id=258)
    assert spell(metadata, load(metadata).settings.stop_tokens) == [t for t in extra if t != "<other>"]
    assert pieces(metadata, "<|eot_id|>") == ["<|eot_id|>"]


def test_settings_survive_json():
    _, settings = build_tokenizer(sentencepiece(LETTERS, {"[PAD]x": TokenType.UNUSED}), "model.gguf")
    assert (
        TextSettings.from_manifest(json.loads(json.dumps(dataclasses.asdict(settings))), MANIFEST) == settings
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("bos_token", "1"),
        ("eos_token", -1),
        ("closing_token", 2**64),
        ("add_bos", "yes"),
        ("stop_tokens", 2),
        ("stop_tokens", [2**31]),
        ("chat_template", ["a"]),
        ("irregular_tokens", [5]),
        ("irregular_tokens", [[5]]),
        ("irregular_tokens", [[5, "4"]]),
        ("sampling", {"top_p": 2}),
        ("max_length", 0),
        ("novel", 1),
    ],
)
def test_bad_settings_in_a_manifest_are_named(key, value):
    with pytest.raises(PacklaneError, match=rf"^manifest\.json: text: '?{key}"):
        TextSettings.from_manifest({key: value}, MANIFEST)


def test_settings_of_another_vocabulary_are_refused():
    tokenizer_json, _ = build_tokenizer(byte_level(), "model.gguf")
    with pytest.raises(PacklaneError, match="no token 256, the manifest's bos_token"):
        Tokenizer(tokenizer_json, TextSettings(bos_token=256))


def test_streaming_is_lazy():
    metadata = sentencepiece(LETTERS)
    ids = iter(ids_of(metadata, "▁", "a", "b"))
    assert next(streamed(load(metadata), [1], ids)) == " "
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
    assert "".join(streamed(load(metadata), ids_of(metadata, *prompt), ids_of(metadata, *reply))) == expected


def test_an_id_beyond_the_vocabulary_prints_nothing():
    assert list(streamed(load(byte_level()), [], [100_000])) == []


def test_a_missing_vocabulary_is_named():
    assert missing_vocabulary(byte_level(), "a.gguf") is None
    for model in (None, "none", "no_vocab"):
        assert missing_vocabulary(byte_level(model=model), "a.gguf") == "a.gguf: the model has no tokenizer"


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (byte_level(model="rwkv"), "model = 'rwkv' is not supported"),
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
        (byte_level(add_eos_token=2), "add_eos_token must be true or false"),
        (byte_level(**{"metaspace.prepend_scheme": "first"}), "metaspace.prepend_scheme = 'first' is not"),
        (wordpiece([], seperator_token_id=None), "seperator_token_id is missing"),
        (wordpiece(["a", "▁##a"]), "tokens spells the piece '##a' twice"),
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


def test_unigram_gives_the_ids_of_llama_cpp():
    tokenizer = load(real_metadata("nomic-bert-moe"))
    assert tokenizer.encode("  \uff28ello\tworld, naïve 中文 ") == [
        0,
        35378,
        8999,
        4,
        24,
        9392,
        272,
        6,
        32095,
        2,
    ]
    assert 0 not in tokenizer.encode("<s>", add_bos=False, parse_special=False)


@pytest.mark.slow
def test_gemma_4_stops_where_a_tools_result_would_start():
    metadata = real_metadata("gemma-4")
    stops = spell(metadata, load(metadata).settings.stop_tokens)
    assert set(stops) == {"<eos>", "<turn|>", "<|tool_response>"}
