"""Rewrites the table of types in docs/encodings.md from the registry."""

import argparse
from pathlib import Path

from packlane import _core
from tools import _markdown
from tools._process import run_tool

PAGE = Path(__file__).resolve().parents[2] / "docs" / "encodings.md"


def table() -> str:
    header = ["Type", "ggml id", "Values in a block", "Bytes", "Bits a value", "Tuned kernels", "Encoder"]
    rows = [
        [
            f"`{entry['name']}`",
            "" if entry["ggml_id"] is None else str(entry["ggml_id"]),
            str(entry["block_elements"]),
            str(entry["block_bytes"]),
            f"{8 * entry['block_bytes'] / entry['block_elements']:.3g}",
            "yes" if entry["has_kernels"] else "",
            "yes" if entry["has_encoder"] else "",
        ]
        for entry in _core.formats()
    ]
    return _markdown.table(header, rows) + "\n"


def main() -> None:
    argparse.ArgumentParser(prog="python -m tools.codegen.encodings_table", description=__doc__).parse_args()
    _markdown.replace_table(PAGE, "tools.codegen.encodings_table", table())


if __name__ == "__main__":
    run_tool(main)
