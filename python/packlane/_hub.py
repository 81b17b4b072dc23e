"""Models by name, `user/repo[:QUANT]`, from the Hugging Face Hub.

A name that was fetched before resolves through a record in the cache folder, with no network and no slow
import. That is why the libraries are imported inside the functions that use them.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ._bundle.cache_entries import CONVERTED_SUFFIX, MODELS, read_record
from ._bundle.checksums import NOTE_SUFFIX, checksum
from ._errors import PacklaneError
from ._hub_names import HubName, parse_hub_name
from ._system.files import cache_folder, can_create_in, whole_file
from ._system.progress import note

_LISTING_TIMEOUT_SECONDS = 8

# The choice among a repo's files follows llama.cpp (common/download.cpp, MIT).
_PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")
_COMPANION = re.compile(r"mmproj|^(mtp|dflash|eagle3|dspark)-", re.IGNORECASE)
# Within a name, these words may mark a companion file, or only say how the model was made.
_DOUBTFUL = re.compile("imatrix|mtp|dflash|eagle3|dspark", re.IGNORECASE)
_WEIGHT_TYPE = re.compile(r"(?<![a-z0-9])([it]?q\d|b?f16|f32|[mn][xv]fp4)", re.IGNORECASE)
_SHARD = re.compile(r"(?P<before>.+-)(?P<number>\d{5})(?P<after>-of-(?P<count>\d{5})\.gguf)", re.IGNORECASE)

_CONVERTED_QUANT = "Q8_0"
_CHECKPOINT_ENTRIES = ("model.safetensors", "model.safetensors.index.json")
_CHECKPOINT_EXTRAS = (
    *("tokenizer_config.json", "special_tokens_map.json", "generation_config.json"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja"),
    *("modules.json", "sentence_bert_config.json", "*Pooling/config.json"),
)


class HubUnreachable(PacklaneError):
    """The model is not cached, and the hub cannot be reached or may not be asked."""


def fetch_model(name: str, *, offline: bool = False) -> Path:
    """A GGUF file of the repo, or its first shard. If it has none, its checkpoint is converted to one."""
    wanted = parse_hub_name(name)
    repo, label = wanted.repo, wanted.file.replace("/", "--") or wanted.quant.upper() or "default"
    record = _cache_entry(repo, label, NOTE_SUFFIX)
    with _explaining_disk_errors(repo):
        if model := _recorded_model(record):
            return model
        model = _obtain_model(_open_repository(repo, offline), wanted)
        if can_create_in(record.parent):
            _record(record, model)
    return model


def converted_checkpoint(folder: Path) -> Path:
    """The GGUF file of a checkpoint on this machine. It is converted again if the checkpoint changes."""
    patterns = ("*.safetensors", "*.json", *_CHECKPOINT_EXTRAS)
    digest = checksum(sorted({file for pattern in patterns for file in folder.glob(pattern)}))
    with _explaining_disk_errors(str(folder)):
        return _converted(f"local/{folder.resolve().name}-{digest[:16]}", _CONVERTED_QUANT, lambda: folder)


def _converted(repo: str, weight_type: str, checkpoint: Callable[[], Path]) -> Path:
    converted, record = (_cache_entry(repo, weight_type, end) for end in (CONVERTED_SUFFIX, NOTE_SUFFIX))
    if not _recorded_model(record):
        from ._convert import convert
        from ._convert.encoder import Recipe

        folder = checkpoint()
        converted.unlink(missing_ok=True)
        convert(folder, converted, Recipe(weight_type))
        _record(record, converted)
    return converted


def _recorded_model(path: Path) -> Path | None:
    """None unless all of its shards are there and, if it was converted, it is undamaged."""
    if "model" not in (record := read_record(path)):
        return None
    model = path.parent / record.get("model", str)
    if not all(model.with_name(shard).is_file() for shard in _shards(model.name)):
        return None
    return model if "sha256" not in record or record.values["sha256"] == checksum([model]) else None


def _record(path: Path, model: Path) -> None:
    is_converted = model.parent == path.parent
    record = {"model": model.name, "sha256": checksum([model])} if is_converted else {"model": str(model)}
    with whole_file(path) as draft:
        draft.write_text(json.dumps(record))


def fetch_checkpoint(repo: str, *, offline: bool = False) -> Path:
    """A folder with the files of the repo that `convert` reads."""
    name = parse_hub_name(repo)
    if name.quant or name.file:
        raise PacklaneError(f"{repo!r} is not a repository name of the form user/repo")
    with _explaining_disk_errors(name.repo):
        return _download_checkpoint(_open_repository(name.repo, offline))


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

    def tensor_names(self, folder: Path, entry: str, revision: str) -> list[str] | None:
        """From the index of a checkpoint's shards, or the header of its one file if the hub gives that."""
        from huggingface_hub import parse_safetensors_file_metadata

        from ._system.fields import Fields

        if entry.endswith(".json"):
            return list(Fields.from_json(folder / entry).table("weight_map").values)
        if not self.cached_only:
            # Without the header, the names are checked after the download.
            with suppress(Exception):
                return list(parse_safetensors_file_metadata(self.name, entry, revision=revision).tensors)
        return None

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


def _cache_entry(repo: str, quant: str, suffix: str) -> Path:
    return cache_folder().absolute() / MODELS / repo.lower() / f"{quant}{suffix}"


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


def _is_model(file: str) -> bool:
    name = PurePosixPath(file).name.lower()
    is_importance_matrix = "imatrix" in name and not _WEIGHT_TYPE.search(name)
    return name.endswith(".gguf") and not _COMPANION.search(name) and not is_importance_matrix


def _obtain_model(repository: _Repository, wanted: HubName) -> Path:
    if wanted.file:
        return _download_gguf(repository, _shards(wanted.file))
    quant = wanted.quant.upper()
    models = sorted(filter(_is_model, repository.files), key=lambda file: len(_DOUBTFUL.findall(file)))
    if models:
        return _download_gguf(repository, _choose_gguf(repository, models, quant))
    if not any(file in repository.files for file in _CHECKPOINT_ENTRIES):
        raise repository.lacks("GGUF file or safetensors checkpoint")

    from ._convert.mixes import parse_mix

    weight_type = parse_mix(quant or _CONVERTED_QUANT)
    return _converted(repository.name, weight_type, lambda: _download_checkpoint(repository))


def _shards(file: str) -> list[str]:
    """Every file of the model that `file` is part of, in order."""
    split = _SHARD.fullmatch(file)
    if not split or int(split["count"]) < 2:
        return [file]
    return [f"{split['before']}{number:05}{split['after']}" for number in range(1, int(split["count"]) + 1)]


def _choose_gguf(repository: _Repository, models: list[str], quant: str) -> list[str]:
    def labelled(label: str) -> list[str]:
        # Whole words only, so that F16 does not pick BF16.
        pattern = re.compile(rf"(^|[-./]){re.escape(label)}[.-]", re.IGNORECASE)
        return [file for file in models if pattern.search(file)]

    matches = labelled(quant) if quant else next(filter(None, map(labelled, _PREFERRED_QUANTS)), models)
    if not matches:
        raise repository.lacks(f"{quant} file, only {', '.join(models)}")
    present = set(models)
    for shards in map(_shards, matches):
        if present.issuperset(shards):
            return shards
    missing = next(shard for shard in _shards(matches[0]) if shard not in present)
    raise repository.lacks(f"{missing}, which is part of a split model")


def _download_gguf(repository: _Repository, shards: list[str]) -> Path:
    first, *others = shards
    repository.announce(first)
    model = repository.download(first)
    for shard in others:
        repository.announce(shard)
        repository.download(shard, _commit_of(model, first))
    return model


def _commit_of(downloaded: Path, file: str) -> str:
    """The library keeps a folder for each commit. Asking for that commit puts further files in it."""
    return downloaded.parents[file.count("/")].name


def _download_checkpoint(repository: _Repository) -> Path:
    from ._convert import check_convertible, family_of
    from ._convert.checkpoint import INDEX, weight_files
    from ._system.fields import Fields

    entry = next((file for file in _CHECKPOINT_ENTRIES if file in repository.files), None)
    if entry is None:
        raise repository.lacks("safetensors checkpoint")
    repository.announce("safetensors checkpoint")
    config = repository.download("config.json")
    family_of(Fields(Fields.from_json(config).values, f"{repository.name}: config.json"))
    commit, folder = _commit_of(config, "config.json"), config.parent
    extras = [
        file for pattern in _CHECKPOINT_EXTRAS for file in repository.files if fnmatchcase(file, pattern)
    ]
    for file in ("tokenizer.json", *extras, *([INDEX] if entry == INDEX else [])):
        repository.download(file, commit)
    # The weights come last. So an unsupported checkpoint is refused before they are downloaded, and a
    # download that was cut short cannot pass for a whole checkpoint.
    check_convertible(folder, repository.tensor_names(folder, entry, commit))
    for shard in weight_files(folder) if entry == INDEX else [folder / entry]:
        repository.download(shard.name, commit)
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
