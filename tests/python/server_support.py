import threading
import time
from contextlib import closing, contextmanager

import openai
import uvicorn

from packlane._server.app import make_app
from packlane._server.listening import listen


@contextmanager
def serving(service, api_key=None, queue=64):
    """The official client, on a server in this process."""
    server = uvicorn.Server(uvicorn.Config(make_app(service, "tiny", api_key, queue), log_level="warning"))
    with listen("127.0.0.1", 0) as listener, closing(service):
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def client_of(url, api_key=None):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key=api_key or "none", max_retries=0, http_client=http_client)


def health(client):
    return client.get(str(client.base_url.join("/health")), cast_to=object)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
