"""A reply on the terminal."""

import os
import sys

from .._chat.thought_tags import ThoughtTags
from .._runtime.reply import Reply
from .._runtime.reply_settings import ReplySettings
from .._system import progress

_DIM, _NORMAL = "\x1b[2m", "\x1b[22m"


def show(reply: Reply, settings: ReplySettings, shown: list[str] | None = None) -> None:
    """Prints the answer as it comes, and thoughts to stderr. `shown` gets the answer, also after Ctrl-C."""
    tags = ThoughtTags() if settings.reasoning_format == "none" else None
    is_dimmed = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    was_thinking = False
    try:
        while delta := reply._next_delta():
            if shown is not None and delta.kind == "answer":
                shown.append(delta.text)
            for part in tags.apply(delta) if tags else [delta]:
                if part.kind == "thought":
                    print(
                        f"{_DIM}{part.text}{_NORMAL}" if is_dimmed else part.text,
                        end="",
                        file=sys.stderr,
                        flush=True,
                    )
                else:
                    if was_thinking:
                        print("\n", file=sys.stderr, flush=True)
                    print(part.text, end="", flush=True)
                was_thinking = part.kind == "thought"
    finally:
        if was_thinking:
            print(file=sys.stderr, flush=True)
        print(flush=True)
    _note_speeds(reply)


def _note_speeds(reply: Reply) -> None:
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
