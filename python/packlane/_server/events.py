"""Server-sent events."""

import json
from typing import Any

Json = dict[str, Any]


def event(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"


def named_event(value: Json) -> str:
    """The event has the value's type for its name."""
    return f"event: {value['type']}\n{event(value)}"
