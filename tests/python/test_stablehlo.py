"""The target `stablehlo`: typed weights, and portable artifacts that other programs run."""

import json
import re

import gguf
import iree.runtime
import jax
import ml_dtypes
import numpy as np
import pytest
from cli_support import output_of, rms
from gguf_support import write_gguf
from jax.extend import backend
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir
from target_support import manifest_of

import packlane
from packlane import PacklaneError, _core, ops
from tools.generated_models import GeneratedModel, write_model
from tools.random_tensors import RandomStream, random_matrix

TYPES = {"i4": ml_dtypes.int4, "i8": np.int8, "i32": np.int32, "f16": np.float16, "f32": np.float32}


class Artifact:
    """One entry point, from its file and the archive alone."""

    def __init__(self, bundle, name):
        self.bytes = (bundle / "stablehlo" / f"{name}.mlirbc").read_bytes()
        self.context = mlir.make_ir_context()
        self.module = stablehlo.deserialize_portable_artifact(self.context, self.bytes)
        self.text = str(self.module)
        if "!quant.uniform" in self.text:
            stablehlo.register_stablehlo_passes()
            passes = "func.func(stablehlo-legalize-quant-to-math,chlo-legalize-to-stablehlo,canonicalize)"
            passmanager.PassManager.parse(f"builtin.module({passes})", self.context).run(
                self.module.operation
            )
            self.bytes = stablehlo.serialize_portable_artifact_str(
                str(self.module), stablehlo.get_current_version()
            )
        (self.main,) = (
            op
            for op in self.module.body.operations
            if isinstance(op, func.FuncOp) and op.sym_visibility is None
        )
        self.index = iree.runtime.ParameterIndex()
        self.index.load(str(bundle / "model.irpa"), format="irpa")

    def arguments(self, inputs):
        weights, arguments = dict(self.index.items()), list(inputs)
        for kind, attributes in list(zip(self.main.type.inputs, self.main.arg_attrs, strict=True))[
            len(inputs) :
        ]:
            dtype = TYPES[str(kind.element_type)]
            if "packlane.state" in attributes:
                arguments.append(np.zeros(kind.shape, dtype))
                continue
            stored = np.array(weights[attributes["packlane.parameter"].value].file_view, np.uint8)
            if dtype == ml_dtypes.int4:
                stored = np.stack([stored & 15, stored >> 4], axis=-1)
            arguments.append(stored.view(dtype).reshape(kind.shape))
        return arguments

    def on_xla(self, *inputs):
        compiled = backend.get_backend().compile_and_load(
            self.bytes, jax.devices()[:1], backend.get_compile_options(1, 1)
        )
        return np.asarray(compiled.execute(list(map(jax.device_put, self.arguments(inputs))))[0])

    def interpreted(self, *inputs):
        with self.context, ir.Location.unknown():
            arguments = [
                ir.Attribute.parse(f"dense<{values.astype(int).tolist()}> : {kind}")
                if values.dtype == ml_dtypes.int4
                else ir.DenseElementsAttr.get(values)
                for values, kind in zip(self.arguments(inputs), self.main.type.inputs, strict=True)
            ]
            return np.array(stablehlo.eval_module(self.module, arguments)[0])


def test_a_dense_model_is_plain_stablehlo_that_two_programs_run(tmp_path):
    path = tmp_path / "model.gguf"
    types = {"*.attn_v": "Q8_0", "*.ffn_up": "Q4_1", "*.ffn_down": "IQ4_NL"}
    write_model(
        GeneratedModel(
            layers=1,
            width=32,
            heads=2,
            kv_heads=1,
            feed_forward_width=32,
            vocabulary=40,
            context=16,
            weight_type="Q4_0",
            types=types,
        ),
        path,
    )
    bundle = packlane.compile(path, tmp_path / "bundle", target="stablehlo", strict=True)
    assert {file.stem for file in (bundle / "stablehlo").iterdir()} == {"prefill", "decode", "head"}
    text = (bundle / "model.mlir").read_text()
    assert not re.search(r"util\.|flow\.|while|shift_|bitcast|stablehlo\.(and|or|xor) .*xi(8|32)>", text)
    assert 'tensor<40x32xi4> {packlane.parameter = "token_embd.weight.codes"}' in text
    assert [line.partition(" weights become ")[::2][0] for line in manifest_of(bundle)["report"]] == [
        "IQ4_NL"
    ]

    expected = np.reshape(
        _core.eager_logits(_core.GgufFile(path), _core.CompileOptions(), [5, 3, 8]), (3, -1)
    )
    decode, inputs = Artifact(bundle, "decode"), (np.array([5], np.int32), np.array([0, 1], np.int32))
    assert decode.main.name.value == "main" and decode.bytes[5:21] == b"StableHLO_v1.0.0"
    for logits in (decode.on_xla(*inputs), decode.interpreted(*inputs)):
        assert rms(logits - expected[:1]) < 2e-3 * rms(expected)
    assert rms(packlane.load(bundle).logits([5, 3, 8]) - expected) < 2e-3 * rms(expected)
    plan = json.loads(output_of("plan", "-m", bundle, "--json"))
    assert plan["weights_bytes"] == sum(entry.length for _, entry in decode.index.items())


def test_every_type_keeps_its_values_or_is_named(tmp_path):
    names = [
        entry["name"] for entry in _core.formats() if entry["ggml_id"] is not None and entry["has_kernels"]
    ]
    names = [
        name
        for name in names
        if name in gguf.GGMLQuantizationType.__members__ and not name.endswith(("F16", "F32"))
    ]
    stored = {
        name: (
            random_matrix(RandomStream(name), name, 3, 256, 1).reshape(3, -1),
            gguf.GGMLQuantizationType[name],
        )
        for name in names
    }
    write_gguf(tmp_path / "weights.gguf", {"general.architecture": "none"}, stored)
    file = _core.GgufFile(tmp_path / "weights.gguf")
    weights = {name: ops.Tensor(file.weight(name)) for name in names}
    weights["TernaryPacked"] = ops.quantize(np.ones((3, 255), "f"), "TernaryPacked").named("TernaryPacked")
    with ops.Trace() as trace:
        ids = trace.input("ids", [3], "i32")
        tape = trace.finish(*(ops.gather(weight, ids) for weight in weights.values()))
    bundle = packlane.compile_program(tape, tmp_path / "bundle", target="stablehlo")
    for (name, weight), actual in zip(weights.items(), packlane.load_program(bundle)([2, 0, 1]), strict=True):
        assert np.array_equal(actual, weight.numpy()[[2, 0, 1]]), name

    manifest = manifest_of(bundle)
    codes = {
        name.partition(".")[0]: tensor["encoding"]
        for name, tensor in manifest["tensors"].items()
        if name.endswith(".codes")
    }
    assert codes.keys() == {*names}
    assert {"Q4_0", "Q4_1", "Q4_K", "Q3_K", "Q2_K", "TQ2_0"} < {name for name in codes if codes[name] == "I4"}
    report = {line.split()[0]: line for line in manifest["report"]}
    assert "become floats" in report["TernaryPacked"] and "adds 144 B to their 432 B" in report["Q4_K"]
    assert not {"Q4_0", "Q8_0"} & report.keys()
    with pytest.raises(PacklaneError, match="'TernaryPacked' has no integer codes"):
        packlane.compile_program(tape, tmp_path / "bundle", target="stablehlo", strict=True)


def test_scales_for_each_row_become_a_quantized_type_and_filters_a_convolution(tmp_path):
    random = np.random.default_rng(0)
    x, matrix, filters = (random.normal(size=shape).astype("f") for shape in ((1, 4, 33), (5, 32), (2, 4, 2)))
    rows, packed = (
        ops.quantize(matrix, "Q8_ROW").named("rows"),
        ops.quantize_filters(filters, "Q4_0").named("filters"),
    )

    def network(x):
        return ops.linear(ops.conv1d(x, packed), rows)

    with ops.Trace() as trace:
        tape = trace.finish(network(trace.input("x", x.shape)))
    bundle = packlane.compile_program(tape, tmp_path / "bundle", target="stablehlo")
    main = Artifact(bundle, "main")
    assert "tensor<32x5x!quant.uniform<i8:f32:1, {" in main.text and "stablehlo.convolution" in main.text
    for actual in (main.on_xla(x), main.interpreted(x), packlane.load_program(bundle)(x)[0]):
        np.testing.assert_allclose(actual, network(x), atol=1e-4)
    assert "main: quantized_convolution" in output_of("verify", "-m", bundle)
