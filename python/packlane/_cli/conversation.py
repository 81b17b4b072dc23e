"""Replies on the terminal, and the chat."""

import sys

from .._errors import PacklaneError
from .._runtime.model import Model
from .._runtime.reply import Reply
from .._runtime.sampling import Sampling
from .._system import progress
from .._text.conversation import chat_prompt

Messages = list[dict[str, str]]

_HELP = "Ctrl-C stops a reply, Alt-Enter starts a new line, /clear forgets the chat, and Ctrl-D ends it."
# Of the context, kept free for a reply.
_REPLY_SHARE = 0.25


def show(reply: Reply, shown: list[str] | None = None) -> None:
    """Prints the reply as it comes. `shown` collects the pieces, also if Ctrl-C cuts it short."""
    try:
        for piece in reply:
            if shown is not None:
                shown.append(piece)
            print(piece, end="", flush=True)
    finally:
        print(flush=True)
    if reply.stop_reason == "context_full":
        progress.note("note: the context is full; -c makes it longer")
    # The prompt's pass picks the first token, and one more pass picks a stop token.
    steps = len(reply.tokens) - (reply.stop_reason != "stop_token")
    if steps < 0:
        return
    new = len(reply.prompt_tokens) - reply.cached_tokens
    cached = f" after {reply.cached_tokens} cached" if reply.cached_tokens else ""
    speeds = f"prompt: {new} tokens{cached}, {new / reply.prompt_seconds:.1f} tokens/s"
    if steps > 0:
        speeds += f"; reply: {len(reply.tokens)} tokens, {steps / reply.generation_seconds:.1f} tokens/s"
    if reply.drafted_tokens:
        speeds += f"; drafts: {reply.accepted_tokens} of {reply.drafted_tokens} tokens accepted"
    progress.note(speeds)


def converse(model: Model, opening: Messages, max_tokens: int, sampling: Sampling) -> None:
    """`opening` holds the system message, if any, which is never forgotten."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
    session: PromptSession[str] = PromptSession("> ", key_bindings=keys, output=create_output(sys.stderr))
    progress.note(_HELP)
    turns: Messages = []
    while True:
        try:
            line = session.prompt().strip()
            if line == "/exit":
                return
            if line == "/clear":
                turns = []
            elif line:
                asked = _fitting(model, opening, [*turns, {"role": "user", "content": line}], max_tokens)
                reply = model.chat(opening + asked, max_tokens=max_tokens, sampling=sampling)
                turns = [*asked, {"role": "assistant", "content": _until_interrupted(reply)}]
        except EOFError:
            return
        except KeyboardInterrupt:
            pass
        except PacklaneError as error:
            progress.note(f"error: {error}")


def _until_interrupted(reply: Reply) -> str:
    shown: list[str] = []
    try:
        show(reply, shown)
    except KeyboardInterrupt:
        progress.note("note: stopped")
    return "".join(shown)


def _fitting(model: Model, opening: Messages, turns: Messages, max_tokens: int) -> Messages:
    """The turns without as many of the oldest as leaves room for a reply."""

    def length(kept: Messages) -> int:
        return len(chat_prompt(model._tokenizer.result(), opening + kept).tokens)

    room = int(model.context_length * _REPLY_SHARE)
    if length(turns) + (room if max_tokens < 0 else min(room, max_tokens)) <= model.context_length:
        return turns
    # What is kept must be computed again, so make room for several turns at once.
    kept = turns
    while len(kept) > 1 and length(kept) > model.context_length // 2:
        kept = kept[2:]
    if kept is not turns and length(kept) <= model.context_length:
        forgotten = len(turns) - len(kept)
        progress.note(f"note: the context is full, so the oldest {forgotten} messages are forgotten")
    return kept
