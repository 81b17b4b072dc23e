"""Where a model's guesses at its next tokens come from."""

from dataclasses import dataclass
from pathlib import Path

from .. import _core
from .._errors import PacklaneError
from .._text.tokenizer import Tokenizer

# The names are llama.cpp's. All of its kinds of n-gram stand for Packlane's one.
_SOURCES = {
    "none": _core.DraftSource.NONE,
    "ngram": _core.DraftSource.NGRAMS,
    "draft-simple": _core.DraftSource.DRAFT_MODEL,
    "draft-mtp": _core.DraftSource.PREDICTION_HEAD,
}
_COMPARED_TOKENS = 512


@dataclass(frozen=True, kw_only=True)
class Speculation:
    """It changes the speed of a reply, and never its tokens."""

    type: str | None = None
    """none, ngram, draft-simple or draft-mtp. By default ngram, or draft-simple with a draft model."""
    draft_model: str | Path | None = None
    """A smaller model with the same vocabulary, as a GGUF file or a bundle."""
    min_draft: int = 0
    max_draft: int = 15

    @property
    def source(self) -> _core.DraftSource:
        name = (self.type or ("draft-simple" if self.draft_model else "ngram")).lower()
        if (source := _SOURCES.get("ngram" if name.startswith("ngram-") else name)) is None:
            raise PacklaneError(
                f"the type of speculation must be one of {', '.join(_SOURCES)}, not {self.type!r}"
            )
        if name == "draft-simple" and not self.draft_model:
            raise PacklaneError("the speculation draft-simple needs a draft model; name one with -md")
        if self.draft_model and name not in ("draft-simple", "none"):
            raise PacklaneError(f"the speculation {name} takes no draft model")
        return source


def require_same_tokens(model: Tokenizer, draft: Tokenizer, shared: int, draft_path: Path) -> None:
    """Compares a sample. Control tokens, which tuning often renames, may differ."""
    for token in range(0, shared, max(1, shared // _COMPARED_TOKENS)):
        own, other = model.bytes_of(token), draft.bytes_of(token)
        if own and other and own != other:
            raise PacklaneError(
                f"{draft_path}: has another vocabulary: its token {token} is {other!r}, not {own!r}"
            )
