"""What speculation gains on real weights, and what a step of a few rows costs."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import packlane
from packlane import Sampling, Speculation
from packlane._errors import PacklaneError
from packlane._system import progress

_PASSAGE = (
    "The harbour town wakes early. Before sunrise the fishing boats come back with their catch, and the "
    "market opens while the streets are still wet. By noon the square is full of visitors, who buy bread, "
    "cheese and olives and eat them on the old stone steps. In the afternoon the wind rises, the shops close "
    "their shutters, and the town sleeps until the bells of the church ring at five. In the evening the "
    "fishermen mend their nets by lamplight and argue about tomorrow's weather."
)
_TASKS = {
    "copy": (f"Repeat this text exactly:\n\n{_PASSAGE}", 0.0),
    "edit": (
        f"Fix the spelling in this text, and change nothing else:\n\n{_PASSAGE.replace('ee', 'e')}",
        0.0,
    ),
    "chat": ("Explain why the sky is blue, and then give detailed advice on learning to cook.", 0.8),
}
_REPLY_TOKENS = 128
STEP_ROWS = (2, 3, 4, 8, 16)


def speculation_rows(model: Path, draft: Path | None, threads: int, rounds: int) -> list[list[str]]:
    """For each task and source: the speed over no speculation, and how many guesses were right."""
    sources = {"none": Speculation(type="none"), "ngram": Speculation()}
    if draft:
        sources[draft.stem] = Speculation(draft_model=draft)
    loaded = {name: packlane.load(model, threads=threads, speculation=one) for name, one in sources.items()}
    rows = []
    with progress.step(f"Timing speculation on {model.stem}"):
        for task, (prompt, temperature) in _TASKS.items():
            replies = defaultdict(list)
            for seed in range(rounds):
                # The order turns around, so that a drift in the machine's speed favours nobody.
                for name in list(loaded)[:: -1 if seed % 2 else 1]:
                    sampling = Sampling(temperature=temperature, seed=seed)
                    replies[name].append(
                        loaded[name].chat(prompt, max_tokens=_REPLY_TOKENS, sampling=sampling)
                    )
                    replies[name][-1].text()
            for name in list(sources)[1:]:
                pairs = list(zip(replies["none"], replies[name], strict=True))
                if any(plain.tokens != own.tokens for plain, own in pairs):
                    raise PacklaneError(f"speculation from {name} has changed a reply")
                ratios = [plain.generation_seconds / own.generation_seconds for plain, own in pairs]
                accepted = sum(own.accepted_tokens for _, own in pairs)
                drafted = sum(own.drafted_tokens for _, own in pairs)
                spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
                rows.append([model.stem, task, name, spread, f"{accepted} of {drafted}"])
    return rows


def step_cost_row(model: Path, threads: int, rounds: int) -> list[str]:
    """Each step's time, over the larger of one token's and that of as many rows of a full batch."""
    session = packlane.load(model, threads=threads)._session

    def seconds(run: Callable[[list[int]], object], rows: int) -> float:
        session.memory.keep_prefix(0, 0)
        start = time.perf_counter()
        run(list(range(1000, 1000 + rows)))
        return time.perf_counter() - start

    def step(tokens: list[int]) -> None:
        session.decode([(0, token) for token in tokens])

    def batch_with_logits(tokens: list[int]) -> None:
        batch, row = session.prefill(0, tokens), 0
        while row < batch.count:
            row += len(session.logits(batch, row))

    ratios = defaultdict(list)
    with progress.step(f"Timing steps of {model.stem}"):
        for _ in range(rounds + 1):
            row_seconds = seconds(batch_with_logits, session.batch_tokens) / session.batch_tokens
            for rows in STEP_ROWS:
                ratios[rows].append(seconds(step, rows) / max(seconds(step, 1), rows * row_seconds))
    # The first round warms up.
    return [model.stem, *(f"{statistics.median(ratios[rows][1:]):.2f}" for rows in STEP_ROWS)]
