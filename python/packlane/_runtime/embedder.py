"""A loaded embedding model."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, get_args

from .._bundle.bundle import Bundle
from .._errors import PacklaneError
from .loading import check_tokens, load_parts, open_session, require_finite

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Pooling = Literal["mean", "cls", "last"]
"""In the order of the rows that the entry point gives."""

TEXTS_AT_ONCE = 16


class Embedder:
    """Made by `packlane.load_embedder`. The calls of several threads take turns."""

    def __init__(self, bundle: Bundle, threads: int | None = None, device: str | None = None) -> None:
        manifest = bundle.manifest
        self._source = manifest.source_path
        bundle.require_task("embed")
        self._module, self._tokenizer = load_parts(bundle, threads, device)
        self._session = open_session(bundle, self._module)
        self.context_length = manifest.context
        self.width: int = manifest.entry_points()["embed"]["outputs"][0]["shape"][1]
        self._vocabulary_size = manifest.vocabulary
        self._pooling = manifest.pooling
        self._lock = threading.Lock()

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer.result().encode(text)

    def embed(
        self,
        texts: str | Sequence[str | Sequence[int]],
        *,
        pooling: Pooling | None = None,
        normalize: bool = True,
        truncate: bool = False,
    ) -> "NDArray[np.float32]":
        """`[texts, width]`. A text may be token ids. `pooling` takes the place of the model's own."""
        import numpy as np

        row = self._row_of(pooling)
        batch: Sequence[str | Sequence[int]] = [texts] if isinstance(texts, str) else texts
        inputs = [self._tokens_of(text, number, truncate) for number, text in enumerate(batch, 1)]
        vectors = np.empty((len(inputs), self.width), np.float32)
        # Short texts share calls, and sorting brings them together.
        order = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
        done = 0
        while done < len(order):
            offered = order[done : done + TEXTS_AT_ONCE]
            with self._lock:
                plain, unit = self._session.embed_some([inputs[index] for index in offered])
                for place, index in zip(
                    range(row, len(plain), len(get_args(Pooling))), offered, strict=False
                ):
                    require_finite(plain[place], f"the vector of text {index + 1}")
                    vectors[index] = (unit if normalize else plain)[place]
                    done += 1
        return vectors

    def _row_of(self, pooling: Pooling | None) -> int:
        if (chosen := pooling or self._pooling) not in get_args(Pooling):
            choices = ", ".join(get_args(Pooling))
            raise PacklaneError(f"{self._source}: choose the pooling with --pooling: one of {choices}")
        return get_args(Pooling).index(chosen)

    def _tokens_of(self, text: str | Sequence[int], number: int, truncate: bool) -> list[int]:
        tokens = self.tokenize(text) if isinstance(text, str) else list(text)
        if truncate:
            stated = None if self._tokenizer.exception() else self._tokenizer.result().settings.max_length
            # The last token is the separator.
            del tokens[min(self.context_length, stated or self.context_length) - 1 : -1]
        try:
            check_tokens(tokens, self.context_length, self._vocabulary_size)
        except PacklaneError as error:
            raise PacklaneError(f"text {number}: {error}") from error
        return tokens
