"""The chat on the terminal."""

import re
import sys
from dataclasses import replace
from pathlib import Path

from .._errors import PacklaneError
from .._runtime.model import Model
from .._runtime.reply import Reply
from .._runtime.reply_settings import ReplySettings
from .._runtime.sampling import with_later_seed
from .._system import progress
from .display import show
from .flags import text_of

Messages = list[dict[str, str]]

_GREETING = "Ctrl-C stops a reply, /help lists the commands, and Ctrl-D ends the chat."
_HELP = """\
/read FILE  puts a text file before your next message
/regen      writes the last reply again
/clear      forgets the chat
/bye        ends it, as /exit and Ctrl-D do
//word      sends a message that starts with /word
Ctrl-C stops a reply, and Alt-Enter starts a new line."""
# A path such as /usr/bin is no command.
_COMMAND = re.compile(r"(/+[\w?-]+)(?:\s+(.*))?", re.DOTALL)
# Of the context, kept free for a reply.
_REPLY_SHARE = 0.25


def answer(model: Model, messages: Messages, settings: ReplySettings) -> Reply:
    return model._chat(messages, settings.options, settings.max_tokens, settings.sampling)


def converse(model: Model, opening: Messages, settings: ReplySettings) -> None:
    """`opening` holds the system message, if any, which is never forgotten."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
    session: PromptSession[str] = PromptSession("> ", key_bindings=keys, output=create_output(sys.stderr))
    progress.note(_GREETING)
    chat = Chat(model, opening, settings)
    while True:
        try:
            chat.take(session.prompt().strip())
        except EOFError:
            return
        except KeyboardInterrupt:
            pass
        except (PacklaneError, OSError) as error:
            progress.note(f"error: {error}")


class Chat:
    def __init__(self, model: Model, opening: Messages, settings: ReplySettings) -> None:
        self.turns: Messages = []
        self._model = model
        self._opening = opening
        self._settings = settings
        self._files: list[str] = []

    def take(self, line: str) -> None:
        """Raises `EOFError` if the line ends the chat."""
        command = _COMMAND.fullmatch(line)
        if not command or line.startswith("//"):
            self._send(line[1:] if command else line)
            return
        match command[1].lower(), command[2]:
            case "/bye" | "/exit" | "/quit", None:
                raise EOFError
            case "/help" | "/?", _:
                progress.note(_HELP)
            case "/clear", None:
                self.turns, self._files = [], []
            case "/regen", None:
                self._regenerate()
            case "/read", str(name):
                # A file that is dragged to a terminal arrives in quotes.
                path = Path(name.strip("'\"")).expanduser()
                self._files.append(f"File {path.name}:\n\n{text_of(path).strip()}")
                progress.note(f"{path} will go with your next message.")
            case _:
                raise PacklaneError(
                    f"{line[:40]!r} is not a command, and was not sent; /help lists the commands"
                )

    def _send(self, text: str) -> None:
        if text:
            # A file that does not fit the context must not spoil the messages after it.
            content, self._files = "\n\n".join([*self._files, text]), []
            self._reply_to([*self.turns, {"role": "user", "content": content}])

    def _regenerate(self) -> None:
        if not self.turns:
            raise PacklaneError("there is no reply yet")
        self._settings = replace(self._settings, sampling=with_later_seed(self._settings.sampling, 1))
        self._reply_to(self.turns[:-1])

    def _reply_to(self, turns: Messages) -> None:
        asked = self._fitting(turns)
        reply = answer(self._model, self._opening + asked, self._settings)
        self.turns = [*asked, {"role": "assistant", "content": _until_interrupted(reply, self._settings)}]

    def _fitting(self, turns: Messages) -> Messages:
        """The turns without as many of the oldest as leaves room for a reply."""

        def length(kept: Messages) -> int:
            return len(self._model._planner.prompt(self._opening + kept, self._settings.options).tokens)

        context, max_tokens = self._model.context_length, self._settings.max_tokens
        room = int(context * _REPLY_SHARE)
        if length(turns) + (room if max_tokens < 0 else min(room, max_tokens)) <= context:
            return turns
        # What is kept must be computed again, so make room for several turns at once.
        kept = turns
        while len(kept) > 1 and length(kept) > context // 2:
            kept = kept[2:]
        if kept is not turns and length(kept) <= context:
            forgotten = len(turns) - len(kept)
            progress.note(f"note: the context is full, so the oldest {forgotten} messages are forgotten")
        return kept


def _until_interrupted(reply: Reply, settings: ReplySettings) -> str:
    shown: list[str] = []
    try:
        show(reply, settings, shown)
    except KeyboardInterrupt:
        progress.note("note: stopped")
    return "".join(shown)
