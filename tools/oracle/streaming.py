"""Decodes token ids as a reply's are decoded."""

from collections.abc import Iterable, Iterator, Sequence

from packlane._text.tokenizer import Tokenizer


def streamed(tokenizer: Tokenizer, prompt_ids: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
    """The text that `ids` add to the prompt, each character as soon as its last byte arrives."""
    reply = tokenizer.reply_text(prompt_ids, opens_turn=False)
    for token in ids:
        reply.add(token)
        if text := reply.release().text:
            yield text
    if text := reply.release(is_last=True).text:
        yield text
