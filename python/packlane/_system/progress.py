"""Progress of long steps, on stderr. Silent until the command line switches it on."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], None]
"""Takes the work done so far and the total, in any one unit."""

_enabled = False


def enable() -> None:
    global _enabled
    _enabled = True


def note(message: str) -> None:
    if _enabled:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[Report]:
    """Shows a bar on a terminal while the block runs, and plain lines anywhere else."""
    start = time.perf_counter()
    if _enabled and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress, TimeElapsedColumn

        columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(title), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
    else:
        note(f"{title} ...")
        yield lambda done, total: None
    note(f"{title}: {time.perf_counter() - start:.1f} s")
