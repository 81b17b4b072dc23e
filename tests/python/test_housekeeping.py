"""The version, completion and piped output."""

import os
import subprocess
import sys

from cli_support import output_of, run_packlane


def test_the_version_names_irees():
    assert output_of("--version").startswith("packlane 0.1.0 (IREE 3.")


def test_the_shell_gets_completions():
    request = {"_PACKLANE_COMPLETE": "complete_bash", "COMP_WORDS": "packlane run --to", "COMP_CWORD": "2"}
    offered = subprocess.check_output([sys.executable, "-m", "packlane"], env=os.environ | request, text=True)
    assert offered.split() == ["--top-k", "--top-p"]


def test_piped_output_has_no_escapes(chat, tmp_path, monkeypatch):
    monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path))
    result = run_packlane("run", "-m", chat.model, "-p", "hi", "-n", "0")
    assert "Compiling" in result.stderr and not {"\x1b", "\r"} & set(result.stdout + result.stderr)
