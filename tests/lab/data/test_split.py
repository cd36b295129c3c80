from hypothesis import given
from hypothesis import strategies as st

from lab.data.pieces import Piece
from lab.data.split import MATCH_CHARS, Scrubber, draw
from tests.support import prose


@given(st.integers(0, 99), st.integers(0, 300), st.integers(0, 200), st.integers(0, 700))
def test_the_scrubber_removes_what_a_plain_search_finds(seed, start, length, cut):
    validation = prose(500, seed)
    text = prose(300, 100) + validation[start : start + length] + prose(300, 101)
    runs = range(len(text) - MATCH_CHARS + 1)
    found = [n for n in runs if text[n : n + MATCH_CHARS] in validation]
    copied = {n + offset for n in found for offset in range(MATCH_CHARS)}

    kept = Scrubber([Piece(validation, True)])([Piece(text[:cut], False), Piece(text[cut:], True)])
    expected = "".join(character for n, character in enumerate(text) if n not in copied)
    assert "".join(piece.text for piece in kept) == expected


def test_a_draw_covers_the_corpus_in_any_order():
    pieces = [Piece(f"{n:010}", True) for n in range(10_000)]
    sample, chars = draw(pieces, 5000)
    assert (len(sample), chars) == (500, 100_000)
    assert 200 < sum(position < 5000 for position, _ in sample) < 300
    assert [piece for _, piece in sample] == [piece for _, piece in draw(pieces[::-1], 5000)[0]]
