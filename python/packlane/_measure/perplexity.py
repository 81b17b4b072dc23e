"""Perplexity as llama-perplexity measures it: separate chunks, each scored on its second half."""

import math
from itertools import chain

from .. import _core
from .._errors import PacklaneError
from .._runtime.model import Model
from .._system import progress

MIN_CHUNK = 4
# e to more than this is no float.
_LARGEST_LOSS = 700


def score_text(
    model: Model, text: str, chunk_size: int, max_chunks: int | None, base: Model | None = None
) -> _core.TextScore:
    """With `base`, which must be another instance, the score also compares the two."""
    models = [model] if base is None else [model, base]
    context = min(each.context_length for each in models)
    if not MIN_CHUNK <= chunk_size <= context:
        raise PacklaneError(f"a chunk must hold from {MIN_CHUNK} to {context} tokens, not {chunk_size}")
    text = text.removesuffix("\n")
    tokens = model._prompt_tokens(text, parse_special=False)
    if base and (
        base.vocabulary_size != model.vocabulary_size
        or base._prompt_tokens(text, parse_special=False) != tokens
    ):
        raise PacklaneError("the base model has another vocabulary")
    if len(tokens) < chunk_size:
        raise PacklaneError(f"the text has {len(tokens)} tokens, fewer than one chunk of {chunk_size}")
    chunks = min(len(tokens) // chunk_size, max_chunks or len(tokens))
    first = chunk_size // 2
    bos = model._prompt_tokens("")
    score = _core.TextScore()
    with progress.step(f"Scoring {chunks} chunks of {chunk_size} tokens") as report:
        for index in range(chunks):
            chunk = tokens[index * chunk_size : (index + 1) * chunk_size]
            chunk[: len(bos)] = bos
            # Two models may give their logits in pieces of different sizes, so they go row by row.
            streams = [chain.from_iterable(each._logit_rows(chunk[:-1], first)) for each in models]
            for token, *logits in zip(chunk[first + 1 :], *streams, strict=True):
                score.add(token, *logits)
            report(index + 1, chunks)
    return score


def summary(score: _core.TextScore) -> dict[str, float]:
    """Each figure, and under its name with `_error` its standard error."""
    figures: dict[str, float] = {"tokens": score.loss.count}
    for name, loss in (("perplexity", score.loss), ("base_perplexity", score.base_loss)):
        if loss.count:
            perplexity = math.exp(min(loss.mean, _LARGEST_LOSS))
            figures |= {name: perplexity, f"{name}_error": perplexity * loss.standard_error}
    for name, series in (("kl_divergence", score.divergence), ("same_top_token", score.same_top)):
        if series.count:
            figures |= {name: series.mean, f"{name}_error": series.standard_error}
    return figures
