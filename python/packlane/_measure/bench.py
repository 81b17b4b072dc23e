"""Speed as llama-bench measures it: random tokens, no tokenizing or sampling, one warm-up."""

import random
import statistics
import time
from dataclasses import dataclass

from .._errors import PacklaneError
from .._runtime.model import Model


@dataclass(frozen=True)
class Speed:
    """The field names are llama-bench's. Speeds are in tokens per second."""

    n_prompt: int
    n_gen: int
    n_depth: int
    avg_ts: float
    stddev_ts: float
    samples_ts: list[float]

    @property
    def test(self) -> str:
        name = f"pp{self.n_prompt}" if self.n_prompt else f"tg{self.n_gen}"
        return f"{name} @ d{self.n_depth}" if self.n_depth else name


def measure(model: Model, prompt: int, generated: int, depth: int, repetitions: int) -> list[Speed]:
    """`depth` tokens are in the cache before each test."""
    needed = depth + max(prompt, generated)
    if needed > model.context_length:
        raise PacklaneError(f"the test needs a context of {needed} tokens, not {model.context_length}")
    tokens = random.Random(0).choices(range(model.vocabulary_size), k=needed)

    session = model._session

    def seconds(count: int, batch: int) -> float:
        if (kept := session.memory.keep_prefix(0, depth)) < depth:
            session.append(0, tokens[kept:depth])
        session.memory.mark(0, depth)
        began = time.perf_counter()
        for position in range(depth, depth + count, batch):
            session.append(0, tokens[position : min(position + batch, depth + count)])
        return time.perf_counter() - began

    model._clear_first_slot()
    speeds = []
    for n_prompt, n_gen, batch in ((prompt, 0, session.batch_tokens), (0, generated, 1)):
        if count := n_prompt + n_gen:
            seconds(min(count, batch), batch)
            samples = [count / seconds(count, batch) for _ in range(repetitions)]
            spread = statistics.stdev(samples) if repetitions > 1 else 0.0
            speeds.append(Speed(n_prompt, n_gen, depth, statistics.mean(samples), spread, samples))
    return speeds
