"""Arm kernels that are built on demand. `make test-arm` runs them under emulation."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import output_of, run_packlane
from target_support import manifest_of

import packlane
from packlane import _core, ops
from packlane._bundle.cross import _cached_object
from packlane._system.files import cache_folder

pytestmark = pytest.mark.skipif(_core.host_can_run("aarch64"), reason="this build has its own Arm kernels")


def test_only_the_needed_objects_are_built_and_then_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "cache"))
    with ops.Trace() as trace:
        tape = trace.finish(ops.linear(trace.input("x", [2, 32]), ops.quantize(np.ones((8, 32)), "Q4_0")))

    bundle = packlane.compile_program(tape, tmp_path / "bundle", target="aarch64")
    assert manifest_of(bundle)["kernels"] == "tuned"
    built = {path.name.partition("-")[0]: path for path in cache_folder().glob("kernels/*/*.o")}
    # 183 is ELF's number for AArch64.
    assert {name: path.read_bytes()[18] for name, path in built.items()} == {"freestanding": 183, "q4_0": 183}
    made = built["q4_0"].stat().st_mtime_ns
    assert Path(_cached_object("neon", "q4_0")).stat().st_mtime_ns == made
    damaged = built["freestanding"]
    intact = damaged.read_bytes()
    damaged.write_bytes(intact[:-1])
    assert Path(_cached_object("neon", "freestanding")).read_bytes() == intact
    (entry,) = (
        entry for entry in json.loads(output_of("cache", "ls", "--json")) if entry["kind"] == "kernels"
    )
    assert run_packlane("cache", "rm", entry["id"]).returncode == 0 and not damaged.exists()


def test_without_the_extra_aarch64_is_portable_and_the_others_say_what_to_install(chat, tmp_path):
    def compiled(target):
        script = "import sys; sys.modules['ziglang'] = None; from packlane._cli import main; main()"
        flags = ["compile", "-m", chat.model, "--target", target, "--emit", "mlir", "-o", tmp_path / "bundle"]
        return subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True)

    assert (
        "note: the slower portable lowering is used; pip install 'packlane[cross]'"
        in compiled("aarch64").stderr
    )
    assert manifest_of(tmp_path / "bundle")["kernels"] == "portable"
    refused = compiled("aarch64-dotprod")
    assert refused.returncode == 1 and "pip install 'packlane[cross]'" in refused.stderr
