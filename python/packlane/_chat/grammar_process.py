"""Compiles a grammar in a `Sandbox`, where one that overflows the stack or never ends does no harm."""

import llguidance
from llguidance.gbnf_to_lark import gbnf_to_lark

_BYTES = llguidance.LLTokenizer("byte")


def answer(request: dict[str, str]) -> dict[str, str]:
    """Translates `gbnf`, or tries `lark`. The answer has the grammar in Lark, or the cause of its failure."""
    if "gbnf" in request:
        try:
            return {"lark": gbnf_to_lark(request["gbnf"]).replace("%llguidance {}", "", 1)}
        except MemoryError:
            raise
        except Exception as error:  # The translator has no exception type of its own.
            return {"cause": f"not a GBNF grammar: {error}"}
    limits = llguidance.LLParserLimits(verbose_errors=False)
    matcher = llguidance.LLMatcher(_BYTES, request["lark"], log_level=0, limits=limits)
    if not matcher.is_error():
        matcher.compute_bitmask()
    return {"cause": matcher.get_error()} if matcher.is_error() else {}
