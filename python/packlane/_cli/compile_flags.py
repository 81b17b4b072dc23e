"""The flags of the compile options, made from the core's table."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .. import _core
from .flags import MAX_COUNT

Command = Callable[..., None]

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

    def decorate(command: Command) -> Command:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def with_options(**arguments: Any) -> None:
            values = {parameter.name: arguments.pop(parameter.name) for parameter in added}
            given = {
                name: value for name, value in values.items() if value is not None and value is not False
            }
            command(options=given, **arguments)

        own = [one for one in inspect.signature(command).parameters.values() if one.name != "options"]
        # Typer reads both of these.
        with_options.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        with_options.__annotations__ = {one.name: one.annotation for one in own + added}
        return with_options

    return decorate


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
