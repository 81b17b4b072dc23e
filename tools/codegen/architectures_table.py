"""Rewrites the table of architectures in docs/models.md from the registry and the test cases."""

import argparse
from pathlib import Path

from packlane import _core
from tools import _markdown
from tools._process import run_tool
from tools.oracle.make_fixtures import CASES
from tools.oracle.peer_models import stored_models
from tools.oracle.pooled_cases import POOLED_CASES

PAGE = Path(__file__).resolve().parents[2] / "docs" / "models.md"

_REAL_WEIGHTS = {
    "llama": "SmolLM2",
    "granite": "Granite 4.0 350M",
    "gpt2": "GPT-2",
    "bert": "three MiniLMs",
}


def table() -> str:
    checks = {
        "theirs": {model.architecture for model in stored_models().values()},
        "ours": {model.architecture for model in (*CASES.values(), *POOLED_CASES.values())},
    }
    rows = []
    for name, models in _core.architectures().items():
        done = [*(check for check, covered in checks.items() if name in covered), _REAL_WEIGHTS.get(name)]
        rows.append([f"`{name}`", models, ", ".join(filter(None, done))])
    return _markdown.table(["Architecture", "Models", "Checked on"], rows) + "\n"


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m tools.codegen.architectures_table", description=__doc__
    ).parse_args()
    _markdown.replace_table(PAGE, "tools.codegen.architectures_table", table())


if __name__ == "__main__":
    run_tool(main)
