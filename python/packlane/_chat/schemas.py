"""What Packlane itself must know of a tool's JSON schema. llguidance reads the rest."""

import re
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

ANY: Schema = {}
TYPES = ("string", "number", "boolean", "null", "array", "object")

_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
# A value whose unions and references take more steps than this may be of any type.
_MOST_STEPS = 256
_UNIONS = ("anyOf", "oneOf")
_TABLES_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LOOKAROUND = re.compile(r"\(\?<?[=!]|\\[bB1-9]")


def type_of(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "null")


def branches(schema: Any, root: Schema) -> list[tuple[str, Schema]]:
    """Each type that a value may have, with the schema that then holds. References and unions are undone."""
    found: list[tuple[str, Schema]] = []
    followed: set[str] = set()
    waiting = [schema]
    for _ in range(_MOST_STEPS):
        if not waiting:
            return found
        one = _table(waiting.pop())
        if isinstance(reference := one.get("$ref"), str):
            if reference not in followed:
                followed.add(reference)
                waiting.append(_target(reference, root))
        elif "type" not in one and (options := _list(one, *_UNIONS)):
            waiting += reversed(options)
        elif "type" not in one and len(parts := _list(one, "allOf")) == 1:
            waiting += parts
        else:
            found += [(kind, one) for kind in _types(one)]
    return [(kind, ANY) for kind in TYPES]


def values_of(schema: Schema) -> list[Any]:
    """The only values that the schema allows, if it lists them."""
    return [schema["const"]] if "const" in schema else _list(schema, "enum")


def properties_of(schema: Schema) -> Schema:
    return _table(schema.get("properties"))


def required_of(schema: Schema) -> list[str]:
    return [key for key in _list(schema, "required") if isinstance(key, str)]


def argument_schema(parameters: Schema) -> Schema:
    """The schema of the object that holds a call's arguments."""
    objects = [schema for kind, schema in branches(parameters, parameters) if kind == "object"]
    return objects[0] if len(objects) == 1 else ANY


def held(schema: Any, *, is_top: bool = True) -> Any:
    """A schema as calls are held to it: they invent no keys, and patterns that look around are left out."""
    if isinstance(schema, list):
        return [held(one, is_top=False) for one in schema]
    if not isinstance(schema, Mapping):
        return schema
    result = {
        key: value for key, value in schema.items() if key not in ("x-guidance", "description", "$schema")
    }
    for key in result.keys() & {*_UNIONS, "items", "prefixItems", "additionalProperties"}:
        result[key] = held(result[key], is_top=False)
    for key in result.keys() & _TABLES_OF_SCHEMAS:
        result[key] = {name: held(one, is_top=False) for name, one in _table(result[key]).items()}
    if _LOOKAROUND.search(str(result.get("pattern"))):
        del result["pattern"]
    keys = properties_of(result)
    is_listed = bool(keys) or (is_top and "properties" in result)
    if (
        is_listed
        and keys.keys() >= set(required_of(result))
        and not result.keys() & {*_UNIONS, "allOf", "$ref"}
    ):
        result.setdefault("additionalProperties", False)
    return result | {"type": "object"} if is_top else result


def loosened(parameters: Schema) -> Schema:
    """Only the names and the types of the arguments."""
    top = argument_schema(parameters)
    types = {
        key: {"type": list(dict.fromkeys(kind for kind, _ in branches(schema, parameters))) or list(TYPES)}
        for key, schema in properties_of(top).items()
    }
    return {"properties": types, "required": required_of(top)} if types else ANY


def _table(value: Any) -> Schema:
    return value if isinstance(value, Mapping) else ANY


def _list(schema: Schema, *keys: str) -> list[Any]:
    return next((schema[key] for key in keys if isinstance(schema.get(key), list)), [])


def _target(reference: str, root: Schema) -> Schema:
    for key in reference.split("/")[1:]:
        root = _table(root.get(key.replace("~1", "/").replace("~0", "~")))
    return root


def _types(schema: Schema) -> list[str]:
    if values := values_of(schema):
        return list(dict.fromkeys(map(type_of, values)))
    stated = _list(schema, "type") or [schema.get("type", "object" if "properties" in schema else None)]
    return [kind for kind in (*TYPES, "integer") if kind in stated] or list(TYPES)
