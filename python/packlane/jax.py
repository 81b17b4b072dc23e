"""Bundles of the target `xla` as JAX functions. It needs the extra `packlane[jax]`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._bundle.bundle import ARCHIVE, MLIR, Bundle
from ._xla.module import Module
from ._xla.program import Program

__all__ = ["Program", "load"]


def load(bundle: str | Path, *, devices: Sequence[Any] | None = None) -> Program:
    """Puts the weights on `devices`, one for each shard: by default, the first that JAX has."""
    opened = Bundle(Path(bundle))
    opened.require_runtime("xla")
    return Program(Module(opened.folder / MLIR), opened.folder / ARCHIVE, devices)
