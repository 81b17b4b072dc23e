"""A module's functions, with its weights on the devices."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import iree.runtime
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._errors import PacklaneError
from .._system.mapped import MappedPart
from .module import Argument, Function, Module

_AXIS = "shard"

Arrays = Mapping[str, jax.Array]


class Program:
    """Made by `packlane.jax.load`."""

    weights: dict[str, jax.Array]
    """By name. A quantized one is the `int8` vector of its blocks."""
    functions: dict[str, Callable[..., tuple[list[jax.Array], dict[str, jax.Array]]]]
    """The entry points, jitted: `outputs, cache = f(weights, cache, *inputs)`. The cache is donated."""

    def __init__(self, module: Module, archive: Path, devices: Sequence[Any] | None = None) -> None:
        self._mesh = Mesh(_chosen_devices(module.shards, devices), [_AXIS])
        arguments = [argument for function in module.functions.values() for argument in function.arguments]
        self._states = {argument.state: argument for argument in arguments if argument.state}
        weights = {argument.weight: argument for argument in arguments if argument.weight}
        self._archive = MappedPart(archive)
        stored = _stored_bytes(self._archive)
        self.weights = {name: self._placed(stored[name], argument) for name, argument in weights.items()}
        self.functions = {name: self._jitted(function) for name, function in module.functions.items()}

    def new_cache(self) -> dict[str, jax.Array]:
        """An empty KV cache."""
        return {
            name: jnp.zeros(state.shape, state.dtype, device=self._sharding(state.is_split))
            for name, state in self._states.items()
        }

    def _sharding(self, is_split: bool) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(_AXIS) if is_split else PartitionSpec())

    def _placed(self, stored: np.ndarray, weight: Argument) -> jax.Array:
        """A process reads only the parts that its own devices hold."""
        if weight.dtype == jnp.int4:
            # NumPy gives each 4-bit integer a byte, and XLA packs them again.
            stored = np.stack([stored & 15, stored >> 4], axis=-1)
        values = stored.view(weight.dtype).reshape(weight.shape)
        return jax.make_array_from_callback(weight.shape, self._sharding(weight.is_split), values.__getitem__)

    def _jitted(self, function: Function) -> Any:
        states = [argument.state for argument in function.arguments if argument.state]
        carried = [argument for argument in function.arguments if argument.weight or argument.state]
        input_count = len(function.arguments) - len(carried)
        output_count = len(function.results) - len(states)

        def call(weights: Arrays, cache: Arrays, *inputs: Any) -> tuple[list[jax.Array], Arrays]:
            if len(inputs) != input_count:
                raise PacklaneError(f"{function.name} takes {input_count} inputs, not {len(inputs)}")
            named = {**weights, **cache}
            results = function([*inputs, *(named[item.weight or item.state or ""] for item in carried)])
            updated = dict(zip(states, results[output_count:], strict=True))
            return results[:output_count], {**cache, **updated}

        call.__name__ = function.name
        cache_shardings = {name: self._sharding(state.is_split) for name, state in self._states.items()}
        return jax.jit(call, donate_argnames="cache", out_shardings=(self._sharding(False), cache_shardings))


def _chosen_devices(shards: int, devices: Sequence[Any] | None) -> Sequence[Any]:
    if devices is not None:
        if len(devices) != shards:
            raise PacklaneError(f"the bundle needs {shards} devices, but was given {len(devices)}")
        return devices
    if shards == 1:
        return [jax.local_devices()[0]]
    count = jax.device_count()
    # Each process must have a part in every call.
    if count < shards or (count > shards and jax.process_count() > 1):
        raise PacklaneError(
            f"the bundle needs {shards} devices, and JAX has {count} ({jax.default_backend()}); "
            "JAX_NUM_CPU_DEVICES sets how many CPU devices each process has"
        )
    return list(jax.devices()[:shards])


def _stored_bytes(archive: MappedPart) -> dict[str, np.ndarray]:
    """Views of the mapped file, which a CPU device uses without a copy."""
    index = iree.runtime.ParameterIndex()
    index.load_from_file_handle(iree.runtime.FileHandle.wrap_memory(archive.bytes), "irpa")
    whole = np.frombuffer(archive.bytes, np.uint8)
    return {name: whole[entry.file_storage[1] :][: entry.length] for name, entry in index.items()}
