"""Rewrites the Python type of the compile options from the core's table."""

import argparse
from pathlib import Path

from packlane import _core
from tools._process import run_tool

MODULE = Path(__file__).resolve().parents[2] / "python" / "packlane" / "_bundle" / "option_types.py"

_TYPES = {"flag": "bool", "integer": "int", "word": "str", "path": "str | Path"}
_HEAD = '''\
"""`python -m tools.codegen.option_types` writes this file, for type checkers."""

from pathlib import Path
from typing import Literal, TypedDict


class CompileOptions(TypedDict, total=False):
    """The keyword arguments of `compile` and `load`. Each is the flag of that name in docs/cli.md."""

'''


def source() -> str:
    return _HEAD + "".join(f"    {option.name}: {_type_of(option)}\n" for option in _core.all_options())


def _type_of(option: _core.Option) -> str:
    choices = ", ".join(f'"{choice}"' for choice in option.choices)
    return f"Literal[{choices}]" if choices else _TYPES[option.type]


def main() -> None:
    argparse.ArgumentParser(prog="python -m tools.codegen.option_types", description=__doc__).parse_args()
    MODULE.write_text(source())


if __name__ == "__main__":
    run_tool(main)
