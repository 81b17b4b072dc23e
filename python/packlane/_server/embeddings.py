"""The route of an embedding model."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from starlette.responses import JSONResponse, Response

from .._embedder import Embedder
from .._errors import PacklaneError
from .errors import ApiError
from .parameters import Embeddings, as_batch


class Embedding:
    slots = 1

    def __init__(self, embedder: Embedder, name: str) -> None:
        self._embedder = embedder
        self._name = name
        self._worker = ThreadPoolExecutor(1)
        self.busy_slots = 0
        self.routes = {"/v1/embeddings": self._embed}

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    async def _embed(self, body: bytes, _: ExitStack) -> Response:
        request = Embeddings.parse(body)
        if request.dimensions not in (None, width := self._embedder.width):
            raise ApiError(400, f"dimensions: this model gives only {width}", param="dimensions")
        inputs = await asyncio.to_thread(self._tokenize, as_batch(request.input))
        data = []
        # Text by text, so that requests take turns and one that is abandoned stops.
        for index, tokens in enumerate(inputs):
            vector = await asyncio.wrap_future(self._worker.submit(self._vector, tokens, request))
            data.append({"object": "embedding", "index": index, "embedding": vector})
        count = sum(map(len, inputs))
        usage = {"prompt_tokens": count, "total_tokens": count}
        return JSONResponse({"object": "list", "model": self._name, "data": data, "usage": usage})

    def _tokenize(self, texts: list[str | list[int]]) -> list[list[int]]:
        try:
            return [self._embedder._tokens_of(text, number, False) for number, text in enumerate(texts, 1)]
        except PacklaneError as error:
            raise ApiError(400, f"input: {error}", param="input") from error

    def _vector(self, tokens: list[int], request: Embeddings) -> str | list[float]:
        self.busy_slots = 1
        try:
            (vector,) = self._embedder.embed([tokens])
        finally:
            self.busy_slots = 0
        if request.encoding_format == "base64":
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return list(vector.tolist())
