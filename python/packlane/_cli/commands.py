"""The list of commands."""

import sys

import typer

from .._errors import PacklaneError
from .._system import progress
from . import building, embedding, housekeeping, pasted, reports, running, scoring, serving, targets, timing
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
    embedding.rerank,
    building.pull,
    building.compile,
    building.convert,
    building.quantize,
    reports.inspect,
    reports.plan,
    reports.verify,
    targets.targets,
    targets.architectures,
    running.logits,
    running.tokenize,
    timing.bench,
    scoring.perplexity,
):
    app.command(command.__name__, cls=pasted.Command, epilog=_epilog(command.__name__))(command)
cache = typer.Typer(help="List or remove what Packlane keeps.", epilog=_epilog("cache"), no_args_is_help=True)
cache.command()(housekeeping.ls)
cache.command()(housekeeping.rm)
app.add_typer(cache, name="cache")


def run_command() -> None:
    progress.enable()
    # Typer would read the signatures of all the commands in order to run one.
    if named := [one for one in app.registered_commands if sys.argv[1:2] == [one.name]]:
        app.registered_commands = named
    try:
        app(prog_name="packlane")
    except (PacklaneError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; `packlane plan` shows what the model needs")
