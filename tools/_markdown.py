"""Tables that read well in a terminal and paste into the docs."""

import re
from collections.abc import Sequence
from pathlib import Path


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows))


def replace_table(page: Path, module: str, rows: str) -> None:
    """Replaces the table after the comment that names the module which makes it."""
    generated = re.compile(rf"(?<=<!-- python -m {module} -->\n\n)(\|.*\n)*")
    page.write_text(generated.sub(lambda _: rows, page.read_text()))
