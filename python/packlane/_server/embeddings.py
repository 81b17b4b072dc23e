"""The route of an embedding model."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from starlette.responses import Response

from .._errors import PacklaneError
from .._runtime.embedder import TEXTS_AT_ONCE, Embedder, Pooling
from .._runtime.loading import check_tokens
from .call import Call
from .errors import ApiError, model_failure
from .events import Json
from .parameters import Embeddings
from .records import Usage
from .tokenizing import token_routes

_FOREIGN_IDS = (
    "these ids are not from this model's tokenizer; send text instead, "
    "which LangChain's OpenAIEmbeddings does with check_embedding_ctx_length=False"
)


class Embedding:
    slots = 1

    def __init__(self, embedder: Embedder, name: str, pooling: Pooling | None = None) -> None:
        """It raises now for a model that could answer no request."""
        embedder._row_of(pooling)
        self._tokenizer = embedder._tokenizer.result()
        self._embedder = embedder
        self.name = name
        self._pooling = pooling
        self._worker = ThreadPoolExecutor(1)
        self.busy_slots = 0
        self.routes = {
            "/v1/embeddings": self._embed,
            **token_routes(self._tokenizer, embedder._vocabulary_size),
        }

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    async def _embed(self, call: Call) -> Response:
        request, inputs = await call.in_thread(lambda: self._prepare(call.body))
        entries = []
        # A few texts at a time, so that requests take turns and one that is abandoned stops.
        for first in range(0, len(inputs), TEXTS_AT_ONCE):
            some = inputs[first : first + TEXTS_AT_ONCE]
            entries += await call.in_thread(partial(self._entries, first, some, request), self._worker)
        count = sum(map(len, inputs))
        call.record.usage = Usage(count)
        head = {
            "object": "list",
            "model": self.name,
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }
        return Response(
            f'{json.dumps(head)[:-1]}, "data": [{",".join(entries)}]}}', media_type="application/json"
        )

    def _prepare(self, body: Json) -> tuple[Embeddings, list[list[int]]]:
        request = Embeddings.parse(body)
        if request.dimensions not in (None, width := self._embedder.width):
            raise ApiError(400, f"dimensions: this model gives only {width}", param="dimensions")
        inputs = []
        for number, given in enumerate(request.input, 1):
            try:
                inputs.append(self._tokens_of(given))
            except PacklaneError as error:
                raise ApiError(400, f"input: text {number}: {error}", param="input") from error
        return request, inputs

    def _tokens_of(self, given: str | list[int]) -> list[int]:
        context, vocabulary = self._embedder.context_length, self._embedder._vocabulary_size
        tokens = self._tokenizer.encode(given, limit=context) if isinstance(given, str) else given
        if tokens and not (self._is_framed(tokens) and max(tokens) < vocabulary):
            raise PacklaneError(_FOREIGN_IDS)
        check_tokens(tokens, context, vocabulary)
        return tokens

    def _is_framed(self, tokens: list[int]) -> bool:
        """Whether they start and end as every text of this tokenizer does, such as with CLS and SEP."""
        settings = self._tokenizer.settings
        is_opened = not settings.add_bos or tokens[0] == settings.bos_token
        return is_opened and settings.closing_token in (None, tokens[-1])

    def _entries(self, first: int, texts: list[list[int]], request: Embeddings) -> list[str]:
        """As JSON already, since writing all the vectors at once would hold up the event loop."""
        self.busy_slots = 1
        try:
            vectors = self._embedder.embed(texts, pooling=self._pooling)
        except PacklaneError as error:
            raise model_failure(error) from error
        finally:
            self.busy_slots = 0
        is_packed = request.encoding_format == "base64"
        values = (
            base64.b64encode(vector.astype("<f4").tobytes()).decode() if is_packed else vector.tolist()
            for vector in vectors
        )
        return [
            json.dumps({"object": "embedding", "index": index, "embedding": one})
            for index, one in enumerate(values, first)
        ]
