"""The C++ examples, built against the installed library as a user would build them."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_support import assert_near_llama_cpp, output_of, slow
from release_support import RELEASES, release_name, unpack

import packlane
from tools.oracle import reference

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "dev"


def tool(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module", params=[ROOT, *RELEASES], ids=["current", *map(release_name, RELEASES)])
def examples(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Today's examples, and those of each release."""
    root = ROOT if request.param == ROOT else unpack(request.param, tmp_path_factory.mktemp("release"))
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("there is no build in build/dev; run `make setup`")
    cmake = tool("cmake")
    prefix = tmp_path_factory.mktemp("prefix")
    folder = tmp_path_factory.mktemp("examples")
    run(cmake, "--install", BUILD, "--component", "library", "--prefix", prefix)
    run(cmake, "-S", root / "examples", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    run(cmake, "--build", folder, "--parallel", "2")
    return folder


def numbers_after(pattern: str, text: str) -> list[float]:
    match = re.search(pattern + r"([-+.eE0-9 ]+)", text)
    assert match, text
    return [float(word) for word in match[1].split()]


# Tuned kernels round activations to 8 bits. In two layers that moves a logit of about 1 by about 0.01.
@pytest.mark.parametrize(("target", "tolerance"), [*slow(("generic", 1e-4)), ("host", 0.03)])
def test_own_network_prints_commands_that_give_its_eager_result(
    examples: Path, tmp_path: Path, target: str, tolerance: float
) -> None:
    tool("iree-compile")
    folder = tmp_path / "a network"
    script = run(examples / "own_network", folder, target).stdout
    eager = numbers_after("# eager result:", script)
    compiled = numbers_after(r"1x10xf32=\[", run("sh", "-ec", script).stdout)

    assert max(eager) > 2 * min(eager), "a flat result would match a broken network too"
    np.testing.assert_allclose(compiled, eager, rtol=tolerance)
    assert '"hidden.weight" = {kind = "Q8_0"' in (folder / "model.mlir").read_text()


@pytest.mark.parametrize("examples", [ROOT], ids=["current"], indirect=True)
def test_the_printed_commands_quote_flags_and_folders(examples: Path, tmp_path: Path) -> None:
    folder = tmp_path / "it's $here"
    change_folder, compile_module, *_ = run(examples / "own_network", folder, "vulkan").stdout.splitlines()
    run("sh", "-ec", f"{change_folder}\n{compile_module}")
    assert (folder / "model.vmfb").is_file()


def test_own_target_gets_its_order_and_its_op(examples: Path, tmp_path: Path) -> None:
    result = run(examples / "own_target")
    assert "tanh_layer(%0, %1) on tanh-unit" in result.stderr
    assert "name=layer.weight encoding=Q8_0 block_order=INPUT_BLOCK_MAJOR" in result.stdout

    module = tmp_path / "model.mlir"
    module.write_text(result.stdout)
    assert 'stablehlo.composite "packlane.tanh_layer"' in run(tool("iree-opt"), module).stdout


def test_own_format_runs_packed_on_the_portable_lowering(examples: Path, tmp_path: Path) -> None:
    tool("iree-compile")
    script = run(examples / "own_format", tmp_path).stdout
    compiled = numbers_after(r"1x3xf32=\[", run("sh", "-ec", script).stdout)

    blocks = np.arange(120, 150).reshape(6, 5)
    nibbles = np.stack([blocks[:, 1:] % 16, blocks[:, 1:] // 16], axis=2).reshape(6, 8)
    weight = np.where(nibbles < 8, 1, -1) * 2 ** (nibbles % 8) / (blocks[:, :1] + 1)
    np.testing.assert_allclose(compiled, weight.reshape(3, 16) @ np.arange(1, 17), rtol=1e-4)
    assert '"layer.weight" = {kind = "Pow2"' in (tmp_path / "model.mlir").read_text()
    # In the target's order, the three rows take turns byte by byte.
    planes = np.pad(blocks.reshape(3, 2, 5), [(0, 29), (0, 0), (0, 0)]).transpose(1, 2, 0).astype(np.uint8)
    assert planes[:, :1].tobytes() + planes[:, 1:].tobytes() in (tmp_path / "model.irpa").read_bytes()


def test_export_gguf_writes_what_the_python_package_does(examples, chat, chat_bundle, tmp_path):
    command = run(examples / "export_gguf", chat.model, tmp_path).stdout
    for part in ("model.mlir", "model.irpa"):
        assert (tmp_path / part).read_bytes() == (chat_bundle / part).read_bytes()
    tool("iree-compile")
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert (tmp_path / "model.vmfb").is_file()


@pytest.mark.parametrize("examples", [ROOT], ids=["current"], indirect=True)
def test_a_bundle_that_cpp_wrote_opens_and_runs(examples, chat, tmp_path):
    run(examples / "export_gguf", chat.model, tmp_path)
    assert_near_llama_cpp(packlane.load(tmp_path).logits(chat.tokens), chat)
    assert "agree" in output_of("verify", "-m", tmp_path)


@pytest.mark.parametrize("examples", [ROOT], ids=["current"], indirect=True)
def test_generate_tokens_picks_the_likeliest_tokens(examples, chat):
    prompt = chat.tokens[:20]
    generated = list(
        map(int, run(examples / "generate_tokens", chat.model, "6", *map(str, prompt)).stdout.split())
    )
    assert generated == reference.logits(chat.model, prompt + generated[:5])[-6:].argmax(axis=1).tolist()
