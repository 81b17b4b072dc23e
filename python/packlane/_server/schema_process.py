"""Compiles a grammar in a `Sandbox`, where one that overflows the stack or never ends does no harm."""

import llguidance

_BYTES = llguidance.LLTokenizer("byte")


def answer(grammar: str) -> str:
    """Why the grammar cannot be used, or nothing."""
    matcher = llguidance.LLMatcher(
        _BYTES, grammar, log_level=0, limits=llguidance.LLParserLimits(verbose_errors=False)
    )
    if not matcher.is_error():
        matcher.compute_bitmask()
    return matcher.get_error()
