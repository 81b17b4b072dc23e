"""The file that `-o` or `--graph` names."""

import io
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cli_support import error_of

from packlane import PacklaneError
from packlane._system.output import Output
from tools.oracle.embedding_fixtures import write_bert


def write(path, data=b"new", **options):
    with Output(path, **options).draft() as draft:
        draft.write_bytes(data)


def test_no_command_replaces_its_input(chat, chat_bundle, tmp_path):
    model = shutil.copy(chat.model, tmp_path / "model.gguf")
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    bert, texts = write_bert(tmp_path / "bert.gguf"), tmp_path / "texts.txt"
    texts.write_text("a\n")
    (tmp_path / "soft").symlink_to(model)
    (tmp_path / "hard").hardlink_to(model)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for command in (
        ["logits", "--tokens", "1", "-m", model, "-o", tmp_path / "soft"],
        ["logits", "--tokens", "1", "-m", bundle, "-o", bundle / "kernels" / ".." / "model.irpa"],
        ["inspect", "-m", model, "--graph", tmp_path / "hard"],
        ["embed", "-m", bert, "-f", texts, "-o", texts],
    ):
        assert "is also an input" in error_of(*command)
    assert "is a GGUF file" in error_of("logits", "--tokens", "1", "-m", bundle, "-o", model)
    assert before == {path: path.read_bytes() for path in before}


def test_a_link_is_written_through_and_permissions_stay(tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to("target")
    write(link, b"old")
    target.chmod(0o600)
    write(link)
    assert (
        link.is_symlink() and target.read_bytes() == b"new" and stat.S_IMODE(target.stat().st_mode) == 0o600
    )


def test_a_pipe_and_a_device_are_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_bytes)
        write(pipe)
    assert read.result() == b"new" and pipe.is_fifo()
    ours, theirs = os.openpty()
    write(terminal := Path(os.ttyname(theirs)))
    assert os.read(ours, 9) == b"new" and terminal.is_char_device()
    os.close(ours)
    os.close(theirs)


def test_stdout_is_appended_to_as_the_shell_asked(chat_bundle, tmp_path):
    (log := tmp_path / "log").write_bytes(b"old")
    with log.open("ab") as stream:
        command = [sys.executable, "-m", "packlane", "logits", "-m", chat_bundle, "--tokens", "1,2"]
        subprocess.run([*command, "-o", "/dev/stdout"], stdout=stream, check=True)
    assert log.read_bytes()[:3] == b"old" and len(np.load(io.BytesIO(log.read_bytes()[3:]))) == 2


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(PacklaneError, match="is a folder"):
        write(tmp_path)
