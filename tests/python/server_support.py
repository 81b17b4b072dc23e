import http.client
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import openai

from packlane._server.access import Access
from packlane._server.app import App
from packlane._server.listening import Server, listen


@contextmanager
def serving(*services, queue=64, log=lambda line: None, **access):
    """The official client, on a server in this process."""
    server = Server(App(services, Access(**access), queue, log), "")
    with listen("127.0.0.1", 0) as listener, ExitStack() as stack:
        for service in services:
            stack.callback(service.close)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            key = next(iter(access.get("keys", [])), None)
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", key) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_command(*arguments, **options):
    """`packlane serve` on a free port, and its URL."""
    command = [sys.executable, "-m", "packlane", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as server:
        try:
            yield (
                server,
                next(
                    filter(None, (re.search(r"http://127\.0\.0\.1:\d+/v1", line) for line in server.stderr))
                )[0],
            )
        finally:
            server.kill()


def client_of(url, api_key=None):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key=api_key or "none", max_retries=0, http_client=http_client)


def post(client, body, path="/v1/completions", method="POST", source=None, **options):
    """The connection, with the response not yet read. `source` is the client's own address."""
    address = client.base_url.host, client.base_url.port
    connection = http.client.HTTPConnection(*address, source_address=source and (source, 0))
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, **options)
    return connection


def health(client):
    return client.get(str(client.base_url.join("/health")), cast_to=object)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def ending_of(server):
    """The lines of its stderr that are not those of requests, and its exit status."""
    lines = server.stderr.read().splitlines()
    return [
        line for line in lines if not re.match(r"[\d-]+ [\d:]+ 127\.0\.0\.1 (GET|POST) /", line)
    ], server.wait()
