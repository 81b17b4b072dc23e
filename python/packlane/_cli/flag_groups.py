"""Gives several commands the same group of flags, which reach each command as one value."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

Command = Callable[..., None]


def with_group(
    name: str, added: Sequence[inspect.Parameter], gather: Callable[..., Any]
) -> Callable[[Command], Command]:
    """The command's parameter `name` gets what `gather` makes of the values of the added flags."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def with_flags(**arguments: Any) -> None:
            values = {parameter.name: arguments.pop(parameter.name) for parameter in added}
            command(**arguments, **{name: gather(**values)})

        own = [one for one in inspect.signature(command).parameters.values() if one.name != name]
        # Typer reads both of these.
        with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
        return with_flags

    return decorate
