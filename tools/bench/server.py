"""Measures `packlane serve`: throughput for one client and several, and memory under load."""

import argparse
import random
import re
import statistics
import subprocess
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openai
import psutil

from packlane._errors import PacklaneError
from tools import _markdown
from tools._process import PACKLANE, run_tool
from tools.bench import models

_SLOTS = 4
_REPLY_TOKENS = 64
_LOAD_CLIENTS, _LOAD_REQUESTS = 16, 500
_SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
# SmolLM2's own template has no tools.
_TOOL_TEMPLATE = "{{ 'Use <tool_call> for ' ~ tools[0].function.name if tools }}{{ messages[-1].content }}"


@contextmanager
def _server(model: Path, *flags: str) -> Iterator[tuple[openai.OpenAI, psutil.Process]]:
    command = [*PACKLANE, "serve", "-m", str(model), "--port", "0", "-np", str(_SLOTS), "-c", "1024"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            found = next(filter(None, (re.search(r"http://\S+", line) for line in server.stderr)), None)
            if not found:
                raise PacklaneError(f"`{' '.join(command)}` did not start")
            yield (
                openai.OpenAI(base_url=found[0], api_key="unused", max_retries=0),
                psutil.Process(server.pid),
            )
        finally:
            server.terminate()


def _tokens_per_second(client: openai.OpenAI, clients: int) -> float:
    def generated(number: int) -> int:
        reply = client.completions.create(model="any", prompt=f"Story {number}:", max_tokens=_REPLY_TOKENS)
        return reply.usage.completion_tokens if reply.usage else 0

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(generated, range(clients))) / (time.perf_counter() - start)


def _throughput(model: Path, rounds: int) -> str:
    # Random weights repeat themselves, which guesses would make the most of.
    with _server(model, "--spec-type", "none") as (client, _):
        _tokens_per_second(client, _SLOTS)
        speeds = [[_tokens_per_second(client, count) for count in (1, _SLOTS)] for _ in range(rounds)]
    ratios = [several / one for one, several in speeds]
    medians = [f"{statistics.median(column):.1f}" for column in zip(*speeds, strict=True)]
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    header = ["Model", "1 client, t/s", f"{_SLOTS} clients, t/s", "Ratio"]
    return _markdown.table(header, [[model.stem, *medians, ratio]])


def _mixed_request(client: openai.OpenAI, number: int) -> None:
    choices, text = random.Random(number), f"Count from {number}."
    messages = [{"role": "user", "content": text}]
    other_routes: dict[str, dict[str, Any]] = {
        "/v1/responses": {"input": text, "max_output_tokens": 4},
        "/v1/messages": {"messages": messages, "max_tokens": 4},
        "/v1/messages/count_tokens": {"messages": messages},
        "/v1/completions": {"prompt": text, "max_tokens": 2, "n": 2, "echo": True, "logprobs": 1},
        "/tokenize": {"content": text},
        "/detokenize": {"tokens": [number]},
    }
    if number % 3 == 0:
        route = choices.choice(list(other_routes))
        client.post(str(client.base_url.join(route)), body=other_routes[route], cast_to=object)
        return
    extras: Any = choices.choice(
        [
            {},
            {"logprobs": True},
            {
                "tools": [{"type": "function", "function": {"name": "f", "parameters": _SCHEMA}}],
                "tool_choice": "required",
            },
            {"response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}}},
        ]
    )
    reply = client.chat.completions.create(
        model="any",
        messages=[{"role": "user", "content": text}],
        max_tokens=choices.randint(1, 8),
        stream=number % 2 == 0,
        **extras,
    )
    if isinstance(reply, openai.Stream):
        with reply:
            # Every other streaming client leaves after the first chunk.
            for _ in reply:
                if number % 4 == 0:
                    break


def _memory_under_load(model: Path) -> str:
    rows = []
    with (
        _server(model, "--chat-template", _TOOL_TEMPLATE) as (client, process),
        ThreadPoolExecutor(_LOAD_CLIENTS) as pool,
    ):
        for first in range(0, 2 * _LOAD_REQUESTS, _LOAD_REQUESTS // 2):
            numbers = range(first, first + _LOAD_REQUESTS // 2)
            list(pool.map(lambda number: _mixed_request(client, number), numbers))
            rows.append([model.stem, str(numbers.stop), f"{process.memory_info().rss / 1e6:.0f}"])
    return _markdown.table(["Model", f"Requests from {_LOAD_CLIENTS} clients", "Resident, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.server", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    # The client says so of /v1/completions.
    warnings.filterwarnings("ignore", "deprecated")
    print(_throughput(models.model_path("1b-Q4_K_M"), options.rounds), end="\n\n", flush=True)
    print(_memory_under_load(models.model_path("smollm2-135m-Q4_K_M")))


if __name__ == "__main__":
    run_tool(main)
