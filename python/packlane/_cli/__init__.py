"""The `packlane` command. docs/cli.md is its manual."""

import os
import signal
import sys

import typer

from .. import _progress
from .._errors import PacklaneError
from . import building, embedding, housekeeping, reports, running, scoring, serving, targets, timing
from .examples import EXAMPLES


def _epilog(command: str) -> str:
    # The mark keeps the lines from being rewrapped.
    return "\n  packlane ".join(["\b\nExamples:", *EXAMPLES[command]])


app = typer.Typer(
    callback=housekeeping.common_flags,
    epilog=_epilog("run"),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    running.run,
    serving.serve,
    embedding.embed,
    building.compile,
    building.convert,
    reports.inspect,
    reports.plan,
    reports.verify,
    targets.targets,
    running.logits,
    running.tokenize,
    timing.bench,
    scoring.perplexity,
):
    app.command(epilog=_epilog(command.__name__))(command)
cache = typer.Typer(help="List or remove what Packlane keeps.", epilog=_epilog("cache"), no_args_is_help=True)
cache.command()(housekeeping.ls)
cache.command()(housekeeping.rm)
app.add_typer(cache, name="cache")


def main() -> None:
    # NumPy's BLAS would start a spinning thread on each core, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # As an exception, it removes half-written output on its way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _progress.enable()
    try:
        app(prog_name="packlane")
    except (PacklaneError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; `packlane plan` shows what the model needs")
