"""A loaded reranker."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._bundle.bundle import Bundle
from .._errors import PacklaneError
from .._text.pairs import pair_tokens
from .loading import check_tokens, load_parts, open_session, require_finite

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Reranker:
    """Made by `packlane.load_reranker`. The calls of several threads take turns."""

    def __init__(self, bundle: Bundle, threads: int | None = None, device: str | None = None) -> None:
        bundle.require_task("rank")
        manifest = bundle.manifest
        self._module, tokenizer = load_parts(bundle, threads, device)
        self._tokenizer = tokenizer.result()
        labels = manifest.entry_points()["rank"]["outputs"][0]["shape"][1]
        # A model that is asked through a template answers yes or no, and the first label is the yes.
        if labels != 1 and not self._tokenizer.settings.rerank_template:
            raise PacklaneError(
                f"{manifest.source_path}: classifies into {labels} labels, and gives no score"
            )
        self._session = open_session(bundle, self._module)
        self.context_length = manifest.context
        self._vocabulary_size = manifest.vocabulary
        self._lock = threading.Lock()

    def score(
        self, query: str, documents: str | Sequence[str], *, truncate: bool = False
    ) -> "NDArray[np.float32]":
        """One score for each document; a higher one is more relevant. `truncate` cuts long documents."""
        import numpy as np

        pairs = self._pairs(query, [documents] if isinstance(documents, str) else documents, truncate)
        return np.array(list(map(self._score_of, pairs)), np.float32)

    def _pairs(self, query: str, documents: Sequence[str], truncate: bool) -> list[list[int]]:
        pairs = []
        for number, document in enumerate(documents, 1):
            try:
                pairs.append(
                    pair_tokens(self._tokenizer, query, document, self.context_length, truncate=truncate)
                )
                check_tokens(pairs[-1], self.context_length, self._vocabulary_size)
            except PacklaneError as error:
                raise PacklaneError(f"document {number}: {error}") from error
        return pairs

    def _score_of(self, pair: list[int]) -> float:
        with self._lock:
            (scores,) = self._session.embed(pair)
            require_finite(scores, "the score")
            return float(scores[0, 0])
