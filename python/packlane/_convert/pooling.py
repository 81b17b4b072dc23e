"""What sentence-transformers puts after the model, as listed in a checkpoint's modules.json."""

from pathlib import Path

import gguf
from gguf import PoolingType

from .._system.fields import Fields
from .._text.vocabulary import MAX_LENGTH_KEY

_MODE = "pooling_mode"
# Older configs have a switch for each mode, such as pooling_mode_mean_tokens.
_POOLING_TYPES = {
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}


def write_pooling(writer: gguf.GGUFWriter, folder: Path) -> None:
    listing = folder / "modules.json"
    for module in Fields.list_from_json(listing) if listing.exists() else []:
        kind = module.get("type", str)
        if kind.endswith(".Pooling"):
            settings = Fields.from_json(folder / module.file_name("path") / "config.json")
            writer.add_pooling_type(_pooling_type(settings))
        elif kind.endswith(".Transformer"):
            _write_max_length(writer, folder)
        # Whether to normalize is a setting of the reader, and not of the file.
        elif not kind.endswith(".Normalize"):
            raise module.error("type", f"= {kind!r} is not supported (Transformer, Pooling, Normalize are)")


def _write_max_length(writer: gguf.GGUFWriter, folder: Path) -> None:
    """Where sentence-transformers cuts a text. A tokenizer without a limit states a huge one."""
    own, tokenizer = (
        Fields.from_json(folder / name, missing_ok=True)
        for name in ("sentence_bert_config.json", "tokenizer_config.json")
    )
    if "max_seq_length" in own:
        writer.add_uint32(MAX_LENGTH_KEY, own.count("max_seq_length"))
    elif 1 <= (length := tokenizer.get("model_max_length", float, 0)) < 2**31:
        writer.add_uint32(MAX_LENGTH_KEY, int(length))


def _pooling_type(settings: Fields) -> PoolingType:
    if isinstance(settings.values.get(_MODE), list):
        modes = settings.list_of(_MODE, str)
    elif _MODE in settings:
        modes = [settings.get(_MODE, str)]
    else:
        switches = [key for key in settings.values if key.startswith(f"{_MODE}_")]
        modes = [key.removeprefix(f"{_MODE}_") for key in switches if settings.get(key, bool, False)]
    if len(modes) != 1 or modes[0] not in _POOLING_TYPES:
        raise settings.error(_MODE, f"= {modes} is not supported (one of mean, cls and lasttoken is)")
    return _POOLING_TYPES[modes[0]]
