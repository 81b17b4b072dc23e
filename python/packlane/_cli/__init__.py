"""The `packlane` command. docs/cli.md is its manual."""

import os
import signal
import sys

import typer

from .. import _progress
from .._errors import PacklaneError
from . import building, embedding, reports, running, scoring, timing

app = typer.Typer(
    help="Compiles quantized GGUF models without unpacking their weights, and runs them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    running.run,
    embedding.embed,
    building.compile,
    building.convert,
    reports.inspect,
    reports.plan,
    reports.verify,
    running.logits,
    running.tokenize,
    timing.bench,
    scoring.perplexity,
):
    app.command()(command)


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
