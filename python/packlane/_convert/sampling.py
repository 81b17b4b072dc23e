"""The sampling settings that a checkpoint's generation_config.json recommends."""

from pathlib import Path

import gguf

from .._runtime.sampling import GGUF_KEYS, checked_setting
from .._system.fields import Fields

_CONFIG_KEYS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repeat_penalty": "repetition_penalty",
}


def write_sampling(writer: gguf.GGUFWriter, folder: Path) -> None:
    config = Fields.from_json(folder / "generation_config.json", missing_ok=True)
    settings: dict[str, float] = {}
    for name, key in _CONFIG_KEYS.items():
        if key in config:
            settings |= checked_setting(config, key, name)
    if not config.get("do_sample", bool, True):
        settings["temperature"] = 0.0
    for name, value in settings.items():
        writer.add_key_value(GGUF_KEYS[name], value, gguf.GGUFValueType.get_type(value))
