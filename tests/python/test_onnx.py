"""Importing ONNX. Its own node tests and onnxruntime give the expected values."""

import json
import random
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from cli_support import error_of, output_of, rms
from onnx import TensorProto, helper, numpy_helper
from target_support import manifest_of

import packlane
from packlane import PacklaneError, ops
from packlane._onnx import trace_file
from packlane._onnx.call import CONVERTERS
from packlane._onnx.importer import Importer
from packlane._onnx.values import Traced
from tools.oracle import onnx_cases

RANDOM = np.random.default_rng(0)
PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
node = helper.make_node


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model_of(nodes, weights, shape, opset=21, outputs=("y",), input_type=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", input_type, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def saved(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def in_onnxruntime(model, x):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, {"x": x})


def eagerly(model, x):
    return [result.numpy() for result in Importer(model).run({"x": Traced(ops.Tensor(x), x.dtype)})]


@pytest.fixture(scope="module")
def node_cases():
    cases = list(onnx_cases.node_cases())
    return cases, onnx_cases.passing_cases(cases)


def test_onnxs_node_tests_pass_for_every_op_that_the_docs_list(node_cases):
    cases, passed = node_cases
    listed = set(re.findall(r"\w+", PAGE.partition("<!-- ops -->")[2].partition("<!-- end -->")[0]))
    assert listed == {case.op for case in passed} == CONVERTERS.keys() - {"com.microsoft.MatMulNBits"}
    assert f"{len(passed)} of its {len(cases)} node tests" in PAGE


@pytest.mark.slow
def test_the_node_tests_pass_compiled_too(node_cases, tmp_path):
    onnx_cases.check_compiled(node_cases[1], tmp_path / "bundle")


def dequantized(dtype, shape, scales, points, **attributes):
    limits = ml_dtypes.iinfo(dtype)
    weights = {"codes": RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype), "scales": scales}
    if points:
        weights["points"] = RANDOM.integers(limits.min, limits.max + 1, scales.shape).astype(dtype)
    return [
        node("DequantizeLinear", list(weights), ["w"], **attributes),
        node("MatMul", ["x", "w"], ["y"]),
    ], weights


def n_bits(bits, block, points):
    blocks = -(-72 // block)
    weights = {
        "codes": RANDOM.integers(0, 256, (20, blocks, block * bits // 8), np.uint8),
        "scales": noise(20 * blocks),
    }
    if points:
        weights["points"] = RANDOM.integers(0, 256, 20 * -(-blocks * bits // 8), np.uint8)
    settings = {"K": 72, "N": 20, "bits": bits, "block_size": block}
    return [node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **settings)], weights


HALVES = np.abs(noise(3, 20)).astype(np.float16).astype("f")
QUANTIZED = {
    "int8 for the tensor": ("Q8_Z", *dequantized(np.int8, (72, 20), np.float32(0.013), False)),
    "uint8 for each column": ("Q8_Z", *dequantized(np.uint8, (72, 20), np.abs(noise(20)), True, axis=1)),
    "int8 with f16 scales": ("Q8_0", *dequantized(np.int8, (72, 20), HALVES[0], False, axis=1)),
    "int4 in blocks": ("Q4_0", *dequantized(ml_dtypes.int4, (72, 20), HALVES, False, axis=0, block_size=32)),
    "uint4 in blocks": (
        "Q4_Z",
        *dequantized(ml_dtypes.uint4, (72, 20), noise(2, 20), True, axis=0, block_size=64),
    ),
    "4 bits": ("Q4_Z", *n_bits(4, 32, False)),
    "4 bits with zero points": ("Q4_Z", *n_bits(4, 64, True)),
    "8 bits with zero points": ("Q8_Z", *n_bits(8, 32, True)),
    "blocks of 16": ("F32", *n_bits(4, 16, True)),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_weight_stays_packed_bit_for_bit(name, tmp_path):
    encoding, nodes, weights = QUANTIZED[name]
    # The product with the identity is the weight itself.
    model, identity = model_of(nodes, weights, [72, 72]), np.eye(72, dtype="f")
    assert np.array_equal(eagerly(model, identity)[0], in_onnxruntime(model, identity)[0])
    manifest = manifest_of(packlane.compile(saved(model, tmp_path), tmp_path / "bundle", emit="mlir"))
    assert [tensor["encoding"] for tensor in manifest["tensors"].values()] == [encoding]
    assert ["becomes floats" in line for line in manifest["report"]] == [True] * (encoding == "F32")


@pytest.mark.parametrize("target", ["host", "stablehlo"])
def test_quantized_filters_tables_and_matrices_run_packed(target, tmp_path):
    weights = {
        "table": RANDOM.integers(0, 256, (50, 40), np.uint8),
        "filters": RANDOM.integers(-128, 128, (16, 3, 5), np.int8),
        "scale": np.float32(0.01),
        "point": np.uint8(131),
        "scales": np.abs(noise(16)) / 100,
    }
    nodes = [
        node("DequantizeLinear", ["table", "scale", "point"], ["t"]),
        node("DequantizeLinear", ["filters", "scales"], ["f"], axis=0),
        node("Gather", ["t", "x"], ["rows"]),
        node("Conv", ["rows", "f"], ["mixed"], pads=[1, 3]),
        node("Transpose", ["t"], ["head"]),
        node("MatMul", ["mixed", "head"], ["y"]),
    ]
    model, x = (
        model_of(nodes, weights, [2, 3], input_type=TensorProto.INT64),
        np.array([[0, 49, -2], [7, 7, 1]]),
    )
    bundle = packlane.compile(saved(model, tmp_path), tmp_path / "bundle", target=target, strict=True)
    assert {name.partition(".")[0] for name in manifest_of(bundle)["tensors"]} == {"table", "filters"}
    (expected,) = in_onnxruntime(model, x)
    assert rms(packlane.load_program(bundle)(x=x)[0] - expected) < 0.02 * rms(expected)


def transformer_layer():
    """As PyTorch exports one for opset 11: with shape arithmetic, and its norm and GELU spelled out."""
    weights = {name: noise(64, 64) / 8 for name in "qkv"} | {
        "gain": noise(64),
        "bias": noise(64),
        "mask": noise(1, 1, 1, 5),
    }
    numbers = {"two": 2, "epsilon": 1e-5, "root": 2**0.5, "one": 1, "half": 0.5, "four": 4}
    weights |= {name: np.float32(number) for name, number in numbers.items()}
    weights |= {"first": np.array([0, 1]), "heads": np.array([4, -1]), "yes": np.array(True)}
    branch = helper.make_graph(
        [node("Identity", ["g4"], ["same"])], "branch", [], [helper.make_empty_tensor_value_info("same")]
    )
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["leading"]),
        node("Concat", ["leading", "heads"], ["split"], axis=0),
        node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("Pow", ["centred", "two"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], axes=[2]),
        node("Add", ["variance", "epsilon"], ["n1"]),
        node("Sqrt", ["n1"], ["n2"]),
        node("Div", ["centred", "n2"], ["n3"]),
        node("Mul", ["gain", "n3"], ["n4"]),
        node("Add", ["n4", "bias"], ["normed"]),
    ]
    for name, axes in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            node("MatMul", ["normed", name], [name + "1"]),
            node("Reshape", [name + "1", "split"], [name + "2"]),
            node("Transpose", [name + "2"], [name + "3"], perm=axes),
        ]
    nodes += [
        node("MatMul", ["q3", "k3"], ["s1"]),
        node("Div", ["s1", "four"], ["s2"]),
        node("Add", ["s2", "mask"], ["s3"]),
        node("Softmax", ["s3"], ["s4"], axis=3),
        node("MatMul", ["s4", "v3"], ["mixed"]),
        node("Div", ["mixed", "root"], ["g1"]),
        node("Erf", ["g1"], ["g2"]),
        node("Add", ["g2", "one"], ["g3"]),
        node("Mul", ["mixed", "g3"], ["g4"]),
        node("If", ["yes"], ["g5"], then_branch=branch, else_branch=branch),
        node("Mul", ["g5", "half"], ["y"]),
        # Without an axis, this opset takes the softmax of all axes but the first together.
        node("Softmax", ["s3"], ["flat"]),
        node("MatMul", ["flat", "v3"], ["z"]),
    ]
    return model_of(nodes, weights, ["batch", "tokens", 64], 11, ("y", "z"))


def test_an_exported_layer_is_folded_fused_and_quantized(tmp_path):
    model, x, bundle = transformer_layer(), noise(2, 5, 64), tmp_path / "bundle"
    expected = in_onnxruntime(model, x)
    for actual, wanted in zip(eagerly(model, x), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)
    path = saved(model, tmp_path, save_as_external_data=True, location="weights.bin")
    output_of(
        "compile", "-m", path, "--shape", "batch=2", "--shape", "tokens=5", "--type", "Q8_0", "-o", bundle
    )
    names = [step.get("op") for step in json.loads((bundle / "program.json").read_text())[0]["nodes"]]
    assert [names.count(name) for name in ("linear", "dense_attention", "sqrt")] == [1, 1, 0]
    for actual, wanted in zip(packlane.load_program(bundle)(x=x), expected, strict=True):
        assert rms(actual - wanted) < 0.04 * rms(wanted)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "the shape of input 'x' is open (batchxtokensx64); give its sizes with --shape x="),
        (["x=2x5x63"], "so it cannot be [2, 5, 63]"),
        (["y=2"], "but the inputs are x=batchxtokensx64"),
        (["x=big"], "--shape takes a name and sizes"),
    ],
)
def test_a_shape_that_is_open_or_wrong_is_named(shapes, message, tmp_path):
    path = saved(transformer_layer(), tmp_path)
    assert message in error_of(
        "compile", "-m", path, *(f"--shape={one}" for one in shapes), "-o", tmp_path / "bundle"
    )
    assert list(tmp_path.iterdir()) == [path]


def test_all_unsupported_ops_are_listed_but_not_those_of_constants(tmp_path):
    nodes = [
        node("Asin", ["w"], ["folded"]),
        node("NonZero", ["x"], ["a"]),
        node("Det", ["x"], ["b"]),
        node("Attention", ["x"], ["y"], domain="com.microsoft"),
    ]
    with pytest.raises(
        PacklaneError, match=r"onnx: these ops are not supported: Det, NonZero, com\.microsoft\.Attention$"
    ):
        trace_file(saved(model_of(nodes, {"w": noise(2)}, [2, 2]), tmp_path), {})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            [node("Add", ["x", "missing"], ["y"], "sum")],
            r"node 'sum' \(Add\): nothing defines the value 'missing'",
        ),
        ([node("Add", ["x"], ["y"])], "input size 1"),
        ([node("MatMul", ["x", "w"], ["y"])], "cannot multiply"),
        (
            [node("Cast", ["x"], ["s"], to=7), node("Reshape", ["w", "s"], ["y"])],
            "must be known when the model is compiled",
        ),
        ([node("ConstantOfShape", ["huge"], ["y"])], "above the limit"),
        ([node("Relu", ["x"], ["x"])], "defined twice"),
    ],
)
def test_a_malformed_node_is_named(nodes, message, tmp_path):
    weights = {"w": noise(3, 3), "huge": np.array([2**20, 2**20])}
    with pytest.raises(PacklaneError, match=message):
        trace_file(saved(model_of(nodes, weights, [2]), tmp_path), {})


def test_a_damaged_file_is_imported_or_refused_with_a_message(tmp_path):
    nodes, weights = n_bits(4, 64, True)
    layer = transformer_layer()
    for tensor in layer.graph.initializer[:3]:
        tensor.CopyFrom(numpy_helper.from_array(np.zeros((64, 4), np.float16), tensor.name))
    chance, path, refusals = random.Random(0), tmp_path / "model.onnx", 0
    for whole in [layer.SerializeToString(), model_of(nodes, weights, [2, 5, 72]).SerializeToString()] * 150:
        damaged = bytearray(whole[: chance.choice([len(whole)] * 9 + [chance.randrange(1, len(whole))])])
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 2, 127, 255, chance.randrange(256)])
        path.write_bytes(damaged)
        try:
            trace_file(path, {"x": [2, 5, 64 if len(whole) > 2500 else 72]})
        except PacklaneError as error:
            assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
            refusals += 1
    assert 30 < refusals < 290


def test_external_data_must_lie_whole_in_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = model_of([node("Add", ["x", "w"], ["y"])], {"w": noise(4)}, [4])
    for file in (tmp_path / "secret", folder / "short"):
        file.write_bytes(bytes(16 if file.name == "secret" else 15))
    (folder / "link").symlink_to(tmp_path / "secret")
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="length", value="16")
    location = weight.external_data.add(key="location")
    outside = dict.fromkeys(
        ["../secret", str(tmp_path / "secret"), "link"], "lies outside the model's folder"
    )
    for location.value, message in (outside | {"short": "is truncated", "absent": "is missing"}).items():
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(PacklaneError, match=f"of tensor 'w' {message}"):
            packlane.compile(folder / "model.onnx", tmp_path / "bundle")
        assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "secret"]
