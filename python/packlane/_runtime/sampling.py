"""How the next token is picked: the caller's choices, then the model's own, then llama.cpp's defaults."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from .. import _core
from .._errors import PacklaneError
from .._system.fields import Fields
from .._system.progress import note

GGUF_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repeat_penalty": "general.sampling.penalty_repeat",
    "repeat_last_n": "general.sampling.penalty_last_n",
}
DEFAULTS = {
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "repeat_penalty": 1.0,
    "repeat_last_n": 64,
}
PENALTIES = ("presence_penalty", "frequency_penalty")

# These switch on samplers that Packlane lacks.
_UNSUPPORTED_KEYS = ("general.sampling.mirostat", "general.sampling.xtc_probability")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The meanings are llama.cpp's. A setting that is None is the model's own, or else the default."""

    temperature: float | None = None
    """0 picks the likeliest token."""
    top_k: int | None = None
    """0 or -1 keeps all tokens."""
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    """It is taken from the logit of each token that the reply holds already."""
    frequency_penalty: float | None = None
    """The same, for each time that the reply holds it."""
    seed: int | None = None
    """None or -1 gives a new one for each reply."""


def core_sampling(sampling: Sampling, model_settings: Mapping[str, Any]) -> _core.SamplingOptions:
    given = {name: value for name, value in asdict(sampling).items() if value is not None}
    settings: dict[str, Any] = {**DEFAULTS, **model_settings, **given}
    for name in PENALTIES:
        if not math.isfinite(settings.pop(name, 0)):
            raise PacklaneError(f"{name} must be a finite number")
    seed = secrets.randbits(64) if settings.get("seed", -1) == -1 else settings["seed"] % 2**64
    top_k = 0 if settings["top_k"] == -1 else settings["top_k"]
    return _core.SamplingOptions(**settings | {"seed": seed, "top_k": top_k})


def with_later_seed(sampling: Sampling, steps: int) -> Sampling:
    """For another reply to the same prompt. Without a fixed seed, each reply differs already."""
    if sampling.seed is None or sampling.seed == -1:
        return sampling
    return replace(sampling, seed=(sampling.seed + steps) % 2**64)


def is_repeatable(sampling: Sampling, model_settings: Mapping[str, Any]) -> bool:
    """Whether the caller can expect the same reply each time."""
    temperature = model_settings.get("temperature") if sampling.temperature is None else sampling.temperature
    return sampling.seed not in (None, -1) or temperature == 0 or sampling.top_k == 1


def stated_sampling(metadata: Fields) -> dict[str, float]:
    """The settings that a GGUF file recommends. One that cannot be used is left out, with a warning."""
    settings: dict[str, float] = {}
    for name, key in GGUF_KEYS.items():
        if key in metadata:
            try:
                settings |= checked_setting(metadata, key, name)
            except PacklaneError as error:
                note(f"warning: {error}; it is ignored")
    for key in filter(metadata.values.get, _UNSUPPORTED_KEYS):
        note(f"warning: {metadata.source}: {key} asks for a sampler that Packlane lacks; it is ignored")
    return settings


def checked_setting(fields: Fields, key: str, name: str) -> dict[str, float]:
    """The setting `name` with the value of `key`, in a table of one entry."""
    # A GGUF file holds an f32, which has seven digits.
    value = float(f"{fields.get(key, float):.7g}")
    setting: dict[str, float] = {name: value}
    if isinstance(DEFAULTS[name], int):
        if not value.is_integer() or abs(value) >= 2**31:
            raise fields.error(key, f"must be a whole number, not {value}")
        setting = {name: int(value)}
    try:
        core_sampling(Sampling(), setting).check()
    except PacklaneError as error:
        raise fields.error(key, f"is out of range: {error}") from error
    return setting
