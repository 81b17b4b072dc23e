"""The commands, run as a user would."""

import hashlib
import json
import os
import re
import shutil
import struct
import xml.etree.ElementTree as ElementTree

import gguf
import iree.runtime
import numpy as np
import pytest
from cli_support import assert_near_llama_cpp, error_of, iree_tool, output_of, run_packlane
from gguf_support import changed_copy

import packlane
from tools import demo


def test_run_takes_a_prompt_from_a_flag_a_file_or_stdin(chat_bundle, tmp_path):
    expected = (
        packlane.load(chat_bundle)
        .chat("one\ntwo", max_tokens=8, sampling=packlane.Sampling(temperature=9, min_p=0, top_p=1, seed=5))
        .text()
    )
    command = [
        "run",
        "-m",
        chat_bundle,
        "-n",
        "8",
        "--temp",
        "9",
        "--min-p",
        "0",
        "--top-p",
        "1",
        "--seed",
        "5",
    ]
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    result = run_packlane(*command, "-p", "one\ntwo")
    assert result.stdout.splitlines() == (expected + "\n").replace("\r\n", "\n").splitlines()
    assert len(expected) > 4 and "tokens/s" in result.stderr
    assert output_of(*command, "-f", tmp_path / "prompt.txt") == result.stdout
    assert output_of(*command, stdin="one\ntwo\n") == result.stdout
    assert output_of(*command, "-p", "one\ntwo", "--no-chat") != result.stdout


def test_run_joins_stdin_to_its_prompt(chat_bundle):
    def reply(*flags, stdin=""):
        return output_of(
            "run",
            "-m",
            chat_bundle,
            "-n",
            "8",
            "--temp",
            "9",
            "--min-p",
            "0",
            "-s",
            "-5",
            *flags,
            stdin=stdin,
        )

    assert reply("-p", "two", stdin="\ufeffone\r\n") == reply("-p", "one\n\ntwo") != reply("-p", "two")


def test_run_takes_a_chat_template_by_name_or_from_a_file(scripted, tmp_path):
    (tmp_path / "ends in a.jinja").write_bytes(b"\xef\xbb\xbf{{ messages[0].content }}a\r\n")
    command = ["run", "-m", scripted, "-p", "hello"]
    assert output_of(*command, "--chat-template", "Mistral-V7-Tekken") == "w1 w2abc\n"
    assert output_of(*command, "--chat-template-file", tmp_path / "ends in a.jinja") == "bc\n"
    assert "'mistral-v9' is neither" in error_of(*command, "--chat-template", "mistral-v9")


def test_a_context_of_0_is_the_models_own(chat, tmp_path):
    model = changed_copy(chat.model, tmp_path / "long.gguf", {"llama.context_length": 5000})
    assert json.loads(output_of("plan", "-m", model, "-c", "0", "--json"))["context"] == 5000
    bundle = packlane.compile(model, tmp_path / "bundle", emit="mlir")
    assert "compiled with context 4096; compile it again to use 5000" in error_of(
        "plan", "-m", bundle, "-c", "0"
    )


@pytest.mark.parametrize(
    "flags", [["plan", "-m", "a", "--model=b"], ["run", "-p", "a", "-m", "b", "-p", "c"]]
)
def test_a_second_model_or_prompt_is_not_dropped(flags):
    assert f"{flags[1]} is given 2 times" in error_of(*flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["--target", "vulkan", "--kernels", "portable", "--strict"],
        ["--target", "metal", "--kernels", "portable", "--profile", "mobile"],
        ["--block-order", "ROW_MAJOR", "--strict"],
    ],
    ids=" ".join,
)
def test_strict_refuses_products_that_decode_their_matrix(flags, chat, tmp_path):
    for command in (["plan"], ["compile", "-o", tmp_path / "bundle"]):
        assert "each product first decodes its matrix" in error_of(*command, "-m", chat.model, *flags)


def test_tokenize_feeds_logits(chat, chat_bundle, tmp_path):
    ids = output_of("tokenize", "-m", chat.model, "-p", "hello")
    assert ids == output_of("tokenize", "-m", chat_bundle, "-p", "hello") and json.loads(ids)
    output_of("logits", "-m", chat_bundle, "--tokens", chat.tokens, "-o", tmp_path / "out.npy", "--stepwise")
    assert_near_llama_cpp(np.load(tmp_path / "out.npy"), chat)


def test_bench_gives_the_rows_of_llama_bench(chat_bundle):
    rows = json.loads(
        output_of("bench", "-m", chat_bundle, "-p", "20", "-n", "4", "-d", "9", "-r", "2", "-o", "json")
    )
    assert [(row["n_prompt"], row["n_gen"], row["n_depth"]) for row in rows] == [(20, 0, 9), (0, 4, 9)]
    assert all(row["avg_ts"] > 0 and row["stddev_ts"] >= 0 for row in rows)


def test_inspect_lists_what_the_gguf_package_reads(chat, chat_bundle):
    tensors = json.loads(output_of("inspect", "-m", chat.model, "--json"))["tensors"]
    assert {name: (tensor["encoding"], tensor["bytes"]) for name, tensor in tensors.items()} == {
        tensor.name: (tensor.tensor_type.name, tensor.n_bytes)
        for tensor in gguf.GGUFReader(chat.model).tensors
    }
    assert "blk.2.key_cache" in output_of("inspect", "-m", chat_bundle)


def test_inspect_draws_one_layer(chat, tmp_path):
    output_of(
        "inspect", "-m", chat.model, "--graph", tmp_path / "layer.svg", "--block-order", "INPUT_BLOCK_MAJOR"
    )
    labels = " ".join(ElementTree.parse(tmp_path / "layer.svg").getroot().itertext())
    assert "Q8_0 INPUT_BLOCK_MAJOR" in labels and "blk.0.ffn_down.weight" in labels
    assert "blk.1." not in labels


def test_compile_dumps_the_graph_after_each_pass(chat, tmp_path):
    output_of(
        "compile",
        "-m",
        chat.model,
        "-o",
        tmp_path / "b",
        "--emit",
        "mlir",
        "--dump-passes",
        tmp_path / "passes",
    )
    dumps = {path.stem.split(".")[2]: path.read_text() for path in (tmp_path / "passes").glob("decode.*")}
    assert "transpose(" in dumps["trace"] and "transpose(" not in dumps["transpose-elimination"]
    assert "gated_linear" in dumps["llm-fusion"] and "gated_linear" not in dumps["layout-assignment"]


def test_iree_opt_parses_a_model_with_encodings_on_types(chat, tmp_path):
    command = ["compile", "-m", chat.model, "-o", tmp_path / "b", "--encodings-on-types"]
    assert "MLIR" in error_of(*command)
    assert (
        "none got a !quant.uniform type" in run_packlane(*command, "--emit", "mlir", "--quant-types").stderr
    )
    assert "xi8, {bits = 8" in iree_tool("iree-opt", tmp_path / "b" / "model.mlir")


def test_plan_counts_weights_and_cache_and_holds_a_budget(chat):
    plan = json.loads(output_of("plan", "-m", chat.model, "-c", "100000", "--json"))
    tensor_bytes = sum(tensor.n_bytes for tensor in gguf.GGUFReader(chat.model).tensors)
    assert tensor_bytes <= plan["weights_bytes"] <= 1.02 * tensor_bytes
    layers, kv_width, keys_and_values, half = 3, 32, 2, 2
    token_bytes = layers * kv_width * keys_and_values * half
    assert plan["kv_cache_bytes"] == 100000 * token_bytes

    command = ["plan", "-m", chat.model, "-c", "100000", "--budget"]
    assert "mapped: " in output_of(*command, plan["total_bytes"])
    assert "a context of 60000 tokens would fit" in error_of(
        *command, plan["total_bytes"] - 40000 * token_bytes
    )
    assert "no quantization" in error_of(*command, "1.5 MiB")
    assert "--budget" in error_of(*command, "lots")


def test_verify_names_the_weight_whose_block_order_is_wrongly_declared(chat, chat_bundle, tmp_path):
    assert "agree" in output_of("verify", "-m", chat_bundle)

    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    other = packlane.compile(chat.model, tmp_path / "other", emit="mlir", block_order="INPUT_BLOCK_MAJOR")
    right, wrong = (stored_bytes(folder, "blk.1.ffn_down.weight") for folder in (bundle, other))
    (bundle / "model.irpa").write_bytes((bundle / "model.irpa").read_bytes().replace(right, wrong))
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["fingerprints"]["model.irpa"] = hashlib.sha256((bundle / "model.irpa").read_bytes()).hexdigest()
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    assert "first to diverge is linear of 'blk.1.ffn_down.weight' in prefill" in error_of(
        "verify", "-m", bundle
    )


def stored_bytes(bundle, name):
    index = iree.runtime.ParameterIndex()
    index.load(str(bundle / "model.irpa"))
    return bytes(dict(index.items())[name].file_view)


def with_unknown_type(data):
    name = b"blk.1.ffn_up.weight"
    at = data.index(name) + len(name) + struct.calcsize("<I2Q")
    return data[:at] + struct.pack("<I", 999) + data[at + 4 :]


BAD_FILES = {
    "missing": (None, "No such file"),
    "empty": (lambda data: b"", "empty"),
    "not a GGUF file": (lambda data: b"<!DOCTYPE html>" + data, "not a GGUF"),
    "cut in the header": (lambda data: data[:200], "truncated"),
    "cut in the weights": (lambda data: data[:-5000], "truncated"),
    "unknown architecture": (lambda data: data.replace(b"llama", b"yakka"), "'yakka'"),
    "unknown type": (with_unknown_type, "blk.1.ffn_up.weight.*999"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_one_error_and_leaves_nothing(case, chat, tmp_path, monkeypatch):
    spoil, cause = BAD_FILES[case]
    model = tmp_path / "model.gguf"
    if spoil:
        model.write_bytes(spoil(chat.model.read_bytes()))
    monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "cache"))
    for command in (["compile", "-o", tmp_path / "bundle"], ["run", "-p", "hi"]):
        message = error_of(*command, "-m", model)
        assert str(model) in message and re.search(cause, message)
    assert [path for path in tmp_path.rglob("*") if path.name not in ("model.gguf", "cache", "bundles")] == []


def test_bad_flags_get_one_error(chat, chat_bundle):
    assert "context" in error_of("run", "-m", chat_bundle, "-p", "a " * 1000)
    assert "-m PATH" in error_of("run", "-p", "hi")
    assert "'moon'" in error_of("plan", "-m", chat.model, "--target", "moon")
    assert "'x'" in error_of("logits", "-m", chat_bundle, "--tokens", "1,x", "-o", os.devnull)
    assert "KV cache" in error_of("run", "-m", chat.model, "-p", "hi", "-c", 2**30)


@pytest.mark.slow
def test_the_demo_falls_back_to_a_generated_model(monkeypatch, capfd):
    def unreachable(name):
        raise demo._hub.HubUnreachable("no route")

    monkeypatch.setattr(demo._hub, "fetch_model", unreachable)
    demo.main()
    assert "agree with eager execution" in capfd.readouterr().out


def test_the_profile_accounts_for_every_weight(chat, chat_bundle):
    if json.loads((chat_bundle / "manifest.json").read_text())["kernels"] != "tuned":
        pytest.skip("this machine has no tuned kernels")
    profiles = json.loads(
        output_of("bench", "-m", chat_bundle, "-p", "9", "-n", "4", "--profile", "-o", "json")
    )
    ops = profiles["one generated token"]
    matrices = [tensor for tensor in gguf.GGUFReader(chat.model).tensors if len(tensor.shape) == 2]
    assert sum(op["operations"] for op in ops) == 2 * sum(tensor.n_elements for tensor in matrices)
    assert [op["calls"] for op in ops if op["op"] == "attention"] == [3]
    assert all(op["seconds"] > 0 for op in profiles["one prompt batch"])
