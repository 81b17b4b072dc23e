"""Tensor ops in Python, and the bundles of traced programs. NumPy gives the expected values."""

import json

import numpy as np
import pytest
from cli_support import error_of, output_of, rms, slow
from numpy_networks import convolution, softmax
from target_support import manifest_of

import packlane
from packlane import PacklaneError, ops
from packlane.ops import Tensor

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


X, MATRIX, FILTERS, MASK = noise(2, 4, 9, 8), noise(8, 8), noise(6, 2, 3, 2), noise(2, 1, 9, 9)
IDS = RANDOM.integers(0, 4, (2, 3, 9, 8))
TIES = np.array([[1, 5, 5, -np.inf, 5, -np.inf]], np.float32)
LONG = noise(1, 2, 70, 8)
CAUSAL = np.where(np.tri(9, 70, 61, dtype=bool) & ~np.tri(9, 70, 58, dtype=bool), 0, -np.inf).astype("f")

# Each case has a function of a tensor, and what NumPy makes of X.
CASES = {
    "arithmetic": (lambda x: (1 - x * 2) / (MATRIX[0] + 9) + -(x**2), (1 - X * 2) / (MATRIX[0] + 9) - X**2),
    "logic": (lambda x: ~(x > 0) & (x != X[0]) | (x <= -1), ~(X > 0) & (X[0] != X) | (X <= -1)),
    "slices": (lambda x: x[-1, None, 1:, ::4, ..., 6:0:-2], X[-1, None, 1:, ::4, ..., 6:0:-2]),
    "take": (lambda x: ops.take(x, np.array([[2, 0], [8, 1]]), 2), X.take([[2, 0], [8, 1]], 2)),
    "take_along_axis": (lambda x: ops.take_along_axis(x, IDS, 1), np.take_along_axis(X, IDS, 1)),
    "cumsum": (lambda x: ops.cumsum(x, 2), X.cumsum(2)),
    "top_values": (lambda x: ops.top_k(x, 3)[0], np.sort(X)[..., :-4:-1]),
    "top_ties": (lambda x: ops.top_k(x[0, 0, :1, :6] * 0 + TIES, 6)[1], np.argsort(-TIES, kind="stable")),
    "pool_of_a_constant": (
        lambda x: x[0, 0, 0, 0] + ops.average_pool2d(ops.full([1, 1, 2, 2], 3), 2),
        X[:1, :1, :1, :1] + 3,
    ),
    "in_out_matrix": (lambda x: x @ MATRIX, X @ MATRIX),
    "conv2d": (
        lambda x: ops.conv2d(x, FILTERS, (2, 1), 1, (1, 2), groups=2),
        convolution(X, FILTERS, (2, 1), (1, 1), (1, 2)),
    ),
    "filters": (
        lambda x: ops.conv2d(x, ops.quantize_filters(FILTERS, "F32", 2), (2, 1), 1, (1, 2)),
        convolution(X, FILTERS, (2, 1), (1, 1), (1, 2)),
    ),
    "conv1d": (
        lambda x: ops.conv1d(x[:, :2, :, 0], FILTERS[..., 0], 2, 1),
        convolution(X[:, :2, :, :1], FILTERS[..., :1], (2, 1), (1, 0))[..., 0],
    ),
    "attention": (
        lambda x: ops.dot_product_attention(x, x, -x, 0.3, MASK),
        softmax(X @ X.mT * 0.3 + MASK) @ -X,
    ),
    "attention_in_a_window": (
        lambda x: ops.dot_product_attention(x[:1, :2], LONG, LONG[..., :4], 1, CAUSAL),
        softmax(X[:1, :2] @ LONG.mT + CAUSAL) @ LONG[..., :4],
    ),
}


def traced(function, name="main", **inputs):
    with ops.Trace(name) as trace:
        results = function(
            *(trace.input(key, array.shape, Tensor(array).dtype) for key, array in inputs.items())
        )
        return trace.finish(*(results if isinstance(results, list) else [results]))


@pytest.mark.parametrize("name", CASES)
def test_an_op_computes_what_numpy_does(name):
    function, expected = CASES[name]
    np.testing.assert_allclose(function(Tensor(X)), expected, 1e-4, 1e-5, strict=False)


@pytest.mark.parametrize("target", ["host", "stablehlo", *slow("generic", "xla", "vulkan")])
def test_the_ops_compile_and_verify(target, tmp_path):
    tape = traced(lambda x: [function(x) for function, _ in CASES.values()], x=X)
    bundle = packlane.compile_program(tape, tmp_path / "bundle", target=target)
    for (name, (_, expected)), actual in zip(CASES.items(), packlane.load_program(bundle)(x=X), strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, err_msg=name)
    if target != "stablehlo":
        assert "agree with eager execution" in output_of("verify", "-m", bundle)


def test_a_long_top_k_is_a_loop(tmp_path):
    bundle = packlane.compile_program(
        traced(lambda x: ops.top_k(ops.reshape(x, [2, -1]), 70)[1], x=X), tmp_path / "bundle"
    )
    assert "stablehlo.while" in (bundle / "model.mlir").read_text()
    assert np.array_equal(packlane.load_program(bundle)(X)[0], np.argsort(-X.reshape(2, -1))[:, :70])


def test_packed_filters_and_in_out_matrices_go_to_the_kernels(tmp_path):
    image, filters, grouped, matrix = (
        noise(1, 32, 7, 6),
        noise(16, 32, 3, 3),
        noise(16, 16, 1, 3),
        noise(64, 24),
    )
    flat = ops.quantize(filters.reshape(16, -1), "Q5_0").named("flat")
    weights = [
        ops.quantize_filters(filters, "Q4_K").named("filters"),
        ops.quantize_filters(grouped, "Q8_0", groups=2).named("grouped"),
        ops.quantize(matrix, "Q8_0", axis=0).named("in_out"),
    ]

    def network(x):
        # This weight is made inside the trace.
        doubled = ops.quantize(Tensor(matrix).T * 2, "Q8_0").named("doubled")
        rows = ops.reshape(x, [-1, 64])
        return [
            ops.conv2d(x, weights[0], 2, 1),
            ops.conv2d(x, weights[1]),
            ops.conv2d(x, ops.reshape(flat, filters.shape)),
            rows @ weights[2],
            ops.linear(rows, doubled),
        ]

    bundle = packlane.compile_program(traced(network, x=image), tmp_path / "bundle", strict=True)
    manifest = manifest_of(bundle)
    assert manifest["report"] == []
    encodings = {name: tensor["encoding"] for name, tensor in manifest["tensors"].items()}
    assert encodings == {
        "filters": "Q5_0",
        "flat": "Q5_0",
        **dict.fromkeys(["grouped", "in_out", "doubled"], "Q8_0"),
    }
    if manifest["kernels"] == "tuned":
        weights_read = " ".join(work["description"] for work in manifest["kernel_work"].values())
        assert all(shape in weights_read for shape in ("[16, 288]", "[2, 8, 64]", "[24, 64]"))
    product = image.reshape(-1, 64) @ matrix
    expected = [
        convolution(image, filters, (2, 2), (1, 1)),
        convolution(image, grouped),
        convolution(image, filters),
        product,
        2 * product,
    ]
    for actual, wanted in zip(packlane.load_program(bundle)(image), expected, strict=True):
        assert rms(actual - wanted) < 0.06 * rms(wanted)


TABLE, HIDDEN = noise(80, 64), noise(100, 64)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """Two functions with a shared state and a tied table. Rows of 100 are filled up to whole blocks."""
    table, hidden = Tensor(TABLE).named("table"), Tensor(HIDDEN).named("hidden")
    with ops.Trace("add") as trace:
        total = trace.state("total", [64])
        rows = ops.gather(table, trace.input("ids", [3], "i32"))
        trace.update(total, total + ops.reduce_sum(rows, [0]) + trace.input("extra", [100]) @ hidden)
        add = trace.finish()
    with ops.Trace("read") as trace:
        scores = ops.linear(trace.state("total", [64]), table)
        read = trace.finish(scores, ops.argmax(scores), scores > 0, table[0])
    return packlane.compile_program(
        [add, read], tmp_path_factory.mktemp("programs") / "counter", weight_type="q8_0"
    )


def test_functions_share_states_and_quantized_weights(counter):
    program, extra = packlane.load_program(counter), noise(100) / 10
    for _ in range(2):
        assert program.functions["add"]([7, 7, 9], extra=extra.astype(np.float64)) == []
    scores, best, signs, row = program.functions["read"]()
    expected = TABLE @ (2 * (TABLE[[7, 7, 9]].sum(0) + extra @ HIDDEN))
    assert rms(scores - expected) < 0.02 * rms(expected)
    assert best == 7 and np.array_equal(signs, scores > 0) and np.array_equal(row, TABLE[0])
    tensors = {
        name: (tensor["encoding"], tensor["layout"]["shape"])
        for name, tensor in manifest_of(counter)["tensors"].items()
    }
    assert tensors == {
        "hidden": ("Q8_0", [64, 128]),
        "table": ("F32", [80, 64]),
        "table.1": ("Q8_0", [80, 64]),
        "total": ("F32", [64]),
    }


def test_a_program_can_be_inspected_planned_and_verified(counter, tmp_path):
    assert json.loads(output_of("inspect", "-m", counter, "--json"))["metadata"]["add: input ids"] == "i32[3]"
    output_of("inspect", "-m", counter, "--graph", tmp_path / "graph.svg")
    assert "Q8_0" in (tmp_path / "graph.svg").read_text()
    plan = json.loads(output_of("plan", "-m", counter, "--json"))
    assert (plan["weights_bytes"], plan["states_bytes"]) == (
        (64 * 128 + 80 * 64) * 34 // 32 + TABLE.nbytes,
        256,
    )
    assert error_of("plan", "-m", counter, "--budget", "1MB").endswith("over the budget of 1.0 MB")
    assert "read: linear" in output_of("verify", "-m", counter)


def test_verify_finds_a_module_that_computes_something_else(tmp_path):
    for name, op in (("sin", ops.sin), ("cos", ops.cos)):
        packlane.compile_program(traced(op, x=X), tmp_path / name)
    (tmp_path / "cos/model.vmfb").replace(tmp_path / "sin/model.vmfb")
    manifest, other = manifest_of(tmp_path / "sin"), manifest_of(tmp_path / "cos")
    for key in ("files", "fingerprints"):
        manifest[key]["model.vmfb"] = other[key]["model.vmfb"]
    (tmp_path / "sin/manifest.json").write_text(json.dumps(manifest))
    assert "the first to diverge is result 0 of main" in error_of("verify", "-m", tmp_path / "sin")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": [1, 2, 3]}, "add takes ids, extra; got ids"),
        ({"ids": [1, 2], "extra": np.zeros(100)}, r"'ids' must have the shape \[3\], not \[2\]"),
        ({"ids": [1, 2, 3.5], "extra": np.zeros(100)}, "'ids' must be i32, not float64"),
        ({"ids": [1, 2, 2**40], "extra": np.zeros(100)}, f"'ids' holds {2**40}"),
    ],
)
def test_a_wrong_input_is_named(counter, inputs, message):
    with pytest.raises(PacklaneError, match=message):
        packlane.load_program(counter).functions["add"](**inputs)


def test_programs_and_language_models_are_not_taken_for_each_other(counter, chat, chat_bundle, tmp_path):
    assert "load_program" in error_of("run", "-m", counter, "-p", "Hello")
    with pytest.raises(PacklaneError, match="holds a language model"):
        packlane.load_program(chat_bundle)
    with pytest.raises(PacklaneError, match="has the functions add, read"):
        packlane.load_program(counter)()
    with pytest.raises(PacklaneError, match="packlane quantize"):
        packlane.compile(chat.model, tmp_path / "bundle", weight_type="Q4_0")
    with pytest.raises(PacklaneError, match="context is only for a language model"):
        packlane.compile_program(traced(ops.sin, x=X), tmp_path / "bundle", context=64)
    with pytest.raises(PacklaneError, match="only letters, digits"):
        packlane.compile_program(traced(ops.sin, "../up", x=X), tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == []


def test_a_trace_ends_with_its_block_and_has_no_values():
    with pytest.raises(PacklaneError, match="only for weights"), ops.Trace() as trace:
        x = trace.input("x", [256])
        with pytest.raises(PacklaneError, match="has no values"):
            bool(x[0] > 0)
        with pytest.raises(PacklaneError, match="while another is recording"), ops.Trace():
            pass
        ops.quantize(x, "Q4_K")
    with pytest.raises(PacklaneError, match="only inside its `with` block"):
        trace.input("y", [1])
    values = np.ones(2)
    tensor = Tensor(values)
    values[0] = 5
    assert (tensor + 1).numpy().tolist() == [2, 2]
