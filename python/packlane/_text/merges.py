"""The merges of a BPE vocabulary."""

from collections import Counter
from itertools import pairwise, repeat

from .token_table import TokenTable

Merge = tuple[str, str]

_MERGES = "tokenizer.ggml.merges"

# Spelling a token out takes quadratic time, so longer ones keep all their merges.
_LONGEST_CHECKED = 64


def listed_merges(table: TokenTable) -> list[Merge]:
    ids = table.ids
    merges = []
    # A repeated merge keeps its first rank.
    for entry in dict.fromkeys(table.metadata.list_of(_MERGES, str)):
        left, _, right = entry.partition(" ")
        if not left or not right:
            raise table.metadata.error(_MERGES, f"holds {entry!r}, which is not a pair of tokens")
        if left not in ids or right not in ids:
            continue  # It can never apply.
        if left + right not in ids:
            raise table.metadata.error(_MERGES, f"holds {entry!r}, whose result is not a token")
        merges.append((left, right))
    return merges


def usable_merges(merges: list[Merge]) -> list[Merge]:
    """Drops the merges that no text can trigger, which halves a large tokenizer's memory and load time.

    Wherever a token forms, it forms as in its own spelling alone, and so by one merge at most.
    """
    ranks = {merge: rank for rank, merge in enumerate(merges)}
    last_merges = {
        token: _last_merge(token, ranks)
        for token, count in Counter(map("".join, merges)).items()
        if count > 1 and len(token) <= _LONGEST_CHECKED
    }
    return [merge for merge in merges if last_merges.get("".join(merge), merge) == merge]


def _last_merge(token: str, ranks: dict[Merge, int]) -> Merge | None:
    never = len(ranks)
    pieces = list(token)
    while len(pieces) > 2:
        candidates = list(map(ranks.get, pairwise(pieces), repeat(never)))
        best = min(candidates)
        if best == never:
            return None
        at = candidates.index(best)
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    return pieces[0], pieces[1]
