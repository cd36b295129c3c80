"""A SentencePiece BPE tokenizer through which any text passes unchanged."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import sentencepiece
from numpy.typing import NDArray

END = 1  # The token between documents.
RESERVED = 2 + 256  # The unknown and end tokens, and one for each byte.
MIN_VOCAB = RESERVED + 2
SPACE_MARK = "▁"  # How SentencePiece writes a space.


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._mark = [self._processor.piece_to_id(f"<0x{b:02X}>") for b in SPACE_MARK.encode()]

    @classmethod
    def train(cls, texts: Sequence[str], vocab_size: int) -> "Tokenizer":
        """Learn up to `vocab_size` tokens from texts of a few thousand characters at most."""
        # The trainer fails if the alphabet outgrows the vocabulary, as Chinese can. Characters
        # past half of the free tokens are hidden behind a tab, and so are spelt in bytes.
        counts = Counter("".join(texts))
        common = (vocab_size - RESERVED) // 2
        hide = {ord(character): "\t" for character, _ in counts.most_common()[common:]}
        # The trainer skips a text with U+2585 in it, and needs a character to learn from.
        hide |= {ord(SPACE_MARK): "\t", 0x2585: "\t"}
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([" ", *(text.translate(hide) for text in texts)]),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            max_sentence_length=1 << 16,
            bos_id=-1,
            eos_id=END,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    @property
    def vocab_size(self) -> int:
        return int(self._processor.vocab_size())

    def encode(self, texts: Sequence[str]) -> list[NDArray[np.int32]]:
        """The tokens of each text, on all cores."""
        tokens = self._processor.encode(list(texts), return_type="numpy")
        for index, text in enumerate(texts):
            if SPACE_MARK in text:  # It would come back as a space, so spell it in bytes.
                first, *rest = (self._processor.encode(part) for part in text.split(SPACE_MARK))
                spelt = first + [token for part in rest for token in self._mark + part]
                tokens[index] = np.array(spelt, np.int32)
        return list(tokens)

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._processor.decode([int(token) for token in tokens]))
