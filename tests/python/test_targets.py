"""Every target compiles a model, and the CPUs that this machine has also run it."""

import json
import re
import shutil
import subprocess

import pytest
from cli_support import error_of, output_of
from target_support import ONE_LAYER, assert_matches_eager, code_in, manifest_of

import packlane
from packlane import PacklaneError, _core
from tools.generated_models import write_model

X86_LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"]


def elf_for(machine):
    """From the start of a 64-bit shared object up to its `e_machine`. GCC's objects mark the ABI as GNU's."""
    return (
        b"\x7fELF\x02\x01\x01[\x00\x03]" + bytes(8) + b"\x03\x00" + re.escape(machine.to_bytes(2, "little"))
    )


# What the device code in each module starts with, or holds. Vulkan has a file of its own.
SIGNATURES = {
    **dict.fromkeys(X86_LEVELS, elf_for(62)),
    "aarch64": elf_for(183),
    "riscv64": elf_for(243),
    "wasm32": b"\x00asm\x01\x00\x00\x00",
    "cuda:sm_89": rb"\.target sm_89",
    "rocm:gfx942": b"-amd-amdhsa-unknown-gfx942",
    "metal": b"#include <metal_stdlib>",
}
# The first is plain x86-64 with another CPU flag, and test_gpu_targets.py compiles for CUDA.
NEARLY_COVERED = ("x86-64", "x86-64-v2", "aarch64", "cuda:sm_89")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("targets") / "model.gguf"
    write_model(ONE_LAYER, path)
    return path


@pytest.fixture(scope="module")
def listed():
    return {entry["name"]: entry for entry in json.loads(output_of("targets", "--json"))}


@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=[pytest.mark.slow] * (name in NEARLY_COVERED)) for name in SIGNATURES]
)
def test_a_target_gets_its_own_code(target, model, tmp_path):
    bundle = packlane.compile(model, tmp_path / "bundle", target=target.upper())
    assert manifest_of(bundle)["target"] == target
    assert re.search(SIGNATURES[target], code_in(bundle))
    if _core.host_can_run(target):
        assert_matches_eager(packlane.load(bundle, device="CPU"), model, manifest_of(bundle)["kernels"])
    elif _core.find_target(target).device == "cpu":
        with pytest.raises(PacklaneError, match=f"this machine cannot run target {target};"):
            packlane.load(bundle)


def test_the_avx2_matvec_does_not_clear_its_group_in_memory(model, tmp_path):
    """GCC does so, with a slow string instruction, when it fails to keep the group in registers."""
    bundle = packlane.compile(model, tmp_path / "bundle", target="x86-64-v3")
    if manifest_of(bundle)["kernels"] != "tuned":
        pytest.skip("this build has no x86 kernels")
    listing = subprocess.check_output(["objdump", "-d", bundle / "kernels" / "q8_0.o"], text=True)
    matvec = "".join(part for part in listing.split("\n\n") if "matvec" in part.partition("\n")[0])
    assert "vpmaddubsw" in matvec
    assert "rep stos" not in matvec


def test_targets_are_listed(listed):
    assert {*X86_LEVELS, "aarch64", "riscv64", "wasm32", "vulkan", "cuda", "rocm", "metal"} < listed.keys()
    assert [entry["runs_here"] for entry in listed.values() if entry["is_host"]] == [True]
    assert not listed["wasm32"]["runs_here"]
    assert listed["cuda"]["kernels"] == ["tuned", "portable"]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output_of("targets").splitlines()]
    assert ["wasm32", "cpu", "portable", listed["wasm32"]["order"], "no"] in rows


@pytest.mark.parametrize(
    ("flags", "package"),
    [(["--device", "CUDA0"], "NVIDIA's driver"), (["--target", "rocm:gfx942"], "ROCm")],
)
def test_an_absent_device_is_refused_before_compiling(flags, package, model, listed, tmp_path, monkeypatch):
    if listed["cuda"]["runs_here"] or listed["rocm"]["runs_here"]:
        pytest.skip("this machine has such a GPU")
    monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "cache"))
    error = error_of("bench", "-m", model, *flags)
    assert "install" in error and package in error
    assert not (tmp_path / "cache").exists()


def test_a_device_must_fit_the_target(model, chat_bundle, tmp_path):
    with pytest.raises(PacklaneError, match="target vulkan does not run on the device cpu"):
        packlane.load(model, target="vulkan", device="none")
    with pytest.raises(PacklaneError, match=r"a bundle: target \S+ does not run on the device rocm"):
        packlane.load(chat_bundle, device="hip:0")
    for name in ("tpu", "cpu:1", "cuda:sm_89"):
        with pytest.raises(PacklaneError, match=f"unknown device '{name}'; the devices are cpu, vulkan"):
            packlane.load(model, device=name)
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    (bundle / "manifest.json").write_text(json.dumps(manifest_of(bundle) | {"target": "metal"}))
    with pytest.raises(PacklaneError, match="there is no metal device; install"):
        packlane.load(bundle)


def test_slots_on_a_gpu_need_its_kernels(model, tmp_path):
    with pytest.raises(PacklaneError, match="several slots need a CPU, or a GPU with tuned kernels"):
        packlane.compile(model, tmp_path / "bundle", target="vulkan", kernels="portable", slots=2)


def test_a_chip_that_iree_lacks_is_named(model, tmp_path):
    with pytest.raises(PacklaneError, match="sm_1000"):
        packlane.compile(model, tmp_path / "bundle", target="cuda:sm_1000")
    assert not (tmp_path / "bundle").exists()


def test_an_order_that_portable_vulkan_gets_wrong_is_refused(chat, tmp_path):
    with pytest.raises(packlane.PacklaneError, match="Vulkan in the order FIELD_PLANES_32"):
        packlane.compile(
            chat.model,
            tmp_path / "bundle",
            target="vulkan",
            kernels="portable",
            block_order="FIELD_PLANES_32",
        )
