"""Downloads, compiles and runs a small chat model. Without a network, it verifies a generated one."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from packlane import _hub
from packlane._system import progress
from tools._process import PACKLANE, run_tool
from tools.generated_models import GeneratedModel, write_model

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT = "What is the capital of France, and what is it known for?"


def _show_and_run(*arguments: str) -> None:
    progress.note(f"\n$ packlane {shlex.join(arguments)}")
    if status := subprocess.run([*PACKLANE, *arguments], check=False).returncode:
        sys.exit(status)


def main() -> None:
    try:
        _hub.fetch_model(_MODEL)
    except _hub.HubUnreachable as error:
        progress.note(
            f"{error}\nWithout a network, the demo compiles and verifies a generated model instead."
        )
        with tempfile.TemporaryDirectory() as folder:
            model, bundle = Path(folder) / "generated.gguf", Path(folder) / "bundle"
            write_model(GeneratedModel(), model)
            _show_and_run("compile", "-m", str(model), "-o", str(bundle))
            _show_and_run("verify", "-m", str(bundle))
    else:
        _show_and_run("run", "-hf", _MODEL, "-p", _PROMPT, "-n", "128", "--temp", "0")


if __name__ == "__main__":
    run_tool(main)
