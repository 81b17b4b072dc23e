"""Checked access to a key/value table that came from someone else's file."""

import json
import math
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._errors import PacklaneError

T = TypeVar("T")

_KIND_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a table",
}
_LARGEST_COUNT = 2**32 - 1
_LARGEST_FLOAT32 = 3.4e38


class Fields:
    """Every error names the source and the key. A key whose value is null counts as absent."""

    def __init__(self, values: Mapping[str, Any], source: str) -> None:
        self.values = values
        self.source = source

    @classmethod
    def from_json(cls, path: Path, *, missing_ok: bool = False) -> "Fields":
        if missing_ok and not path.exists():
            return cls({}, str(path))
        values = _read_json(path)
        if not isinstance(values, dict):
            raise PacklaneError(f"{path}: expected a JSON object")
        return cls(values, str(path))

    @classmethod
    def list_from_json(cls, path: Path) -> list["Fields"]:
        entries = _read_json(path)
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise PacklaneError(f"{path}: expected a list of JSON objects")
        return [cls(entry, str(path)) for entry in entries]

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def error(self, key: str, cause: str) -> PacklaneError:
        return PacklaneError(f"{self.source}: {key} {cause}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The key is required unless there is a default."""
        if key not in self:
            if default is None:
                raise self.error(key, "is missing")
            return default
        value: T = self.values[key]
        if type(value) not in _accepted_types(kind):
            raise self.error(key, f"must be {_KIND_NAMES[kind]}, not {reprlib.repr(value)}")
        return value

    def list_of(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        items: list[T] = self.get(key, list, default)
        if not set(map(type, items)) <= _accepted_types(kind):
            raise self.error(key, f"must be a list in which each item is {_KIND_NAMES[kind]}")
        return items

    def table(self, key: str) -> "Fields":
        return Fields(self.get(key, dict, {}), f"{self.source}: {key}")

    def file_name(self, key: str) -> str:
        """A name that stays within its folder."""
        name = self.get(key, str)
        if name in ("", "..") or Path(name).name != name or not name.isprintable():
            raise self.error(key, f"must be a plain file name, not {reprlib.repr(name)}")
        return name

    def count(self, key: str, default: int | None = None, *, at_most: int = _LARGEST_COUNT) -> int:
        value = self.get(key, int, default)
        if not 0 < value <= at_most:
            raise self.error(key, f"must be between 1 and {at_most}, not {value}")
        return value

    def positive(self, key: str, default: float | None = None) -> float:
        return self._checked_positive(key, self.get(key, float, default))

    def positives(self, key: str) -> list[float]:
        return [self._checked_positive(key, value) for value in self.list_of(key, float)]

    def require_neutral(self, neutral_values: Mapping[str, Any]) -> None:
        """Refuses keys that change the model's meaning, unless they hold the value that changes nothing.

        A tuple lists several such values.
        """
        for key, neutral in neutral_values.items():
            value = self.values.get(key)
            accepted = neutral if isinstance(neutral, tuple) else (neutral,)
            close = isinstance(value, float) and isinstance(neutral, float) and math.isclose(value, neutral)
            if key in self and value not in accepted and not close:
                only = "" if neutral is None else f", only {' or '.join(map(repr, accepted))}"
                raise self.error(key, f"= {reprlib.repr(value)} is not supported{only}")

    def _checked_positive(self, key: str, value: float) -> float:
        if not 0 < value < _LARGEST_FLOAT32:
            raise self.error(key, f"must be a positive, finite number, not {value}")
        return float(value)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PacklaneError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise PacklaneError(f"{path}: not UTF-8 text") from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise PacklaneError(f"{path}: not valid JSON: {error}") from error


def _accepted_types(kind: type) -> set[type]:
    return {int, float} if kind is float else {kind}
