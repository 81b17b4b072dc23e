"""The bodies of requests. A parameter that is neither declared here nor idle is refused by name."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from .._runtime.sampling import DEFAULTS, Sampling
from .bodies import decode_object
from .errors import ApiError
from .idle_parameters import IGNORED, NEUTRAL

MAX_MESSAGES = 10_000
MAX_PROMPTS = 256
MAX_INPUTS = 2048
MAX_STOPS = 16


def _whole(value: Any) -> Any:
    """A slider sends 40.0 for 40."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _batched(value: Any) -> Any:
    """A text and a list of ids are each a batch of one."""
    is_one = isinstance(value, str) or (
        isinstance(value, list) and not (value and isinstance(value[0], str | list))
    )
    return [value] if is_one else value


def _as_parts(value: Any) -> Any:
    return (
        [{"type": "text", "text": part} if isinstance(part, str) else part for part in _listed(value)]
        if isinstance(value, str | list)
        else value
    )


_Whole = Annotated[int, BeforeValidator(_whole)]
_Limit = Annotated[_Whole, Field(ge=-1, lt=2**31)]
"""-1 is no limit."""
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Alternatives = Annotated[_Whole, Field(ge=0, le=20)]
_TokenKey = Annotated[str, Field(pattern="^[0-9]{1,9}$")]
_Tokens = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True)]
_TextOrTokens = Annotated[
    Annotated[str, Tag("[text]")] | Annotated[_Tokens, Tag("[ids]")],
    Discriminator(lambda value: "[text]" if isinstance(value, str) else "[ids]"),
]


class _Table(BaseModel):
    """Null counts as absent. Clients echo what other servers gave them, so unknown keys are ignored."""

    model_config = ConfigDict(extra="ignore", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        return (
            {key: value for key, value in values.items() if value is not None}
            if isinstance(values, dict)
            else values
        )


class Parameters(_Table):
    aliases: ClassVar[dict[str, str]] = {}
    """Other servers' names for a parameter. They take its place if both are given."""

    model: str = ""

    @classmethod
    def parse(cls, body: bytes) -> Self:
        given = {
            key: value
            for key, value in decode_object(body).items()
            if value is not None and key not in IGNORED and value not in NEUTRAL.get(key, ())
        }
        renamed = {cls.aliases[key]: key for key in given if key in cls.aliases}
        given |= {name: given.pop(alias) for name, alias in renamed.items()}
        if unknown := next((key for key in given if key not in cls.model_fields), None):
            only = f"; leave it out, or give {json.dumps(NEUTRAL[unknown][0])}" if unknown in NEUTRAL else ""
            raise ApiError(
                400,
                f"parameter '{unknown}' is not supported{only}",
                param=unknown,
                code="unsupported_parameter",
            )
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            name, *rest = map(str, problem["loc"])
            # The path also names the alternatives of unions, which are not the client's words.
            path = [renamed.get(name, name), *(part for part in rest if not part.startswith("["))]
            message = problem["msg"].replace(" after validation", "").removeprefix("Value error, ")
            raise ApiError(400, f"{'.'.join(path)}: {message}", param=path[0]) from error


class _StreamOptions(_Table):
    include_usage: bool = False


class _JsonSchema(_Table):
    definition: dict[str, Any] = Field({}, alias="schema")


class _ResponseFormat(_Table):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None
    definition: dict[str, Any] | None = Field(default=None, alias="schema")
    """llama.cpp's place for a schema."""


class Generation(Parameters):
    aliases: ClassVar = {
        **dict.fromkeys(
            ("max_completion_tokens", "n_predict", "num_predict", "max_new_tokens"), "max_tokens"
        ),
        "repetition_penalty": "repeat_penalty",
    }

    max_tokens: _Limit = -1
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: Annotated[
        list[Annotated[str, Field(max_length=256)]], Field(max_length=MAX_STOPS), BeforeValidator(_listed)
    ] = []
    seed: Annotated[_Whole, Field(ge=-(2**63), lt=2**64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: _Limit | None = None
    top_p: _Fraction | None = None
    min_p: _Fraction | None = None
    repeat_penalty: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    repeat_last_n: _Limit | None = None
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: Annotated[
        dict[_TokenKey, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=4096),
        BeforeValidator(lambda value: {} if value == [] else value),
    ] = {}
    response_format: _ResponseFormat = _ResponseFormat()
    cache_prompt: bool = True
    cache_salt: Annotated[str, Field(max_length=1024)] = ""

    def sampling(self) -> Sampling:
        return Sampling(**self.model_dump(include={*DEFAULTS, "seed"}))

    def stops(self) -> list[str]:
        return [stop for stop in self.stop if stop]

    def json_schema(self) -> dict[str, Any] | None:
        given = self.response_format
        schema = given.json_schema.definition if given.json_schema else given.definition
        if given.type == "json_object":
            return schema or {"type": "object"}
        if (given.type == "json_schema") != (schema is not None):
            problem = "needs a json_schema" if schema is None else "takes no schema"
            raise ApiError(400, f"response_format: the type {given.type} {problem}", param="response_format")
        return schema


def _refusing(feature: str) -> BeforeValidator:
    def refuse(value: Any) -> None:
        if value:
            raise ValueError(f"{feature} not supported")

    return BeforeValidator(refuse)


class _Part(_Table):
    type: Literal["text", "input_text", "output_text", "refusal", "thinking", "reasoning"]
    text: str = ""
    refusal: str = ""
    thinking: str = ""

    @property
    def is_thought(self) -> bool:
        return self.type in ("thinking", "reasoning")


class _Message(_Table):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[_Part], Field(fail_fast=True), BeforeValidator(_as_parts)] = []
    name: str | None = None
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: Any = None
    audio: Annotated[None, _refusing("audio is")] = None
    images: Annotated[None, _refusing("images are")] = None
    function_call: Annotated[None, _refusing("tool calls are")] = None
    tool_calls: Annotated[None, _refusing("tool calls are")] = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self

    def for_template(self) -> dict[str, str | None]:
        text = "\n".join(part.text or part.refusal for part in self.content if not part.is_thought)
        thoughts = "\n".join(part.thinking or part.text for part in self.content if part.is_thought)
        reasoning = self.reasoning if isinstance(self.reasoning, str) else ""
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": text or self.refusal,
            "name": self.name,
            "reasoning_content": self.reasoning_content or reasoning or thoughts or None,
        }


class ChatCompletion(Generation):
    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: str | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None

    def template_variables(self) -> dict[str, Any]:
        variables = self.model_dump(include={"reasoning_effort", "add_generation_prompt"}, exclude_none=True)
        if self.continue_final_message is not None:
            variables["add_generation_prompt"] = not self.continue_final_message
        return variables | self.chat_template_kwargs


class Completion(Generation):
    prompt: Annotated[
        list[_TextOrTokens], Field(max_length=MAX_PROMPTS, fail_fast=True), BeforeValidator(_batched)
    ]
    max_tokens: _Limit = 16
    logprobs: Annotated[
        _Alternatives | None, BeforeValidator(lambda value: None if value is False else value)
    ] = None


class Embeddings(Parameters):
    input: Annotated[
        list[_TextOrTokens], Field(max_length=MAX_INPUTS, fail_fast=True), BeforeValidator(_batched)
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: _Whole | None = None


def _document_text(value: Any) -> Any:
    """Cohere's and Jina's clients may send a document as an object."""
    return value.get("text") if isinstance(value, dict) else value


class Rerank(Parameters):
    aliases: ClassVar = {"texts": "documents", "top_k": "top_n", "return_text": "return_documents"}

    query: str
    documents: Annotated[
        list[Annotated[str, BeforeValidator(_document_text)]], Field(max_length=MAX_INPUTS, fail_fast=True)
    ]
    top_n: Annotated[_Whole, Field(ge=0)] = 0
    """0 gives all."""
    return_documents: bool = False
    truncate: bool = False
