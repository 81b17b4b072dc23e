"""Models run on the first Vulkan device, which may be Mesa's lavapipe."""

import dataclasses
import json
import multiprocessing
import random
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from cli_support import error_of, rms
from hub_support import downloaded
from module_support import forget_everything
from target_support import ONE_LAYER, assert_matches_eager, manifest_of

import packlane
from packlane import PacklaneError, Sampling, Speculation
from packlane._runtime.devices import device_for
from packlane._text.conversation import Prompt
from tools.generated_models import write_model
from tools.model_lists import Sizes, delta_net
from tools.oracle import pooled_cases
from tools.oracle.listed_cases import LISTED_CASES
from tools.oracle.make_fixtures import load_fixture

# Only the F16 cache rounds.
F32_ERROR = 0.005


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


def check_against_llama_cpp(fixture, options):
    """It takes the median over the rows, since rounding may tip a row over to another expert."""
    model = packlane.load(fixture.model, device="Vulkan0", **options)
    rounds = options.get("target") == "vulkan:desktop"
    limit = 1.5 * rms(fixture.logits - fixture.f32_logits) if rounds else F32_ERROR
    for tokens, stepwise in ((fixture.tokens, False), (fixture.tokens[:12], True)):
        errors = model.logits(tokens, stepwise=stepwise) - fixture.f32_logits[: len(tokens)]
        assert np.median([rms(row) for row in errors]) < limit


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"target": "vulkan:desktop"}, {"kernels": "portable", "context": 64}])
def test_logits_match_llama_cpp(options, chat):
    in_own_process(check_against_llama_cpp, chat, options)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LISTED_CASES, "gpt2", "gemma2", "phi3"])
def test_a_family_matches_llama_cpp_in_f32(name, tmp_path):
    in_own_process(check_against_llama_cpp, load_fixture(name, tmp_path), {"strict": True})


def check_pooled(file, name):
    open_model = packlane.load_reranker if "reranker" in name else packlane.load_embedder
    session = open_model(file, device="vulkan", strict=True)._session
    results = [session.embed(tokens)[0].copy() for tokens in pooled_cases.TEXTS]
    expected = np.load(pooled_cases.FIXTURE)[name]
    row = 0 if "reranker" in name else pooled_cases.POOLED_CASES[name].keys["pooling_type"] - 1
    assert rms(
        np.reshape(results, (len(results), -1, expected.shape[1]))[:, row] - expected
    ) < F32_ERROR * rms(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", pooled_cases.POOLED_CASES)
def test_an_encoder_matches_llama_cpp(name, tmp_path):
    write_model(pooled_cases.POOLED_CASES[name], tmp_path / "model.gguf")
    in_own_process(check_pooled, tmp_path / "model.gguf", name)


def check_against_eager(file, tokens):
    model = packlane.load(file, target="vulkan", weights="arguments", context=4)
    assert_matches_eager(model, file, tokens=tokens)


@pytest.mark.slow
def test_a_tensor_beyond_the_limit_of_a_binding_matches_eager(tmp_path):
    """Lavapipe binds at most 128 MiB, and launches at most 65535 workgroups along an axis."""
    file = tmp_path / "model.gguf"
    write_model(dataclasses.replace(ONE_LAYER, width=256, vocabulary=540_001, tied_head=True), file)
    in_own_process(check_against_eager, file, [540_000, 0, 493_000])


def check_speculation_in_slots(file):
    bundle = packlane.compile(file, file.with_suffix(""), target="vulkan", slots=2, context=64)
    model = packlane.load(bundle, speculation=Speculation(min_draft=3))
    plain = packlane.load(bundle, speculation=Speculation(type="none"))

    def reply_to(engine, seed):
        prompt = random.Random(seed).choices(range(5), k=20)
        reply = engine._start(Prompt(prompt * 2), 12, Sampling(temperature=1, top_k=2, seed=seed % 2))
        reply.text()
        return reply

    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda seed: reply_to(model, seed), [0, 1, 0]))
    assert sum(reply.drafted_tokens for reply in replies) > 0
    for seed, reply in zip([0, 1, 0], replies, strict=True):
        forget_everything(plain)
        assert reply.tokens == reply_to(plain, seed).tokens


@pytest.mark.slow
def test_slots_and_speculation_change_no_token(tmp_path):
    write_model(delta_net("qwen35", Sizes(layers=4, vocabulary=272), tokenizer=True), tmp_path / "model.gguf")
    in_own_process(check_speculation_in_slots, tmp_path / "model.gguf")


def check_answer(file):
    """After the sentence, the end of the turn and a further word are so close that rounding decides."""
    answers = [
        packlane.load(file, device=device, context=128, strict=True)
        .chat("What is the capital of France?", max_tokens=7, sampling=Sampling(temperature=0))
        .text()
        for device in ("vulkan", "cpu")
    ]
    assert answers == ["The capital of France is Paris."] * 2


@pytest.mark.slow
def test_real_weights_answer_as_on_the_cpu():
    in_own_process(check_answer, downloaded("HuggingFaceTB/SmolLM2-135M-Instruct"))


@pytest.mark.slow
def test_the_kit_passes_without_packlane(tmp_path):
    kit = tmp_path / "kit"
    subprocess.run(
        [sys.executable, "-m", "tools.gpu_kit", "-o", kit, "--targets", "vulkan", "--shapes"], check=True
    )
    output = subprocess.check_output([sys.executable, "-I", kit / "run.py", "--shapes", "small"], text=True)
    assert output.count(", right") == 3
    assert "of the bandwidth" in output and "matvec Q4_K" in output


def test_a_gpu_that_is_not_there_is_refused(chat):
    error = error_of("run", "-m", chat.model, "-p", "Hi", "--device", "vulkan:99")
    assert "no device vulkan:99; this machine has vulkan:0 (" in error


def check_that_a_wrong_result_is_refused(bundle, file):
    manifest = manifest_of(bundle)
    assert_matches_eager(packlane.load(bundle), file)
    manifest["gpu_check"]["values"].reverse()
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(PacklaneError, match="computes other results than the CPU for this model: prefill"):
        packlane.load(bundle)


def test_a_model_matches_eager_and_its_first_use_is_checked_against_the_cpu(tmp_path):
    write_model(ONE_LAYER, file := tmp_path / "model.gguf")
    bundle = packlane.compile(file, tmp_path / "bundle", target="vulkan", strict=True)
    in_own_process(check_that_a_wrong_result_is_refused, bundle, file)
