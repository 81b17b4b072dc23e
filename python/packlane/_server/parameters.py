"""The bodies of requests. A parameter that is not declared here is refused by name."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from .._options import Sampling
from .errors import ApiError

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Alternatives = Annotated[int, Field(ge=0, le=20)]
_Stop = Annotated[str, Field(max_length=256)]
_TokenKey = Annotated[str, Field(pattern="^[0-9]{1,9}$")]
_Tokens = Annotated[list[_Count], Field(fail_fast=True)]

_MAX_INPUTS = 2048
# These only tell OpenAI how to file, bill or cache a request.
_IDLE = ("user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier", "parallel_tool_calls")


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Parameters(_Table):
    neutral: ClassVar[dict[str, tuple[object, ...]]] = {}
    """Parameters that are not supported, with the values at which they ask for nothing."""

    model: str = ""

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            values = from_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValueError as error:
            raise ApiError(400, f"the body is not valid JSON: {error}") from error
        if not isinstance(values, dict):
            raise ApiError(400, "the body must be a JSON object")
        given = {
            key: value
            for key, value in values.items()
            if value is not None and key not in _IDLE and value not in cls.neutral.get(key, ())
        }
        # One name is enough, and listing every error of a hostile body would take long.
        if unknown := next((key for key in given if key not in cls.model_fields), None):
            cause = f"only as {cls.neutral[unknown][0]!r}" if unknown in cls.neutral else "not"
            message = f"parameter '{unknown}' is {cause} supported"
            raise ApiError(400, message, param=unknown, code="unsupported_parameter")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = max(error.errors(include_input=False), key=lambda one: len(one["loc"]))
            # The path also names the alternatives of unions, which are not the client's words.
            path = [str(part) for part in problem["loc"] if isinstance(part, int) or _is_key(part)]
            raise ApiError(400, f"{'.'.join(path)}: {problem['msg']}", param=path[0]) from error


def _is_key(part: str) -> bool:
    return part.isidentifier() and part not in ("str", "int", "bool")


class _StreamOptions(_Table):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class _JsonSchema(_Table):
    definition: dict[str, Any] = Field({}, alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class _ResponseFormat(_Table):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class Generation(Parameters):
    max_tokens: _Count | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] = []
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = Sampling.temperature
    top_k: _Count = Sampling.top_k
    top_p: _Fraction = Sampling.top_p
    min_p: _Fraction = Sampling.min_p
    repeat_penalty: Annotated[float, Field(ge=0.001, le=1000)] = Sampling.repeat_penalty
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: Annotated[
        dict[_TokenKey, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=4096)
    ] = {}
    response_format: _ResponseFormat = _ResponseFormat(type="text")

    def sampling(self) -> Sampling:
        keys = {"temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed"}
        return Sampling(**self.model_dump(include=keys))

    def stops(self) -> list[str]:
        return [stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop]

    def json_schema(self) -> dict[str, Any] | None:
        kind, given = self.response_format.type, self.response_format.json_schema
        if (kind == "json_schema") != (given is not None):
            message = "response_format: the type json_schema, and no other, needs a json_schema"
            raise ApiError(400, message, param="response_format")
        return given.definition if given else {"type": "object"} if kind == "json_object" else None


class _TextPart(_Table):
    type: Literal["text"]
    text: str


class _Message(_Table):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[_TextPart], Field(fail_fast=True)]
    name: str | None = None
    # Clients send an earlier reply back as they got it.
    refusal: None = None
    audio: None = None
    function_call: None = None
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None
    annotations: Annotated[list[Any], Field(max_length=0)] | None = None

    def for_template(self) -> dict[str, str | None]:
        parts = [self.content] if isinstance(self.content, str) else [part.text for part in self.content]
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": "\n".join(parts), "name": self.name}


class ChatCompletion(Generation):
    neutral: ClassVar = {
        "n": (1,),
        "store": (False,),
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "modalities": (["text"],),
    }

    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    chat_template_kwargs: dict[str, Any] = {}


class Completion(Generation):
    neutral: ClassVar = {"n": (1,), "best_of": (1,), "echo": (False,), "suffix": ("",)}

    prompt: str | _Tokens | Annotated[list[str | _Tokens], Field(max_length=1)]
    max_tokens: _Count | None = 16
    logprobs: _Alternatives | None = None


class Embeddings(Parameters):
    input: str | _Tokens | Annotated[list[str | _Tokens], Field(max_length=_MAX_INPUTS, fail_fast=True)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def as_batch(given: str | list[int] | list[str | list[int]]) -> list[str | list[int]]:
    """A text and a list of ids are each a batch of one."""
    if isinstance(given, str):
        return [given]
    ids = [item for item in given if isinstance(item, int)]
    return [item for item in given if not isinstance(item, int)] or [ids]
