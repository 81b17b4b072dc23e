"""What a bundle holds, and how it is written."""

import hashlib
import importlib.metadata
import json
import os
import re
import shutil

import gguf
import numpy as np
import psutil
import pytest
from cli_support import assert_near_llama_cpp, iree_tool

import packlane
from packlane import PacklaneError, _core
from tools.generated_models import GeneratedModel, write_model
from tools.random_tensors import TYPE_NAMES


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_text())


def exported(folder, **shape):
    folder.mkdir()
    write_model(GeneratedModel(**shape), folder / "model.gguf")
    return packlane.compile(folder / "model.gguf", folder / "bundle", emit="mlir")


def test_the_archive_is_as_small_as_the_file_and_the_text_does_not_grow(tmp_path):
    # Every size grows alike, since ops of equal shapes share their text.
    narrow, wide = (
        exported(
            tmp_path / name,
            width=256 * scale,
            feed_forward_width=512 * scale,
            heads=16 * scale,
            tied_head=True,
            weight_type="Q4_K",
        )
        for name, scale in (("narrow", 1), ("wide", 8))
    )
    tensors = gguf.GGUFReader(tmp_path / "wide" / "model.gguf").tensors
    assert (wide / "model.irpa").stat().st_size <= 1.02 * sum(tensor.n_bytes for tensor in tensors)
    listing = iree_tool("iree-dump-parameters", f"--parameters={wide / 'model.irpa'}")
    assert sorted(re.findall(r"`(.*?)`", listing.split("Key", 1)[1])) == sorted(
        tensor.name for tensor in tensors
    )
    assert (wide / "model.mlir").stat().st_size < 1.1 * (narrow / "model.mlir").stat().st_size


@pytest.mark.parametrize("name", TYPE_NAMES)
def test_an_archive_of_any_type_is_no_larger_than_the_file(name, tmp_path):
    """Its table has more to say about a tensor than the file's does: 512 bytes are allowed for that."""
    shape = {"width": 256, "heads": 16, "feed_forward_width": 256, "layers": 1, "vocabulary": 304}
    bundle = exported(tmp_path / "model", **shape, weight_type=name)
    source = tmp_path / "model" / "model.gguf"
    table_bytes = 512 * len(_core.GgufFile(source).tensors())
    assert (bundle / "model.irpa").stat().st_size <= source.stat().st_size + table_bytes


def test_the_tuned_module_has_no_weight_sized_floats(tmp_path):
    bundle = exported(tmp_path / "model", width=1024, feed_forward_width=1536, vocabulary=999, context=8)
    if manifest_of(bundle)["kernels"] != "tuned":
        pytest.skip("this machine has no tuned kernels")
    shapes = re.findall(r"tensor<([0-9x]+)xb?f(?:16|32)>", (bundle / "model.mlir").read_text())
    assert 1024 <= max(np.prod([int(size) for size in shape.split("x")]) for shape in shapes) <= 8 * 1536


def test_weights_are_mapped_from_the_archive(chat, chat_bundle, tmp_path):
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    model = packlane.load(bundle)
    model.logits(chat.tokens)
    (mapping,) = (one for one in psutil.Process().memory_maps() if one.path == str(bundle / "model.irpa"))
    assert mapping.rss >= (bundle / "model.irpa").stat().st_size and mapping.anonymous == 0


def test_iree_run_module_runs_the_bundle(chat, chat_bundle, tmp_path):
    rows = manifest_of(chat_bundle)["entry_points"]["prefill"]["inputs"][0]["shape"][0]
    count = min(rows, len(chat.tokens))
    np.save(tmp_path / "tokens.npy", np.resize(np.array(chat.tokens, np.int32), rows))
    iree_tool(
        "iree-run-module",
        *("--module=model.vmfb", "--parameters=model=model.irpa", "--function=prefill"),
        *(f"--input=@{tmp_path / 'tokens.npy'}", f"--input=2xi32=0 {count}"),
        *(f"--output=@{tmp_path / 'logits.npy'}", "--output=", "--output="),
        cwd=chat_bundle,
    )
    expected = packlane.load(chat_bundle).logits(chat.tokens)[count - 1 : count]
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), expected, atol=1e-4)


def test_the_manifest_has_the_source_and_each_decision(chat, chat_bundle):
    manifest = manifest_of(chat_bundle)
    assert manifest["iree"]["version"] == importlib.metadata.version("iree-base-runtime")
    assert manifest["source"]["sha256"] == hashlib.sha256(chat.model.read_bytes()).hexdigest()
    decisions = manifest["tensors"]["blk.1.attn_q.weight"]["decisions"]
    assert (decisions["residency"], decisions["placement"]) == ("packed", "mapped")
    assert f'form = "{decisions["form"]}"' in (chat_bundle / "model.mlir").read_text()


def test_the_same_input_gives_the_same_bytes(chat, chat_bundle, tmp_path):
    again = packlane.compile(chat.model, tmp_path / "again", emit="mlir")
    for part in ("model.mlir", "model.irpa", "tokenizer.json"):
        assert (again / part).read_bytes() == (chat_bundle / part).read_bytes()
    assert not (again / "model.vmfb").exists()


def test_a_bundle_of_another_iree_is_compiled_from_its_own_mlir(chat, chat_bundle, tmp_path):
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    manifest = manifest_of(bundle)
    manifest["iree"]["version"] = "3.0.0"
    unusable = bytes(manifest["files"]["model.vmfb"])
    manifest["fingerprints"]["model.vmfb"] = hashlib.sha256(unusable).hexdigest()
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    (bundle / "model.vmfb").write_bytes(unusable)
    assert_near_llama_cpp(packlane.load(bundle).logits(chat.tokens), chat)


@pytest.mark.parametrize("part", ["model.irpa", "model.vmfb", "tokenizer.json", "manifest.json"])
def test_a_damaged_part_is_named(part, chat_bundle, tmp_path):
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    os.truncate(bundle / part, 100)
    with pytest.raises(PacklaneError, match=part):
        packlane.load(bundle)
    (bundle / part).unlink()
    with pytest.raises(PacklaneError, match=part):
        packlane.load(bundle)


@pytest.mark.parametrize("target", ["x86-64-v3-vnni", "x86-64-v4-vnni", "aarch64-dotprod", "aarch64-i8mm"])
def test_a_bundle_for_another_cpu_is_refused(target, chat_bundle, tmp_path):
    if _core.host_can_run(target):
        pytest.skip("this CPU has the instruction set")
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    (bundle / "manifest.json").write_text(json.dumps(manifest_of(bundle) | {"target": target}))
    with pytest.raises(PacklaneError, match=f"this machine cannot run target {target};"):
        packlane.load(bundle)


def test_an_option_that_a_bundle_lacks_is_refused(chat_bundle):
    with pytest.raises(PacklaneError, match="compiled with context 256"):
        packlane.load(chat_bundle, context=64)
    packlane.load(chat_bundle, target="host", profile="Desktop", cache_type_k="F16", strict=False)


def test_compile_replaces_a_bundle_but_nothing_else(chat, chat_bundle, tmp_path):
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    packlane.compile(chat.model, bundle, emit="mlir", context=64)
    assert manifest_of(bundle)["context"] == 64

    with pytest.raises(PacklaneError, match="context"):
        packlane.compile(chat.model, bundle, context=-1)
    (bundle / "notes.txt").write_text("mine")
    with pytest.raises(PacklaneError, match=r"notes\.txt"):
        packlane.compile(chat.model, bundle, emit="mlir")
    assert manifest_of(bundle)["context"] == 64
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


def test_an_unsupported_tokenizer_stops_text_but_not_logits(chat, tmp_path):
    (tmp_path / "model.gguf").write_bytes(chat.model.read_bytes().replace(b"gpt-2", b"xyz-9"))
    model = packlane.load(tmp_path / "model.gguf")
    assert_near_llama_cpp(model.logits(chat.tokens), chat)
    with pytest.raises(PacklaneError, match="xyz-9"):
        model.generate("hello")
