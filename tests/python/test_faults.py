"""Kills, full disks, races and damaged bundles."""

import copy
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from cli_support import error_of, output_of, run_packlane
from convert_support import disk_full_after

import packlane
from packlane import PacklaneError
from packlane._bundle import compiler
from packlane._bundle.bundle import Bundle
from tools.generated_models import GeneratedModel, write_model


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def compile_command(model, output, *flags):
    return [sys.executable, "-m", "packlane", "compile", "-m", model, "-o", output, *flags]


@pytest.fixture
def bundle(chat_bundle, tmp_path):
    return shutil.copytree(chat_bundle, tmp_path / "bundle")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_compile_leaves_the_previous_bundle(ending, chat, bundle, tmp_path):
    before = contents(bundle)
    with subprocess.Popen(compile_command(chat.model, bundle, "-c", "32"), start_new_session=True) as process:
        while not any(tmp_path.glob(".*/*/model.irpa")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, ending)
    assert contents(bundle) == before
    assert not any(tmp_path.glob(".*/*/manifest.json"))
    leftovers = list(tmp_path.glob(".*"))
    assert len(leftovers) == (ending == signal.SIGKILL)

    for folder in leftovers:
        os.utime(folder, (0, 0))
    packlane.compile(chat.model, bundle, emit="mlir")
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.parametrize("room", [1000, 250_000])
def test_a_full_disk_leaves_the_previous_bundle(room, chat, bundle, tmp_path):
    before = contents(bundle)
    with disk_full_after(room):
        result = run_packlane("compile", "-m", chat.model, "-o", bundle, "--emit", "mlir")
    assert result.returncode == 1 and "File too large" in result.stderr and "Traceback" not in result.stderr
    assert contents(bundle) == before and list(tmp_path.iterdir()) == [bundle]


def test_compiles_to_one_folder_at_once_all_succeed(chat, tmp_path):
    def compile_with(context):
        packlane.compile(chat.model, tmp_path / "bundle", emit="mlir", context=context)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compile_with, range(16, 28)))
    assert Bundle(tmp_path / "bundle").manifest.context in range(16, 28)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("make", [os.mkdir, lambda path: path.symlink_to(path.parent.parent)])
def test_compile_keeps_a_folder_or_link_that_is_not_its_own(make, chat, bundle):
    make(bundle / "mine")
    with pytest.raises(PacklaneError, match="holds mine"):
        packlane.compile(chat.model, bundle, emit="mlir")


def test_a_swapped_part_of_the_same_size_is_named(tmp_path):
    for seed in (0, 1):
        write_model(GeneratedModel(layers=1, seed=seed), tmp_path / "model.gguf")
        packlane.compile(tmp_path / "model.gguf", tmp_path / str(seed), emit="mlir")
    shutil.copy(tmp_path / "1" / "model.irpa", tmp_path / "0")
    with pytest.raises(PacklaneError, match=r"model\.irpa: was changed, or is a part of another bundle"):
        packlane.load(tmp_path / "0")


def test_a_bundle_is_not_described_from_a_source_that_has_changed(tmp_path):
    write_model(GeneratedModel(layers=1, seed=1), tmp_path / "model.gguf")
    packlane.compile(tmp_path / "model.gguf", tmp_path / "1", emit="mlir")
    assert "kv_cache" in output_of("plan", "-m", tmp_path / "1")
    write_model(GeneratedModel(layers=1), tmp_path / "model.gguf")
    assert "not the file that the bundle was compiled from" in error_of("plan", "-m", tmp_path / "1")


def test_a_manifest_as_an_editor_saves_it_still_loads(chat, chat_bundle, bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(
        json.dumps(manifest, indent=4), encoding="utf-8-sig", newline="\r\n"
    )
    expected = packlane.load(chat_bundle).logits(chat.tokens)
    np.testing.assert_array_equal(packlane.load(bundle).logits(chat.tokens), expected)


def test_a_changed_letter_in_a_manifest_is_noticed(bundle):
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace("im_start", "im_stArt"))
    with pytest.raises(PacklaneError, match=r"manifest\.json: was changed"):
        packlane.load(bundle)


@pytest.mark.parametrize("size", [0, None])
def test_an_archive_that_is_overwritten_under_a_model_gives_an_error(chat, bundle, size):
    model, archive = packlane.load(bundle), bundle / "model.irpa"
    archive.write_bytes(bytes(archive.stat().st_size)[:size])
    with pytest.raises(PacklaneError, match=r"model\.irpa: was changed while the model was loaded"):
        model.logits(chat.tokens)


@pytest.mark.parametrize("size", [0, None])
def test_a_source_that_is_overwritten_in_mid_compile_gives_an_error(chat, tmp_path, monkeypatch, size):
    source, write = shutil.copy(chat.model, tmp_path / "model.gguf"), compiler._write_archive
    monkeypatch.setattr(
        compiler,
        "_write_archive",
        lambda *call: (source.write_bytes(bytes(source.stat().st_size)[:size]), write(*call)),
    )
    with pytest.raises(PacklaneError, match=r"model\.gguf: was changed while it was being read"):
        packlane.compile(source, tmp_path / "bundle", emit="mlir")
    assert list(tmp_path.iterdir()) == [source]


def test_every_part_reaches_the_disk_before_the_bundle_has_its_name(chat, tmp_path, monkeypatch):
    bundle, synced = tmp_path / "bundle", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, bundle.exists())))
    packlane.compile(chat.model, bundle, emit="mlir")
    assert {(path.stat().st_ino, False) for path in (bundle, *bundle.rglob("*"))} <= set(synced)
    assert synced[-1] == (tmp_path.stat().st_ino, True)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[
            : 3 if len(path) == 1 else None
        ]:
            yield from places_in(value[key], (*path, key))


def test_any_wrong_value_in_a_manifest_is_refused_or_harmless(chat, bundle):
    original = json.loads((bundle / "manifest.json").read_text())
    expected = packlane.load(bundle).logits(chat.tokens[:3])
    wrong_values = [None, -1, 0, 7, 2**70, 1.5, "", "../x", [], [[]], [-1], {}, {"a": 1}, True]
    generator = random.Random(1)
    refusals = 0
    for path in places_in(original):
        if not path or path[:2] == ("iree", "version"):
            continue
        manifest = table = copy.deepcopy(original)
        for key in path[:-1]:
            table = table[key]
        table[path[-1]] = generator.choice(wrong_values)
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        try:
            model = packlane.load(bundle)
            np.testing.assert_array_equal(model.logits(chat.tokens[:3]), expected, err_msg=str(path))
            model.chat("hi", max_tokens=2).text()
        except PacklaneError:
            refusals += 1
    assert refusals > 50


def test_a_changed_shard_never_hits_the_cache(tmp_path):
    def write_shards(seed):
        write_model(GeneratedModel(layers=1, seed=seed), tmp_path / "whole.gguf")
        reader = gguf.GGUFReader(tmp_path / "whole.gguf")
        folder = tmp_path / str(seed)
        folder.mkdir()
        writer = gguf.GGUFWriter(folder / "m.gguf", "llama", split_max_tensors=len(reader.tensors) - 3)
        for name, field in reader.fields.items():
            if name.startswith("llama."):
                writer.add_key_value(name, field.contents(), field.types[0])
        for tensor in reader.tensors:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return sorted(folder.iterdir())

    (first, last), (_, other) = write_shards(0), write_shards(1)
    before = packlane.load(first).logits([1, 2])
    last.write_bytes(other.read_bytes())
    assert not np.allclose(packlane.load(first).logits([1, 2]), before, atol=0.1)
