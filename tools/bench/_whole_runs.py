"""What a user sees of a whole process: how long its first output takes, and its memory."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tools._process import PACKLANE, Command, failure
from tools.oracle import llama_cpp

CONTEXT = 4096
_SAMPLING_SECONDS = 0.05


@dataclass(frozen=True)
class Usage:
    seconds: float
    """Until the first byte on stdout, or else the end."""
    peak_resident: int
    """Of the largest process, mapped files included."""
    peak_private: int
    """Anonymous memory of all the processes together."""


def packlane_run(model: Path, prompt: str, tokens: int, threads: int) -> Usage:
    """It includes a compile unless the bundle is cached."""
    return _observe([*PACKLANE, "run", "--no-chat", *_generation(model, prompt, tokens, threads)])


def llama_cpp_run(model: Path, prompt: str, tokens: int, threads: int) -> Usage:
    quickest = ["-no-cnv", "--no-display-prompt", "--no-warmup", "--fit", "off"]
    return _observe(
        [llama_cpp.build() / "llama-completion", *quickest, *_generation(model, prompt, tokens, threads)]
    )


def cold_compile(model: Path) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        return _observe([*PACKLANE, "compile", "-m", model, "-o", Path(folder) / "bundle"])


def _generation(model: Path, prompt: str, tokens: int, threads: int) -> Command:
    return ["-m", model, "-p", prompt, "-n", tokens, "-t", threads, "-c", CONTEXT, "--temp", 0]


def _observe(command: Command) -> Usage:
    # A file, since a full stderr pipe would stall the run while this waits on stdout.
    with tempfile.TemporaryFile("w+", errors="replace") as messages, ThreadPoolExecutor() as pool:
        start = time.perf_counter()
        words = [str(word) for word in command]
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages
        ) as run:
            private = pool.submit(_peak_private, run)
            assert run.stdout is not None
            run.stdout.read(1)
            seconds = time.perf_counter() - start
            run.stdout.read()
            _, status, resources = os.wait4(run.pid, 0)
            run.returncode = os.waitstatus_to_exitcode(status)
        if run.returncode != 0:
            messages.seek(0)
            raise failure(command, run.returncode, messages.read())
        return Usage(seconds, resources.ru_maxrss * 1024, private.result())


def _peak_private(run: "subprocess.Popen[bytes]") -> int:
    peak = 0
    while run.returncode is None:
        with suppress(psutil.Error):  # A process may end at any moment.
            parent = psutil.Process(run.pid)
            sizes = [process.memory_info() for process in (parent, *parent.children(recursive=True))]
            peak = max(peak, sum(size.rss - size.shared for size in sizes))
        time.sleep(_SAMPLING_SECONDS)
    return peak
