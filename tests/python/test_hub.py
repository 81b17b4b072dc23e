import hashlib
import json
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub.hf_api  # Its client must be made before the tests replace the hub's address.
import pytest
from cli_support import output_of
from convert_support import (
    MEAN_POOLING,
    byte_level_json,
    converter,
    disk_full_after,
    random_weights,
    write_checkpoint,
)
from huggingface_hub import constants
from test_containers import split
from tokenizer_support import read_metadata

from packlane import _core
from packlane._errors import PacklaneError
from packlane._hub import HubUnreachable, converted_checkpoint, fetch_checkpoint, fetch_model

SHARDS = [f"Q4 mixé/m-q4_k_m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as the repository user/repo. user/gated and user/broken fail as named."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        download = re.fullmatch("/user/repo/resolve/([^/]+)/(.+)", path)
        revision = download[1] if download else "main"
        self.commit = self.server.commit if revision == "main" else revision
        if self.server.is_down:
            self.close_connection = True
        elif path == "/api/models/user/repo":
            siblings = [{"rfilename": name} for name in self.server.files]
            listing = {"id": "user/repo", "sha": self.commit, "siblings": siblings}
            self.reply(200, json.dumps(listing).encode())
        elif download:
            self.send_file(download[2])
        elif "gated" in path:
            self.reply(403, error="GatedRepo")
        elif "broken" in path:
            self.reply(503)
        else:
            self.reply(404, error="RepoNotFound")

    def do_HEAD(self):
        self.do_GET()

    def send_file(self, name):
        self.server.requested.add(name)
        body = self.server.files[name]
        if name == self.server.refused:
            self.reply(403)
        elif name == self.server.stalled and self.command == "GET":
            self.send_headers(200, body)
            self.wfile.write(body[:4])
            self.server.on_stall()
        else:
            self.reply(200, body)
            self.server.commit = self.server.next_commit or self.server.commit

    def reply(self, status, body=b"", error=""):
        self.send_headers(status, body, error)
        if self.command == "GET":
            self.wfile.write(body)

    def send_headers(self, status, body, error=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("X-Error-Code", error)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files, server.requested, server.is_down = {}, set(), False
        server.commit, server.next_commit, server.refused, server.stalled = "c" * 40, None, None, None
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "packlane é"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub é"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # The library read its environment when it was imported.
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub é"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(endpoint).model_info)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(hub, *names):
    hub.files |= {name: name.encode() for name in names}


def publish_checkpoint(hub, tmp_path, **checkpoint):
    folder = write_checkpoint(tmp_path / "source", **checkpoint)
    files = filter(Path.is_file, folder.rglob("*"))
    hub.files |= {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_an_address_names_a_repository_or_one_of_its_files(hub):
    publish(hub, "m-Q4_K_M.gguf", "m-Q8_0.gguf", "sub/odd name.gguf", *SHARDS)
    for name, file in {
        "hf.co/user/repo:Q8_0": "m-Q8_0.gguf",
        "https://HuggingFace.co/user/repo/blob/main/m-Q8_0.gguf": "m-Q8_0.gguf",
        "https://hf.co/user/repo/resolve/main/sub/odd%20name.gguf?download=true": "sub/odd name.gguf",
    }.items():
        assert fetch_model(name).read_text() == file
    assert fetch_model("https://huggingface.co/user/repo/tree/main/") == fetch_model("user/repo")
    assert_whole(fetch_model(f"hf.co/user/repo/blob/main/{SHARDS[1]}"))
    for name, cause in {
        "hf.co/user/repo/blob/v2/m-Q8_0.gguf": "only the revision main",
        "hf.co/user/repo/blob/main/README.md": "names no GGUF file",
        "hf.co/user/repo/blob/main/../x.gguf": "has no ../x.gguf",
        "https://example.com/user/repo": "is not a model name",
    }.items():
        with pytest.raises(PacklaneError, match=cause):
            fetch_model(name)


def test_pull_takes_a_checkpoints_folder_and_converts_it_again_when_it_changes(tmp_path):
    folder = write_checkpoint(tmp_path / "source")
    output_of("pull", folder)
    kinds = {entry["kind"]: entry for entry in json.loads(output_of("cache", "ls", "--json"))}
    first = converted_checkpoint(folder)
    assert kinds.keys() == {"bundle", "converted"} and kinds["converted"]["model"] == str(first)
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    assert read_metadata(converted_checkpoint(folder))["tokenizer.chat_template"] == "{{ messages }}"


def assert_whole(model):
    assert [model.with_name(Path(shard).name).read_text() for shard in SHARDS] == SHARDS
    assert model.read_text() == SHARDS[0]


@pytest.mark.parametrize(
    ("suffix", "files", "expected"),
    [
        ("", ["m-F16.gguf", "m-Q8_0.gguf", "m.q4_k_m.gguf"], "m.q4_k_m.gguf"),
        ("", ["m-F16.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        ("", ["imatrix.gguf", "mmproj-Q8_0.gguf", "z-Q5_0.gguf", "z-Q6_K.gguf"], "z-Q5_0.gguf"),
        ("", ["m-BF16.gguf", "m-Imatrix-Q4_K_M.gguf", "m-imatrix.gguf"], "m-Imatrix-Q4_K_M.gguf"),
        ("", ["m-BF16.gguf", "m-MTP-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf"], "m-MTP-Q4_K_M.gguf"),
        ("", ["m-DFlash-Q8_0.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        (":f16", ["m-BF16.gguf", "m-F16.gguf"], "m-F16.gguf"),
        (":Q6_K", ["m-Q6_K_L.gguf", "sub/m-Q6_K.gguf"], "sub/m-Q6_K.gguf"),
        (":Q8_0", ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        (":Q8_0", ["m-Q8_0-00001-of-00001.gguf"], "m-Q8_0-00001-of-00001.gguf"),
        (":ud-q4_k_xl", ["MMPROJ-UD-Q4_K_XL.gguf", "m-UD-Q4_K_XL.GGUF"], "m-UD-Q4_K_XL.GGUF"),
    ],
)
def test_the_file_is_chosen_as_in_llama_cpp(hub, suffix, files, expected):
    publish(hub, *files, "model.safetensors")
    assert fetch_model(f"user/repo{suffix}").read_text() == expected
    assert hub.requested == {expected}


@pytest.mark.parametrize("suffix", ["", ":Q4_K_M"])
def test_all_shards_land_in_one_folder_even_if_the_repo_changes_meanwhile(hub, suffix):
    publish(hub, *reversed(SHARDS), "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf")
    hub.next_commit = "d" * 40
    assert_whole(fetch_model(f"user/repo{suffix}"))
    assert hub.requested == set(SHARDS)


def test_the_reader_joins_the_fetched_shards(hub, tmp_path):
    whole = converter(tmp_path)("Q8_0")
    parts = split(whole, tmp_path / "parts", tensors=6)
    hub.files |= {f"Q8_0/{part.name}": part.read_bytes() for part in parts}
    joined = _core.GgufFile(fetch_model("user/repo"))
    assert len(joined.paths) == len(parts) > 1
    assert joined.decoded_bytes("output.weight") == _core.GgufFile(whole).decoded_bytes("output.weight")


def test_a_shard_removed_from_the_cache_is_fetched_again(hub):
    publish(hub, *SHARDS)
    fetch_model("user/repo").with_name(Path(SHARDS[2]).name).resolve().unlink()
    assert_whole(fetch_model("user/repo"))


def assert_second_shard_is_fetched_anew(hub):
    with pytest.raises(HubUnreachable, match=r"the cache has no .*00002-of-00003"):
        fetch_model("user/repo", offline=True)
    hub.stalled = None
    assert_whole(fetch_model("user/repo"))


def test_a_killed_download_does_not_count_as_cached(hub):
    publish(hub, *SHARDS)
    script = "from packlane._hub import fetch_model; fetch_model('user/repo')"
    hub.stalled, hub.on_stall = SHARDS[1], lambda: child.kill()
    child = subprocess.Popen([sys.executable, "-c", script])
    assert child.wait(timeout=120) == -signal.SIGKILL
    assert_second_shard_is_fetched_anew(hub)


def test_a_download_that_fills_the_disk_does_not_count_as_cached(hub):
    publish(hub, *SHARDS)
    hub.files[SHARDS[1]] = bytes(200_000)
    with disk_full_after(100_000), pytest.raises(PacklaneError, match="user/repo: cannot be stored"):
        fetch_model("user/repo")
    publish(hub, *SHARDS)
    assert_second_shard_is_fetched_anew(hub)


@pytest.mark.parametrize("file", ["chat_template.jinja", "model-00002-of-00002.safetensors"])
def test_a_partly_fetched_checkpoint_is_not_converted(hub, tmp_path, file):
    publish_checkpoint(hub, tmp_path, shards=2, files={"chat_template.jinja": "plain"})
    hub.refused = file
    with pytest.raises(PacklaneError, match="user/repo"):
        fetch_model("user/repo")
    with pytest.raises(HubUnreachable, match="safetensors"):
        fetch_model("user/repo", offline=True)


@pytest.mark.parametrize(("suffix", "file_type", "shards"), [("", 7, 1), (":q4_0", 2, 2)])
def test_a_repo_without_gguf_is_converted(hub, tmp_path, suffix, file_type, shards):
    templates = {"additional_chat_templates/tool_use.jinja": "tools"}
    publish_checkpoint(hub, tmp_path, shards=shards, files=MEAN_POOLING | templates)
    needed = set(hub.files)
    publish(hub, "consolidated.safetensors", "pytorch_model.bin", "onnx/config.json")
    model = fetch_model(f"user/repo{suffix}")
    metadata = read_metadata(model)
    assert (metadata["general.file_type"], metadata["general.name"]) == (file_type, "repo")
    assert model.is_relative_to(tmp_path / "packlane é" / "models")
    assert hub.requested == needed


def test_a_damaged_conversion_is_made_again(hub, tmp_path):
    publish_checkpoint(hub, tmp_path)
    model = fetch_model("user/repo")
    whole = model.read_bytes()
    model.write_bytes(whole[:-100] + bytes(100))
    assert fetch_model("user/repo").read_bytes() == whole


def test_the_cache_lists_and_removes_what_was_fetched_and_nothing_beside_it(hub, tmp_path):
    publish_checkpoint(hub, tmp_path)
    mine = tmp_path / "packlane é/models/user/repo/Q8_0.gguf"
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"GGUF")
    converted = fetch_model("user/repo")
    listed = {entry["id"]: entry["kind"] for entry in json.loads(output_of("cache", "ls", "--json"))}
    assert listed == {"user/repo:Q8_0": "converted", "user/repo:default": "link"}
    output_of("cache", "rm", "User/Repo")
    assert list(converted.parent.iterdir()) == [mine] and mine.read_bytes() == b"GGUF"


@pytest.mark.parametrize("has_gguf", [True, False])
def test_a_second_call_needs_no_network_and_no_slow_import(hub, tmp_path, has_gguf):
    publish_checkpoint(hub, tmp_path)
    publish(hub, *["m-Q8_0.gguf"] * has_gguf)
    model = fetch_model("user/repo")
    hub.is_down = True
    script = (
        "import sys; from packlane._hub import fetch_model; print(fetch_model('user/repo'));"
        "assert not {'huggingface_hub', 'gguf'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(model)


def test_a_file_removed_from_the_cache_is_fetched_again(hub):
    publish(hub, "m-Q8_0.gguf")
    fetch_model("user/repo").resolve().unlink()
    assert fetch_model("user/repo").read_text() == "m-Q8_0.gguf"


@pytest.mark.parametrize("offline", [True, False])
def test_without_the_hub_only_cached_files_are_used(hub, tmp_path, offline):
    publish_checkpoint(hub, tmp_path)
    hub.is_down = not offline
    with pytest.raises(HubUnreachable, match="user/repo"):
        fetch_model("user/repo", offline=offline)
    hub.is_down = False
    folder = fetch_checkpoint("user/repo")
    hub.is_down = True
    assert fetch_checkpoint("user/repo", offline=offline) == folder
    assert read_metadata(fetch_model("user/repo:F16", offline=offline))["general.file_type"] == 1


def test_a_failing_hub_counts_as_unreachable():
    with pytest.raises(HubUnreachable, match="503"):
        fetch_model("user/broken")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("repo", [], "user/repo"),
        ("../repo", [], "not a model name"),
        ("user/repo:", [], "not a model name"),
        ("user/absent", [], "no such repository"),
        ("user/gated", [], "gated"),
        ("user/repo", ["README.md"], "no GGUF file or safetensors"),
        ("user/repo:Q2_K", ["m-Q8_0.gguf"], "no Q2_K file, only m-Q8_0"),
        ("user/repo", SHARDS[:2], "no .*00003-of-00003.gguf, which is part of a split model"),
        ("user/repo", SHARDS[1:], "no .*00001-of-00003.gguf"),
        ("user/repo:IQ1_S", ["model.safetensors"], "the types are F32"),
    ],
)
def test_other_failures_are_named_before_any_download(hub, name, files, message):
    publish(hub, *files)
    with pytest.raises(PacklaneError, match=message) as raised:
        fetch_model(name)
    assert not isinstance(raised.value, HubUnreachable) and not hub.requested


def test_an_unknown_architecture_is_refused_before_its_weights_are_downloaded(hub, tmp_path):
    publish_checkpoint(hub, tmp_path, config={"architectures": ["MambaForCausalLM"]})
    with pytest.raises(PacklaneError, match=r"user/repo: config\.json: architectures"):
        fetch_model("user/repo")
    assert hub.requested == {"config.json"}


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"tokenizer": byte_level_json(normalizer={"type": "Lowercase"})}, "normalizer is not supported"),
        (
            {"weights": random_weights() | {"model.extra": random_weights()["model.norm.weight"]}},
            "model.extra is not part",
        ),
    ],
)
def test_so_is_an_unsupported_tokenizer_or_tensor(hub, tmp_path, checkpoint, message):
    publish_checkpoint(hub, tmp_path, shards=2, **checkpoint)
    with pytest.raises(PacklaneError, match=message):
        fetch_model("user/repo")
    assert not [file for file in hub.requested if file.endswith(".safetensors")]
