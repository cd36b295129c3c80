import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lab.data.tokenizer import SentencePiece
from tests.support import prose


@pytest.fixture(scope="module")
def tokenizer():
    return SentencePiece.train([prose(2000, seed) for seed in range(20)], 500)


@given(st.text(st.one_of(st.sampled_from(" \t\n\r▁▅"), st.characters(codec="utf-8"))))
@example("\ttabs\t and    runs of spaces \n\n ")
@example("▁ a▁b ▁▁")
@example("🙂 👩‍👩‍👧 缩放定律 ﬁ Ⅳ")
@example("</s> <unk> <0x41>")
@example("a line of a megabyte " * 50_000)
def test_text_survives_encode_and_decode(tokenizer, text):
    [tokens] = tokenizer.encode([text])
    assert tokenizer.decode(tokens) == text
    assert tokenizer.end not in tokens


def test_it_learns_to_shorten_its_text(tokenizer):
    assert tokenizer.vocab_size == 500
    assert len(tokenizer.encode([prose(10_000, 99)])[0]) < 6000


def test_an_alphabet_may_be_larger_than_the_vocabulary():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1500)))
    tokenizer = SentencePiece.train([text], 300)
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text
