"""Runs tiny models on emulated Arm CPUs: `python -m tools.emulated_models BUILD_FOLDER`.

`make test-arm` puts the Arm builds of export_gguf and of IREE's runtime into that folder. Each model is
compiled here with the extra `cross`, and if that program is there, also by the Arm build itself.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import packlane
from tools.oracle.make_fixtures import Fixture, load_fixture

EXPORTER = "tests/cpp/export_gguf"
CASES = ("q4_k_mixed_qkv", "q6_k_every_type")
# qemu's name for a CPU, the target that `host` must stand for on it, and that target's features.
CPUS = {
    "cortex-a72": ("aarch64", ""),
    "neoverse-n1": ("aarch64-dotprod", "+dotprod"),
    "max": ("aarch64-i8mm", "+dotprod,+i8mm"),
}
# Up to 8 keys, attention too gives the same bits on every instruction set.
STEPS = 4


def run(command: list[str | Path], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


class EmulatedCpu:
    def __init__(self, name: str, build: Path) -> None:
        self._qemu: list[str | Path] = ["qemu-aarch64", "-cpu", name]
        self._build = build

    def export(self, model: Path, folder: Path) -> list[str]:
        """Returns the command that compiles the module."""
        folder.mkdir()
        return shlex.split(run([*self._qemu, self._build / EXPORTER, model, "."], folder))

    def logits(self, folder: Path, function: str, tokens: list[int], count: int) -> NDArray[np.float32]:
        """Those after the first `count` tokens, from an empty cache."""
        options = [
            "--module=model.vmfb",
            "--parameters=model=model.irpa",
            f"--function={function}",
            f"--input={len(tokens)}xi32={' '.join(map(str, tokens))}",
            f"--input=2xi32=0 {count}",
            f"--output=@{folder.parent}/logits.npy",
            *["--output="] * (2 if function == "prefill" else 0),
        ]
        run([*self._qemu, self._build / "runtime/iree/_runtime_libs/iree-run-module", *options], folder)
        return np.asarray(np.load(folder.parent / "logits.npy")[0])


def export_natively(cpu: EmulatedCpu, features: str, fixture: Fixture, folder: Path) -> None:
    command = cpu.export(fixture.model, folder)
    chosen = [word.partition("cpu-features=")[2] for word in command if "cpu-features=" in word]
    assert "".join(chosen) == features, command
    run([*command], folder)


def check_logits(cpu: EmulatedCpu, fixture: Fixture, folder: Path) -> None:
    assert "flow.dispatch" in (folder / "model.mlir").read_text()
    model = packlane.load(fixture.model)
    tokens = fixture.tokens[:STEPS]
    expected = model.logits(tokens)[[0, -1]]
    padding = [0] * (model._session.batch_tokens - STEPS)
    actual = [
        cpu.logits(folder, "decode", tokens[:1], 1),
        cpu.logits(folder, "prefill", tokens + padding, STEPS),
    ]
    np.testing.assert_array_equal(actual, expected)


def main(build: Path, scratch: Path) -> None:
    fixtures = [load_fixture(case, scratch) for case in CASES]
    for name, (target, features) in CPUS.items():
        cpu = EmulatedCpu(name, build)
        for case, fixture in zip(CASES, fixtures, strict=True):
            check_logits(cpu, fixture, packlane.compile(fixture.model, scratch / "cross", target=target))
            if (build / EXPORTER).exists():
                export_natively(cpu, features, fixture, scratch / f"{name}-{case}")
                check_logits(cpu, fixture, scratch / f"{name}-{case}")
            print(f"{name}, {case}: the same logits as on this machine", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
