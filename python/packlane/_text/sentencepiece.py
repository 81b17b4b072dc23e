"""SentencePiece's BPE, in which characters are merged.

GGUF's `llama` merges by the score of the token that results, and its `gemma4` by a list.
"""

from collections import defaultdict
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from .merges import Merge, listed_merges, usable_merges
from .token_table import PREPEND_SCHEME_KEY, SPECIAL_TYPES, Scheme, TokenTable
from .tokenizer import SPACE_MARK

MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ],
}


def sentencepiece(table: TokenTable) -> Scheme:
    stages = _space_stages(table) | _model_stages(table, _merges_by_score(table))
    bos, eos = table.role("bos", 1), table.role("eos", 2)
    return Scheme(
        stages,
        bos,
        eos,
        adds_bos=table.added_by("add_bos_token", bos, True) is not None,
        closing_token=table.added_by("add_eos_token", eos, False),
    )


def gemma4(table: TokenTable) -> Scheme:
    stages = {"normalizer": MARK_SPACES} | _model_stages(table, listed_merges(table))
    bos, eos = table.role("bos"), table.role("eos")
    # The model needs its BOS, although the first files say that it does not.
    return Scheme(
        stages, bos, eos, adds_bos=bos is not None, closing_token=table.added_by("add_eos_token", eos, False)
    )


def _model_stages(table: TokenTable, merges: list[Merge]) -> dict[str, Any]:
    ids = table.ids
    spells_every_byte = all(f"<0x{b:02X}>" in ids or (b < 0x80 and chr(b) in ids) for b in range(256))
    return {
        "decoder": DECODER,
        "model": {
            "type": "BPE",
            "byte_fallback": spells_every_byte,
            "unk_token": table.tokens[table.role("unknown") or 0],
            "vocab": ids,
            "merges": usable_merges(merges),
        },
    }


def _space_stages(table: TokenTable) -> dict[str, Any]:
    """The stages that mark spaces, and that put a mark before the text."""
    metadata = table.metadata
    # No Gemma adds a space, but Ollama's files do not say so.
    is_gemma = metadata.get("general.architecture", str, "").startswith("gemma")
    adds_space = table.flag("add_space_prefix", not is_gemma)
    metadata.require_neutral({PREPEND_SCHEME_KEY: ("never", "first", "always")})
    scheme = metadata.get(PREPEND_SCHEME_KEY, str, "")
    if adds_space and scheme in ("first", "always"):
        marks = {"type": "Metaspace", "replacement": SPACE_MARK, "whitespace_match": "only_space"}
        return {"piece_normalizer": marks | {"prepend": scheme}}
    normalizers: list[dict[str, Any]] = [MARK_SPACES]
    if adds_space and not scheme:
        # Unlike Metaspace, Prepend also marks text that already starts with a space, as SentencePiece does.
        normalizers.append({"type": "Prepend", "prepend": SPACE_MARK})
    return {"normalizer": {"type": "Sequence", "normalizers": normalizers}}


def _merges_by_score(table: TokenTable) -> list[Merge]:
    """SentencePiece joins any two neighbours that spell a token, the best-scoring token first."""
    ids = table.ids
    lengths = sorted(set(map(len, ids)))
    tied: defaultdict[float, list[Merge]] = defaultdict(list)
    for text, kind, score in zip(table.tokens, table.types, table.scores(), strict=True):
        if kind in SPECIAL_TYPES:
            continue
        # Cutting only at lengths that some token has keeps one huge token from taking quadratic time.
        for cut in lengths:
            if cut >= len(text):
                break
            if text[:cut] in ids and text[cut:] in ids:
                tied[score].append((text[:cut], text[cut:]))
    return [merge for score in sorted(tied, reverse=True) for merge in _leftmost_first(tied[score], ids)]


def _leftmost_first(merges: list[Merge], ids: Mapping[str, int]) -> list[Merge]:
    """Orders merges of equal score so that, of two that compete for a piece, the left one wins.

    A tokenizer.json has no ties, only ranks. (x, y) must come before (y, z), which is a topological order.
    """
    if len({left + right for left, right in merges}) > 1:
        graph: TopologicalSorter[str] = TopologicalSorter()
        for left, right in merges:
            if left != right:
                graph.add(right, left)
        try:
            position = {piece: place for place, piece in enumerate(graph.static_order())}
        except CycleError:
            pass
        else:
            return sorted(merges, key=lambda merge: (position.get(merge[0], 0), merge[0] != merge[1]))

    # Runs of one character, such as Llama's spaces, tie in cycles: a longer left side grows them leftmost.
    # For other cycles no ranking is exact, and ids follow the order in which the tokens were learned.
    def rank(merge: Merge) -> tuple[int, int]:
        text = "".join(merge)
        return (0 if len(set(text)) == 1 else ids[text]), -len(merge[0])

    return sorted(merges, key=rank)
