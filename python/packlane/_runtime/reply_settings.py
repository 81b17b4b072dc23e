"""What the flags of `run` and `serve` say about replies."""

from dataclasses import dataclass, field

from .._chat.planner import ChatOptions
from .sampling import Sampling


@dataclass(frozen=True)
class ReplySettings:
    """In the server, they hold for the requests that do not say otherwise."""

    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int = -1
    options: ChatOptions = field(default_factory=ChatOptions)
    reasoning_format: str = "auto"
    """`none` leaves thoughts in the answer, between `<think>` tags."""
