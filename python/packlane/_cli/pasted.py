"""Reads a command line as people paste it from a model's card, or from a command of llama.cpp or Ollama."""

import re
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand

from .._errors import PacklaneError
from .._hub_names import is_address, means_hub, parse_hub_name
from .._system import progress

GIVEN = "packlane.given"
"""The key, in a context's `meta`, of the names of the parameters in the order in which they were given."""

# A second value for one of these is an input of its own, and not a correction of the first.
_INPUTS = ("model", "hub_name", "repo", "prompt", "query", "file", "system", "tokens", "base", "imatrix")

_ALIASES = {
    **dict.fromkeys(("-hfr", "-mu", "--model-url"), "-hf"),
    "--temperature": "--temp",
    "--predict": "-n",
    "--no-conversation": "--no-chat",
    "-no-cnv": "--no-chat",
    "--spec-draft-model": "-md",
    "--draft": "--draft-max",
}
_HUB_FILE = ("-hff", "--hf-file")

# These flags of llama.cpp cannot change a result. They place the work, or ask for what Packlane always does.
IDLE_SWITCHES = (
    *("--jinja", "--mmap", "--no-mmap", "--mlock", "-cb", "--cont-batching", "--warmup", "--no-warmup"),
    *("-cnv", "--conversation", "-i", "--interactive", "-if", "--interactive-first", "-st", "--single-turn"),
    *(
        "--no-display-prompt",
        "--simple-io",
        "-mli",
        "--multiline-input",
        "--perf",
        "--no-perf",
        "--log-disable",
    ),
    *(
        "-v",
        "--verbose",
        "--metrics",
        "--embedding",
        "--embeddings",
        "--rerank",
        "--reranking",
        "--no-mmproj",
    ),
    *("--no-context-shift", "-kvu", "--kv-unified", "--swa-full", "-nkvo", "--no-kv-offload", "--no-repack"),
    *("-cmoe", "--cpu-moe"),
)
IDLE_SETTINGS = (
    *("-ngl", "--gpu-layers", "--n-gpu-layers", "-ngld", "--gpu-layers-draft", "--n-gpu-layers-draft"),
    *("-b", "--batch-size", "-ub", "--ubatch-size", "-tb", "--threads-batch", "--threads-http"),
    *("-sm", "--split-mode", "-ts", "--tensor-split", "-mg", "--main-gpu", "-ot", "--override-tensor"),
    *("-ncmoe", "--n-cpu-moe", "--prio", "--poll", "--numa", "--cache-reuse", "-cram", "--cache-ram"),
    *("-fitt", "--fit-target", "-ctxcp", "--ctx-checkpoints", "-lm", "--load-mode", "-lv", "--verbosity"),
)
IDLE_TOGGLES = ("-fa", "--flash-attn", "-co", "--color", "-fit", "--fit")
"""They have had a value only in newer releases."""
_TOGGLE_VALUES = ("on", "off", "auto", "0", "1", "true", "false")


class Command(TyperCommand):
    """Takes a model without its flag, never splits a flag of several letters, and refuses a second input."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        options = {
            name: option
            for option in self.get_params(ctx)
            for name in (*option.opts, *option.secondary_opts)
            if name.startswith("-")
        }
        args = _Line(options, ctx).rewritten(args) if "-m" in options else args
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and flag.name in _INPUTS and not flag.multiple:
                raise PacklaneError(f"{flag.opts[0]} is given {count} times, and {self.name} takes one")
        ctx.meta[GIVEN] = [flag.name for flag in given]
        return super().parse_args(ctx, args)


class _Line:
    """Turns what was typed into flags that the command declares."""

    def __init__(self, options: Mapping[str, Any], context: Any) -> None:
        self._options = options
        self._context = context
        self._parts: list[list[str]] = []
        """Each is a flag with its value, or else "" and a word that has no flag."""
        self._idle: list[str] = []
        self._hub_file: str | None = None

    def rewritten(self, args: list[str]) -> list[str]:
        unread = deque(args)
        while unread:
            word = unread.popleft()
            if word == "--":
                self._parts += [["", rest] for rest in unread]
                break
            if re.match("--?[A-Za-z]", word):
                self._read_flag(word, unread)
            else:
                self._parts.append(["", word])
        extra = self._place_words()
        if self._hub_file is not None:
            self._name_hub_file(self._hub_file)
        if self._idle:
            hint = "; --device chooses a GPU" if re.search("-ngl|gpu-layers", " ".join(self._idle)) else ""
            progress.note(f"note: Packlane has no use for {', '.join(dict.fromkeys(self._idle))}{hint}")
        return [word for part in self._parts for word in part] + (["--", *extra] if extra else [])

    def _read_flag(self, word: str, unread: deque[str]) -> None:
        typed, has_value, value = word.partition("=")
        flag = typed.replace("_", "-")
        if flag not in self._options and _ALIASES.get(flag) in self._options:
            flag = _ALIASES[flag]

        def take_value() -> str:
            if not (has_value or unread):
                self._context.fail(f"Option '{typed}' requires an argument.")
            return value if has_value else unread.popleft()

        if flag in self._options and self._options[flag].is_flag:
            self._parts.append([f"{flag}{has_value}{value}"])
        elif flag in self._options:
            given = take_value()
            is_remote = flag in ("-m", "--model") and is_address(given) and means_hub(given)
            self._parts.append(["-hf" if is_remote else flag, given])
        elif flag in _HUB_FILE:
            self._hub_file = take_value()
        elif flag in (*IDLE_SWITCHES, *IDLE_SETTINGS, *IDLE_TOGGLES):
            self._idle.append(flag)
            if flag in IDLE_SETTINGS or (
                flag in IDLE_TOGGLES and unread and unread[0].lower() in _TOGGLE_VALUES
            ):
                take_value()
        elif word.startswith("--") or (word[:2] in self._options and not word[2].isalpha()):
            # The parser takes -n200 apart, and has suggestions for a long flag that it does not know.
            self._parts.append([word])
        else:
            self._context.fail(f"No such option: {typed}")

    def _has(self, *flags: str) -> bool:
        wanted = [self._options[flag] for flag in flags if flag in self._options]
        return any(self._options.get(part[0]) in wanted for part in self._parts)

    def _place_words(self) -> list[str]:
        """Words without a flag are the model and then the prompt. Gives those that are neither."""
        for part in self._parts:
            if not part[0] and (self._options["-m"].multiple or not self._has("-m", "-hf")):
                part[0] = "-hf" if means_hub(part[1]) else "-m"
        words = [part[1] for part in self._parts if not part[0]]
        self._parts = [part for part in self._parts if part[0]]
        if not words or "--prompt" not in self._options or self._has("-p", "-f"):
            return words
        texts = words if self._options["--prompt"].multiple else [" ".join(words)]
        self._parts += [["--prompt", text] for text in texts]
        return []

    def _name_hub_file(self, file: str) -> None:
        named = [part for part in self._parts if part[0] in ("-hf", "--hf-repo")]
        if len(named) != 1:
            raise PacklaneError("-hff names a file in the repository of one -hf")
        named[0][1] = f"{parse_hub_name(named[0][1]).repo}/blob/main/{file}"
