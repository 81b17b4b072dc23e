"""Command lines as people paste them, up to the values that a command gets."""

import re
from pathlib import Path

import pytest
import typer

from packlane import PacklaneError
from packlane._cli import pasted
from packlane._cli.commands import make_app
from packlane._cli.serving import model_names

COMMANDS = typer.main.get_command(make_app()).commands


def values_of(line, *names):
    command, *words = line.split()
    values = COMMANDS[command].make_context(command, words).params
    return [values[name] for name in names]


@pytest.mark.parametrize(
    ("line", "model", "hub_name"),
    [
        ("run m.gguf", "m.gguf", None),
        ("run -n 5 absent/m.GGUF --temp 0", "absent/m.GGUF", None),
        ("run here/bundle", "here/bundle", None),
        ("run -- -odd.gguf", "-odd.gguf", None),
        ("run user/repo:Q4_K_M", None, "user/repo:Q4_K_M"),
        ("plan hf.co/user/repo", None, "hf.co/user/repo"),
        ("pull -m https://huggingface.co/user/repo", None, "https://huggingface.co/user/repo"),
        ("run -hff m.gguf -hfr user/repo", None, "user/repo/blob/main/m.gguf"),
        ("run -fa m.gguf", "m.gguf", None),
    ],
)
def test_a_model_needs_no_flag(line, model, hub_name, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    assert values_of(line, "model", "hub_name") == [model, hub_name]


def test_a_model_cards_command_keeps_each_value_with_its_flag():
    line = (
        "run -hf a/b:Q8_0 --jinja --color -ngl 99 -fa -sm row --temp 0.6 --top_k=20 -b 512 -ub 64 --no-mmap "
        "--presence-penalty 1.5 -c 4096 -n-1 --no-context-shift -no-cnv -s -1 -p -ngl"
    )
    names = ("temperature", "top_k", "presence_penalty", "context", "max_tokens", "no_chat", "prompt")
    assert values_of(line, *names) == [0.6, 20, 1.5, 4096, -1, True, "-ngl"]
    assert values_of("run m.gguf why not?", "prompt") == ["why not?"]
    assert values_of("serve a.gguf u/r b.gguf", "model", "hub_name") == [("a.gguf", "b.gguf"), ("u/r",)]


@pytest.mark.parametrize("flag", ["-nkv", "-mm", "-ptc", "--mirostat", "--rope-scale"])
def test_any_other_flag_is_refused_under_its_own_name(flag):
    with pytest.raises(Exception, match=f"No such option:? '?{flag}"):
        values_of(f"run m.gguf {flag} 2")


def test_the_manual_lists_the_flags_that_do_nothing():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    idle = {*pasted.IDLE_SWITCHES, *pasted.IDLE_SETTINGS, *pasted.IDLE_TOGGLES}
    assert not idle - set(re.findall(r"-[\w-]+", manual))


def test_models_get_names_that_tell_them_apart():
    sources = ["qwen/Q8_0.gguf", "x/big-Q4_0-00001-of-00002.gguf", "a/model.gguf", "b/model.gguf"]
    assert model_names([*map(Path, sources), "https://hf.co/u/r:Q4_0"], []) == [
        *("qwen:Q8_0", "big-Q4_0", "a:model", "b:model", "u/r:Q4_0")
    ]
    with pytest.raises(PacklaneError, match="2 models and 1 of --alias"):
        model_names(["u/a", "u/b"], ["one"])
    with pytest.raises(PacklaneError, match="two models have the name u/a"):
        model_names(["u/a", "u/a"], [])
