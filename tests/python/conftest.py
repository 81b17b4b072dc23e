import os

import gguf
import pytest
from gguf_support import write_scripted_model
from tokenizer_support import sentencepiece

import packlane
from tools.oracle.make_fixtures import load_fixture


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow")
    # Many tests compare the bits of a batch with those of single tokens. test_amx.py names its targets.
    os.environ["PACKLANE_NO_AMX"] = "1"


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACKLANE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """A tiny Q8_0 model with a tokenizer and a tied head, and llama.cpp's logits for it."""
    return load_fixture("q8_0_chat", tmp_path_factory.mktemp("models with späces"))


@pytest.fixture(scope="session")
def chat_bundle(chat):
    """Tests that change it work on a copy."""
    return packlane.compile(chat.model, chat.model.with_name("a bundle"))


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """It says " w1 w2abc" and stops. After "x" it says a control token, and then "c"."""
    vocabulary = sentencepiece(
        dict.fromkeys(["▁", "▁w1", "▁w2", *"abcx"], -1.0), {"<|mark|>": gguf.TokenType.CONTROL}
    )
    script = {"▁w1": "▁w2", "▁w2": "a", "a": "b", "b": "c", "c": "</s>", "x": "<|mark|>", "<|mark|>": "c"}
    return write_scripted_model(tmp_path_factory.mktemp("scripted") / "model.gguf", vocabulary, script, "▁w1")
