"""The commands that run a model or its tokenizer."""

import json
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .. import _api, _chat, _core
from .._bundle import Bundle
from .._errors import PacklaneError
from .._files import whole_file
from .._options import Sampling
from .._tokenizer import Tokenizer
from . import flags
from .conversation import converse, show

_USUAL = Sampling()


def run(
    call: typer.Context,
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    prompt: Annotated[str | None, Option("-p", "--prompt", help="Without one, chat or read stdin.")] = None,
    file: flags.TextFile = None,
    system: Annotated[str | None, Option("-sys", "--system-prompt", help="The system message.")] = None,
    no_chat: Annotated[
        bool, Option("--no-chat", help="Continue the text, without the chat template.")
    ] = False,
    max_tokens: Annotated[
        int,
        Option("-n", "--n-predict", min=-1, max=flags.MAX_COUNT, help="The longest reply; -1 is no limit."),
    ] = -1,
    temperature: Annotated[float, Option("--temp", help="0 picks the likeliest token.")] = _USUAL.temperature,
    top_k: Annotated[int, Option(min=0, max=flags.MAX_COUNT, help="0 keeps all tokens.")] = _USUAL.top_k,
    top_p: Annotated[float, Option(help="1 keeps all tokens.")] = _USUAL.top_p,
    min_p: Annotated[float, Option(help="0 keeps all tokens.")] = _USUAL.min_p,
    repeat_penalty: Annotated[float, Option(help="1 is none.")] = _USUAL.repeat_penalty,
    repeat_last_n: Annotated[
        int, Option(min=-1, max=flags.MAX_COUNT, help="Tokens that the penalty looks back.")
    ] = _USUAL.repeat_last_n,
    seed: Annotated[int, Option("-s", "--seed", help="-1 picks a new one.")] = -1,
    threads: flags.Threads = None,
    device: flags.Device = None,
    runtime: flags.Runtime = None,
    shard: flags.Shard = None,
    context: flags.Context = None,
    cache_type_k: flags.CacheTypeK = None,
    cache_type_v: flags.CacheTypeV = None,
    target: flags.Target = None,
    kernels: flags.KernelChoice = None,
    profile: flags.Profile = None,
    strict: flags.Strict = False,
) -> None:
    """Answer a prompt, or chat."""
    text = flags.given_text(prompt, file)
    if not no_chat:
        _chat.prepare()
    loaded = _api.load(
        flags.model_path(model, hub_name, offline),
        threads=threads,
        device=device,
        runtime=runtime,
        **flags.compile_options(call),
    )
    sampling = Sampling(**{key: call.params[key] for key in asdict(_USUAL)})
    if text is None and not sys.stdin.isatty():
        text = flags.given_text(None, Path("/dev/stdin"))
    if text is not None and prompt is None:
        # Editors and `echo` end a text with one.
        text = text.removesuffix("\n")
    messages = [] if system is None else [{"role": "system", "content": system}]
    if not no_chat and loaded.has_chat_template:
        if text is None:
            converse(loaded, messages, max_tokens, sampling)
        else:
            show(
                loaded.chat(
                    [*messages, {"role": "user", "content": text}], max_tokens=max_tokens, sampling=sampling
                )
            )
    elif text is None or messages:
        raise PacklaneError("without a chat template, give a prompt with -p or -f, and no system message")
    else:
        show(loaded.generate(text, max_tokens=max_tokens, sampling=sampling))


def logits(
    call: typer.Context,
    tokens: Annotated[str, Option(metavar="1,2,3", help="Token ids, also as `tokenize` prints them.")],
    output: Annotated[Path, Option("-o", "--output", help="A .npy file of f32 [tokens, vocabulary].")],
    model: flags.ModelPath = None,
    hub_name: flags.HubName = None,
    offline: flags.Offline = False,
    stepwise: Annotated[bool, Option("--stepwise", help="Decode token by token.")] = False,
    threads: flags.Threads = None,
    device: flags.Device = None,
    runtime: flags.Runtime = None,
    shard: flags.Shard = None,
    context: flags.Context = None,
    cache_type_k: flags.CacheTypeK = None,
    cache_type_v: flags.CacheTypeV = None,
    target: flags.Target = None,
    kernels: flags.KernelChoice = None,
    profile: flags.Profile = None,
    strict: flags.Strict = False,
    block_order: flags.BlockOrder = None,
) -> None:
    """Save the logits after each of some tokens."""
    import numpy as np

    words = re.split(r"\s*,\s*|\s+", tokens.strip("[], \t\r\n"))
    if wrong := [word for word in words if not re.fullmatch("[0-9]{1,10}", word)]:
        raise PacklaneError(f"--tokens takes ids such as 1,2,3, not {wrong[0]!r}")
    loaded = _api.load(
        flags.model_path(model, hub_name, offline),
        threads=threads,
        device=device,
        runtime=runtime,
        **flags.compile_options(call),
    )
    values = loaded.logits([int(word) for word in words], stepwise=stepwise)
    with whole_file(output) as draft, draft.open("wb") as stream:
        np.save(stream, values)


def tokenize(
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
    from .._vocabulary import build_tokenizer, missing_vocabulary

    text = flags.given_text(prompt, file)
    if text is None:
        raise PacklaneError("give the text with -p or -f")
    path = flags.model_path(model, hub_name, offline)
    if path.is_dir():
        tokenizer = Bundle(path).load_tokenizer()
    else:
        source = _core.GgufFile(path)
        if refusal := missing_vocabulary(source.metadata(longest=0), str(path)):
            raise PacklaneError(refusal)
        tokenizer = Tokenizer(*build_tokenizer(source.metadata(), str(path)))
    print(json.dumps(tokenizer.encode(text, add_bos=not no_bos, parse_special=not no_parse_special)))
