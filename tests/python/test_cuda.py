"""The CUDA kernels in a module, as far as that can be checked without a GPU."""

import dataclasses
import re
import shutil
import subprocess

import pytest
from target_support import ONE_LAYER, code_in, manifest_of

import packlane
from packlane import PacklaneError, _core
from tools.generated_models import write_model

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    try:
        _core.find_target("cuda").tuned()
    except PacklaneError as error:
        pytest.skip(str(error))
    path = tmp_path_factory.mktemp("cuda") / "model.gguf"
    types = {"*.attn_k": "Q2_0", "*.ffn_down": "Q4_K", "output": "Q5_0"}
    write_model(dataclasses.replace(ONE_LAYER, feed_forward_width=256, types=types), path)
    return path


@pytest.fixture(scope="module")
def bundle(model):
    return packlane.compile(model, model.with_name("bundle"), target="cuda", kernels="tuned")


def test_the_module_embeds_the_kernels(bundle):
    objects = {path.stem: path.read_bytes() for path in (bundle / "kernels").glob("*.ptx")}
    assert objects.keys() == {"round", "q8_0", "q4_k", "q5_0"}
    assert all(ptx in code_in(bundle) for ptx in objects.values())
    assert b"dp4a" in objects["q4_k"]


def test_each_launch_has_the_parameters_of_its_kernel(bundle):
    ptx = "".join(path.read_text() for path in (bundle / "kernels").glob("*.ptx"))
    exports = re.findall(
        r"export public @(\w+) .*\n.*constants = (\d+), bindings = (.*)", (bundle / "model.mlir").read_text()
    )
    assert {name.rpartition("_")[2] for name, _, _ in exports} == {"round", "matvec", "matmul", "gather"}
    for name, constants, bindings in exports:
        widths = re.findall(rf"\.param \.u(\d+) .*\b{name}_param_\d+", ptx)
        assert widths == ["64"] * bindings.count("storage_buffer") + ["32"] * int(constants)


@pytest.mark.skipif(PTXAS is None, reason="there is no ptxas")
def test_ptxas_assembles_the_kernels_without_spills(bundle, tmp_path):
    for path in (bundle / "kernels").glob("*.ptx"):
        strict = ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"]
        subprocess.run([PTXAS, "-arch=sm_80", *strict, path, "-o", tmp_path / "kernels.cubin"], check=True)


def test_a_type_without_a_kernel_is_reported(bundle):
    decoded, *_, missed, untried = manifest_of(bundle)["report"]
    assert "(Q2_0) is decoded" in decoded
    assert "'blk.0.attn_k.weight': no CUDA kernel takes this Q2_0 weight" in missed
    assert "never run on a GPU" in untried


def test_the_kernels_are_opt_in(model, tmp_path):
    bundle = packlane.compile(model, tmp_path / "bundle", target="cuda", emit="mlir")
    assert "flow.dispatch" not in (bundle / "model.mlir").read_text()
    with pytest.raises(PacklaneError, match="need sm_80 or later, not cuda:sm_75"):
        packlane.compile(model, tmp_path / "bundle", target="cuda:sm_75", kernels="tuned")
