"""The command that measures speed."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

from typer import Option

from .. import _api
from .._bundle.bundle import Bundle
from .._bundle.options import CompileOptions
from .._runtime.model import Model
from . import flags
from .compile_flags import with_compile_flags
from .tables import print_table


@with_compile_flags(but=("context", "profile"))
def bench(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    prompt: Annotated[
        int, Option("-p", "--n-prompt", min=0, max=flags.MAX_COUNT, help="Prompt tokens; 0 skips the test.")
    ] = 512,
    generated: Annotated[
        int, Option("-n", "--n-gen", min=0, max=flags.MAX_COUNT, help="Generated tokens; 0 skips the test.")
    ] = 128,
    depth: Annotated[
        int, Option("-d", "--n-depth", min=0, max=flags.MAX_COUNT, help="Tokens already in the cache.")
    ] = 0,
    repetitions: Annotated[int, Option("-r", "--repetitions", min=1)] = 5,
    style: Annotated[Literal["md", "json"], Option("-o", "--output", case_sensitive=False)] = "md",
    threads: flags.Threads = None,
    device: flags.Device = None,
    by_op: Annotated[bool, Option("--profile", help="Show where the time goes instead.")] = False,
) -> None:
    """Measure prompt and generation speed, as llama-bench does."""
    from .._measure.bench import measure

    path = flags.model_path(model, hub_name, offline)
    if not path.is_dir():
        options["context"] = depth + max(prompt, generated, 1)
    bundle = _api.open_bundle(path, options, device)
    if by_op:
        _print_profiles(bundle, prompt, generated, depth, threads, repetitions, style == "json")
        return
    speeds = measure(Model(bundle, threads, device), prompt, generated, depth, repetitions)
    if style == "json":
        print(json.dumps([{"model_filename": str(path), **asdict(speed)} for speed in speeds], indent=2))
    else:
        rows = [[path.name, speed.test, f"{speed.avg_ts:.2f} ± {speed.stddev_ts:.2f}"] for speed in speeds]
        print_table(["model", "test", "t/s"], rows)


def _print_profiles(
    bundle: Bundle,
    prompt: int,
    generated: int,
    depth: int,
    threads: int | None,
    repetitions: int,
    as_json: bool,
) -> None:
    from .._measure.profile import profile

    profiles = {}
    if prompt:
        profiles["one prompt batch"] = profile(bundle, prompt, depth, threads, repetitions)
    if generated:
        profiles["one generated token"] = profile(bundle, 1, depth + generated // 2, threads, generated)
    if as_json:
        print(json.dumps({name: list(map(asdict, times)) for name, times in profiles.items()}, indent=2))
        return
    for name, times in profiles.items():
        total = sum(time.seconds for time in times)
        rows = [
            [
                *(time.op, round(time.calls), f"{time.seconds * 1e3:.3f}", f"{time.seconds / total:.1%}"),
                *(
                    f"{amount / time.seconds / 1e9:.1f}" if amount else ""
                    for amount in (time.bytes_read, time.operations)
                ),
            ]
            for time in times
        ]
        print_table([name, "calls", "ms", "share", "GB/s", "GOPS"], rows)
        print()
