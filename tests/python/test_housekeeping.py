"""The cache's commands, the version, completion and piped output."""

import json
import os
import shutil
import subprocess
import sys

from cli_support import error_of, output_of, run_packlane


def test_the_version_names_irees():
    assert output_of("--version").startswith("packlane 0.1.0 (IREE 3.")


def test_the_shell_gets_completions():
    request = {"_PACKLANE_COMPLETE": "complete_bash", "COMP_WORDS": "packlane run --to", "COMP_CWORD": "2"}
    offered = subprocess.check_output([sys.executable, "-m", "packlane"], env=os.environ | request, text=True)
    assert offered.split() == ["--top-k", "--top-p"]


def test_cache_lists_and_removes_only_its_own_entries(chat, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("PACKLANE_CACHE", str(cache))
    assert json.loads(output_of("cache", "ls", "--json")) == []
    model = shutil.copy(chat.model, tmp_path / "my model.gguf")
    result = run_packlane("run", "-m", model, "-p", "hi", "-n", "0")
    assert "Compiling" in result.stderr and not {"\x1b", "\r"} & set(result.stdout + result.stderr)
    link = cache / "models" / "user" / "repo" / "Q8_0.gguf"
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "kept.gguf")
    (tmp_path / "kept.gguf").write_bytes(b"GGUF")

    fetched, bundle = json.loads(output_of("cache", "ls", "--json"))
    assert (fetched["id"], bundle["model"]) == ("user/repo:Q8_0", str(model))
    assert bundle["bytes"] > 0.9 * model.stat().st_size
    assert "nothing named '..'" in error_of("cache", "rm", bundle["id"], "..")
    output_of("cache", "rm", "User/Repo")
    listing = output_of("cache", "ls")
    assert bundle["id"] in listing and "user/repo" not in listing
    output_of("cache", "rm", model)
    assert not any(cache.glob("bundles/*")) and model.exists() and (tmp_path / "kept.gguf").exists()
