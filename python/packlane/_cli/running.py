"""The commands that run a model or its tokenizer."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from .. import _api, _core
from .._bundle.options import CompileOptions
from .._errors import PacklaneError
from .._runtime.reply_settings import ReplySettings
from .._runtime.speculation import Speculation
from .._system.output import Output
from .._text.tokenizer import Tokenizer
from . import flags
from .compile_flags import with_compile_flag, with_compile_flags
from .conversation import answer, converse
from .display import show
from .reply_flags import with_reply_flags
from .stdin import beside_a_prompt, read_stdin


@with_compile_flags(but=("slots",))
@with_reply_flags
def run(
    options: CompileOptions,
    settings: ReplySettings,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    prompt: Annotated[str | None, Option("-p", "--prompt", help="Without one, chat or read stdin.")] = None,
    file: flags.TextFile = None,
    system: Annotated[str | None, Option("-sys", "--system-prompt", help="The system message.")] = None,
    system_file: Annotated[
        Path | None, Option("-sysf", "--system-prompt-file", help="The same from a file.")
    ] = None,
    no_chat: Annotated[
        bool, Option("--no-chat", help="Continue the text, without the chat template.")
    ] = False,
    chat_template: flags.ChatTemplate = None,
    chat_template_file: flags.ChatTemplateFile = None,
    spec_type: flags.SpecType = None,
    draft_model: flags.DraftModel = None,
    min_draft: flags.MinDraft = Speculation.min_draft,
    max_draft: flags.MaxDraft = Speculation.max_draft,
    threads: flags.Threads = None,
    device: flags.Device = None,
    runtime: flags.Runtime = None,
) -> None:
    """Answer a prompt, or chat."""
    text = _prompt_text(prompt, file)
    system = flags.text_or_file("--system-prompt", system, system_file)
    template = flags.chat_template(chat_template, chat_template_file)
    loaded = _api.load(
        flags.model_path(model, hub_name, offline),
        threads=threads,
        device=device,
        runtime=runtime,
        chat_template=template,
        speculation=flags.speculation(spec_type, draft_model, min_draft, max_draft),
        **options,
    )
    messages = [] if system is None else [{"role": "system", "content": system}]
    if not no_chat and loaded.has_chat_template:
        if text is None:
            converse(loaded, messages, settings)
        else:
            show(answer(loaded, [*messages, {"role": "user", "content": text}], settings), settings)
    elif text is None or messages:
        raise PacklaneError(
            "without a chat template, give a prompt with -p or -f, and no system message; "
            "--chat-template names a template"
        )
    else:
        shape = settings.options
        reply = loaded.generate(
            text,
            max_tokens=settings.max_tokens,
            sampling=settings.sampling,
            json_schema=shape.json_schema,
            grammar=shape.grammar,
        )
        show(reply, settings)


def _prompt_text(prompt: str | None, file: Path | None) -> str | None:
    """The text on stdin, and then that of the flag. Editors and `echo` end a text with a newline."""
    text = flags.given_text(prompt, file)
    if text is None:
        return None if sys.stdin.isatty() else read_stdin().removesuffix("\n")
    text = text.removesuffix("\n") if file else text
    piped = beside_a_prompt(file).removesuffix("\n")
    return f"{piped}\n\n{text}" if piped.strip() else text


@with_compile_flags(but=("slots",))
def logits(
    options: CompileOptions,
    tokens: Annotated[str, Option(metavar="1,2,3", help="Token ids, also as `tokenize` prints them.")],
    output: Annotated[Path, Option("-o", "--output", help="A .npy file of f32 [tokens, vocabulary].")],
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    stepwise: Annotated[bool, Option("--stepwise", help="Decode token by token.")] = False,
    threads: flags.Threads = None,
    device: flags.Device = None,
    runtime: flags.Runtime = None,
) -> None:
    """Save the logits after each of some tokens."""
    import numpy as np

    words = re.split(r"\s*,\s*|\s+", tokens.strip("[], \t\r\n"))
    if wrong := [word for word in words if not re.fullmatch("[0-9]{1,10}", word)]:
        raise PacklaneError(f"--tokens takes ids such as 1,2,3, not {wrong[0]!r}")
    path = flags.model_path(model, hub_name, offline)
    result = Output(output, flags.files_of(path))
    loaded = _api.load(
        path,
        threads=threads,
        device=device,
        runtime=runtime,
        **options,
    )
    values = loaded.logits([int(word) for word in words], stepwise=stepwise)
    with result.draft() as draft, draft.open("wb") as stream:
        np.save(stream, values)


@with_compile_flag("pre_tokenizer")
def tokenize(
    options: CompileOptions,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    prompt: Annotated[str | None, Option("-p", "--prompt", help="The text.")] = None,
    file: flags.TextFile = None,
    no_bos: Annotated[bool, Option("--no-bos", help="Never add the BOS token.")] = False,
    no_parse_special: Annotated[
        bool, Option("--no-parse-special", help="Read control tokens as text.")
    ] = False,
) -> None:
    """Print the token ids of a text as a JSON list."""
    from .._text.vocabulary import build_tokenizer, missing_vocabulary

    text = flags.given_text(prompt, file)
    if text is None:
        raise PacklaneError("give the text with -p or -f")
    path = flags.model_path(model, hub_name, offline)
    if path.is_dir():
        tokenizer = _api.open_bundle(path, options).load_tokenizer()
    else:
        source = _core.GgufFile(path)
        if refusal := missing_vocabulary(source.metadata(longest=0), str(path)):
            raise PacklaneError(refusal)
        tokenizer = Tokenizer(*build_tokenizer(source.metadata(), str(path), options.get("pre_tokenizer")))
    print(json.dumps(tokenizer.encode(text, add_bos=not no_bos, parse_special=not no_parse_special)))
