"""Models run on the first Vulkan device, which may be Mesa's lavapipe."""

import dataclasses
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from cli_support import error_of, rms
from target_support import ONE_LAYER, assert_matches_eager, manifest_of

import packlane
from packlane import PacklaneError
from packlane._runtime.devices import device_for
from tools.generated_models import write_model
from tools.oracle.make_fixtures import load_fixture

# Only the F16 cache rounds.
PORTABLE_ERROR = 0.003


@pytest.fixture(scope="module", autouse=True)
def vulkan():
    with pytest.MonkeyPatch.context() as patch:
        # Optimizing these shaders would take lavapipe far longer than running them.
        patch.setenv("GALLIVM_PERF", "nopt")
        try:
            device_for("vulkan")
        except PacklaneError as error:
            pytest.skip(str(error))
        yield


def in_own_process(check, *arguments):
    """A device stays open until its process ends, and lavapipe's would slow all later tests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(check, *arguments).result()


def check_against_llama_cpp(fixture):
    model = packlane.load(fixture.model, device="Vulkan0", context=len(fixture.tokens))
    for stepwise in (False, True):
        assert rms(model.logits(fixture.tokens, stepwise=stepwise) - fixture.f32_logits) < PORTABLE_ERROR


def check_against_eager(file, tokens):
    model = packlane.load(file, target="vulkan", weights="arguments", context=4)
    assert_matches_eager(model, file, tokens=tokens)


@pytest.mark.slow
def test_logits_match_llama_cpp_in_f32(tmp_path):
    """The tokens take two batches."""
    in_own_process(check_against_llama_cpp, load_fixture("q8_0_chat", tmp_path))


@pytest.mark.slow
def test_a_vocabulary_beyond_the_limit_on_workgroups_matches_eager(tmp_path):
    """A device need not take more than 65535 workgroups along an axis."""
    file = tmp_path / "model.gguf"
    write_model(dataclasses.replace(ONE_LAYER, vocabulary=128256, tied_head=True), file)
    in_own_process(check_against_eager, file, [128255, 0, 65536])


def test_a_gpu_that_is_not_there_is_refused(chat):
    error = error_of("run", "-m", chat.model, "-p", "Hi", "--device", "vulkan:99")
    assert "no device vulkan:99; this machine has vulkan:0 (" in error


def check_that_a_wrong_result_is_refused(bundle):
    manifest = manifest_of(bundle)
    packlane.load(bundle)
    manifest["gpu_check"]["values"].reverse()
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(PacklaneError, match="computes other results than the CPU for this model: prefill"):
        packlane.load(bundle)


def test_the_first_use_of_a_module_is_checked_against_the_cpu(tmp_path):
    write_model(ONE_LAYER, tmp_path / "model.gguf")
    in_own_process(
        check_that_a_wrong_result_is_refused,
        packlane.compile(tmp_path / "model.gguf", tmp_path / "bundle", target="vulkan"),
    )
