"""The encoders, and `packlane quantize`. The `gguf` package decodes what they write."""

import struct

import gguf
import numpy as np
import pytest
from cli_support import error_of, output_of, rms
from convert_support import random_weights, tensors_of, write_checkpoint
from gguf_support import write_gguf
from tokenizer_support import read_metadata

import packlane
from packlane import PacklaneError, ops
from packlane._convert import convert
from packlane._convert.encoder import Recipe
from packlane._convert.mixes import choose_types
from packlane._convert.quantize import quantize
from tools.generated_models import GeneratedModel, write_model

# The relative error of ggml's own encoders on `NORMAL`, from ggml_quantize_chunk of the pinned llama.cpp.
GGML_ERRORS = {
    "Q8_0": 0.005364,
    "Q4_0": 0.08629,
    "Q4_1": 0.07807,
    "Q5_0": 0.04275,
    "Q5_1": 0.03804,
    "Q2_K": 0.2956,
    "Q3_K": 0.1518,
    "Q4_K": 0.07123,
    "Q5_K": 0.03633,
    "Q6_K": 0.01774,
    "IQ4_NL": 0.07632,
    "IQ4_XS": 0.07685,
    "MXFP4": 0.1148,
}
NORMAL = np.random.default_rng(0).normal(size=(64, 512)).astype(np.float32)
UP = "blk.0.ffn_up.weight"


def decoded(weight, name):
    stored = weight._core.stored_bytes().view(np.uint8).reshape(weight.shape[0], -1)
    return gguf.dequantize(stored, gguf.GGMLQuantizationType[name])


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    path = tmp_path_factory.mktemp("quantize") / "model.gguf"
    write_model(GeneratedModel(layers=1, width=256, feed_forward_width=96, weight_type="F16"), path)
    return path


def write_floats(path, keys, tensors, architecture="llama"):
    arrays = {name: np.asarray(values, np.float32) for name, values in tensors.items()}
    return write_gguf(path, {"general.architecture": architecture, **keys}, arrays)


def write_adapter(path, tensors, architecture="llama", **keys):
    usual = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 8.0}
    return write_floats(path, usual | keys, tensors, architecture)


def old_imatrix(name, values):
    entry = struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 2, len(values))
    return (
        struct.pack("<i", 1)
        + entry
        + (2 * values).astype("<f4").tobytes()
        + struct.pack("<ii4s", 2, 4, b"text")
    )


@pytest.mark.parametrize("name", GGML_ERRORS)
def test_an_encoder_is_at_least_as_close_as_ggmls(name):
    assert rms(decoded(ops.quantize(NORMAL, name), name) - NORMAL) <= GGML_ERRORS[name] * 1.001


@pytest.mark.parametrize("name", GGML_ERRORS)
def test_an_encoder_takes_zeros_constants_outliers_and_any_magnitude(name):
    rows = np.stack(
        [
            np.zeros(512),
            np.full(512, 3),
            np.full(512, -3),
            NORMAL[0] * 1e-38,
            NORMAL[1] * 1e4,
            np.abs(NORMAL[2]),
            NORMAL[3],
        ]
    ).astype("f")
    rows[-1, 7] = 500
    errors = np.abs(decoded(ops.quantize(rows, name), name) - rows).max(axis=1)
    assert (errors <= 0.45 * np.abs(rows).max(axis=1) + 1e-30).all() and (errors[1:3] < 0.01).all()
    with pytest.raises(PacklaneError, match="NaN"):
        ops.quantize(rows * np.nan, name)


@pytest.mark.parametrize("name", sorted({*GGML_ERRORS} - {"Q8_0"}))
def test_importance_moves_the_error_to_other_columns(name):
    importance = np.where(np.arange(512) % 8 == 0, 100, 1)
    plain, weighted = (
        decoded(ops.quantize(NORMAL, name, importance=given), name) for given in ((), importance)
    )
    assert rms((weighted - NORMAL)[:, ::8]) < 0.98 * rms((plain - NORMAL)[:, ::8])


def test_q8_0_has_the_bytes_of_the_gguf_package_and_q8_row_one_scale_a_row():
    def blocks(name):
        return ops.quantize(NORMAL, name)._core.stored_bytes().view(np.uint8).reshape(64, -1, 34)

    assert blocks("Q8_0").tobytes() == gguf.quantize(NORMAL, gguf.GGMLQuantizationType.Q8_0).tobytes()
    scales = blocks("q8_row")[..., :2].copy().view(np.float16)[..., 0]
    assert (scales == scales[:, :1]).all()
    assert (np.abs(ops.quantize(NORMAL, "Q8_ROW").numpy() - NORMAL) <= 0.57 * scales[:, :1]).all()


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ("Q4_0", {"Q8_0": 1, "Q4_0": 210}),
        ("Q2_K", {"Q8_0": 1, "Q4_0": 180, "Q3_K": 30}),
        ("Q3_K_M", {"Q8_0": 1, "Q4_0": 120, "Q5_0": 58, "Q5_1": 2, "Q5_K": 1, "Q4_K": 29}),
        ("Q3_K_L", {"Q8_0": 1, "Q4_0": 120, "Q5_1": 60, "Q5_K": 30}),
        ("Q4_K_S", {"Q8_0": 1, "Q5_0": 176, "Q5_1": 4, "Q5_K": 3, "Q4_K": 27}),
        ("Q4_K_M", {"Q8_0": 15, "Q5_0": 166, "Q6_K": 14, "Q4_K": 16}),
        ("Q5_K_M", {"Q8_0": 15, "Q5_1": 166, "Q6_K": 14, "Q5_K": 16}),
        ("Q6_K", {"Q8_0": 181, "Q6_K": 30}),
        ("IQ4_XS", {"Q8_0": 1, "IQ4_NL": 180, "Q5_K": 3, "IQ4_XS": 27}),
    ],
)
def test_a_mix_has_llama_quantizes_types(mix, expected):
    """For SmolLM2-135M, whose rows of 576 fall back to smaller blocks."""
    parts = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up"], 576) | {
        "ffn_down": 1536
    }
    rows = {f"blk.{layer}.{part}.weight": size for layer in range(30) for part, size in parts.items()}
    keys = {"block_count": 30, "attention.head_count": 9, "attention.head_count_kv": 3}
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in keys.items()}
    types = list(
        choose_types(mix, metadata, rows | {"token_embd.weight": 576}, has_importance=False).values()
    )
    assert {name: types.count(name) for name in types} == expected


def test_a_quantized_file_keeps_its_keys_and_runs(floats, tmp_path):
    output = tmp_path / "out.gguf"
    output_of("quantize", "-m", floats, "--type", "q5_k", "-o", output)
    before, after = (gguf.GGUFReader(path).fields for path in (floats, output))
    for key in (key for key in before if not key.startswith("GGUF.") and key != "general.file_type"):
        assert (after[key].types, after[key].contents()) == (before[key].types, before[key].contents())
    assert after["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q5_K_M
    written = tensors_of(output)
    types = [
        written[f"blk.0.{part}.weight"].tensor_type.name
        for part in ("ffn_up", "ffn_down", "attn_v", "attn_norm")
    ]
    assert types == ["Q5_K", "Q8_0", "Q6_K", "F32"]
    for name, tensor in tensors_of(floats).items():
        assert rms(values_of(written[name]) - values_of(tensor)) <= 0.04 * rms(values_of(tensor))
    expected, actual = (packlane.load(path).logits([1, 2, 3]) for path in (floats, output))
    assert rms(actual - expected) < 0.15 * rms(expected)


def test_threads_change_no_byte_and_requantizing_must_be_asked_for(floats, tmp_path):
    for threads in (1, 3):
        quantize(floats, tmp_path / f"{threads}.gguf", Recipe("Q4_K_S", threads=threads))
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()
    again = ["quantize", "-m", tmp_path / "1.gguf", "--type", "Q4_0", "-o", tmp_path / "again.gguf"]
    assert "give --allow-requantize" in error_of(*again)
    assert not (tmp_path / "again.gguf").exists()
    output_of(*again, "--allow-requantize")
    assert tensors_of(tmp_path / "again.gguf")[UP].tensor_type.name == "Q4_0"
    with pytest.raises(PacklaneError, match="is also an input"):
        quantize(floats, floats, Recipe())


def test_both_formats_of_an_importance_matrix_give_the_same_weights(floats, tmp_path):
    importance = np.random.default_rng(1).exponential(size=256).astype("f")
    (tmp_path / "old.dat").write_bytes(old_imatrix(UP, importance))
    write_floats(tmp_path / "new.gguf", {}, {f"{UP}.in_sum2": importance[None] * 4, f"{UP}.counts": [[4]]})
    expected = ops.quantize(values_of(tensors_of(floats)[UP]), "Q3_K", importance=importance).numpy()
    for name in ("old.dat", "new.gguf"):
        quantize(floats, tmp_path / "out.gguf", Recipe("Q3_K_S", tmp_path / name))
        assert np.array_equal(values_of(tensors_of(tmp_path / "out.gguf")[UP]), expected)
        assert read_metadata(tmp_path / "out.gguf")["quantize.imatrix.file"] == name


def test_without_an_importance_matrix_columns_of_small_weights_are_kept_closer(tmp_path):
    values = np.random.default_rng(3).normal(size=(64, 256)).astype("f")
    values[:, ::32] *= 0.2
    quantize(write_floats(tmp_path / "in.gguf", {}, {UP: values}), tmp_path / "out.gguf", Recipe("Q5_1"))
    guessed, plain = values_of(tensors_of(tmp_path / "out.gguf")[UP]), ops.quantize(values, "Q5_1").numpy()
    assert rms((guessed - values)[:, ::32]) < 0.5 * rms((plain - values)[:, ::32])
    assert rms(guessed - values) < 1.3 * rms(plain - values)


def test_a_bad_importance_matrix_is_named_and_leaves_nothing(floats, tmp_path):
    ones, path = np.ones(256), tmp_path / "imatrix"
    whole = write_floats(path, {}, {f"{UP}.in_sum2": ones[None], f"{UP}.counts": [[1]]}).read_bytes()
    for contents, message in [
        *((old_imatrix(UP, ones)[:size], "truncated") for size in (0, 3, 10, 500, -2)),
        (whole[:-300], "truncated"),
        (b"some text, and no matrix", "no importance matrix"),
        (old_imatrix(UP, ones[:64]), "made for another model"),
        (old_imatrix("other", ones), "for any tensor of this model"),
        (old_imatrix(UP, ones * np.nan), "not all finite"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(PacklaneError, match=f"imatrix: .*{message}"):
            quantize(floats, tmp_path / "out.gguf", Recipe("Q4_0", path))
        assert list(tmp_path.iterdir()) == [path]


def test_adapters_are_merged_by_quantize_and_by_convert(tmp_path):
    random, checkpoint = np.random.default_rng(2), write_checkpoint(tmp_path / "checkpoint")
    a, b, rows, columns = (random.normal(size=shape) for shape in ((4, 64), (40, 4), (271, 2), (64, 2)))
    pairs = {
        f"{UP}.lora_a": a,
        f"{UP}.lora_b": b,
        "token_embd.weight.lora_a": rows,
        "token_embd.weight.lora_b": columns,
    }
    recipe = Recipe("F32", loras=[write_adapter(tmp_path / "lora.gguf", pairs)] * 2)
    convert(checkpoint, tmp_path / "converted.gguf", recipe)
    convert(checkpoint, tmp_path / "base.gguf", Recipe("BF16"))
    quantize(tmp_path / "base.gguf", tmp_path / "merged.gguf", recipe)
    base = {name: values.astype("f") for name, values in random_weights().items()}
    for tensors in map(tensors_of, (tmp_path / "converted.gguf", tmp_path / "merged.gguf")):
        np.testing.assert_allclose(
            tensors[UP].data, base["model.layers.0.mlp.up_proj.weight"] + 2 * 8 / 4 * b @ a, atol=1e-4
        )
        embedding = base["model.embed_tokens.weight"] + 2 * 8 / 2 * rows @ columns.T
        np.testing.assert_allclose(tensors["token_embd.weight"].data, embedding, atol=1e-4)


def test_each_expert_has_its_own_importance_and_factors(tmp_path):
    name, random = "blk.0.ffn_up_exps.weight", np.random.default_rng(3)
    stack, a, b = (random.normal(size=shape).astype("f") for shape in ((3, 5, 32), (3, 2, 32), (3, 5, 2)))
    importance = random.exponential(size=(3, 32)).astype("f")
    write_floats(tmp_path / "imatrix", {}, {f"{name}.in_sum2": importance, f"{name}.counts": [[1], [1], [0]]})
    adapter = write_adapter(
        tmp_path / "lora", {f"{name}.lora_a": a, f"{name}.lora_b": b}, **{"adapter.lora.alpha": 0.0}
    )
    quantize(
        write_floats(tmp_path / "in", {}, {name: stack}),
        tmp_path / "out",
        Recipe("Q4_1", tmp_path / "imatrix", [adapter]),
    )
    for expert, weights in enumerate([*importance[:2], np.ones(32)]):
        expected = ops.quantize(stack[expert] + b[expert] @ a[expert], "Q4_1", importance=weights)
        assert np.array_equal(values_of(tensors_of(tmp_path / "out")[name])[expert], expected)


PAIR = {f"{UP}.lora_a": np.ones((2, 256)), f"{UP}.lora_b": np.ones((96, 2))}


@pytest.mark.parametrize(
    ("tensors", "keys", "message"),
    [
        (PAIR, {"general.type": "model"}, "is no LoRA adapter"),
        (PAIR, {"architecture": "qwen2"}, "is for the architecture 'qwen2'"),
        (PAIR, {"adapter.alora.invocation_tokens": [1]}, "cannot be merged"),
        (PAIR | {"output_norm.weight": np.ones(256)}, {}, "no part of a LoRA pair"),
        (PAIR | {f"{UP}.lora_b": np.ones((95, 2))}, {}, "do not fit tensor"),
        ({f"{UP}.lora_a": np.ones((2, 256))}, {}, "lora_b' is missing"),
        ({"other.lora_a": np.ones((2, 2))}, {}, "which the model lacks"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(floats, tmp_path, tensors, keys, message):
    adapter = write_adapter(tmp_path / "lora.gguf", tensors, **keys)
    with pytest.raises(PacklaneError, match=rf"lora\.gguf: .*{message}"):
        quantize(floats, tmp_path / "out.gguf", Recipe(loras=[adapter]))
    assert list(tmp_path.iterdir()) == [adapter]
