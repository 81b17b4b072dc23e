"""What this machine's processor is."""

import platform
from pathlib import Path


def _cpuinfo(*keys: str) -> str | None:
    path = Path("/proc/cpuinfo")
    for line in path.read_text().splitlines() if path.exists() else []:
        key, _, value = line.partition(":")
        if key.strip() in keys:
            return value.strip()
    return None


def name() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def features() -> set[str]:
    return set((_cpuinfo("flags", "Features") or "").split())
