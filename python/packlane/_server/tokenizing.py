"""The routes between text and token ids. They take the requests of llama.cpp's server and of vLLM's."""

from functools import partial
from typing import Annotated, ClassVar

from pydantic import Field
from starlette.responses import JSONResponse, Response

from .._text.tokenizer import TextTooLong, Tokenizer
from .call import Call, Handler
from .errors import ApiError
from .events import Json
from .parameters import Parameters, TokenIds

MAX_TOKENS = 262_144


class _Tokenize(Parameters):
    aliases: ClassVar = {"prompt": "content", "add_special_tokens": "add_special"}

    content: str
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class _Detokenize(Parameters):
    tokens: Annotated[TokenIds, Field(max_length=MAX_TOKENS)]


def token_routes(tokenizer: Tokenizer, vocabulary_size: int) -> dict[str, Handler]:
    async def tokenize(call: Call) -> Response:
        return await call.in_thread(partial(_tokenize, tokenizer, call.body))

    async def detokenize(call: Call) -> Response:
        return await call.in_thread(partial(_detokenize, tokenizer, vocabulary_size, call.body))

    return {"/tokenize": tokenize, "/detokenize": detokenize}


def _tokenize(tokenizer: Tokenizer, body: Json) -> Response:
    request = _Tokenize.parse(body)
    too_long = ApiError(400, f"content: the text has more than {MAX_TOKENS} tokens", param="content")
    try:
        ids = tokenizer.encode(
            request.content,
            add_bos=request.add_special,
            parse_special=request.parse_special,
            limit=MAX_TOKENS,
        )
    except TextTooLong as error:
        raise too_long from error
    if len(ids) > MAX_TOKENS:
        raise too_long
    tokens = (
        [{"id": token, "piece": _piece(tokenizer, token)} for token in ids] if request.with_pieces else ids
    )
    return JSONResponse({"tokens": tokens, "count": len(ids)})


def _piece(tokenizer: Tokenizer, token: int) -> str | list[int]:
    """A token that is not whole characters is given as its bytes."""
    printed = tokenizer.bytes_of(token)
    try:
        return printed.decode() or tokenizer.spelling(token)
    except UnicodeDecodeError:
        return list(printed)


def _detokenize(tokenizer: Tokenizer, vocabulary_size: int, body: Json) -> Response:
    ids = _Detokenize.parse(body).tokens
    if ids and max(ids) >= vocabulary_size:
        message = f"tokens: {max(ids)} is outside the vocabulary, whose ids are 0 to {vocabulary_size - 1}"
        raise ApiError(400, message, param="tokens")
    text = tokenizer.spelled_out(ids).text
    return JSONResponse({"content": text, "prompt": text})
