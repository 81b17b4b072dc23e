"""Patterns, which say how a model spells a part of its reply.

A pattern is literal text in which `{name}` and `{id}` are placeholders, and white space is optional. A tuple
holds alternatives: the first is the usual one, and none may start another. The regular expressions made here
mean the same to the `regex` package, which reads replies, and to llguidance, which constrains them.
"""

import re

Pattern = str | tuple[str, ...]

SPACE = r"[ \t\r\n]{0,16}"
ANYTHING = "(?s:.*)"
_ID = "[A-Za-z0-9_-]{1,40}"


def alternatives(pattern: Pattern) -> tuple[str, ...]:
    return (pattern,) if isinstance(pattern, str) else pattern


def escaped(text: str) -> str:
    return re.sub(r"[\x00-/:-@\[-^`{-\x7f]", lambda sign: rf"\x{ord(sign[0]):02x}", text)


def expression(*parts: Pattern, name: str = "") -> str:
    """Matches the parts in turn, each after optional white space. `name` is an expression too."""
    placeholders = {"{name}": name, "{id}": _ID}

    def one(text: str) -> str:
        pieces = re.split(r"(\{name\}|\{id\}|\s+)", text.strip())
        return "".join(
            SPACE if piece.isspace() else placeholders.get(piece, escaped(piece)) for piece in pieces
        )

    return "".join(f"{SPACE}(?:{'|'.join(map(one, alternatives(part)))})" for part in parts if part)


def spelled(*parts: Pattern, name: str = "", id: str = "") -> str:
    """The usual spelling of the parts."""
    return "".join(alternatives(part)[0] for part in parts).replace("{id}", id).replace("{name}", name)
