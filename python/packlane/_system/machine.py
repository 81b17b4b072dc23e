"""The processors and memory that this process may use, within its container's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def memory_bytes() -> int:
    limits = [
        int(words[0])
        for folder in _cgroup_folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        if (words := _words(folder / name)) and words[0].isdecimal()
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def cpu_quota() -> int | None:
    """How many processors' time the container gets, if that is less than those it may run on."""
    quotas = []
    for folder in _cgroup_folders("cpu"):
        version_1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        words = _words(folder / "cpu.max") or version_1
        if len(words) == 2 and words[0].isdecimal():
            # Workers spin while they wait, so a fraction of a processor would throttle all of them.
            quotas.append(max(1, math.floor(int(words[0]) / int(words[1]))))
    return min((quota for quota in quotas if quota < len(os.sched_getaffinity(0))), default=None)


@contextmanager
def waking_without_preemption() -> Iterator[None]:
    """When this thread is woken, it leaves the processor to the thread that is running there."""
    is_changed = False
    # A policy that the user has chosen stays, and some sandboxes allow no other.
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            is_changed = True
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        if is_changed:
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's group and those above it, in version 1 and 2 of the hierarchy."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                yield from (_CGROUPS / controllers / level for level in (group, *group.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
