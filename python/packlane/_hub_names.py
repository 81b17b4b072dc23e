"""The ways in which people write the name of a model on the Hugging Face Hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from ._errors import PacklaneError

_SITE = re.compile(r"(https?://)?(www\.)?(hf|huggingface)\.co/|hf://", re.IGNORECASE)
_NAME = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(:(?P<quant>\w[\w.-]*)|/(blob|resolve|tree)/(?P<revision>[^/]+)(/(?P<file>.+))?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubName:
    repo: str
    quant: str = ""
    file: str = ""
    """A GGUF file's path in the repository, which takes the place of `quant`."""

    def __str__(self) -> str:
        return Path(self.file).stem if self.file else ":".join(filter(None, (self.repo, self.quant)))


def is_address(text: str) -> bool:
    return bool(_SITE.match(text)) or "://" in text


def means_hub(text: str) -> bool:
    """For a word that may also be a path. One into a folder that exists is a path, even if it is mistyped."""
    found = _NAME.fullmatch(text)
    if found and not text.lower().endswith(".gguf") and not Path(found["repo"]).parent.exists():
        return True
    return is_address(text) and not Path(text).exists()


def parse_hub_name(text: str) -> HubName:
    """`user/repo[:QUANT]`, or the address of a repository or of a GGUF file in it."""
    name = text
    if site := _SITE.match(text):
        from urllib.parse import unquote

        name = unquote(re.split("[?#]", text[site.end() :])[0]).rstrip("/")
    if not (found := _NAME.fullmatch(name)):
        raise PacklaneError(
            f"{text!r} is not a model name of the form user/repo[:QUANT], or an address on the hub"
        )
    if found["revision"] not in (None, "main"):
        raise PacklaneError(
            f"{text}: only the revision main can be fetched; download the file, and give its path"
        )
    file, quant = found["file"] or "", found["quant"] or ""
    if file and not file.lower().endswith(".gguf"):
        raise PacklaneError(f"{text}: names no GGUF file; give one, or only the repository")
    # Ollama's name for a repository's default.
    return HubName(found["repo"], "" if quant == "latest" else quant, file)
