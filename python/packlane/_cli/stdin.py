"""Text that is piped or redirected into a command."""

import os
import select
import stat
import sys
from pathlib import Path

from .._errors import PacklaneError
from .._system import progress

_PATIENCE_SECONDS = 3


def read_stdin() -> str:
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)  # type: ignore[union-attr]
    try:
        return sys.stdin.read()
    except UnicodeDecodeError as error:
        raise PacklaneError(f"stdin: not UTF-8 text, at byte {error.start}") from error


def beside_a_prompt(prompt_file: Path | None) -> str:
    """What stdin holds for a command that has a prompt already, and so may not have been given any."""
    status = os.fstat(sys.stdin.fileno())
    if sys.stdin.isatty() or (prompt_file and os.path.samestat(status, prompt_file.stat())):
        return ""
    if stat.S_ISSOCK(status.st_mode):
        # A program that starts this one over a socket often leaves it open, and sends nothing.
        return read_stdin() if select.select([sys.stdin], [], [], 0.1)[0] else ""
    if not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]:
        progress.note(
            "note: waiting for text on stdin to join to the prompt; `< /dev/null` says that there is none"
        )
    return read_stdin()
