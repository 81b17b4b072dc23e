import pytest
import tokenizers
from convert_support import (
    BYTE_LEVEL,
    VOCABULARY,
    byte_level_json,
    converter,
    tokenizer_json,
    write_checkpoint,
)
from tokenizer_support import BYTE_PIECES, load, read_metadata, spell

from packlane._convert import convert
from packlane._errors import PacklaneError

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
SPLIT_AT_SPACES = {
    "type": "Split",
    "pattern": {"String": " "},
    "behavior": "MergedWithPrevious",
    "invert": False,
}


@pytest.fixture
def converted(tmp_path):
    return converter(tmp_path)


def split_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}


def framing(before, after=None):
    """A post-processor that puts tokens, given as maps of text to id, around the text."""
    after = after or {}
    first, last = ([{"SpecialToken": {"id": text, "type_id": 0}} for text in end] for end in (before, after))
    single = [*first, {"Sequence": {"id": "A", "type_id": 0}}, *last]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {t: {"id": t, "ids": [i], "tokens": [t]} for t, i in (before | after).items()},
    }


def assert_same_ids(metadata, folder, texts):
    original = tokenizers.Tokenizer.from_file(folder / "tokenizer.json").compile()
    tokenizer = load(metadata)
    for text in texts:
        assert tokenizer.encode(text) == original.encode(text).ids, text


def sentencepiece_json(extra=(), **stages):
    first = ["<unk>", "<s>", "</s>"]
    return tokenizer_json(
        [*first, *BYTE_PIECES, "▁a", "ab", "bc", *"▁abc"],
        [["b", "c"], ["a", "b"], ["▁", "a"]],
        dict.fromkeys([*first, *extra], True),
        {"byte_fallback": True, "unk_token": "<unk>"},
        post_processor=framing({"<s>": 1}),
        **stages,
    )


def wordpiece_json(**normalizer):
    markers = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    usual = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    spec = tokenizer_json(
        [*markers, "a", "cafe", "café", "Cafe", "Café", "##s", "#", "!"],
        [],
        dict.fromkeys(markers, True),
        {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        normalizer={"type": "BertNormalizer", **usual, **normalizer},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor=framing({"[CLS]": 2}, {"[SEP]": 3}),
    )
    del spec["model"]["merges"]
    return spec


@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        ("gpt-2", byte_level_json()),
        (
            "smollm",
            byte_level_json(
                {
                    "type": "Sequence",
                    "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL],
                }
            ),
        ),
        ("dbrx", byte_level_json(split_by(LLAMA3_PATTERN))),
        (
            "llama-bpe",
            byte_level_json(
                split_by(LLAMA3_PATTERN),
                model={"ignore_merges": True},
                post_processor=framing({"<go>": 260}),
            ),
        ),
        ("qwen2", byte_level_json(split_by(LLAMA3_PATTERN.replace("{1,3}", "")), normalizer={"type": "NFC"})),
    ],
)
def test_byte_level_vocabularies_keep_their_ids(converted, tmp_path, name, tokenizer):
    metadata = read_metadata(converted(tokenizer=tokenizer))
    assert metadata["tokenizer.ggml.pre"] == name
    assert metadata["tokenizer.ggml.token_type"][259:] == [1, 3, 3, 4, 3] + [5] * (VOCABULARY - 264)
    assert_same_ids(metadata, tmp_path / "checkpoint", ["abc a 00121212", "e\u0301<think>\r\n<stop>"])


@pytest.mark.parametrize(
    "stages",
    [
        {
            "normalizer": {
                "type": "Sequence",
                "normalizers": [
                    {"type": "Prepend", "prepend": "▁"},
                    MARK_SPACES,
                ],
            }
        },
        {"normalizer": MARK_SPACES},
        {"normalizer": MARK_SPACES, "pre_tokenizer": SPLIT_AT_SPACES},
        *(
            {
                "pre_tokenizer": {
                    "type": "Metaspace",
                    "replacement": "▁",
                    "prepend_scheme": scheme,
                    "split": False,
                }
            }
            for scheme in ("first", "always", "never")
        ),
    ],
)
def test_sentencepiece_vocabularies_keep_their_ids(converted, tmp_path, stages):
    metadata = read_metadata(converted(tokenizer=sentencepiece_json(**stages), options={"bos_token": "<s>"}))
    assert metadata["tokenizer.ggml.model"] == "llama"
    assert metadata["tokenizer.ggml.token_type"][:4] == [2, 3, 3, 6]
    assert_same_ids(metadata, tmp_path / "checkpoint", ["abc ab a", "é\n", "a</s>b", "<s>a", " a</s> b"])


def test_every_listed_end_token_stops_generation(converted):
    metadata = read_metadata(converted(config={"eos_token_id": [263, 261]}))
    assert spell(metadata, load(metadata).settings.stop_tokens) == ["<stop>", "<|tool|>"]
    assert load(read_metadata(converted(config={"eos_token_id": [1, 2, 3]}))).settings.stop_tokens == (
        1,
        2,
        3,
        261,
    )


@pytest.mark.parametrize("normalizer", [{}, {"lowercase": False}, {"strip_accents": False}])
def test_wordpiece_vocabularies_keep_their_ids(converted, tmp_path, normalizer):
    metadata = read_metadata(converted(tokenizer=wordpiece_json(**normalizer)))
    assert spell(metadata, [1, 4, 9, 10, 12]) == ["[UNK]", "▁a", "s", "▁#", "▁[PAD12]"]
    assert [metadata[f"tokenizer.ggml.{role}_token_id"] for role in ("unknown", "bos", "seperator")] == [
        1,
        2,
        3,
    ]
    assert_same_ids(metadata, tmp_path / "checkpoint", ["Cafés! a#s", "cafe unheard"])


@pytest.mark.parametrize("file", ["tokenizer_config.json", "sentence_bert_config.json"])
def test_other_files_can_switch_lowercasing_on(converted, file):
    output = converted(tokenizer=wordpiece_json(lowercase=False), files={file: {"do_lower_case": True}})
    assert read_metadata(output)["tokenizer.ggml.normalizer.lowercase"]


@pytest.mark.parametrize(("folder", "strips"), [("tuned", True), ("Phi-3", True), ("phi3", False)])
def test_phi3s_markers_strip_whitespace_whatever_the_folder_is_called(tmp_path, folder, strips):
    tokenizer = sentencepiece_json(["<|endoftext|>", "<|user|>"], normalizer=MARK_SPACES)
    for token in tokenizer["added_tokens"]:
        token["rstrip"] = strips and token["content"] in ("</s>", "<|user|>")
    convert(write_checkpoint(tmp_path / folder, tokenizer=tokenizer), tmp_path / "model.gguf")
    assert_same_ids(read_metadata(tmp_path / "model.gguf"), tmp_path / folder, ["<|user|>\nab"])


def test_a_token_that_strips_whitespace_still_does(converted, tmp_path):
    tokenizer = byte_level_json()
    tokenizer["added_tokens"][0]["lstrip"] = tokenizer["added_tokens"][2]["rstrip"] = True
    assert_same_ids(
        read_metadata(converted(tokenizer=tokenizer)), tmp_path / "checkpoint", ["a <go> b <think> c"]
    )


def test_a_token_that_closes_every_text_becomes_eos(converted):
    metadata = read_metadata(
        converted(tokenizer=byte_level_json(post_processor=framing({}, {"<|tool|>": 263})))
    )
    keys = ("add_bos_token", "add_eos_token", "eos_token_id", "eot_token_id")
    assert [metadata[f"tokenizer.ggml.{key}"] for key in keys] == [False, True, 263, 261]


def test_roles_are_also_read_from_the_special_tokens_map(converted):
    output = converted(files={"special_tokens_map.json": {"pad_token": {"content": "<think>"}}})
    assert read_metadata(output)["tokenizer.ggml.padding_token_id"] == 262


def test_an_added_token_without_an_embedding_is_left_out(converted, capsys, monkeypatch):
    monkeypatch.setattr("packlane._system.progress._enabled", True)
    options = {"added_tokens_decoder": {str(VOCABULARY): {"content": "<image>", "special": True}}}
    assert len(read_metadata(converted(options=options))["tokenizer.ggml.tokens"]) == VOCABULARY
    assert "'<image>' has no embedding" in capsys.readouterr().err


NAMED_TEMPLATES = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]


@pytest.mark.parametrize(
    ("stated", "files", "expected"),
    [
        (None, {}, (None, None)),
        ("plain", {}, ("plain", None)),
        (NAMED_TEMPLATES, {}, ("plain", "tools")),
        ("old", {"chat_template.json": {"chat_template": "new"}}, ("new", None)),
        (
            NAMED_TEMPLATES,
            {"chat_template.jinja": "\ufeffa\r\nb", "additional_chat_templates/tool_use.jinja": "c"},
            ("a\nb", "c"),
        ),
    ],
)
def test_chat_templates_come_from_any_of_their_files(converted, stated, files, expected):
    metadata = read_metadata(converted(options={"chat_template": stated}, files=files))
    assert (
        metadata.get("tokenizer.chat_template"),
        metadata.get("tokenizer.chat_template.tool_use"),
    ) == expected


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"tokenizer": byte_level_json(split_by(r"\w+"))}, "pre_tokenizer is not supported"),
        ({"tokenizer": byte_level_json(normalizer={"type": "Lowercase"})}, "normalizer.*Lowercase"),
        ({"tokenizer": sentencepiece_json(pre_tokenizer=SPLIT_AT_SPACES)}, "pre_tokenizer is not supported"),
        ({"tokenizer": wordpiece_json(handle_chinese_chars=False)}, "handle_chinese_chars"),
        ({"tokenizer": wordpiece_json() | {"pre_tokenizer": None}}, "pre_tokenizer is not supported"),
        ({"tokenizer": {"model": 3}}, r"tokenizer\.json: not a usable tokenizer"),
        (
            {"tokenizer": byte_level_json(post_processor=framing({"<go>": 260, "<think>": 262}))},
            "post_processor may add only one",
        ),
        (
            {"tokenizer": tokenizer_json([*map(str, range(300))], [], {})},
            f"token id 299, but there are {VOCABULARY} embeddings",
        ),
        ({"options": {"chat_template": "\ud800"}}, "not Unicode text"),
    ],
)
def test_what_a_gguf_file_cannot_state_is_refused_by_name(converted, checkpoint, message):
    with pytest.raises(PacklaneError, match=message):
        converted(**checkpoint)
