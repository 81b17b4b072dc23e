import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from convert_support import write_checkpoint
from huggingface_hub import constants
from tokenizer_support import read_metadata

from packlane._errors import PacklaneError
from packlane._hub import HubUnreachable, fetch_checkpoint, fetch_model

COMMIT = "c" * 40


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as the repository user/repo. user/gated and user/broken fail as named."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        download = re.fullmatch("/user/repo/resolve/[^/]+/(.+)", path)
        if self.server.is_down:
            self.close_connection = True
        elif path == "/api/models/user/repo":
            siblings = [{"rfilename": name} for name in self.server.files]
            self.reply(200, json.dumps({"id": "user/repo", "sha": COMMIT, "siblings": siblings}).encode())
        elif download:
            self.server.requested.add(download[1])
            self.reply(200, self.server.files[download[1]])
        elif "gated" in path:
            self.reply(403, error="GatedRepo")
        elif "broken" in path:
            self.reply(503)
        else:
            self.reply(404, error="RepoNotFound")

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body=b"", error=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files, server.requested, server.is_down = {}, set(), False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "packlane"))
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # The library read its environment when it was imported.
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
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
    hub.files |= {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("suffix", "files", "expected"),
    [
        ("", ["m-F16.gguf", "m-Q8_0.gguf", "m.q4_k_m.gguf"], "m.q4_k_m.gguf"),
        ("", ["m-F16.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        ("", ["imatrix.gguf", "mmproj-Q8_0.gguf", "z-Q5_0.gguf", "z-Q6_K.gguf"], "z-Q5_0.gguf"),
        (":f16", ["m-BF16.gguf", "m-F16.gguf"], "m-F16.gguf"),
        (":Q6_K", ["m-Q6_K_L.gguf", "sub/m-Q6_K.gguf"], "sub/m-Q6_K.gguf"),
        (":Q8_0", ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
    ],
)
def test_the_file_is_chosen_as_in_llama_cpp(hub, suffix, files, expected):
    publish(hub, *files, "model.safetensors")
    assert fetch_model(f"user/repo{suffix}").read_text() == expected
    assert hub.requested == {expected}


@pytest.mark.parametrize(("suffix", "file_type", "shards"), [("", 7, 1), (":q4_0", 2, 2)])
def test_a_repo_without_gguf_is_converted(hub, tmp_path, suffix, file_type, shards):
    publish_checkpoint(hub, tmp_path, shards=shards)
    needed = set(hub.files)
    publish(hub, "consolidated.safetensors", "pytorch_model.bin")
    model = fetch_model(f"user/repo{suffix}")
    metadata = read_metadata(model)
    assert (metadata["general.file_type"], metadata["general.name"]) == (file_type, "repo")
    assert model.is_relative_to(tmp_path / "packlane" / "models")
    assert hub.requested == needed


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
        ("user/repo", ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"], "split model"),
        ("user/repo:Q4_K_M", ["model.safetensors"], "the types are F32"),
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
