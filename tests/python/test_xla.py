"""The target `xla` on JAX's CPU devices, against IREE, eager execution and llama.cpp's stored logits."""

import json
import math
import os
import re
import socket
import subprocess
import sys

import gguf
import jax
import numpy as np
import psutil
import pytest
from cli_support import error_of, output_of, rms
from server_support import wait_until

import packlane
import packlane.jax
from packlane import PacklaneError, _core
from tools.generated_models import GeneratedModel, write_model
from tools.oracle.make_fixtures import load_fixture

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)

# Only the F16 cache rounds.
F32_ERROR = 0.005
TOKENS = [1, 1023, 0, 512, 511]
EVEN = GeneratedModel(
    width=256,
    layers=2,
    heads=4,
    head_size=64,
    feed_forward_width=512,
    vocabulary=1024,
    tied_head=True,
    tokenizer=True,
    weight_type="Q4_0",
    types={"blk.0.ffn_down": "Q6_K", "blk.1.attn_v": "F16"},
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("xla") / "even.gguf"
    write_model(EVEN, path)
    return path


@pytest.fixture(scope="module")
def bundle(model):
    return packlane.compile(model, model.with_name("whole"), target="xla", context=32)


@pytest.fixture(scope="module")
def halved(model):
    return packlane.compile(model, model.with_name("halved"), target="xla", context=32, shard=2)


@pytest.fixture(scope="module")
def loaded(bundle):
    return packlane.load(bundle)


@pytest.fixture(scope="module")
def logits(loaded):
    return loaded.logits(TOKENS, stepwise=True)


def ids(*values):
    return np.array(values, np.int32)


def file_bytes(model):
    return sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(model).tensors)


def bytes_on_one_device(arrays):
    return sum(array.addressable_shards[0].data.nbytes for array in arrays.values())


def compiled_decode(program):
    return (
        program.functions["decode"].lower(program.weights, program.new_cache(), ids(0), ids(0, 1)).compile()
    )


def largest_exchange(compiled):
    """In elements."""
    results = re.findall(r" = (.*?) (?:all-|collective-|reduce-scatter)[\w-]*\(", compiled.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(results))
    return max(math.prod(map(int, shape.split(","))) for shape in shapes)


def test_the_module_is_only_stablehlo(bundle):
    text = (bundle / "model.mlir").read_text()
    operations = re.findall(r'^ *(?:%.*? = )?"?([a-z_]+)\.[a-z_.]+"?[ (](?!=)', text, re.MULTILINE)
    assert set(operations) == {"func", "stablehlo"}
    assert not (bundle / "model.vmfb").exists()
    decode = json.loads((bundle / "manifest.json").read_text())["entry_points"]["decode"]
    assert decode["state_arguments"] == re.findall(r'packlane.state = "(.*?)"', text)[4:]


def test_logits_match_eager_execution(model, logits):
    eager = _core.eager_logits(_core.GgufFile(model), _core.CompileOptions(kernels="portable"), TOKENS)
    assert rms(logits - np.reshape(eager, logits.shape)) < F32_ERROR


@pytest.mark.slow
def test_it_generates_the_text_of_iree(model, loaded):
    on_iree = packlane.load(model, kernels="portable", context=32)
    greedy = packlane.Sampling(temperature=0)
    replies = [each.generate("Hello", max_tokens=12, sampling=greedy) for each in (loaded, on_iree)]
    assert replies[0].text() == replies[1].text()
    assert replies[0].tokens == replies[1].tokens and len(replies[0].tokens) == 12


def test_weights_stay_packed_inside_a_jitted_loop(model, bundle, logits):
    program = packlane.jax.load(bundle)
    assert bytes_on_one_device(program.weights) == file_bytes(model)

    def steps(weights, cache, tokens):
        def step(cache, place):
            (row,), cache = program.functions["decode"](
                weights, cache, tokens[place][None], jax.numpy.stack([place, 1])
            )
            return cache, row[0]

        return jax.lax.scan(step, cache, jax.numpy.arange(len(tokens)))

    arguments = (program.weights, program.new_cache(), ids(*TOKENS))
    compiled = jax.jit(steps, donate_argnames="cache").lower(*arguments).compile()
    np.testing.assert_allclose(compiled(*arguments)[1], logits, atol=1e-3)
    # Less than the table of tokens alone would take as floats.
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * EVEN.vocabulary * EVEN.width


def test_two_devices_hold_half_each_and_exchange_only_activations(model, halved, logits):
    program = packlane.jax.load(halved)
    cache = program.new_cache()
    assert 0.5 <= bytes_on_one_device(program.weights) / file_bytes(model) < 0.51
    assert 2 * bytes_on_one_device(cache) == sum(array.nbytes for array in cache.values())

    decode = compiled_decode(program)
    assert largest_exchange(decode) == EVEN.vocabulary
    assert decode.memory_analysis().alias_size_in_bytes == bytes_on_one_device(cache)
    for position, token in enumerate(TOKENS):
        (row,), cache = decode(program.weights, cache, ids(token), ids(position, 1))
        np.testing.assert_allclose(row[0], logits[position], atol=1e-3)


ONE_OF_TWO_PROCESSES = """
import json, os, sys
import packlane

model = packlane.load(sys.argv[1])
weights = model._module._program.weights.values()
held = sum(part.data.nbytes for weight in weights for part in weight.addressable_shards)
logits = model.logits(json.loads(sys.argv[2]), stepwise=True)
try:
    model.logits([int(os.environ["PACKLANE_PROCESS"][0])], stepwise=True)
except packlane.PacklaneError as error:
    with open(sys.argv[3], "w") as output:
        json.dump([held, logits.tolist(), str(error)], output)
"""


def listening_addresses(process, port):
    def found():
        sockets = psutil.Process(process.pid).net_connections()
        return [
            one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN and one.laddr.port == port
        ]

    wait_until(found)
    return found()


@pytest.mark.slow
def test_two_processes_hold_half_each(model, halved, logits, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    settings |= {"JAX_COORDINATOR_ADDRESS": address}
    settings |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, "-c", ONE_OF_TWO_PROCESSES, halved, json.dumps(TOKENS)]
    outputs = [tmp_path / "first.json", tmp_path / "second.json"]
    processes = [
        subprocess.Popen([*command, output], env=settings | {"PACKLANE_PROCESS": f"{index}/2"})
        for index, output in enumerate(outputs)
    ]
    try:
        assert {*listening_addresses(processes[0], int(address.rpartition(":")[2]))} <= {
            "127.0.0.1",
            "::ffff:127.0.0.1",
        }
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for output in outputs:
        held, found, disagreement = json.loads(output.read_text())
        assert 0.5 <= held / file_bytes(model) < 0.51
        np.testing.assert_allclose(found, logits, atol=1e-3)
        assert "different tokens" in disagreement


@pytest.mark.parametrize(
    "name",
    ["llama_experts"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("f16_ragged_rows", "q6_k_every_type", "iq2_s_codebooks", "gemma3", "phi3", "gpt2")
    ],
)
def test_the_command_matches_llama_cpp_on_two_devices(name, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    fixture = load_fixture(name, tmp_path)
    flags = ["--runtime", "xla", "--shard", 2, "--tokens", fixture.tokens, "-o", tmp_path / "logits.npy"]
    output_of("logits", "-m", fixture.model, *flags)
    assert rms(np.load(tmp_path / "logits.npy") - fixture.f32_logits) < F32_ERROR


def test_what_cannot_be_split_is_reported_or_refused(chat, model, tmp_path):
    bundle = packlane.compile(chat.model, tmp_path / "bundle", target="xla", shard=4)
    heads, rows = json.loads((bundle / "manifest.json").read_text())["report"]
    assert "'blk.0.key_cache' and 5 more: 4 devices cannot share 2 KV heads" in heads
    assert "'token_embd.weight': 4 devices cannot share 271 rows" in rows
    with pytest.raises(PacklaneError, match="needs 4 devices, and JAX has 2"):
        packlane.jax.load(bundle)
    with pytest.raises(PacklaneError, match="no weight can be split"):
        packlane.compile(model, tmp_path / "other", target="xla", shard=3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shard": 2}, "sharding needs the target xla"),
        ({"runtime": "xla", "shard": 0}, "from 1 to"),
        ({"runtime": "xla", "target": "generic"}, "runs on iree, not on xla"),
        ({"runtime": "iree", "target": "xla"}, "runs on xla, not on iree"),
        ({"runtime": "tpu"}, "runtime must be"),
        ({"runtime": "xla", "weights": "inline"}, "cannot be inline"),
        ({"runtime": "xla", "encodings_on_types": True}, "XLA cannot compile encodings on types"),
    ],
)
def test_options_that_do_not_go_together_are_refused(model, options, cause):
    with pytest.raises(PacklaneError, match=cause):
        packlane.load(model, **options)


def test_a_wrong_bundle_or_input_is_named(bundle, chat_bundle):
    with pytest.raises(PacklaneError, match="runs on iree, not on xla"):
        packlane.jax.load(chat_bundle)
    program = packlane.jax.load(bundle)
    with pytest.raises(PacklaneError, match=r"decode: input 0 must be int32\[1\], not int32\[2\]"):
        program.functions["decode"](program.weights, program.new_cache(), ids(1, 2), ids(0, 1))


def test_without_jax_the_error_names_the_extra(bundle, tmp_path, monkeypatch):
    (tmp_path / "jax.py").write_text("raise ModuleNotFoundError(\"No module named 'jax'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "pip install 'packlane[jax]'" in error_of("run", "-m", bundle, "-p", "Hello")
