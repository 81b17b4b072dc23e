"""XLA behind the interface of IREE's `Runtime`."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from .._errors import PacklaneError
from .._runtime.iree_devices import check_threads
from .._system.machine import cpu_quota
from .module import Module
from .program import Program


class XlaRuntime:
    def __init__(self, module: Path, archive: Path, threads: int | None) -> None:
        check_threads(threads)
        self._path = module
        self._module = Module(module)
        with self._explaining_xla_errors():
            _start_jax(self._module.shards, threads)
            self._program = Program(self._module, archive)
            self._cache = self._program.new_cache()

    def call(self, name: str, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        with self._explaining_xla_errors():
            if self._module.shards > 1 and jax.process_count() > 1:
                _check_that_processes_agree(inputs)
            outputs, self._cache = self._program.functions[name](self._program.weights, self._cache, *inputs)
            results = [np.array(output) for output in outputs]
        self._program._archive.require_unchanged()
        return results

    @contextmanager
    def _explaining_xla_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise PacklaneError(f"{self._path}: XLA: {str(error).splitlines()[0][:400]}") from error


def _start_jax(shards: int, threads: int | None) -> None:
    """JAX reads these settings when it first starts. A program that has started it keeps its own."""
    if threads := threads or cpu_quota():
        os.environ["PJRT_NPROC"] = str(threads)
    if "PACKLANE_PROCESS" in os.environ and not jax.distributed.is_initialized():
        index, count = _place_among_processes(os.environ["PACKLANE_PROCESS"])
        # Left to itself, JAX listens on every interface.
        address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or os.environ["JAX_COORDINATOR_ADDRESS"]
        jax.distributed.initialize(
            num_processes=count,
            process_id=index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    if shards > 1 and not jax.distributed.is_initialized() and "JAX_NUM_CPU_DEVICES" not in os.environ:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", shards)


def _place_among_processes(setting: str) -> tuple[int, int]:
    index, _, count = setting.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise PacklaneError(f"PACKLANE_PROCESS must be INDEX/COUNT, such as 0/2, not {setting!r}")
    if "JAX_COORDINATOR_ADDRESS" not in os.environ:
        raise PacklaneError("with PACKLANE_PROCESS, set JAX_COORDINATOR_ADDRESS to HOST:PORT of process 0")
    return int(index), int(count)


def _check_that_processes_agree(inputs: Sequence[np.ndarray]) -> None:
    """XLA takes for granted that they do, and would mix the parts of different texts."""
    checksum = zlib.crc32(b"".join(values.tobytes() for values in inputs))
    if (multihost_utils.process_allgather(np.uint32(checksum)) != checksum).any():
        raise PacklaneError("the processes have different tokens; give each the same prompt and seed")
