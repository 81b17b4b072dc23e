"""Translates the arguments of a call to JSON while they arrive."""

import json
from contextlib import suppress
from typing import Any

from . import schemas
from .patterns import escaped, expression
from .scanner import Emit, Reading, Scanner
from .syntaxes import BareKeys, CallSyntax, Tags

TAG_KEY = "[^<>]{1,256}?"
"""What a key in a tag may be."""

_KEY = f"(?P<key>{TAG_KEY})"
_SIGNS = {"{": "{", "(": "{", "[": "[", "}": "}", ")": "}", "]": "]", ",": ", ", ":": ": ", "=": ": "}
_DEPTHS = {"{": 1, "[": 1, "}": -1, "]": -1}
_WORD_END = r"""[\s{}()\[\],:="'<]"""
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def read_arguments(
    scanner: Scanner, syntax: CallSyntax, parameters: schemas.Schema, emit: Emit
) -> Reading[None]:
    style = syntax.arguments
    if isinstance(style, Tags):
        yield from _read_tags(scanner, style, parameters, emit)
    else:
        yield from _read_value(scanner, style.quote if isinstance(style, BareKeys) else "", emit)


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _in_string(emit: Emit) -> Emit:
    return lambda text: emit(json_text(text)[1:-1])


def _read_value(scanner: Scanner, raw_quote: str, emit: Emit) -> Reading[None]:
    """Reads JSON, Python and JSON with bare keys alike. A string between `raw_quote`s has no escapes."""
    depth = 0
    while True:
        yield from scanner.skip_space()
        if not scanner.text:
            return
        if sign := _SIGNS.get(scanner.text[0]):
            scanner.advance(1)
            depth += _DEPTHS.get(sign, 0)
            emit(sign)
        elif raw_quote and (yield from scanner.take(escaped(raw_quote))):
            yield from _read_raw_string(scanner, escaped(raw_quote), emit)
        elif scanner.text[0] in "\"'":
            yield from _read_string(scanner, scanner.advance(1), emit)
        else:
            letters = [scanner.advance(1)]
            yield from scanner.copy_until(_WORD_END, letters.append)
            word, is_key = "".join(letters), scanner.text[:1] in (":", "=")
            emit(json_text(word) if is_key else _PYTHON_WORDS.get(word, word))
        if depth <= 0:
            return


def _read_raw_string(scanner: Scanner, closing: str, emit: Emit) -> Reading[None]:
    emit('"')
    if (yield from scanner.copy_until(closing, _in_string(emit))):
        yield from scanner.take(closing)
        emit('"')


def _read_string(scanner: Scanner, quote: str, emit: Emit) -> Reading[None]:
    emit('"')
    while (yield from scanner.copy_until(rf"[\\{quote}]", _in_string(emit))):
        if scanner.advance(1) == quote:
            emit('"')
            return
        if letter := (yield from scanner.take(r"""["'\\/bfnrt]|u[0-9a-fA-F]{4}""")):
            emit("'" if letter[0] == "'" else f"\\{letter[0]}")
        else:
            emit("\\\\")


def _read_tags(scanner: Scanner, style: Tags, parameters: schemas.Schema, emit: Emit) -> Reading[None]:
    properties = schemas.properties_of(schemas.argument_schema(parameters))
    keys = expression(style.key, name=_KEY)
    if style.json_key:
        keys += f"|(?P<json>{expression(style.json_key, name=_KEY)})"
    padding = f"(?:{escaped(style.padding)})?"
    closing = padding + escaped(style.closing)
    before = "{"
    while found := (yield from scanner.take(keys)):
        emit(f"{before}{json_text(found['key'])}: ")
        before = ", "
        types = {kind for kind, _ in schemas.branches(properties.get(found["key"]), parameters)}
        if style.json_key:
            types = set() if found["json"] else {"string"}
        if "string" not in types:
            yield from _read_value(scanner, "", emit)
            yield from scanner.take(expression(style.closing))
            continue
        if style.padding:
            yield from scanner.take(escaped(style.padding))
        if types == {"string"}:
            yield from _read_raw_string(scanner, closing, emit)
            continue
        pieces: list[str] = []
        yield from scanner.copy_until(closing, pieces.append)
        yield from scanner.take(closing)
        emit(_typed("".join(pieces), types))
    if not scanner.drop_cut_off(keys):
        emit("{}" if before == "{" else "}")


def _typed(text: str, types: set[str]) -> str:
    """For a value that may be a string: it is one unless it reads as another type that the schema allows."""
    with suppress(ValueError, RecursionError):
        value = json.loads(_PYTHON_WORDS.get(text, text))
        kind = schemas.type_of(value)
        if kind != "string" and (kind in types or (kind == "integer" and "number" in types)):
            return json.dumps(value, ensure_ascii=False, allow_nan=False)
    return json_text(text)
