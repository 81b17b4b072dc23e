"""The cache of bundles, and the checksums that guard every bundle."""

import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_support import error_of, output_of

import packlane
from packlane import PacklaneError
from packlane._api import open_bundle
from packlane._bundle import checksums
from packlane._bundle.bundle import Bundle
from tools.generated_models import GeneratedModel, write_model

TOKENS = [1, 2]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    write_model(GeneratedModel(layers=1), tmp_path / "model.gguf")
    return tmp_path / "model.gguf"


@pytest.fixture(scope="module")
def large_bundle(tmp_path_factory):
    """Its archive is above 32 MiB."""
    folder = tmp_path_factory.mktemp("large")
    write_model(
        GeneratedModel(layers=1, vocabulary=45_000, weight_type="F32", context=16), folder / "model.gguf"
    )
    return packlane.compile(folder / "model.gguf", folder / "bundle", emit="mlir")


def inodes(cache, part):
    return [path.stat().st_ino for path in cache.rglob(part)]


def flip_a_bit(path):
    """As failing storage would, it leaves the size and the time of modification."""
    before = path.stat()
    with path.open("r+b") as file:
        place = before.st_size // 2 + 10_000
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, place)[0] ^ 64]), place)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def entries():
    return json.loads(output_of("cache", "ls", "--json"))


def test_the_cache_reuses_what_it_can_and_notices_a_changed_file(model, cache, tmp_path):
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda name: output_of("logits", "-m", model, "--tokens", TOKENS, "-o", tmp_path / name), "ab"
            )
        )
    modules = inodes(cache, "model.vmfb")
    model.chmod(0o600)
    model = model.rename(tmp_path / "renamed.gguf")
    usual = {"context": 256, "slots": 1, "profile": "Desktop", "cache_type_k": "F16", "target": "host"}
    np.testing.assert_array_equal(packlane.load(model, **usual).logits(TOKENS), np.load(tmp_path / "a"))
    assert len(modules) == 1 and inodes(cache, "model.vmfb") == modules
    assert [(entry["model"], entry["stale"]) for entry in entries()] == [(str(model), None)]

    assert packlane.load(model, context=24).context_length == 24
    assert len(inodes(cache, "model.vmfb")) == 2 and len(set(inodes(cache, "model.irpa"))) == 1

    write_model(GeneratedModel(layers=1, seed=1), model)
    assert not np.allclose(packlane.load(model).logits(TOKENS), np.load(tmp_path / "a"), atol=0.1)
    assert [entry["stale"] for entry in entries()] == [None, "its source has changed"]
    output_of("cache", "rm", "--stale")
    model.unlink()
    assert [entry["stale"] for entry in entries()] == ["its source is gone"]


def test_a_damaged_entry_is_made_again_and_not_linked_to(model, cache):
    expected = packlane.load(model).logits(TOKENS)
    (archive,) = cache.rglob("model.irpa")
    whole = archive.read_bytes()
    flip_a_bit(archive)
    assert (open_bundle(model, {"context": 24}).folder / "model.irpa").read_bytes() == whole
    np.testing.assert_array_equal(packlane.load(model).logits(TOKENS), expected)
    assert archive.read_bytes() == whole


def test_a_module_that_was_compiled_for_a_bundle_is_checked_too(model, cache, tmp_path):
    bundle = packlane.compile(model, tmp_path / "bundle", emit="mlir")
    expected = packlane.load(bundle).logits(TOKENS)
    (module,) = cache.rglob("*.vmfb")
    whole = module.read_bytes()
    flip_a_bit(module)
    np.testing.assert_array_equal(packlane.load(bundle).logits(TOKENS), expected)
    assert whole in [path.read_bytes() for path in cache.rglob("*.vmfb")]


def test_a_large_part_is_read_once_and_again_when_it_may_have_changed(large_bundle, tmp_path, monkeypatch):
    bundle = shutil.copytree(large_bundle, tmp_path / "bundle")
    archive, read, sha256 = bundle / "model.irpa", [], checksums._sha256
    monkeypatch.setattr(checksums, "_sha256", lambda paths: (read.extend(paths), sha256(paths))[1])
    for afresh, count in ((False, 1), (False, 1), (True, 2)):
        Bundle(bundle, afresh=afresh)
        assert read.count(archive) == count
    flip_a_bit(archive)
    for command in (["run", "-p", "a"], ["verify"]):
        assert f"{archive}: was changed" in error_of(*command, "-m", bundle)


def test_verify_finds_a_bit_that_the_samples_of_format_1_miss(large_bundle, tmp_path):
    bundle = shutil.copytree(large_bundle, tmp_path / "bundle")
    archive = (bundle / "model.irpa").read_bytes()
    # Format 1 hashed 512 evenly spaced pages.
    starts = [index * (len(archive) - 4096) // 511 for index in range(512)]
    sampled = hashlib.sha256(b"".join(archive[start : start + 4096] for start in starts)).hexdigest()
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["fingerprints"]["model.irpa"] = sampled
    del manifest["checksum"], manifest["trained_context"]
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"packlane_bundle": 1}))
    flip_a_bit(bundle / "model.irpa")
    assert checksums.sampled_checksum(bundle / "model.irpa") == sampled
    assert "model.irpa: was changed: tensor 'blk.0.ffn_gate.weight'" in error_of("verify", "-m", bundle)
    (bundle / "model.irpa").write_bytes(archive[::-1])
    with pytest.raises(PacklaneError, match=r"model\.irpa: was changed"):
        Bundle(bundle)


def test_rm_removes_only_what_packlane_wrote(model, cache):
    assert entries() == []
    bundle = open_bundle(model, {}).folder
    names = (
        "models/A/B/x.gguf",
        "bundles/notes",
        "bundles/mine/a/b.txt",
        f"bundles/{'0' * 20}/x.vmfb",
        "checked/x",
    )
    mine = {*(cache / name for name in names), bundle / "notes.txt"}
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (entry,) = entries()
    assert entry["bytes"] > 0.9 * model.stat().st_size and entry["id"] in output_of("cache", "ls")
    assert "nothing named 'notes'" in error_of("cache", "rm", entry["id"], "notes")
    output_of("cache", "rm", model)
    assert entries() == []
    output_of("cache", "rm", "--all")
    assert {path for path in cache.rglob("*") if path.is_file()} == mine and model.exists()
