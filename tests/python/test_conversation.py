"""`run` on a terminal."""

import itertools
import os
import pty
import re
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest
from module_support import watch_calls

import packlane
from packlane._cli import conversation
from packlane._runtime.reply_settings import ReplySettings
from packlane._system import progress


@contextmanager
def terminal(*arguments):
    """Gives a function that types some keys, and reads until the next prompt after a pattern."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "packlane", "run", *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:

        def type_keys(keys, pattern):
            os.write(ours, keys.encode())
            seen = ""
            while not (match := re.search(rf"{pattern}.*\x1b\[\?2004h.*>", seen, re.DOTALL)):
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096).decode(errors="replace")
            return match

        try:
            yield type_keys
            os.write(ours, b"\x04")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_chat_edits_lines_reuses_the_cache_and_survives_a_full_context(chat_bundle):
    opening = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "hello"}]
    first = len(packlane.load(chat_bundle).chat(opening).prompt_tokens)
    with terminal("-m", chat_bundle, "-sys", "be brief", "-n", "4", "--temp", "0") as type_keys:
        type_keys("", "Ctrl-D")
        # Home, and then the missing letter.
        assert int(type_keys("ello\x01h\r", r"prompt: (\d+) tokens,")[1]) == first
        assert int(type_keys("more\r", r"after (\d+) cached")[1]) >= first
        type_keys("z" * 300 + "\r", "error: the prompt has")
        type_keys("z" * 190 + "\r", "the oldest 4 messages are forgotten.*prompt: ")
        type_keys("/clear\r", "")
        type_keys("hello\r", r"prompt: 1\d tokens after")
        type_keys("/help\r", "/regen")


def test_the_chats_commands_never_reach_the_model(chat_bundle, tmp_path):
    chat = conversation.Chat(
        packlane.load(chat_bundle), [], ReplySettings(packlane.Sampling(temperature=2, seed=1), 8)
    )
    for line, cause in (
        ("/regen", "no reply yet"),
        ("/model x", "not a command"),
        ("/read", "not a command"),
    ):
        with pytest.raises(packlane.PacklaneError, match=cause):
            chat.take(line)
    (tmp_path / "a b.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    chat.take(f"/read '{tmp_path}/a b.txt'")
    assert not chat.turns
    chat.take("/usr/bin?")
    asked, first = chat.turns
    assert asked["content"] == "File a b.txt:\n\none\ntwo\n\n/usr/bin?"
    chat.take("/regen")
    assert chat.turns[0] == asked and chat.turns[1:] != [first] and len(chat.turns) == 2
    chat.take("//help")
    assert chat.turns[2]["content"] == "/help"
    with pytest.raises(EOFError):
        chat.take("/Bye")


def test_ctrl_c_keeps_what_was_said_and_the_cache_stays_right(chat_bundle, monkeypatch, capsys):
    model = packlane.load(chat_bundle)
    sampling = packlane.Sampling(temperature=2, seed=1)
    expected = packlane.load(chat_bundle).chat("hello", max_tokens=30, sampling=sampling).text()
    calls = itertools.count(1)

    def interrupt(*_):
        if next(calls) == 10:
            raise KeyboardInterrupt

    watch_calls(monkeypatch, model, interrupt)
    monkeypatch.setattr(progress, "_enabled", True)
    try:
        said = conversation._until_interrupted(
            model.chat("hello", max_tokens=30, sampling=sampling), ReplySettings()
        )
    except KeyboardInterrupt:
        pytest.fail("Ctrl-C ended the chat")
    assert said and said != expected and expected.startswith(said) and "stopped" in capsys.readouterr().err
    assert model.chat("hello", max_tokens=30, sampling=sampling).text() == expected
