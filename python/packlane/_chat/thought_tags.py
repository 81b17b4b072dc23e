"""Thoughts as part of the answer, for readers that expect `<think>` tags whatever the model's own markers."""

from .._text.reply_text import Delta


class ThoughtTags:
    """For one reply."""

    def __init__(self) -> None:
        self._is_open = False

    def apply(self, delta: Delta) -> list[Delta]:
        was_open, self._is_open = self._is_open, delta.kind == "thought"
        if self._is_open:
            return [Delta("answer", delta.text if was_open else f"<think>\n{delta.text}")]
        return [Delta("answer", "\n</think>\n\n"), delta] if was_open else [delta]
