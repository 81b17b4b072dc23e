"""The route of a reranker."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from starlette.responses import JSONResponse, Response

from .._errors import PacklaneError
from .._runtime.reranker import Reranker
from .call import Call
from .errors import ApiError, model_failure
from .events import Json
from .parameters import Rerank
from .records import Usage


class Reranking:
    slots = 1

    def __init__(self, reranker: Reranker, name: str) -> None:
        self._reranker = reranker
        self.name = name
        self._worker = ThreadPoolExecutor(1)
        self.busy_slots = 0
        self.routes = {"/v1/rerank": self._rerank}

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    async def _rerank(self, call: Call) -> Response:
        request, pairs = await call.in_thread(lambda: self._prepare(call.body))
        results: list[dict[str, Any]] = []
        # Pair by pair, so that requests take turns and one that is abandoned stops.
        for index, pair in enumerate(pairs):
            score = await call.in_thread(partial(self._score, pair), self._worker)
            shown = {"document": {"text": request.documents[index]}} if request.return_documents else {}
            results.append({"index": index, "relevance_score": score, **shown})
        results.sort(key=lambda result: -result["relevance_score"])
        count = sum(map(len, pairs))
        call.record.usage = Usage(count)
        usage = {"prompt_tokens": count, "total_tokens": count}
        best = results[: request.top_n or None]
        return JSONResponse({"object": "list", "model": self.name, "usage": usage, "results": best})

    def _prepare(self, body: Json) -> tuple[Rerank, list[list[int]]]:
        request = Rerank.parse(body)
        try:
            return request, self._reranker._pairs(request.query, request.documents, request.truncate)
        except PacklaneError as error:
            raise ApiError(400, f"documents: {error}", param="documents") from error

    def _score(self, pair: list[int]) -> float:
        self.busy_slots = 1
        try:
            return self._reranker._score_of(pair)
        except PacklaneError as error:
            raise model_failure(error) from error
        finally:
            self.busy_slots = 0
