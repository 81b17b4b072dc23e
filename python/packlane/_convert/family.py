"""What a model family states so that its checkpoints can be converted.

Tensor names, keys and what readers make of them are llama.cpp's (conversion/ and src/models/, MIT).
Config keys and their defaults are those of transformers.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gguf

from .._system.fields import Fields
from .checkpoint import Floats

MOST_LAYERS = 1024
EACH_EXPERT = "{expert}"
TANH_GELU = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Weight:
    stored_name: str
    """With `EACH_EXPERT` in it, it names one stored tensor for each index of the first axis."""
    gguf_name: str
    shape: Shape
    stored_shape: Shape | None = None
    """If it is not `shape`."""
    arrange: Callable[[Floats], Floats] = lambda values: values
    offset: float = 0.0
    """Added to every value."""
    keeps_f32: bool = False

    def stored_names(self) -> Iterator[str]:
        for index in range(self.shape[0] if EACH_EXPERT in self.stored_name else 1):
            yield self.stored_name.replace(EACH_EXPERT, str(index))


class Family(ABC):
    """The constructor checks the config, so a model can be refused before its weights are downloaded."""

    architecture: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}
    """For keys that config.json leaves out."""
    neutral: ClassVar[Mapping[str, Any]] = {}
    """Keys that a GGUF file of this architecture cannot state, with the values that its readers assume."""
    renames: ClassVar[Mapping[str, str]] = {}
    """Patterns and replacements that bring the spellings of a tensor's name to the one in `weights`."""
    unused: ClassVar[str]
    """A pattern for the stored tensors that play no part in the result."""

    vocabulary_size: int
    width: int

    def __init__(self, config: Fields) -> None:
        self.config = Fields({**self.defaults, **config.values}, config.source)
        self.config.require_neutral({"quantization_config": None, **self.neutral})
        self.vocabulary_size = self.config.count("vocab_size")

    @abstractmethod
    def write_parameters(self, writer: gguf.GGUFWriter) -> None: ...

    @abstractmethod
    def weights(self, stored_names: Collection[str]) -> Iterator[Weight]:
        """The weights that the checkpoint must have, in the order they are written."""

    def usual_name(self, stored_name: str) -> str:
        for pattern, replacement in self.renames.items():
            stored_name = re.sub(pattern, replacement, stored_name)
        return stored_name

    def computed_tensors(self) -> dict[str, Floats]:
        return {}

    def output_head(self, stored_names: Collection[str]) -> Iterator[Weight]:
        """Readers use the embedding where a file has no head."""
        if "lm_head.weight" in stored_names or not self.config.get("tie_word_embeddings", bool, False):
            yield Weight("lm_head.weight", "output.weight", (self.vocabulary_size, self.width))

    def heads_dividing_width(self, key: str) -> int:
        heads = self.config.count(key)
        if self.width % heads:
            raise self.config.error(key, f"= {heads} must divide the width of {self.width}")
        return heads


def with_bias(stored: str, target: str, shape: Shape) -> Iterator[Weight]:
    """A linear layer or a layer norm."""
    yield Weight(f"{stored}.weight", f"{target}.weight", shape)
    yield Weight(f"{stored}.bias", f"{target}.bias", shape[:1])
