"""What can be checked of the GPU targets without their GPUs."""

import dataclasses
import re
import shutil
import subprocess

import pytest
from target_support import ONE_LAYER, code_in, manifest_of

import packlane
from packlane import PacklaneError, _core
from packlane._runtime.gpu_needs import check_gpu
from tools.generated_models import write_model
from tools.oracle.listed_cases import LISTED_CASES

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu_targets") / "model.gguf"
    types = {"*.attn_k": "Q2_0", "*.ffn_down": "Q4_K", "output": "Q5_0"}
    write_model(dataclasses.replace(ONE_LAYER, feed_forward_width=256, types=types), path)
    return path


@pytest.fixture(scope="module")
def ptx(model):
    return ptx_of(model)


def ptx_of(model):
    bundle = packlane.compile(model, model.with_name("cuda"), target="cuda", strict=True)
    return re.findall(rb"\.version \d[^\0]*", code_in(bundle))


def assert_no_spills(ptx, folder):
    if PTXAS is None:
        pytest.skip("there is no ptxas")
    assert ptx
    for text in ptx:
        (folder / "kernels.ptx").write_bytes(text)
        strict = ["--warn-on-spills", "--warning-as-error"]
        subprocess.run([PTXAS, "-arch=sm_80", *strict, "kernels.ptx"], cwd=folder, check=True)


def test_cuda_multiplies_bytes_and_reduces_within_warps(ptx):
    assert all(word in b"".join(ptx) for word in (b".target sm_61", b"dp4a", b"shfl.sync"))


def test_ptxas_assembles_the_kernels_without_spills(ptx, tmp_path):
    assert_no_spills(ptx, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen35moe", "gemma4", "gpt-oss", "nemotron_h_moe", "deepseek2"])
def test_every_block_compiles_for_every_gpu(name, tmp_path):
    write_model(LISTED_CASES[name], file := tmp_path / "model.gguf")
    for target in ("rocm", "metal"):
        packlane.compile(file, tmp_path / target, target=target, strict=True)
    assert_no_spills(ptx_of(file), tmp_path)


@pytest.mark.parametrize("name", LISTED_CASES)
def test_no_op_of_a_family_is_left_to_iree(name, tmp_path):
    """IREE's own GPU code has given wrong results, and would store decoded weights."""
    write_model(LISTED_CASES[name], tmp_path / "model.gguf")
    options = _core.CompileOptions(target="vulkan", slots=2, strict=True)
    compiled = _core.compile_model(_core.GgufFile(tmp_path / "model.gguf"), options)
    compiled.module.write_text(tmp_path)
    assert all("multi-token prediction" in line for line in compiled.report)
    ops = set(re.findall(r"stablehlo\.(\w+)", (tmp_path / "model.mlir").read_text()))
    assert ops <= {"composite", "constant", "reshape"}
    entry_points = compiled.module.entry_points()
    assert "decode_rows" in entry_points
    assert entry_points["prefill"]["inputs"][0]["shape"] == [min(128, compiled.manifest.context)]


def test_a_cache_beyond_the_limit_of_a_binding_is_refused(model, tmp_path):
    options = {"context": 1 << 20, "slots": 3, "emit": "mlir"}
    with pytest.raises(PacklaneError, match=r"binds at most 134\.2 MB; use a smaller context"):
        packlane.compile(model, tmp_path / "bundle", target="vulkan", **options)


def test_the_portable_lowering_has_no_kernels(model, tmp_path):
    bundle = packlane.compile(model, tmp_path / "bundle", target="cuda", kernels="portable", emit="mlir")
    assert "flow.dispatch" not in (bundle / "model.mlir").read_text()
    assert "--iree-cuda-target=sm_60" in manifest_of(bundle)["iree"]["flags"]


@pytest.mark.parametrize(
    ("target", "kernels", "fact", "message"),
    [
        (
            "cuda",
            "tuned",
            "- gpu-compute-capability: 6.0",
            "lacks sm_61, which cuda needs; compile for cuda:sm_60",
        ),
        ("rocm", "tuned", "- gpu-arch-name: gfx942:xnack-", "compile for rocm:gfx942"),
        (
            "vulkan",
            "portable",
            "features: shaderInt8=no",
            "lacks shaderInt8, which the portable lowering needs",
        ),
        ("vulkan:desktop", "tuned", "features: shaderIntegerDotProduct=no", "lacks shaderIntegerDotProduct"),
        (
            "vulkan:desktop",
            "tuned",
            "operations=0x000000bf minSubgroupSize=4",
            "lacks shuffles in subgroups of 8",
        ),
        (
            "cuda",
            "tuned",
            "- memory-total-global-memory-size: 2048 MB",
            "has 2.1 GB of memory, and the model needs 3.0",
        ),
        (
            "vulkan",
            "tuned",
            "[0] size=2000000000 flags=0x00000001\n[1] size=9000000000 flags=0x00000000",
            "has 2.0 GB",
        ),
    ],
)
def test_a_gpu_that_is_too_small_or_lacks_a_feature_is_told_so(target, kernels, fact, message, model):
    options = _core.CompileOptions(target=target, kernels=kernels)
    manifest = _core.compile_model(_core.GgufFile(model), options).manifest
    manifest.parts = {"model.irpa": _core.Part(3_000_000_000, "")}
    check_gpu("The GPU", "- gpu-compute-capability: 9.0\n[0] size=8000000000 flags=0x00000001", manifest)
    with pytest.raises(PacklaneError, match=message):
        check_gpu("The GPU", fact, manifest)
