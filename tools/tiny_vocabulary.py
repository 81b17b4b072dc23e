"""A byte-level BPE vocabulary with a ChatML template, just large enough to chat with."""

import gguf
from gguf import TokenType

from packlane._errors import PacklaneError

END_OF_TEXT, TURN_START, TURN_END = CONTROL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
MERGES = ("Ġ t", "h e", "i n", "Ġt he", "Ġ a", "e r", "in g", "l l", "he ll", "hell o")
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def _byte_tokens() -> list[str]:
    """GPT-2's spellings: a visible byte is itself, and the others count up from U+0100."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    stand_ins = iter(range(0x100, 0x200))
    return [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]


TOKENS = (*_byte_tokens(), *(merge.replace(" ", "") for merge in MERGES), *CONTROL_TOKENS)
"""A byte's id is its value."""


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Ids beyond `TOKENS` are spelled `[ID]`: a model can say them, but no text encodes to them."""
    if size < len(TOKENS):
        raise PacklaneError(f"the tokenizer needs a vocabulary of at least {len(TOKENS)}, not {size}")
    tokens = [*TOKENS, *(f"[{token_id}]" for token_id in range(len(TOKENS), size))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [TokenType.CONTROL if token in CONTROL_TOKENS else TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(TOKENS.index(END_OF_TEXT))
    writer.add_eos_token_id(TOKENS.index(TURN_END))
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)
