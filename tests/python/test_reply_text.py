"""From a reply's tokens to its text, against decoding all of its bytes at once."""

import random

import pytest

from packlane._text.reply_text import ReplyText

# Words, a control token, the bytes of a character, and bytes that form none.
TOKENS = [b"a", b"ab", b" b", b"", b"\xe2", b"\x82", b"\xac", b"\x82\xaca", "€".encode(), b"\xff"]


def run(tokens, stops=(), drops_first_space=False):
    reply = ReplyText(TOKENS.__getitem__, [], stops, drops_first_space=drops_first_space)
    pieces = []
    for token in tokens:
        reply.add(token)
        pieces.append(reply.release())
        if pieces[-1].stop:
            return pieces
    return [*pieces, reply.release(is_last=True)]


def decoded(tokens):
    return b"".join(TOKENS[token] for token in tokens).decode(errors="replace")


@pytest.mark.parametrize("seed", range(20))
def test_text_stops_and_tokens_agree_for_every_kind_of_token(seed):
    generator = random.Random(seed)
    for _ in range(50):
        tokens = generator.choices(range(len(TOKENS)), k=12)
        stop = generator.choice(["b a", "€", "aa", "\ufffda", "zz"])
        pieces = run(tokens, [stop])
        text = "".join(piece.text for piece in pieces)
        assert (text, pieces[-1].stop == stop) == (decoded(tokens).split(stop)[0], stop in decoded(tokens))

        reported = [token for piece in pieces for token in piece.tokens]
        assert [token.id for token in reported] == tokens[: len(reported)]
        assert decoded(tokens[: len(reported)]).startswith(text)
        if pieces[-1].stop:
            assert all(token.offset < len(text) for token in reported)
        for token in reported:
            if token.printed in TOKENS[:3]:
                assert decoded(tokens)[token.offset :].startswith(token.printed.decode())


def test_only_the_first_printed_space_is_dropped():
    pieces = run([3, 2, 2], drops_first_space=True)
    assert "".join(piece.text for piece in pieces) == "b b"
    assert [token.printed for piece in pieces for token in piece.tokens] == [b"", b"b", b" b"]
