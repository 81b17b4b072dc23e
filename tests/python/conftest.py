import pytest

import packlane
from tools.make_fixtures import load_fixture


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
