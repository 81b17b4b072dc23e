"""Grammars for answers and tool calls, in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._errors import PacklaneError
from . import schemas
from .arguments import TAG_KEY, json_text
from .patterns import ANYTHING, SPACE, escaped, expression
from .schemas import Schema
from .syntaxes import BareKeys, CallSyntax, Json, Keywords, Tags
from .tools import Tool

MAX_SCHEMA_CHARACTERS = 200_000
MAX_PROPERTIES = 1000
MAX_GRAMMAR_CHARACTERS = 2_000_000

# Given the freedom, small models write white space for ever.
_ANSWER_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Tools come with all kinds of schemas, and a model spells its calls with or without spaces.
_CALL_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "lenient": True,
    "coerce_one_of": True,
}
# A rule's parameter has this many bits, with which it remembers the keys that it has seen.
_TRACKED_KEYS = 64
# A key that the schema does not list may be this.
_FREE_KEY = "[A-Za-z0-9_.-]{1,64}"
_COMMA = "/, ?/"
_SINGLE_QUOTED = r"""/'(?:[^'\\]|\\["'\\bfnrt]|\\u[0-9a-cA-C][0-9a-fA-F]{3})*'/"""
_PYTHON_WORDS = {"boolean": "/True|False/", "null": '"None"'}


def json_answer(schema: Schema) -> str:
    """A rule's body for the JSON that fits the schema."""
    _check_size(schema)
    return _json(schema, _ANSWER_OPTIONS)


def calls_grammar(syntax: CallSyntax, tools: Sequence[Tool], prefix: str, *, is_single: bool) -> str:
    """`prefix` is an expression for what may come before the opening."""
    rules = _Rules()
    first, later = [], []
    for tool in tools:
        _check_size(tool.parameters)
        arguments = _Arguments(rules, schemas.held(tool.parameters)).rule(syntax)
        name, space = escaped(tool.name), "" if isinstance(syntax.arguments, Tags) else SPACE
        first.append(f"/{prefix}{expression(syntax.opening, syntax.head, name=name)}{space}/ {arguments}")
        if syntax.separator is not None and not is_single:
            head = expression(syntax.tail, syntax.separator, syntax.head, name=name)
            later.append(f"/{head}{space}/ {arguments}")
    more = f"{rules.add(later)}*" if later else ""
    end = expression(syntax.tail, syntax.closing)
    return "\n".join([f"start: {rules.add(first)} {more} {end and f'/{end}{SPACE}/'}", *rules.lines])


def _json(schema: Schema, options: dict[str, Any]) -> str:
    # The schema's own options for llguidance, which could lift the rule on white space, are replaced.
    return f"%json {json.dumps({**schema, 'x-guidance': options})}"


def _check_size(schema: Schema) -> None:
    if len(json_text(schema)) > MAX_SCHEMA_CHARACTERS:
        raise PacklaneError(f"the schema has more than {MAX_SCHEMA_CHARACTERS} characters")
    if _most_properties(schema) > MAX_PROPERTIES:
        raise PacklaneError(f"an object in the schema has more than {MAX_PROPERTIES} properties")


def _most_properties(value: Any) -> int:
    if isinstance(value, list):
        return max(map(_most_properties, value), default=0)
    if not isinstance(value, dict):
        return 0
    return max(len(schemas.properties_of(value)), _most_properties(list(value.values())))


class _Rules:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = 0
        self._characters = 0

    def new_name(self, kind: str = "rule") -> str:
        self._count += 1
        return f"{kind}_{self._count}"

    def add(self, options: Sequence[str], name: str = "") -> str:
        name = name or self.new_name()
        self.lines.append(f"{name}: " + "\n  | ".join(options))
        self._characters += len(self.lines[-1])
        if self._characters > MAX_GRAMMAR_CHARACTERS:
            raise PacklaneError(
                f"the schemas make a grammar of more than {MAX_GRAMMAR_CHARACTERS} characters"
            )
        return name

    def any_order(self, required: Sequence[str], optional: Sequence[str], separator: str) -> str:
        """Each item at most once, and each required one."""
        items, rest = [*required, *optional], self.new_name()
        if not items:
            return ""
        has_all = f" %if is_ones([0:{min(len(required), _TRACKED_KEYS)}])" if required else ""
        first, later = [] if required else ['""'], [f'""{has_all}']
        for bit, item in enumerate(items[:_TRACKED_KEYS]):
            first.append(f"{item} {rest}::{1 << bit:#x}")
            later.append(f"{separator} {item} {rest}::set_bit({bit}) %if bit_clear({bit})")
        for item in items[_TRACKED_KEYS:]:
            first.append(f"{item} {rest}::0x0")
            later.append(f"{separator} {item} {rest}::_")
        self.add(later, f"{rest}::_")
        return self.add(first)


class _Arguments:
    """The rules for the arguments of one tool."""

    def __init__(self, rules: _Rules, root: Schema) -> None:
        self._rules = rules
        self._root = root
        self._value_rules: dict[int, str] = {}
        self._unwritten: list[tuple[str, Any]] = []

    def rule(self, syntax: CallSyntax) -> str:
        top = schemas.argument_schema(self._root)
        match syntax.arguments:
            case Json():
                body = _json(self._root, _CALL_OPTIONS)
            case Keywords():
                body = f'"(" {self._members(top, self._keyword, _COMMA)} ")"'
                self._write_value_rules(self._python_value)
            case Tags() as style:
                body = self._members(top, partial(self._tagged, style), "") or '""'
            case BareKeys(quote):
                body = self._bare_value("object", top, quote)
                self._write_value_rules(partial(self._bare_value, quote=quote))
        return self._rules.add([body])

    def _members(self, schema: Schema, member: Callable[[str | None, Any], str], separator: str) -> str:
        """`member` gives the rule for a key, or for any key."""
        properties, extra = schemas.properties_of(schema), schema.get("additionalProperties")
        required = dict.fromkeys(schemas.required_of(schema))
        if not properties and not required and extra is not False:
            free = self._rules.add([member(None, extra)])
            return f"({free} ({separator} {free})*)?"
        rules = {
            key: self._rules.add([member(key, properties.get(key))]) for key in {**required, **properties}
        }
        optional = [rule for key, rule in rules.items() if key not in required]
        return self._rules.any_order([rules[key] for key in required], optional, separator)

    def _json_value(self, value: dict[str, Any]) -> str:
        if '"$ref"' in json.dumps(value):
            value = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root} | value
        return self._rules.add([_json(value, _CALL_OPTIONS)])

    def _keyword(self, key: str | None, schema: Any) -> str:
        return f"/{_bare_key(key, json.dumps)}=/ {self._value_rule(schema)}"

    def _python_value(self, kind: str, schema: Schema) -> str:
        """Models mix the spellings of Python and JSON."""

        def member(key: str | None, value: Any) -> str:
            name = _FREE_KEY if key is None else escaped(json_text(key)[1:-1])
            return f"""/(?:"{name}"|'{name}'): ?/ {self._value_rule(value)}"""

        if kind == "object":
            return f'"{{" {self._members(schema, member, _COMMA)} "}}"'
        if kind == "array":
            return self._array(schema)
        options = [self._json_value({**schema, "type": kind}), *_python_words(kind, schema)]
        if kind == "string" and (values := _strings_of(schema)):
            options += [f"/'{escaped(value)}'/" for value in values if not re.search(r"['\\]", value)]
        elif kind == "string" and "format" not in schema:
            # A limit can be checked only on a text that has no escapes.
            limits = _limits_of(schema)
            limited = " & ".join([r"/[^'\\]*/", *limits])
            text = f"/'/ ({limited}) /'/" if limits else _SINGLE_QUOTED
            options.append(self._rules.add([text], self._rules.new_name("TEXT")))
        return self._rules.add(options)

    def _tagged(self, style: Tags, key: str | None, schema: Any) -> str:
        if key is not None and not re.fullmatch(TAG_KEY, key):
            raise PacklaneError(f"this model cannot write an argument with the name {key!r}")
        name = _FREE_KEY if key is None else escaped(key)
        found = schemas.branches(schema, self._root)
        options = [
            f"/{expression(style.key, name=name)}/ {self._raw_string(one, style.closing, style.padding)}"
            for kind, one in found
            if kind == "string"
        ]
        if others := [{**one, "type": kind} for kind, one in found if kind != "string"]:
            words = [word for one in others for word in _python_words(one["type"], one)]
            value = self._rules.add([self._json_value({"anyOf": others}), *words])
            padding = style.padding and f"/{escaped(style.padding)}/"
            opening = expression(style.json_key or style.key, name=name)
            options.append(f"/{opening}/ {padding} {value} /{escaped(style.padding + style.closing)}/")
        return self._rules.add(options)

    def _raw_string(self, schema: Schema, closing: str, padding: str = "") -> str:
        """A text with its closing, as one lexeme."""
        values = "|".join(map(escaped, _strings_of(schema)))
        limits = [f"/(?:{values})/"] if schemas.values_of(schema) else _limits_of(schema)
        text = " & ".join([*(limits or [f"/{ANYTHING}/"]), f"~/{ANYTHING}{escaped(closing)}{ANYTHING}/"])
        around = f"/{escaped(padding)}/" if limits and padding else ""
        return self._rules.add(
            [f"{around} ({text}) {around} /{escaped(closing)}/"], self._rules.new_name("TEXT")
        )

    def _bare_value(self, kind: str, schema: Schema, quote: str) -> str:
        def member(key: str | None, value: Any) -> str:
            return f"/{_bare_key(key, lambda text: quote + text + quote)}: ?/ {self._value_rule(value)}"

        if kind == "string":
            return f"/{escaped(quote)}/ {self._raw_string(schema, quote)}"
        if kind == "object":
            return f'"{{" {self._members(schema, member, _COMMA)} "}}"'
        return self._array(schema) if kind == "array" else self._json_value({**schema, "type": kind})

    def _array(self, schema: Schema) -> str:
        least, most = schema.get("minItems") or 0, schema.get("maxItems")
        if most == 0:
            return '"[]"'
        item = self._value_rule(schema.get("items"))
        counts = f"{max(least - 1, 0)},{'' if most is None else most - 1}"
        return f'"[" ({item} ({_COMMA} {item}){{{counts}}}){"" if least else "?"} "]"'

    def _value_rule(self, schema: Any) -> str:
        """The rule is only named here and written later, since a schema may refer to itself."""
        if id(schema) not in self._value_rules:
            self._value_rules[id(schema)] = name = self._rules.new_name()
            self._unwritten.append((name, schema))
        return self._value_rules[id(schema)]

    def _write_value_rules(self, value: Callable[[str, Schema], str]) -> None:
        while self._unwritten:
            name, schema = self._unwritten.pop()
            self._rules.add([value(*branch) for branch in schemas.branches(schema, self._root)], name)


def _python_words(kind: str, schema: Schema) -> list[str]:
    return [_PYTHON_WORDS[kind]] if kind in _PYTHON_WORDS and not schemas.values_of(schema) else []


def _bare_key(key: str | None, quoted: Callable[[str], str]) -> str:
    if key is None:
        return _FREE_KEY
    return escaped(key if re.fullmatch(r"[\w.$@-]+", key) else quoted(key))


def _strings_of(schema: Schema) -> list[str]:
    return [value for value in schemas.values_of(schema) if isinstance(value, str)]


def _limits_of(schema: Schema) -> list[str]:
    """Expressions for a string's length and pattern."""
    limits = []
    if schema.keys() & {"minLength", "maxLength"}:
        least, most = schema.get("minLength") or 0, schema.get("maxLength")
        limits.append(f"/(?s:.{{{int(least)},{'' if most is None else int(most)}}})/")
    if isinstance(pattern := schema.get("pattern"), str):
        before, after = (
            ("" if pattern.startswith("^") else ANYTHING),
            ("" if pattern.endswith("$") else ANYTHING),
        )
        inner = pattern.removeprefix("^").removesuffix("$")
        # A slash or a line break would end the expression in the grammar's text.
        safe = re.sub(r"\\?([/\r\n])|\\.", lambda found: escaped(found[1]) if found[1] else found[0], inner)
        limits.append(f"/{before}(?:{safe}){after}/")
    return limits
