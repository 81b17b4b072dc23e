"""The flags of the compile options, made from the core's table."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .. import _core
from .flag_groups import Command, with_group
from .flags import MAX_COUNT

_TYPES = {"flag": bool, "integer": int | None, "word": str | None, "path": Path | None}


def with_compile_flags(
    *, but: tuple[str, ...] = (), for_export: bool = False
) -> Callable[[Command], Command]:
    """Gives a command a flag for each option. Its parameter `options` gets those that were given."""
    return _with_flags(lambda option: option.name not in but and (for_export or not option.is_for_export))


def with_compile_flag(name: str) -> Callable[[Command], Command]:
    return _with_flags(lambda option: option.name == name)


def _with_flags(is_wanted: Callable[[_core.Option], bool]) -> Callable[[Command], Command]:
    added = [_parameter(option) for option in _core.all_options() if is_wanted(option)]
    return with_group("options", added, _given)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value is not False}


def _parameter(option: _core.Option) -> inspect.Parameter:
    kind: Any = Literal[tuple(option.choices)] | None if option.choices else _TYPES[option.type]
    limits: dict[str, Any] = {"min": option.least, "max": MAX_COUNT} if option.type == "integer" else {}
    flag = typer.Option(*option.flags, help=option.help, case_sensitive=False, **limits)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if option.type == "flag" else None,
        annotation=Annotated[kind, flag],
    )
