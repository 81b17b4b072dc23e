"""The bodies of requests. A parameter that is neither declared here nor idle is refused by name."""

import json
from dataclasses import fields, replace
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

from .._chat.planner import ChatOptions
from .._runtime.reply_settings import ReplySettings
from .._runtime.sampling import Sampling
from .errors import ApiError
from .idle_parameters import IGNORED, NEUTRAL

MAX_CHOICES = 256
MAX_INPUTS = 2048
MAX_STOPS = 16


def _whole(value: Any) -> Any:
    """A slider sends 40.0 for 40."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _batched(value: Any) -> Any:
    """A text and a list of ids are each a batch of one."""
    is_one = isinstance(value, str) or (
        isinstance(value, list) and not (value and isinstance(value[0], str | list))
    )
    return [value] if is_one else value


Whole = Annotated[int, BeforeValidator(_whole)]
Limit = Annotated[Whole, Field(ge=-1, lt=2**31)]
"""-1 is no limit."""
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
Alternatives = Annotated[Whole, Field(ge=0, le=20)]
_TokenKey = Annotated[str, Field(pattern="^[0-9]{1,9}$")]
TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True)]
_TextOrTokens = Annotated[
    Annotated[str, Tag("[text]")] | Annotated[TokenIds, Tag("[ids]")],
    Discriminator(lambda value: "[text]" if isinstance(value, str) else "[ids]"),
]


class Table(BaseModel):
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


class Parameters(Table):
    aliases: ClassVar[dict[str, str]] = {}
    """Other servers' names for a parameter. They take its place if both are given."""

    model: str = ""

    @classmethod
    def parse(cls, body: dict[str, Any]) -> Self:
        given = {
            key: value
            for key, value in body.items()
            if value is not None
            and (key in cls.model_fields or not (key in IGNORED or value in NEUTRAL.get(key, ())))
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


class _StreamOptions(Table):
    include_usage: bool = False


class _JsonSchema(Table):
    definition: dict[str, Any] = Field({}, alias="schema")


class _ResponseFormat(Table):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None
    definition: dict[str, Any] | None = Field(default=None, alias="schema")
    """llama.cpp's place for a schema."""


class Generation(Parameters):
    """The one request that the routes which generate are translated to."""

    option_names: ClassVar = {"json_schema": "response_format"}
    """The parameters that stand for options of another name, for error messages."""
    aliases: ClassVar = {
        **dict.fromkeys(
            ("max_completion_tokens", "n_predict", "num_predict", "max_new_tokens"), "max_tokens"
        ),
        "repetition_penalty": "repeat_penalty",
        "n_cmpl": "n",
    }

    max_tokens: Limit | None = None
    n: Annotated[Whole, Field(ge=1, le=MAX_CHOICES)] = 1
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: Annotated[
        list[Annotated[str, Field(max_length=256)]], Field(max_length=MAX_STOPS), BeforeValidator(listed)
    ] = []
    seed: Annotated[Whole, Field(ge=-(2**63), lt=2**64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Limit | None = None
    top_p: _Fraction | None = None
    min_p: _Fraction | None = None
    repeat_penalty: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    repeat_last_n: Limit | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: Annotated[
        dict[_TokenKey, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=4096),
        BeforeValidator(lambda value: {} if value == [] else value),
    ] = {}
    response_format: _ResponseFormat = _ResponseFormat()
    json_schema: dict[str, Any] | None = None
    grammar: str = ""
    cache_prompt: bool = True
    cache_salt: Annotated[str, Field(max_length=1024)] = ""

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens come with each token. None leaves out log-probabilities."""
        return None

    def sampling(self, defaults: ReplySettings) -> Sampling:
        names = {setting.name for setting in fields(Sampling)}
        return replace(defaults.sampling, **self.model_dump(include=names, exclude_none=True))

    def token_limit(self, defaults: ReplySettings) -> int:
        return defaults.max_tokens if self.max_tokens is None else self.max_tokens

    def options(self, defaults: ReplySettings) -> ChatOptions:
        schema = self._schema()
        if schema is None and not self.grammar:
            return defaults.options
        return replace(defaults.options, json_schema=schema, grammar=self.grammar or None)

    def stops(self) -> list[str]:
        return [stop for stop in self.stop if stop]

    def _schema(self) -> dict[str, Any] | None:
        given = self.response_format
        schema = given.json_schema.definition if given.json_schema else given.definition
        if given.type == "json_object":
            return schema or {"type": "object"}
        if (given.type == "json_schema") != (schema is not None):
            problem = "needs a json_schema" if schema is None else "takes no schema"
            raise ApiError(400, f"response_format: the type {given.type} {problem}", param="response_format")
        return self.json_schema if schema is None else schema


class Completion(Generation):
    prompt: Annotated[
        list[_TextOrTokens], Field(max_length=MAX_CHOICES, fail_fast=True), BeforeValidator(_batched)
    ]
    echo: bool = False
    logprobs: Annotated[
        Alternatives | None, BeforeValidator(lambda value: None if value is False else value)
    ] = None

    @property
    def alternatives(self) -> int | None:
        return self.logprobs

    def token_limit(self, defaults: ReplySettings) -> int:
        """Where neither the request nor a flag says, the limit is OpenAI's."""
        return 16 if self.max_tokens is None and defaults.max_tokens < 0 else super().token_limit(defaults)


class Embeddings(Parameters):
    input: Annotated[
        list[_TextOrTokens], Field(max_length=MAX_INPUTS, fail_fast=True), BeforeValidator(_batched)
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Whole | None = None


def _document_text(value: Any) -> Any:
    """Cohere's and Jina's clients may send a document as an object."""
    return value.get("text") if isinstance(value, dict) else value


class Rerank(Parameters):
    aliases: ClassVar = {"texts": "documents", "top_k": "top_n", "return_text": "return_documents"}

    query: str
    documents: Annotated[
        list[Annotated[str, BeforeValidator(_document_text)]], Field(max_length=MAX_INPUTS, fail_fast=True)
    ]
    top_n: Annotated[Whole, Field(ge=0)] = 0
    """0 gives all."""
    return_documents: bool = False
    truncate: bool = False
