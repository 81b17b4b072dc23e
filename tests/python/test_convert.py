import math

import gguf
import numpy as np
import pytest
import tokenizers
from convert_support import (
    BYTE_LEVEL,
    HEAD_SIZE,
    VOCABULARY,
    byte_level_json,
    random_weights,
    tokenizer_json,
    write_checkpoint,
)
from tokenizer_support import BYTE_PIECES, load, read_metadata, spell

from packlane._convert import WEIGHT_TYPES, convert
from packlane._errors import PacklaneError

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture
def converted(tmp_path):
    def run(weight_type="F32", **checkpoint):
        output = tmp_path / "out" / "modèle 1.gguf"
        convert(write_checkpoint(tmp_path / "checkpoint", **checkpoint), output, weight_type)
        return output

    return run


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def split_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}


def adding_bos(text, token):
    first, sequence = {"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return {
        "type": "TemplateProcessing",
        "single": [first, sequence],
        "pair": [first, sequence, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {text: {"id": text, "ids": [token], "tokens": [text]}},
    }


def assert_same_ids(metadata, folder, texts):
    original = tokenizers.Tokenizer.from_file(folder / "tokenizer.json").compile()
    tokenizer = load(metadata)
    for text in texts:
        assert tokenizer.encode(text) == original.encode(text).ids, text


@pytest.mark.parametrize("weight_type", WEIGHT_TYPES)
def test_every_tensor_has_llama_cpps_name_order_and_encoding(converted, weight_type):
    written = tensors_of(converted(weight_type.lower()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    for name, stored in random_weights().items():
        values = stored.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:
            # Element i of a head rotates with element i + half, which GGUF wants next to it.
            pairs = [row for i in range(HEAD_SIZE // 2) for row in (i, i + HEAD_SIZE // 2)]
            values = values[[head + row for head in range(0, len(values), HEAD_SIZE) for row in pairs]]
        ragged = "down_proj" in name and weight_type.startswith("Q")
        expected = "F32" if values.ndim == 1 else "F16" if ragged else weight_type
        tensor = written.pop(names.get_name(name, try_suffixes=(".weight", ".bias")))
        assert (tensor.tensor_type.name, tuple(tensor.shape[::-1])) == (expected, values.shape), name
        assert tensor.data.tobytes() == gguf.quantize(values, tensor.tensor_type).tobytes(), name
    assert not written


def test_shards_give_the_same_file(tmp_path):
    for shards in (1, 3):
        convert(write_checkpoint(tmp_path / f"{shards}/model", shards=shards), tmp_path / f"{shards}.gguf")
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()


def test_a_tied_head_is_left_out_and_a_missing_one_is_refused(converted):
    weights = random_weights()
    del weights["lm_head.weight"]
    assert "output.weight" not in tensors_of(converted(weights=weights, config={"tie_word_embeddings": True}))
    with pytest.raises(PacklaneError, match=r"lm_head\.weight is missing"):
        converted(weights=weights)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, {"attention.head_count_kv": 2, "attention.key_length": 16, "rope.freq_base": 500}),
        ({"rope_theta": None, "rope_parameters": {"rope_theta": 7.0}}, {"rope.freq_base": 7}),
        (
            {"rope_scaling": {"type": "linear", "factor": 4}},
            {"rope.scaling.type": "linear", "rope.scaling.factor": 4},
        ),
        (
            {"rope_parameters": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 16}},
            {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 16},
        ),
        ({"architectures": ["MistralForCausalLM"], "sliding_window": 32}, {"context_length": 32}),
    ],
)
def test_config_becomes_metadata(converted, config, expected):
    metadata = read_metadata(converted(config=config))
    assert {key: metadata[f"llama.{key}"] for key in expected} == expected


def test_llama3_scaling_becomes_a_divisor_per_frequency(converted):
    scaling = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64}
    divisors = tensors_of(converted(config={"rope_scaling": scaling}))["rope_freqs.weight"].data
    # The wavelengths are 6.3, 13.7, 29.7, 64.6, ...: only the third lies between 64 / 4 and 64 / 1.
    blend = (64 / (2 * math.pi * 500**0.25) - 1) / 3
    assert divisors == pytest.approx([1, 1, 1 / ((1 - blend) / 8 + blend), 8, 8, 8, 8, 8])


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
        ("smaug-bpe", byte_level_json(split_by(LLAMA3_PATTERN))),
        (
            "llama-bpe",
            byte_level_json(
                split_by(LLAMA3_PATTERN),
                model={"ignore_merges": True},
                post_processor=adding_bos("<go>", 260),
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
                    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
                ],
            }
        },
        {"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}},
        {
            "pre_tokenizer": {
                "type": "Metaspace",
                "replacement": "▁",
                "prepend_scheme": "first",
                "split": False,
            }
        },
    ],
)
def test_sentencepiece_vocabularies_keep_their_ids(converted, tmp_path, stages):
    added = dict.fromkeys(["<unk>", "<s>", "</s>"], True)
    tokenizer = tokenizer_json(
        [*added, *BYTE_PIECES, "▁a", "ab", "bc", *"▁abc"],
        [["b", "c"], ["a", "b"], ["▁", "a"]],
        added,
        {"byte_fallback": True, "unk_token": "<unk>"},
        post_processor=adding_bos("<s>", 1),
        **stages,
    )
    metadata = read_metadata(converted(tokenizer=tokenizer, options={"bos_token": "<s>"}))
    assert metadata["tokenizer.ggml.model"] == "llama"
    assert metadata["tokenizer.ggml.token_type"][:4] == [2, 3, 3, 6]
    assert_same_ids(metadata, tmp_path / "checkpoint", ["abc ab a", "é\n"])


def test_every_listed_end_token_stops_generation(converted):
    metadata = read_metadata(converted(config={"eos_token_id": [263, 261]}))
    assert spell(metadata, load(metadata).settings.stop_tokens) == ["<stop>", "<|tool|>"]


def test_chat_templates_come_from_the_config_or_their_own_file(converted, tmp_path):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    for stated in ("plain", named):
        assert (
            read_metadata(converted(options={"chat_template": stated}))["tokenizer.chat_template"] == "plain"
        )
    (tmp_path / "checkpoint" / "chat_template.jinja").write_text("from a file")
    assert read_metadata(converted())["tokenizer.chat_template"] == "from a file"


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"weight_type": "Q4_K_M"}, "'Q4_K_M'; the types are F32, F16, BF16, Q8_0"),
        ({"config": {"architectures": ["MambaForCausalLM"]}}, "architectures.*MambaForCausalLM"),
        ({"config": {"hidden_act": "gelu"}}, "hidden_act = 'gelu'"),
        ({"config": {"quantization_config": {"bits": 4}}}, "quantization_config"),
        ({"config": {"rope_scaling": {"type": "dynamic"}}}, "'dynamic' is not supported"),
        ({"config": {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}}, "beta_fast = 8"),
        ({"config": {"hidden_size": None}}, r"config\.json: hidden_size is missing"),
        ({"config": {"num_attention_heads": 0}}, "num_attention_heads must be between"),
        ({"config": {"num_key_value_heads": 3}}, r"k_proj\.weight has shape \[32, 64\]"),
        ({"config": {"mlp_bias": True}}, r"gate_proj\.bias is missing"),
        ({"weights": random_weights() | {"model.extra": np.ones(1, "f")}}, r"model\.extra is not part of"),
        ({"weights": random_weights() | {"model.norm.weight": np.ones(64, "b")}}, "has type I8"),
        ({"tokenizer": byte_level_json(split_by(r"\w+"))}, "pre_tokenizer is not supported"),
        ({"tokenizer": byte_level_json(normalizer={"type": "Lowercase"})}, "normalizer.*Lowercase"),
        ({"tokenizer": {"model": 3}}, r"tokenizer\.json: not a usable tokenizer"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(converted, checkpoint, message):
    with pytest.raises(PacklaneError, match=message):
        converted(**checkpoint)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"])
def test_a_truncated_or_missing_file_is_named(tmp_path, file):
    path = write_checkpoint(tmp_path, shards=2) / file
    for damage in (lambda: path.write_bytes(path.read_bytes()[:-9]), path.unlink):
        damage()
        with pytest.raises(PacklaneError, match=file):
            convert(tmp_path, tmp_path / "model.gguf")


@pytest.mark.parametrize(("value", "message"), [(np.nan, "holds NaN"), (1e30, "too large for")])
def test_a_failure_halfway_leaves_the_previous_output(converted, value, message):
    output = converted()
    before = output.read_bytes()
    weights = random_weights()
    weights["lm_head.weight"][5, 5] = value
    with pytest.raises(PacklaneError, match=message):
        converted("Q8_0", weights=weights)
    assert list(output.parent.iterdir()) == [output] and output.read_bytes() == before
