"""The cache's commands, and the version."""

import json
import time
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from .._bundle import cache_entries
from .._errors import PacklaneError
from .._system import progress
from .._system.files import cache_folder
from . import flags
from .tables import print_table, size_text


def print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"packlane {version('packlane')} (IREE {version('iree-base-runtime')})")
        raise typer.Exit


def common_flags(
    version: Annotated[
        bool, Option("--version", callback=print_version, is_eager=True, help="Print it, with IREE's.")
    ] = False,
) -> None:
    """Compiles quantized GGUF models without unpacking their weights, and runs them."""


def ls(as_json: flags.AsJson = False) -> None:
    """List compiled bundles and fetched models."""
    entries = cache_entries.list_entries()
    if as_json:
        listed = [{key: value for key, value in asdict(one).items() if key != "files"} for one in entries]
        print(json.dumps(listed, indent=2, default=str))
        return
    print_table(["id", "kind", "size", "made", "model", "stale"], map(_row, entries))
    progress.note(f"{size_text(sum(entry.bytes for entry in entries))} in {cache_folder()}")


def _row(entry: cache_entries.Entry) -> list[str]:
    made = time.strftime("%F", time.localtime(entry.made))
    return [entry.id, entry.kind, size_text(entry.bytes), made, entry.model, entry.stale or ""]


def rm(
    names: Annotated[
        list[str] | None, Argument(help="Ids that `ls` shows, USER/REPO, or GGUF files whose bundles go.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Remove every entry.")] = False,
    stale: Annotated[bool, Option("--stale", help="Remove the entries that `ls` calls stale.")] = False,
) -> None:
    """Remove entries. Your own GGUF files are never touched."""
    if everything == bool(names or stale):
        raise PacklaneError("name what to remove, or give --stale or --all")
    entries = cache_entries.list_entries()
    for name in names or []:
        if not any(entry.goes_by(name) for entry in entries):
            raise PacklaneError(f"the cache has nothing named {name!r}; `packlane cache ls` lists it")
    chosen = [
        entry
        for entry in entries
        if everything or (stale and entry.stale) or any(map(entry.goes_by, names or []))
    ]
    if everything:
        cache_entries.remove_notes()
    for entry in chosen:
        entry.remove()
    progress.note(
        f"Removed {len(chosen)} of {len(entries)} entries, {size_text(sum(one.bytes for one in chosen))}"
    )


cache = typer.Typer(help="List or remove what Packlane keeps.", no_args_is_help=True)
cache.command()(ls)
cache.command()(rm)
