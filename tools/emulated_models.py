"""Exports and runs tiny models on emulated Arm CPUs: `python -m tools.emulated_models BUILD_FOLDER`.

`make test-arm` puts the Arm builds of export_gguf and of IREE's runtime into that folder.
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

CASES = ("q4_k_mixed_qkv", "q6_k_every_type")
# qemu's name for a CPU, and the features that the `host` target must choose on it.
TUNED_CPUS = {"neoverse-n1": "+dotprod", "max": "+dotprod,+i8mm"}
PLAIN_CPU = "cortex-a53"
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
        return shlex.split(run([*self._qemu, self._build / "tests/cpp/export_gguf", model, "."], folder))

    def logits(self, folder: Path, function: str, tokens: list[int], count: int) -> NDArray[np.float32]:
        """Those after the first `count` tokens, from an empty cache."""
        options = [
            "--module=model.vmfb",
            "--parameters=model=model.irpa",
            f"--function={function}",
            f"--input={len(tokens)}xi32={' '.join(map(str, tokens))}",
            f"--input=2xi32=0 {count}",
            "--output=@logits.npy",
            *["--output="] * (2 if function == "prefill" else 0),
        ]
        run([*self._qemu, self._build / "runtime/iree/_runtime_libs/iree-run-module", *options], folder)
        return np.asarray(np.load(folder / "logits.npy")[0])


def check_tuned(cpu: EmulatedCpu, features: str, fixture: Fixture, folder: Path) -> None:
    command = cpu.export(fixture.model, folder)
    assert f"--iree-llvmcpu-target-cpu-features={features}" in command, command
    run([*command], folder)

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
    for name, features in TUNED_CPUS.items():
        for case, fixture in zip(CASES, fixtures, strict=True):
            check_tuned(EmulatedCpu(name, build), features, fixture, scratch / f"{name}-{case}")
            print(f"{name}, {case}: the same logits as on this machine", flush=True)

    command = EmulatedCpu(PLAIN_CPU, build).export(fixtures[0].model, scratch / PLAIN_CPU)
    assert not any("cpu-features" in word for word in command), command
    assert "flow.dispatch" not in (scratch / PLAIN_CPU / "model.mlir").read_text()
    print(f"{PLAIN_CPU}: gets the portable lowering")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
