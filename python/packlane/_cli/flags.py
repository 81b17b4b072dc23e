"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from .. import _core
from .._bundle.bundle import MANIFEST
from .._bundle.options import RuntimeName
from .._errors import PacklaneError
from .._runtime.embedder import Pooling
from .._runtime.speculation import Speculation
from .._text.chat_formats import template_source

MAX_COUNT = 2**30

ModelPath = Annotated[
    Path | None,
    Option("-m", "--model", help="A GGUF file, a bundle or a checkpoint's folder. The flag may be left out."),
]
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
SpecType = Annotated[
    str | None,
    Option(
        "--spec-type", help="Where guesses come from: ngram (the default), draft-simple, draft-mtp or none."
    ),
]
DraftModel = Annotated[Path | None, Option("-md", "--model-draft", help="A smaller model that guesses.")]
MinDraft = Annotated[
    int,
    Option("--spec-draft-n-min", "--draft-min", min=0, max=MAX_COUNT, help="The fewest guesses in a step."),
]
MaxDraft = Annotated[
    int, Option("--spec-draft-n-max", "--draft-max", min=0, max=MAX_COUNT, help="The most guesses in a step.")
]
PoolingChoice = Annotated[Pooling | None, Option(case_sensitive=False, help="By default the model's own.")]


def text_or_file(flag: str, given: str | None, file: Path | None) -> str | None:
    """For a flag that has a twin whose name ends in -file."""
    if given is not None and file:
        raise PacklaneError(f"give {flag} or {flag}-file, not both")
    return text_of(file) if file else given


def chat_template(name: str | None, file: Path | None) -> str | None:
    template = text_or_file("--chat-template", name, file)
    return None if template is None else template_source(template)


def files_of(model: Path) -> list[Path]:
    """Every shard of a GGUF file, or the folder of a bundle."""
    return [model] if model.is_dir() else _core.GgufFile(model).paths


def model_path(model: Path | None, hub_name: str | None, offline: bool) -> Path:
    if model and not hub_name:
        if not (model / "config.json").is_file() or (model / MANIFEST).exists():
            return model
        from .._hub import converted_checkpoint

        return converted_checkpoint(model)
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


def speculation(kind: str | None, draft_model: Path | None, shortest: int, longest: int) -> Speculation:
    return Speculation(type=kind, draft_model=draft_model, min_draft=shortest, max_draft=longest)
