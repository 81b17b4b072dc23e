"""Bundles and flags of earlier releases. test_docs.py and test_examples.py run their pages and examples."""

import json

import numpy as np
import pytest
from cli_support import output_of, rms
from release_support import RELEASES, release_name, unpack
from target_support import manifest_of

import packlane
from packlane import _core
from packlane._bundle import iree_compiler
from tools.freeze_release import command_flags

GREEDY = packlane.Sampling(temperature=0)
# XLA compiles for the CPU at hand, and so may round differently.
TOLERANCE = 1e-4


@pytest.fixture(scope="module", params=RELEASES, ids=release_name)
def release(request, tmp_path_factory):
    if not _core.host_can_run("x86-64-v3"):
        pytest.skip("the stored bundles are for x86-64 with AVX2")
    return unpack(request.param, tmp_path_factory.mktemp("release"))


def assert_gives_the_stored_results(bundle):
    stored = np.load(bundle.with_suffix(".npz"))
    model = packlane.load(bundle)
    assert rms(model.logits(stored["tokens"].tolist()) - stored["logits"]) < TOLERANCE
    reply = model.chat("hello", max_tokens=8, sampling=GREEDY)
    reply.text()
    assert reply.tokens == stored["reply"].tolist()


@pytest.mark.parametrize("name", ["tuned-slots", "portable", "quantized-cache", "xla"])
def test_a_stored_bundle_gives_its_logits_and_its_reply(release, name):
    before = manifest_of(release / name)
    assert_gives_the_stored_results(release / name)
    assert manifest_of(release / name) == before


def test_a_stored_embedding_bundle_gives_its_vectors(release):
    stored = np.load(release / "embedding.npz")
    vectors = packlane.load_embedder(release / "embedding").embed(stored["texts"].tolist())
    assert rms(vectors - stored["vectors"]) < TOLERANCE


def test_a_stored_bundle_runs_on_a_later_iree(release, monkeypatch):
    monkeypatch.setattr(iree_compiler, "installed_version", lambda: "99.0.0")
    assert_gives_the_stored_results(release / "quantized-cache")


def test_the_reports_take_a_stored_bundle(release, monkeypatch):
    monkeypatch.chdir(release)
    assert "blk.1.key_cache" in output_of("inspect", "-m", "tuned-slots")
    assert "in each of 3 slots" in output_of("plan", "-m", "tuned-slots")
    assert "agree" in output_of("verify", "-m", "tuned-slots")


def test_every_released_flag_is_still_taken(release):
    current = command_flags()
    for command, flags in json.loads((release / "flags.json").read_text()).items():
        assert set(flags) <= set(current[command]), command
