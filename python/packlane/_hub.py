"""Models by name, `user/repo[:QUANT]`, from the Hugging Face Hub.

A name that was fetched before resolves through a link in the cache folder, with no network and no slow
import. That is why the libraries are imported inside the functions that use them.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ._errors import PacklaneError
from ._files import cache_folder, whole_file
from ._progress import note

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_QUANT = re.compile(r"\w[\w.-]*", re.ASCII)
_LISTING_TIMEOUT_SECONDS = 8

# The choice among a repo's files follows llama.cpp (common/download.cpp, MIT).
_PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")
_NOT_A_MODEL = re.compile("mmproj|imatrix|mtp-|dflash-|eagle3-|dspark-", re.IGNORECASE)
_SHARD = re.compile(r"-\d{5}-of-(?!00001)\d{5}\.gguf$", re.IGNORECASE)

_CONVERTED_QUANT = "Q8_0"
_CHECKPOINT_ENTRIES = ("model.safetensors", "model.safetensors.index.json")
_CHECKPOINT_EXTRAS = ("tokenizer_config.json", "generation_config.json", "chat_template.jinja")


class HubUnreachable(PacklaneError):
    """The model is not cached, and the hub cannot be reached or may not be asked."""


def fetch_model(name: str, *, offline: bool = False) -> Path:
    """A GGUF file of the repo. If it has none, its safetensors checkpoint is converted to one."""
    repo, separator, quant = name.partition(":")
    if not _REPO.fullmatch(repo) or (separator and not _QUANT.fullmatch(quant)):
        raise PacklaneError(f"{name!r} is not a model name of the form user/repo[:QUANT]")
    quant = quant.upper()
    entry = _cache_entry(repo, quant or "default")
    with _explaining_disk_errors(repo):
        if entry.is_file():
            return entry.readlink() if entry.is_symlink() else entry
        model = _obtain_model(_open_repository(repo, offline), quant)
        if model != entry:
            with whole_file(entry) as link:
                link.symlink_to(model)
    return model


def fetch_checkpoint(repo: str, *, offline: bool = False) -> Path:
    """A folder with the files of the repo that `convert` reads."""
    if not _REPO.fullmatch(repo):
        raise PacklaneError(f"{repo!r} is not a repository name of the form user/repo")
    with _explaining_disk_errors(repo):
        return _download_checkpoint(_open_repository(repo, offline))


@dataclass(frozen=True)
class _Repository:
    name: str
    files: list[str]
    cached_only: bool
    """The hub was not asked or did not answer, so `files` lists what its cache on this machine holds."""

    def download(self, file: str, revision: str | None = None) -> Path:
        from huggingface_hub import hf_hub_download

        if file not in self.files:
            raise self.lacks(file)
        with _explaining_hub_errors(self.name):
            return Path(
                hf_hub_download(self.name, file, revision=revision, local_files_only=self.cached_only)
            )

    def announce(self, what: str) -> None:
        # The library draws the progress bars, but only on a terminal.
        note(
            f"Using the cached {what} of {self.name}"
            if self.cached_only
            else f"Fetching {what} of {self.name}"
        )

    def lacks(self, what: str) -> PacklaneError:
        if self.cached_only:
            return HubUnreachable(f"{self.name}: the hub is not available, and the cache has no {what}")
        return PacklaneError(f"{self.name}: the repository has no {what}")


def _cache_entry(repo: str, quant: str) -> Path:
    return cache_folder().absolute() / "models" / repo.lower() / f"{quant}.gguf"


def _open_repository(repo: str, offline: bool) -> _Repository:
    from huggingface_hub import model_info

    try:
        if offline:
            raise HubUnreachable(f"{repo}: not in the cache, and downloads are switched off")
        with _explaining_hub_errors(repo):
            info = model_info(repo, timeout=_LISTING_TIMEOUT_SECONDS)
    except HubUnreachable:
        if files := _cached_files(repo):
            return _Repository(repo, files, cached_only=True)
        raise
    return _Repository(repo, sorted(file.rfilename for file in info.siblings or []), cached_only=False)


def _cached_files(repo: str) -> list[str]:
    from huggingface_hub import errors, snapshot_download

    try:
        snapshot = Path(snapshot_download(repo, local_files_only=True, allow_patterns=[]))
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return []
    return sorted(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file())


def _obtain_model(repository: _Repository, quant: str) -> Path:
    models = [
        file
        for file in repository.files
        if file.endswith(".gguf") and not _NOT_A_MODEL.search(PurePosixPath(file).name)
    ]
    if models:
        file = _choose_gguf(repository, models, quant)
        repository.announce(file)
        return repository.download(file)
    if not any(file in repository.files for file in _CHECKPOINT_ENTRIES):
        raise repository.lacks("GGUF file or safetensors checkpoint")

    from ._convert import convert, parse_weight_type

    weight_type = parse_weight_type(quant or _CONVERTED_QUANT).name
    converted = _cache_entry(repository.name, weight_type)
    if not converted.is_file():
        convert(_download_checkpoint(repository), converted, weight_type)
    return converted


def _choose_gguf(repository: _Repository, models: list[str], quant: str) -> str:
    def labelled(label: str) -> list[str]:
        # Whole words only, so that F16 does not pick BF16.
        pattern = re.compile(rf"(^|[-./]){re.escape(label)}[.-]", re.IGNORECASE)
        return [file for file in models if pattern.search(file)]

    matches = labelled(quant) if quant else next(filter(None, map(labelled, _PREFERRED_QUANTS)), models)
    if not matches:
        raise repository.lacks(f"{quant} file, only {', '.join(models)}")
    for file in matches:
        if not _SHARD.search(file):
            return file
    raise PacklaneError(
        f"{repository.name}: {matches[0]} is part of a split model, which is not supported; "
        "join the parts with `llama-gguf-split --merge`, or choose another QUANT"
    )


def _download_checkpoint(repository: _Repository) -> Path:
    from ._checkpoint import weight_files
    from ._convert import family_of
    from ._fields import Fields

    entry = next((file for file in _CHECKPOINT_ENTRIES if file in repository.files), None)
    if entry is None:
        raise repository.lacks("safetensors checkpoint")
    repository.announce("safetensors checkpoint")
    config = repository.download("config.json")
    # An unsupported model is refused before its weights are downloaded.
    family_of(Fields(Fields.from_json(config).values, f"{repository.name}: config.json"))
    # The folder is named after its commit. Asking for that commit keeps every file in the one folder.
    folder = config.parent
    for file in ("tokenizer.json", *(file for file in _CHECKPOINT_EXTRAS if file in repository.files), entry):
        repository.download(file, folder.name)
    for shard in weight_files(folder):
        repository.download(shard.name, folder.name)
    return folder


@contextmanager
def _explaining_hub_errors(repo: str) -> Iterator[None]:
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # exported lazily

    try:
        yield
    except errors.GatedRepoError as error:
        raise PacklaneError(
            f"{repo}: the repository is gated; accept its terms on the hub, and set HF_TOKEN"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise PacklaneError(f"{repo}: no such repository; if it is private, set HF_TOKEN") from error
    except errors.HfHubHTTPError as error:
        kind = HubUnreachable if error.response.is_server_error else PacklaneError
        status = f"{error.response.status_code} {error.response.reason_phrase}"
        raise kind(f"{repo}: the hub answered {status}") from error
    except errors.OfflineModeIsEnabled as error:
        raise HubUnreachable(f"{repo}: not in the cache, and HF_HUB_OFFLINE is set") from error
    except (httpx.TransportError, errors.LocalEntryNotFoundError) as error:
        raise HubUnreachable(f"{repo}: cannot reach the hub: {_first_line(error)}") from error
    except (ValueError, RuntimeError, errors.XetDownloadError) as error:
        raise PacklaneError(f"{repo}: the download failed: {_first_line(error)}") from error


@contextmanager
def _explaining_disk_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PacklaneError(f"{repo}: cannot be stored: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
