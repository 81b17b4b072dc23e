"""Tables for people, which also read as Markdown."""

import sys
from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=box.MARKDOWN, header_style="none")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as capture:
        console.print(table)
    print(capture.get().strip())


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return text if text.isprintable() else ascii(text)


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
