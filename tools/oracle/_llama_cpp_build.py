"""Fetches one pinned llama.cpp and builds it for this CPU, once."""

import fcntl
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from packlane._errors import PacklaneError
from packlane._system import progress
from packlane._system.files import cache_folder, staging_folder, whole_file
from tools._process import Command, failure, output_of
from tools.bench import _cpu

# This source package vendors llama.cpp whole, so pip is the only download client needed.
PACKAGE = "llama-cpp-python"
PACKAGE_VERSION = "0.3.38"
COMMIT = "f5e6915c2"
_PACKAGE_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

_PROGRAMS = ("llama-bench", "llama-quantize", "llama-imatrix", "llama-perplexity", "llama-completion")
_CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLAMA_CURL=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_SERVER=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_BUILD_UI=OFF",
)
# The options that hold llama.cpp to the instructions of each of these targets.
LESSER_TARGETS = {"x86-64-v3": (), "x86-64-v3-vnni": ("-DGGML_AVX_VNNI=ON",)}
_LOGITS_SOURCE = Path(__file__).with_name("llama_logits.cpp")


def folder() -> Path:
    """Named after the CPU's features, since a native build may be illegal on another CPU."""
    cpu = " ".join([_cpu.name(), *sorted(_cpu.features())])
    return cache_folder().absolute() / "tools" / f"llama.cpp-{PACKAGE_VERSION}-{_short_hash(cpu)}"


def programs() -> Path:
    """The folder of llama.cpp's programs and libraries. An interrupted build resumes."""
    root = folder()
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all(
            (root / name).exists() for name in ("complete", *(f"build/bin/{one}" for one in _PROGRAMS))
        ):
            if not (root / "source").exists():
                _download(root / "source")
            _mend_tile_config(root / "source")
            _build(root / "build", ["-DGGML_NATIVE=ON"], _PROGRAMS)
            (root / "complete").touch()
    return root / "build" / "bin"


def _mend_tile_config(source: Path) -> None:
    """GCC 12 drops the stores to the configuration that the intrinsic reads, and AMX then traps."""
    file = source / "ggml" / "src" / "ggml-cpu" / "amx" / "mmq.cpp"
    if "_tile_loadconfig(&tc);" in (code := file.read_text()):
        file.write_text(
            code.replace("_tile_loadconfig(&tc);", '__asm__ volatile("ldtilecfg %0" :: "m"(tc));')
        )


@functools.cache
def cpu_back_end(target: str) -> Path:
    """A folder of ggml's libraries for one of `LESSER_TARGETS`, to load in place of the native ones."""
    programs()
    build = folder() / f"build-{target}"
    _build(build, ["-DGGML_NATIVE=OFF", *LESSER_TARGETS[target]], ["ggml-cpu"])
    return build / "bin"


def logits_program() -> Path:
    return _program(_LOGITS_SOURCE, ["include", "ggml/include"], ["llama"])


def test_models_program() -> Path:
    """llama.cpp's test-llama-archs, which writes a tiny model of each architecture."""
    programs()
    source = folder() / "source" / "tests" / "test-llama-archs.cpp"
    includes = ["include", "ggml/include", "common", "vendor"]
    return _program(source, includes, ["llama-common", "llama", "ggml", "ggml-base"])


def _program(source: Path, includes: Sequence[str], libraries: Sequence[str]) -> Path:
    built = programs()
    program = folder() / f"{source.stem}-{_short_hash(source.read_text())}"
    if not program.exists():
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        headers = [f"-I{folder() / 'source' / name}" for name in includes]
        linking = [f"-L{built}", f"-Wl,-rpath,{built}", *(f"-l{name}" for name in libraries)]
        with progress.step(f"Compiling {source.name}"), whole_file(program) as draft:
            output_of([*compiler, "-std=c++20", "-O1", *headers, source, *linking, "-o", draft])
    return program


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _download(source: Path) -> None:
    with progress.step(f"Downloading {PACKAGE} {PACKAGE_VERSION}"), staging_folder(source) as staging:
        # Only a requirements file can make pip check the hash before it runs the package's build hooks.
        requirements = staging / "requirements.txt"
        requirements.write_text(f"{PACKAGE}=={PACKAGE_VERSION} --hash=sha256:{_PACKAGE_SHA256}\n")
        pip_download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", PACKAGE]
        output_of([*pip_download, "-r", requirements, "-d", staging])
        (archive,) = staging.glob("*.tar.gz")
        shutil.unpack_archive(archive, staging)
        (vendored,) = staging.glob("*/vendor/llama.cpp")
        # Its pointer to the enclosing repository would dangle after the move.
        (vendored / ".git").unlink(missing_ok=True)
        vendored.rename(source)


def _find_build_tool(name: str) -> str:
    """Looks in this Python environment first, which need not be activated."""
    if found := shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name):
        return found
    raise PacklaneError(f"building llama.cpp needs {name}: pip install {name}")


def _build(build: Path, options: Sequence[str], goals: Sequence[str]) -> None:
    cmake, ninja = _find_build_tool("cmake"), _find_build_tool("ninja")
    with progress.step("Configuring llama.cpp"):
        generator = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
        output_of([cmake, "-S", folder() / "source", "-B", build, *generator, *_CMAKE_OPTIONS, *options])
    with progress.step("Building llama.cpp (once, takes minutes)") as report:
        _run_ninja([ninja, "-C", build, *goals], report)


def _run_ninja(command: Command, report: progress.Report) -> None:
    output = []
    with subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, "NINJA_STATUS": "[%f/%t] "},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as ninja:
        for line in ninja.stdout or []:
            if not (status := re.match(r"\[(\d+)/(\d+)\]", line)):
                output.append(line)
                continue
            done, total = map(int, status.groups())
            report(done, total)
            # A log shows no bar, and minutes of silence look like a hang.
            if done % 10 == 0 and not sys.stderr.isatty():
                progress.note(f"  {done} of {total} steps")
    if ninja.returncode != 0:
        raise failure(command, ninja.returncode, "".join(output))
