"""Running other programs, and ending a tool with one message when one of them fails."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from packlane._errors import PacklaneError
from packlane._system import progress

Command = Sequence[str | int | Path]

PACKLANE = (sys.executable, "-m", "packlane")

_QUOTED_LINES = 20


def failure(command: Command, status: int, output: str) -> PacklaneError:
    # A token list would bury the cause.
    words = [word if len(word) <= 200 else word[:40] + "..." for word in map(str, command)]
    last_lines = output.splitlines()[-_QUOTED_LINES:]
    return PacklaneError("\n".join([f"`{' '.join(words)}` exited with status {status}", *last_lines]))


def output_of(command: Command, *, stdin: str = "", environment: Mapping[str, str] | None = None) -> str:
    """The command's stdout. Its stderr is shown only if it fails."""
    result = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise failure(command, result.returncode, result.stdout + result.stderr)
    return result.stdout


def run_tool(main: Callable[[], None]) -> NoReturn:
    progress.enable()
    try:
        main()
    except (PacklaneError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
