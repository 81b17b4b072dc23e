"""A checkpoint's chat templates, from whichever of their files it has."""

from pathlib import Path

import gguf

from .._system.fields import Fields, read_text

_KEY = "chat_template"


def write_chat_templates(writer: gguf.GGUFWriter, folder: Path) -> None:
    templates = _from_own_files(folder) or _from_json(folder)
    writer.add_chat_template([{"name": name, "template": text} for name, text in templates.items()])


def _from_own_files(folder: Path) -> dict[str, str]:
    files = {file.stem: file for file in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (default := folder / "chat_template.jinja").exists():
        files["default"] = default
    return {name: read_text(file) for name, file in files.items()}


def _from_json(folder: Path) -> dict[str, str]:
    for file in ("chat_template.json", "tokenizer_config.json"):
        settings = Fields.from_json(folder / file, missing_ok=True)
        if isinstance(settings.values.get(_KEY), list):
            entries = [Fields(entry, f"{settings.source}: {_KEY}") for entry in settings.list_of(_KEY, dict)]
            return {entry.get("name", str): entry.get("template", str) for entry in entries}
        if _KEY in settings:
            return {"default": settings.get(_KEY, str)}
    return {}
