import math
import signal
import subprocess
import sys
import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest
from cli_support import rms
from convert_support import (
    HEAD_SIZE,
    MEAN_POOLING,
    MODULES,
    WIDTH,
    converter,
    disk_full_after,
    random_weights,
    tensors_of,
    write_checkpoint,
)
from tokenizer_support import load, read_metadata

from packlane._convert import convert
from packlane._convert.encoder import Recipe
from packlane._errors import PacklaneError


@pytest.fixture
def converted(tmp_path):
    return converter(tmp_path)


@pytest.mark.parametrize("weight_type", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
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
        if name == "lm_head.weight" and weight_type.startswith("Q"):
            expected = "Q8_0"
        tensor = written.pop(names.get_name(name, try_suffixes=(".weight", ".bias")))
        assert (tensor.tensor_type.name, tuple(tensor.shape[::-1])) == (expected, values.shape), name
        theirs = gguf.quantize(values, tensor.tensor_type)
        if expected in ("F32", "F16", "BF16", "Q8_0"):
            assert tensor.data.tobytes() == theirs.tobytes(), name
        own_error, their_error = (
            rms(gguf.dequantize(data, tensor.tensor_type) - values) for data in (tensor.data, theirs)
        )
        assert own_error <= their_error, name
    assert not written


def test_shards_give_the_same_file(tmp_path):
    for shards in (1, 3):
        convert(write_checkpoint(tmp_path / f"{shards}/model", shards=shards), tmp_path / f"{shards}.gguf")
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()


def test_a_tied_head_is_left_out_and_a_missing_one_is_refused(converted):
    weights = random_weights()
    del weights["lm_head.weight"]
    tensors = tensors_of(converted("Q4_0", weights=weights, config={"tie_word_embeddings": True}))
    assert "output.weight" not in tensors and tensors["token_embd.weight"].tensor_type.name == "Q8_0"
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
        (
            {"architectures": ["MistralForCausalLM"], "sliding_window": 32},
            {"context_length": 128, "attention.sliding_window": 32},
        ),
        (
            {
                "rope_scaling": {
                    "type": "yarn",
                    "factor": 4,
                    "beta_fast": 8,
                    "truncate": False,
                    "attn_factor": 0.88,
                }
            },
            {"rope.scaling.yarn_beta_fast": 8, "rope.scaling.yarn_truncate": False},
        ),
    ],
)
def test_config_becomes_metadata(converted, config, expected):
    metadata = read_metadata(converted(config=config))
    assert {key: metadata[f"llama.{key}"] for key in expected} == expected


@pytest.mark.parametrize(("samples", "temperature"), [(True, 0.5), (False, 0)])
def test_the_recommended_sampling_is_written(converted, samples, temperature):
    recommended = {"do_sample": samples, "temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25}
    metadata = read_metadata(converted(files={"generation_config.json": recommended}))
    written = {key.rpartition(".")[2]: value for key, value in metadata.items() if ".sampling." in key}
    assert written == {"temp": temperature, "top_k": 20, "penalty_repeat": 1.25}


def test_granite_4_without_mamba_layers_or_experts_is_a_plain_granite(converted):
    weights = random_weights()
    plain = {
        name: tensor.data.tobytes()
        for name, tensor in tensors_of(converted(config={"architectures": ["GraniteForCausalLM"]})).items()
    }
    gate, up, down = (
        weights.pop(f"model.layers.0.mlp.{part}_proj.weight") for part in ("gate", "up", "down")
    )
    weights["model.layers.0.shared_mlp.input_linear.weight"] = np.concatenate([gate, up])
    weights["model.layers.0.shared_mlp.output_linear.weight"] = down
    config = {
        "architectures": ["GraniteMoeHybridForCausalLM"],
        "layer_types": ["attention"],
        "num_local_experts": 0,
        "intermediate_size": 8,
        "shared_intermediate_size": len(gate),
    }
    for positions, rotates in (("rope", True), ("nope", False)):
        output = converted(weights=weights, config=config | {"position_embedding_type": positions})
        assert {name: tensor.data.tobytes() for name, tensor in tensors_of(output).items()} == plain
        assert read_metadata(output)["granite.rope.scaling.finetuned"] == rotates
    for key, value in (("layer_types", ["mamba"]), ("num_local_experts", 4)):
        with pytest.raises(PacklaneError, match=key):
            converted(weights=weights, config=config | {key: value})


def test_the_length_at_which_sentence_transformers_cuts_is_written(converted):
    output = converted(files=MEAN_POOLING | {"sentence_bert_config.json": {"max_seq_length": 96}})
    assert load(read_metadata(output)).settings.max_length == 96


def test_llama3_scaling_becomes_a_divisor_per_frequency(converted):
    scaling = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64}
    divisors = tensors_of(converted(config={"rope_scaling": scaling}))["rope_freqs.weight"].data
    # The wavelengths are 6.3, 13.7, 29.7, 64.6, ...: only the third lies between 64 / 4 and 64 / 1.
    blend = (64 / (2 * math.pi * 500**0.25) - 1) / 3
    assert divisors == pytest.approx([1, 1, 1 / ((1 - blend) / 8 + blend), 8, 8, 8, 8, 8])


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"weight_type": "IQ1_S"}, "'IQ1_S'; the types are F32, F16, BF16, Q8_0"),
        ({"config": {"architectures": ["MambaForCausalLM"]}}, "architectures.*MambaForCausalLM"),
        ({"config": {"hidden_act": "gelu"}}, "hidden_act = 'gelu'"),
        ({"config": {"quantization_config": {"bits": 4}}}, "quantization_config"),
        ({"config": {"rope_scaling": {"type": "dynamic"}}}, "'dynamic' is not supported"),
        ({"config": {"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 0.7}}}, "mscale = 0.7"),
        ({"config": {"hidden_size": None}}, r"config\.json: hidden_size is missing"),
        ({"config": {"num_attention_heads": 0}}, "num_attention_heads must be between"),
        ({"config": {"num_key_value_heads": 3}}, r"k_proj\.weight has shape \[32, 64\]"),
        ({"config": {"num_hidden_layers": 10**9}}, "num_hidden_layers must be between 1 and 1024"),
        ({"config": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor is not supported"),
        ({"config": {"rope_scaling": {"factor": 2}, "rope_parameters": {}}}, "differs from rope_parameters"),
        ({"weights": random_weights() | {"norm.weight": np.ones(64, "f")}}, r"norm\.weight is also in"),
        (
            {"shards": 2, "files": {"model.safetensors.index.json": {"weight_map": {"x": "../other"}}}},
            "x must be a plain file name",
        ),
        ({"config": {"mlp_bias": True}}, r"gate_proj\.bias is missing"),
        ({"weights": random_weights() | {"model.extra": np.ones(1, "f")}}, r"model\.extra is not part of"),
        ({"weights": random_weights() | {"model.norm.weight": np.ones(64, "b")}}, "has type I8"),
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


def test_a_full_disk_leaves_the_previous_output_even_if_only_the_last_byte_is_lost(converted, tmp_path):
    size = converted("F32").stat().st_size
    output = converted("Q8_0")
    before = output.read_bytes()
    for room in (1000, size // 2, size - 1):
        with disk_full_after(room), pytest.raises(PacklaneError, match=r"1\.gguf: cannot be written"):
            convert(tmp_path / "checkpoint", output, Recipe("F32"))
        assert list(output.parent.iterdir()) == [output] and output.read_bytes() == before


def test_a_kill_halfway_leaves_the_previous_output(converted, tmp_path):
    output = converted("Q8_0")
    before = output.read_bytes()
    script = (
        "import pathlib, signal, sys; from packlane._convert import Recipe, convert, encoder;"
        "encoder._check_range = lambda *_: signal.raise_signal(signal.SIGKILL);"
        "convert(*map(pathlib.Path, sys.argv[1:]), Recipe('F32'))"
    )
    child = subprocess.run([sys.executable, "-c", script, tmp_path / "checkpoint", output], timeout=120)
    assert child.returncode == -signal.SIGKILL
    assert list(output.parent.glob("*.gguf")) == [output] and output.read_bytes() == before


def test_a_file_of_another_kind_is_not_replaced(tmp_path):
    weights = write_checkpoint(tmp_path) / "model.safetensors"
    before = weights.read_bytes()
    with pytest.raises(PacklaneError, match="is not a GGUF file"):
        convert(tmp_path, weights)
    assert weights.read_bytes() == before


def test_a_folder_with_spaces_and_accents_names_the_model(tmp_path):
    convert(write_checkpoint(tmp_path / "mon modèle", shards=2), tmp_path / "模型.gguf")
    assert read_metadata(tmp_path / "模型.gguf")["general.name"] == "mon modèle"


def test_large_tensors_are_held_one_at_a_time_and_never_widened_whole(tmp_path):
    wide = 2**17 + 32
    ramp = (np.arange(wide * WIDTH, dtype=np.int32) % 251).astype(ml_dtypes.bfloat16)
    shapes = {"gate": (wide, WIDTH), "up": (wide, WIDTH), "down": (WIDTH, wide)}
    large = {f"model.layers.0.mlp.{part}_proj.weight": ramp.reshape(shape) for part, shape in shapes.items()}
    write_checkpoint(tmp_path, config={"intermediate_size": wide}, weights=random_weights() | large)
    tracemalloc.start()
    try:
        convert(tmp_path, tmp_path / "model.gguf", Recipe("F32"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert ramp.nbytes < peak < 2 * ramp.nbytes
    written = tensors_of(tmp_path / "model.gguf")
    for part in shapes:
        assert np.array_equal(written[f"blk.0.ffn_{part}.weight"].data.ravel(), ramp)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (MEAN_POOLING["1_Pooling/config.json"], gguf.PoolingType.MEAN),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, gguf.PoolingType.CLS),
        ({"pooling_mode": "lasttoken"}, gguf.PoolingType.LAST),
    ],
)
def test_pooling_comes_from_sentence_transformers(converted, settings, expected):
    output = converted(files=MEAN_POOLING | {"1_Pooling/config.json": settings})
    assert read_metadata(output)["llama.pooling_type"] == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "max_tokens'] is not supported"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "mean"]}}, "'mean'] is not supported"),
        ({"modules.json": [*MODULES, {"type": "sentence_transformers.models.Dense"}]}, "Dense' is not"),
        ({"modules.json": {}}, "expected a list"),
    ],
)
def test_other_steps_after_the_model_are_refused(converted, files, message):
    with pytest.raises(PacklaneError, match=message):
        converted(files=MEAN_POOLING | files)
