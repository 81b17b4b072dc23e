"""Real weights from the model hub."""

import pytest
from huggingface_hub import hf_hub_download

from packlane._hub import HubUnreachable, fetch_model


def downloaded(name):
    """The model as a GGUF file. Without the hub, the test is skipped."""
    try:
        return fetch_model(name)
    except HubUnreachable as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def hub_file(repository, name):
    try:
        return hf_hub_download(repository, name)
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")
