"""The list of commands."""

import sys
from collections.abc import Iterable
from importlib import import_module

import typer

from .._errors import PacklaneError
from .._system import progress
from .._text import templates
from .examples import EXAMPLES

_MODULES = {
    "run": "running",
    "serve": "serving",
    "embed": "embedding",
    "rerank": "embedding",
    "pull": "building",
    "compile": "building",
    "convert": "building",
    "quantize": "building",
    "inspect": "reports",
    "plan": "reports",
    "verify": "reports",
    "targets": "targets",
    "architectures": "targets",
    "logits": "running",
    "tokenize": "running",
    "bench": "timing",
    "perplexity": "scoring",
    "cache": "housekeeping",
}
"""Where each command is, in the order of the help."""


def _epilog(command: str) -> str:
    # The mark keeps the lines from being rewrapped.
    return "\n  packlane ".join(["\b\nExamples:", *EXAMPLES[command]])


def make_app(names: Iterable[str] = _MODULES) -> typer.Typer:
    from . import housekeeping, pasted

    app = typer.Typer(
        callback=housekeeping.common_flags,
        epilog=_epilog("run"),
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        command = getattr(import_module(f".{_MODULES[name]}", __package__), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, epilog=_epilog(name))
        else:
            app.command(name, cls=pasted.Command, epilog=_epilog(name))(command)
    return app


def app_for(arguments: list[str]) -> typer.Typer:
    """It has only the command that is named. All of them take longer to import than a small model to load."""
    named = [name for name in arguments[:1] if name in _MODULES]
    if named == ["run"] and "--no-chat" not in arguments:
        templates.prepare()
    return make_app(named or _MODULES)


def run_command(app: typer.Typer) -> None:
    progress.enable()
    try:
        app(prog_name="packlane")
    except (PacklaneError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; `packlane plan` shows what the model needs")
