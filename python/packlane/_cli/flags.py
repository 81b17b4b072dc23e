"""The flags that several commands share."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Option
from typer.core import TyperCommand

from .. import _core
from .._bundle.options import CompileOptions, Kernels, RuntimeName
from .._errors import PacklaneError
from .._runtime.embedder import Pooling
from .._text.chat_formats import template_source

MAX_COUNT = 2**30

# A second value for one of these is an input of its own, and not a correction of the first.
_INPUTS = ("model", "hub_name", "repo", "prompt", "file", "system", "tokens", "base")


class Command(TyperCommand):
    """Refuses a second model or text, where the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and flag.name in _INPUTS and not ctx.resilient_parsing:
                raise PacklaneError(f"{flag.opts[0]} is given {count} times, and {self.name} takes one")
        return super().parse_args(ctx, args)


ModelPath = Annotated[Path | None, Option("-m", "--model", help="A GGUF file or a bundle.")]
HubName = Annotated[
    str | None, Option("-hf", "--hf-repo", metavar="USER/REPO[:QUANT]", help="A model on Hugging Face.")
]
Offline = Annotated[bool, Option("--offline", help="Use only what has been downloaded.")]
Threads = Annotated[int | None, Option("-t", "--threads", help="By default, one for each physical core.")]
Device = Annotated[
    str | None,
    Option(
        "-dev",
        "--device",
        help="cpu, vulkan, cuda, rocm or metal; cuda:1 is the second GPU. By default the target's.",
    ),
]
Runtime = Annotated[
    RuntimeName | None, Option(case_sensitive=False, help="By default the target's. xla needs packlane[jax].")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
TextFile = Annotated[Path | None, Option("-f", "--file", help="Read the text from a UTF-8 file.")]

ChatTemplate = Annotated[
    str | None,
    Option(metavar="NAME", help="In place of the model's own: a format such as chatml or llama3, or Jinja."),
]
ChatTemplateFile = Annotated[Path | None, Option(help="The same from a file of Jinja.")]
PoolingChoice = Annotated[Pooling | None, Option(case_sensitive=False, help="By default the model's own.")]

# A command that takes one of these names its parameter after the key of CompileOptions.
Context = Annotated[
    int | None,
    Option(
        "-c",
        "--ctx-size",
        min=0,
        max=MAX_COUNT,
        help="Tokens of context. By default the profile's, 4096 on a desktop; 0 is the model's own.",
    ),
]
Slots = Annotated[
    int | None,
    Option(
        "-np",
        "--parallel",
        min=1,
        max=MAX_COUNT,
        help="Sequences that are decoded together, each with its own context. 1 by default, at most 64.",
    ),
]
CacheTypeK = Annotated[
    str | None,
    Option(
        "-ctk",
        "--cache-type-k",
        metavar="TYPE",
        parser=str.lower,
        help="Keys in the KV cache: f16 (the default), q8_0, q4_0, turboN or turboN_qjl; N is 2, 3, 4 or 8.",
    ),
]
CacheTypeV = Annotated[
    str | None,
    Option("-ctv", "--cache-type-v", metavar="TYPE", parser=str.lower, help="The same for values."),
]
Target = Annotated[
    str | None,
    Option(help="host (the default), or one that `packlane targets` lists; cuda:sm_89 names a GPU."),
]
KernelChoice = Annotated[
    Kernels | None, Option(case_sensitive=False, help="By default tuned on a CPU that has them.")
]
Profile = Annotated[str | None, Option(help="desktop (the default), edge or mobile.")]
Shard = Annotated[
    int | None, Option(min=1, max=MAX_COUNT, metavar="N", help="On XLA, split the model over N devices.")
]
PreTokenizer = Annotated[
    str | None,
    Option(
        metavar="NAME", help="How text is cut into words, for a file that does not say: llama-bpe, qwen2, ..."
    ),
]
Strict = Annotated[bool, Option("--strict", help="Refuse to widen or decode any weight.")]
BlockOrder = Annotated[
    str | None, Option(help="Force ROW_MAJOR, INPUT_BLOCK_MAJOR, ROW_TILES_8 or FIELD_PLANES_32.")
]


def compile_options(call: typer.Context) -> CompileOptions:
    """Those of the command's flags that are compile options and were given."""
    keys = CompileOptions.__annotations__
    given = {key: value for key, value in call.params.items() if value is not None and value is not False}
    return cast(CompileOptions, {key: value for key, value in given.items() if key in keys})


def chat_template(name: str | None, file: Path | None) -> str | None:
    if name is not None and file:
        raise PacklaneError("give --chat-template or --chat-template-file, not both")
    template = text_of(file) if file else name
    return None if template is None else template_source(template)


def files_of(model: Path) -> list[Path]:
    """Every shard of a GGUF file, or the folder of a bundle."""
    return [model] if model.is_dir() else _core.GgufFile(model).paths


def model_path(model: Path | None, hub_name: str | None, offline: bool) -> Path:
    if model and not hub_name:
        return model
    if model or not hub_name:
        raise PacklaneError("name one model, with -m PATH or -hf USER/REPO")
    from .._hub import fetch_model

    return fetch_model(hub_name, offline=offline)


def given_text(text: str | None, file: Path | None) -> str | None:
    if file is None:
        return text
    if text is not None:
        raise PacklaneError("give the text with -p or with -f, not both")
    return text_of(file)


def text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PacklaneError(f"{file}: not UTF-8 text, at byte {error.start}") from error
