"""A query and a document as the one sequence that a reranker scores."""

import re

from .._errors import PacklaneError
from .disguise import Disguise
from .tokenizer import Tokenizer


def pair_tokens(tokenizer: Tokenizer, query: str, document: str, limit: int, *, truncate: bool) -> list[int]:
    """Control tokens that either text spells stay text. `truncate` cuts the document to fit `limit`."""
    encode = _through_template if tokenizer.settings.rerank_template else _between_separators
    tokens, closing_count = encode(tokenizer, query, document, None if truncate else limit)
    if truncate and len(tokens) > limit:
        if len(encode(tokenizer, query, "", None)[0]) >= limit:
            raise PacklaneError(f"the query leaves no room for a document in {limit} tokens")
        del tokens[limit - closing_count : len(tokens) - closing_count]
    return tokens


def _through_template(
    tokenizer: Tokenizer, query: str, document: str, limit: int | None
) -> tuple[list[int], int]:
    """Gives the tokens, and how many of them follow the document."""
    template, disguise = tokenizer.settings.rerank_template or "", Disguise(tokenizer)
    texts = disguise.hide({"query": query, "document": document})
    prompt = re.sub(r"\{(query|document)\}", lambda field: texts[field[1]], template)
    closing = tokenizer.encode(template.rpartition("{document}")[2], add_bos=False)
    return disguise.encode(prompt, limit), len(closing)


def _between_separators(
    tokenizer: Tokenizer, query: str, document: str, limit: int | None
) -> tuple[list[int], int]:
    if (separator := tokenizer.settings.closing_token) is None:
        raise PacklaneError("the model has neither a rerank template nor a separator token")
    first = tokenizer.encode(query, parse_special=False, limit=limit)
    second = tokenizer.encode(document, add_bos=False, parse_special=False, limit=limit)
    # RoBERTa and its heirs put two separators between the texts, and BERT puts one.
    extra = [separator] if tokenizer.spelling(separator) == "</s>" else []
    return [*first, *extra, *second, separator], 1
