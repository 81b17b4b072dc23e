"""Brings the manifest of an earlier bundle format to today's, in memory. The bundle is not changed."""

import hashlib
import os
from pathlib import Path
from typing import Any

_SAMPLES, _SAMPLE_BYTES, _LARGEST_UNSAMPLED_BYTES = 512, 4096, 32 << 20


def from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 fingerprinted a part above 32 MiB by samples, and did not state the trained context."""
    sampled = [name for name, size in manifest["files"].items() if size > _LARGEST_UNSAMPLED_BYTES]
    version = manifest["iree"]["version"].partition("rc")[0]
    return manifest | {
        "sampled_parts": sampled,
        "trained_context": manifest["context"],
        "iree": manifest["iree"] | {"version": version},
    }


def sampled_fingerprint(part: Path) -> str:
    digest = hashlib.sha256()
    with part.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        for index in range(_SAMPLES):
            offset = index * (size - _SAMPLE_BYTES) // (_SAMPLES - 1)
            digest.update(os.pread(stream.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest()
