"""How long a user waits: for a first compile, and for the first output of a later run."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from packlane._errors import PacklaneError
from tools._process import PACKLANE, failure, output_of

_PROMPT = "What is the capital of France?"


def cold_compile_seconds(model: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        empty_cache = {**os.environ, "PACKLANE_CACHE": str(Path(folder) / "cache")}
        start = time.perf_counter()
        output_of([*PACKLANE, "compile", "-m", model, "-o", Path(folder) / "bundle"], environment=empty_cache)
        return time.perf_counter() - start


def first_output_seconds(model: Path, threads: int) -> float:
    """From process start to the first byte on stdout. It includes a compile unless the bundle is cached."""
    command = [*PACKLANE, "run", "-m", str(model), "-p", _PROMPT, "-n", "1", "-t", str(threads)]
    # A file, since a full stderr pipe would stall the run while this waits on stdout.
    with tempfile.TemporaryFile("w+", errors="replace") as messages:
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages
        ) as run:
            assert run.stdout is not None
            first_byte = run.stdout.read(1)
            seconds = time.perf_counter() - start
            run.stdout.read()
        if run.returncode != 0:
            messages.seek(0)
            raise failure(command, run.returncode, messages.read())
    if not first_byte:
        raise PacklaneError(f"`packlane run` printed nothing for {model}")
    return seconds
